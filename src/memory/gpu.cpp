#include "memory/gpu.hpp"

#include <filesystem>

#include "core/log.hpp"
#include "headrace/error.hpp"

namespace headrace::gpu {

std::optional<Gpu> open_if_usable(int index) {
  try {
    return open(index);
  } catch (const InputError& error) {
    std::error_code ignored;
    if (std::filesystem::exists("/dev/nvidiactl", ignored)) {
      log::warn("this machine has an NVIDIA driver, but the CPU will do the work: {}",
                error.what());
    }
    return std::nullopt;
  }
}

Using::Using(std::optional<int> index) {
  if (!index) return;
  if (const int before = current(); before != *index) before_ = before;
  use(*index);
}

Using::~Using() {
  try {
    if (before_) use(*before_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the user's next CUDA call reports it.
  }
}

MemoryKind best_memory(const std::optional<Gpu>& gpu) {
  if (!gpu) return MemoryKind::host;
  return gpu->integrated ? MemoryKind::pinned : MemoryKind::device;
}

}  // namespace headrace::gpu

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

MemoryKind best_memory(const std::optional<Gpu>& gpu) {
  if (!gpu) return MemoryKind::host;
  return gpu->integrated ? MemoryKind::pinned : MemoryKind::device;
}

}  // namespace headrace::gpu

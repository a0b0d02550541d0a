#include "history/history_memory.hpp"

#include <algorithm>
#include <fstream>
#include <string>

#include "core/fail.hpp"
#include "core/headroom.hpp"
#include "core/units.hpp"
#include "core/usable_memory.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kLargestDefaultHistory = 4 * kGiB;
constexpr std::uint64_t kFewestFramesOfHistory = 4;

/// What the host could give without swapping. Touching more would invoke the OOM killer.
std::uint64_t available_memory() {
  const std::uint64_t usable = usable_memory();
  std::ifstream file("/proc/meminfo");
  for (std::string word; file >> word;) {
    if (std::uint64_t kib = 0; word == "MemAvailable:" && file >> kib)
      return std::min(usable, kib * kKiB);
  }
  return usable;
}

}  // namespace

Buffer allocate_history(const HistoryOptions& options, std::uint64_t frame_bytes, MemoryKind from) {
  const std::uint64_t available = available_memory();
  const std::uint64_t bytes =
      options.memory.value_or(std::min(available / 4 / kMiB * kMiB, kLargestDefaultHistory));
  if (bytes < kFewestFramesOfHistory * frame_bytes) {
    reject("record.history: {} is too little for {} frames of {}; raise record.history.memory",
           format_size(bytes), kFewestFramesOfHistory, format_size(frame_bytes));
  }
  const std::string lack = bytes > available
                               ? fmt::format("this host has {} available", format_size(available))
                               : lack_of({.bytes = bytes});
  if (!lack.empty()) {
    reject("record.history: cannot allocate {}: {}; lower record.history.memory",
           format_size(bytes), lack);
  }
  // Only pinned memory takes a copy from the GPU at the speed of PCIe.
  if (from == MemoryKind::device) return Buffer::untouched(MemoryKind::pinned, bytes);
  return options.memory ? Buffer(MemoryKind::host, bytes)
                        : Buffer::untouched(MemoryKind::host, bytes);
}

}  // namespace headrace

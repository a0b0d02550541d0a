#pragma once

#include <algorithm>
#include <cstdint>

#include "core/clock.hpp"
#include "core/units.hpp"

namespace headrace {

/// Limits how far a consumer's copies out of a host pool run ahead of its program. A copy that is
/// made just before it is read is still in the cache, and so is the memory that the next one goes
/// to. The limit holds only while the program keeps releasing batches, so the consumer's whole
/// capacity still absorbs a pause.
class ReadAhead {
 public:
  /// The program is waiting for a batch, so it is keeping all that the consumer holds.
  void starved(std::uint64_t held_bytes) { kept_ = held_bytes; }
  void released(std::uint64_t held_bytes, Time time) {
    kept_ = std::min(kept_, held_bytes);
    last_release_ = time;
  }

  /// Whether a batch of `bytes` should wait in the pool.
  [[nodiscard]] bool is_far_enough(std::uint64_t held_bytes, std::uint64_t bytes, Time time) const {
    return time - last_release_ < kPause && held_bytes >= kept_ + std::max(kWindow, 2 * bytes);
  }

 private:
  static constexpr std::uint64_t kWindow = 8 * kMiB;
  static constexpr Duration kPause = 2ms;

  std::uint64_t kept_ = 0;
  Time last_release_;
};

}  // namespace headrace

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/clock.hpp"

namespace headrace {

/// Counts durations in buckets with fixed bounds.
struct Histogram {
  static constexpr std::array<Duration, 16> kBounds{
      50us, 100us, 200us, 500us, 1ms, 2ms, 5ms, 10ms, 20ms, 50ms, 100ms, 200ms, 500ms, 1s, 2s, 10s};

  /// Each bucket counts the durations up to its bound and above the previous one. The last bucket
  /// counts those above every bound.
  std::array<std::uint64_t, kBounds.size() + 1> counts{};
  /// The sum of all durations. In integer nanoseconds, it could overflow within a day.
  double seconds = 0;

  void add(Duration duration, std::uint64_t times = 1) {
    counts[static_cast<std::size_t>(std::ranges::lower_bound(kBounds, duration) -
                                    kBounds.begin())] += times;
    seconds += in_seconds(duration) * static_cast<double>(times);
  }
};

}  // namespace headrace

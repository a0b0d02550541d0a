#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/clock.hpp"

namespace headrace {

/// Durations, counted by size.
struct Histogram {
  static constexpr std::array<Duration, 16> kBounds{
      50us, 100us, 200us, 500us, 1ms, 2ms, 5ms, 10ms, 20ms, 50ms, 100ms, 200ms, 500ms, 1s, 2s, 10s};

  /// Of those up to each bound and above the one before; last, of those above all.
  std::array<std::uint64_t, kBounds.size() + 1> counts{};
  /// Nanoseconds would overflow within a day.
  double seconds = 0;

  void add(Duration duration, std::uint64_t times = 1) {
    counts[static_cast<std::size_t>(std::ranges::lower_bound(kBounds, duration) -
                                    kBounds.begin())] += times;
    seconds += in_seconds(duration) * static_cast<double>(times);
  }
};

}  // namespace headrace

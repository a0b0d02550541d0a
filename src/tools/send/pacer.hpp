#pragma once

#include <algorithm>
#include <cstdint>

#include "core/units.hpp"

namespace headrace {

/// Schedules packets at a given rate. After a stall it catches up at 1.25 times that rate, because
/// a long burst at full speed would overflow the receiver.
class Pacer {
 public:
  /// A sender sleeps only when it is this far ahead, so that its system calls stay full.
  static constexpr Duration kQuantum = 300us;

  Pacer(Rate rate, Time start) : rate_(rate), start_(start), earliest_(start) {}

  /// Returns when to send the next `bytes`, given the current `time`, and counts them as sent.
  Time due(std::uint64_t bytes, Time time) {
    if (!rate_.limited()) return time;
    const Time scheduled = std::max(start_ + rate_.time_for(sent_), earliest_);
    sent_ += bytes;
    earliest_ = std::max(earliest_, time - kMaxBurst) + rate_.time_for(bytes) * 4 / 5;
    return scheduled;
  }

 private:
  static constexpr Duration kMaxBurst = 1ms;

  Rate rate_;
  Time start_;
  Time earliest_;
  std::uint64_t sent_ = 0;
};

}  // namespace headrace

#pragma once

#include <algorithm>

#include "core/clock.hpp"

namespace headrace {

/// Converts the kernel's stamps, which are times of day, to the clock of `now()`, which never
/// steps. Its results never decrease, and lie between the last `drained` and the last `look`.
///
/// When the time of day steps, the packets that are waiting were stamped partly before the step and
/// partly after. For those, it takes the reading that leaves the shorter gap, so that the step does
/// not pass for a silence.
class ArrivalClock {
 public:
  /// The time of day, read between two readings of `now()`.
  struct Reading {
    Time before;
    Duration day;
    Time after;
  };
  static Reading read_clocks();

  explicit ArrivalClock(const Reading& first = read_clocks());

  /// Call it after taking packets from the kernel, and before converting their stamps.
  void look(const Reading& reading = read_clocks());
  /// Notes the promise of `Burst::drained`. Call it after converting that burst's stamps.
  void drained(Time time) { floor_ = std::max(floor_, time); }

  /// How far the time of day has been set since `now()` first read it, as of the last `look`.
  [[nodiscard]] Duration offset() const { return offset_; }

  /// The time that a stamp stands for. Unlike `convert`, it keeps the order of any two stamps.
  [[nodiscard]] Time time_of(Duration stamp) const {
    return floor_ > step_.latest ? Time(stamp - offset_) : around_step(stamp);
  }
  Time convert(Duration stamp) {
    floor_ = std::max(floor_, std::min(time_of(stamp), looked_));
    return floor_;
  }
  /// The time for a packet that has no stamp.
  Time unstamped() { return floor_ = std::max(floor_, looked_); }

 private:
  /// The last step of the time of day: the span in which it fell, and the offset before it.
  struct Step {
    Time earliest;
    Time latest;
    Duration old_offset{};
  };

  [[nodiscard]] Time around_step(Duration stamp) const;

  // The time of day less `now()`, and how far that may be off. Slewing moves both clocks alike, so
  // only a step changes it.
  Duration offset_;
  Duration error_;
  Time looked_;
  Time floor_;
  Step step_;
};

}  // namespace headrace

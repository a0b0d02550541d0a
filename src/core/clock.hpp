#pragma once

#include <algorithm>
#include <chrono>

namespace headrace {

using namespace std::chrono_literals;

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::sys_time<Duration>;

/// The time of day, read once and then carried on by the steady clock, so that it never steps.
inline Time now() {
  static const Duration offset = std::chrono::system_clock::now().time_since_epoch() -
                                 std::chrono::steady_clock::now().time_since_epoch();
  return Time(std::chrono::steady_clock::now().time_since_epoch() + offset);
}

/// When `timeout` will have passed, also for one that would overflow the clock.
inline Time deadline_after(Duration timeout) {
  constexpr Duration kCentury = 100 * 365 * 24h;
  return now() + std::clamp(timeout, Duration::zero(), kCentury);
}

inline double in_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

/// Says yes at once, and then at most once a period.
class Ticker {
 public:
  explicit Ticker(Duration period) : period_(period) {}

  bool due(Time time = now()) {
    if (time < next_) return false;
    next_ = time + period_;
    return true;
  }

 private:
  Duration period_;
  Time next_;
};

}  // namespace headrace

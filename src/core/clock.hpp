#pragma once

#include <algorithm>
#include <chrono>

namespace headrace {

using namespace std::chrono_literals;

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::sys_time<Duration>;

/// The offset between the two clocks, as the best of several readings. The first readings are slow,
/// and their error would make this process's clock differ from its peers'.
inline Duration time_of_day_less_steady_time() {
  Duration closest = Duration::min();
  for (int reading = 0; reading < 8; ++reading) {
    const Duration day = std::chrono::system_clock::now().time_since_epoch();
    closest =
        std::max<Duration>(closest, day - std::chrono::steady_clock::now().time_since_epoch());
  }
  return closest;
}

/// The time of day, read once and then carried on by the steady clock, so that it never steps.
inline Time now() {
  static const Duration offset = time_of_day_less_steady_time();
  return Time(std::chrono::steady_clock::now().time_since_epoch() + offset);
}

/// The time at which `timeout` will have passed. A huge timeout is clamped, to avoid overflow.
inline Time deadline_after(Duration timeout) {
  constexpr Duration kCentury = 100 * 365 * 24h;
  return now() + std::clamp(timeout, Duration::zero(), kCentury);
}

inline double in_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

/// Limits a periodic action: `due` is true on the first call, and then at most once a period.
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

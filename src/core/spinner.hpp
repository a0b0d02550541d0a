#pragma once

#include <algorithm>

#include "core/clock.hpp"
#include "core/doorbell.hpp"
#include "core/polling.hpp"

namespace headrace {

/// Whether the transport's threads are likely to have cores of their own. If not, each time that
/// one of them wakes, it interrupts a thread that is working on frames.
inline bool has_spare_cores() { return usable_cores() >= 8; }

/// Spins briefly before a thread sleeps, because waking it takes tens of microseconds. It spins
/// only on a machine with cores to spare, and only rarely once recent spins have mostly failed. A
/// thread that polls spins until the deadline instead.
class Spinner {
 public:
  /// Returns whether `ready` came true.
  template <typename Ready>
  bool until(Ready ready, Time deadline = Time::max()) {
    if (thread_polls()) return poll_until(ready, deadline);
    if (!may_spin_ || (score_ == 0 && ++waits_ % kProbeEvery != 0)) return false;
    for (const Time limit = now() + kMaxSpin; now() < limit;) {
      if (!ready()) continue;
      score_ = std::min(score_ + 1, kMaxScore);
      return true;
    }
    score_ -= std::min(score_, kFailurePenalty);
    return false;
  }

 private:
  static constexpr Duration kMaxSpin = 50us;
  static constexpr unsigned kProbeEvery = 32;
  static constexpr unsigned kMaxScore = 64;
  static constexpr unsigned kFailurePenalty = 8;

  bool may_spin_ = has_spare_cores();
  unsigned score_ = 0;
  unsigned waits_ = 0;
};

}  // namespace headrace

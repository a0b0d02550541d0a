// How a thread waits. A thread normally sleeps, and waking it takes tens of microseconds. For low
// latency it can poll instead, which keeps a core busy. The choice belongs to the thread, so the
// code that it runs needs no flag: Doorbell, Spinner and the functions here all follow it.
#pragma once

#include <cstddef>
#include <span>

#include "core/clock.hpp"

namespace headrace {

namespace log {
class Logger;
}

/// Makes the calling thread poll, or not, for as long as this object lives.
///
/// A thread that polls offers its core to others between looks. If they keep taking it, the thread
/// sleeps again for a while, because the kernel runs a thread that it wakes sooner than one that
/// has given way. The first time, it warns through `logger`.
class Polling {
 public:
  explicit Polling(bool on, const log::Logger* logger = nullptr);
  Polling(Polling&&) = delete;
  ~Polling();

 private:
  bool was_on_;
  const log::Logger* earlier_logger_;
};

/// Whether the calling thread polls at this moment.
bool thread_polls();
/// Whether this many threads can poll and still leave a core for everything else.
bool cores_suffice_to_poll(std::size_t threads, std::size_t cores);

/// Offers the core to other threads, and returns the time afterwards.
Time yield_core();

/// Polls until `ready` comes true, and returns whether it did. It gives up at the deadline, and at
/// once in a thread that does not poll.
template <typename Ready>
bool poll_until(Ready ready, Time deadline) {
  while (thread_polls()) {
    if (ready()) return true;
    if (yield_core() >= deadline) break;
  }
  return false;
}

/// How long to wait before looking again at something that cannot wake the thread, such as a GPU:
/// `period` for a thread that sleeps, and no time for one that polls.
inline Duration poll_period(Duration period) { return thread_polls() ? Duration::zero() : period; }
/// Lets `poll_period(period)` pass.
void pause_for(Duration period);
/// Waits until one of the file descriptors is readable, or for the timeout.
void wait_readable(std::span<const int> fds, Duration timeout);

}  // namespace headrace

// How a thread waits. A thread normally sleeps, and waking it takes tens of microseconds. For low
// latency it can poll instead, which keeps a core busy. The choice belongs to the thread, so the
// code that it runs needs no flag: Doorbell, Spinner and the functions here all follow it.
#pragma once

#include <cstddef>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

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
/// Returns a warning, unless this many threads can poll and leave a core for everything else.
std::string shortage_of_cores(std::string_view who, std::size_t threads, std::size_t cores);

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

/// Takes a lock that others hold only for a moment. A thread that polls does not sleep for it.
inline void lock_promptly(std::unique_lock<std::mutex>& lock) {
  if (!lock.try_lock() && !poll_until([&] { return lock.try_lock(); }, Time::max())) lock.lock();
}

/// How long to wait before looking again at something that cannot wake the thread, such as a GPU:
/// `period` for a thread that sleeps, and no time for one that polls.
inline Duration poll_period(Duration period) { return thread_polls() ? Duration::zero() : period; }
/// Lets `poll_period(period)` pass.
void pause_for(Duration period);
/// Waits until one of the file descriptors is readable, or for the timeout.
void wait_readable(std::span<const int> fds, Duration timeout);

}  // namespace headrace

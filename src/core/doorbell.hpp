// How threads wait: spin while work is likely, then sleep until someone rings.
#pragma once

#include <atomic>
#include <span>

#include "core/clock.hpp"
#include "core/file_descriptor.hpp"

namespace headrace {

/// Wakes one waiting thread. Ringing costs a system call only when that thread sleeps.
class Doorbell {
 public:
  Doorbell();

  void ring();
  /// Returns when rung since the last wait, when one of `readable` is, or after `timeout`.
  void wait(Duration timeout, std::span<const int> readable = {});

 private:
  enum class State : std::uint8_t { quiet, rung, sleeping };

  FileDescriptor event_;
  std::atomic<State> state_{State::quiet};
};

/// Tells a polling loop when it has been idle for long enough to sleep.
class Spinner {
 public:
  /// Call once a round. On a machine with few cores it never spins: the thread that this one
  /// waits for needs the core.
  bool should_sleep(bool worked);

 private:
  Time last_work_;
};

/// The cores that this process may run on.
unsigned usable_cores();

}  // namespace headrace

#pragma once

#include <atomic>
#include <span>

#include "core/clock.hpp"
#include "core/file_descriptor.hpp"

namespace headrace {

/// Wakes one waiting thread. `notify` costs a system call only when that thread is asleep.
class Doorbell {
 public:
  Doorbell();

  void notify();
  /// Whether `wait` would return at once.
  [[nodiscard]] bool notified() const {
    return state_.load(std::memory_order_relaxed) == State::notified;
  }
  /// Returns when `notify` has been called since the last wait, when a file descriptor in
  /// `readable` has data, or after `timeout`.
  void wait(Duration timeout, std::span<const int> readable = {});

 private:
  enum class State : std::uint8_t { quiet, notified, sleeping };

  FileDescriptor event_;
  std::atomic<State> state_{State::quiet};
};

/// How many cores the calling thread may run on.
unsigned usable_cores();

}  // namespace headrace

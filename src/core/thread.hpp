#pragma once

#include <pthread.h>

#include <atomic>
#include <exception>
#include <functional>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "core/headroom.hpp"
#include "headrace/error.hpp"

namespace headrace {

/// A named thread whose exception is rethrown by `join`. The destructor waits for the thread, so
/// the owner must first make the work return, and must declare it after every member that the work
/// uses.
class NamedThread {
 public:
  /// Throws Error if the thread cannot start.
  NamedThread(std::string name, std::function<void()> work) try
      : thread_([this, name = std::move(name), work = std::move(work)] {
          pthread_setname_np(pthread_self(), name.c_str());
          is_current_ = true;
          try {
            work();
          } catch (...) {
            error_ = std::current_exception();
          }
          done_ = true;
        }) {
  } catch (const std::system_error& error) {
    throw Error(message_of(error));
  }

  /// Whether the calling thread is one of these, and so is Headrace's own and not the user's.
  static bool is_current() { return is_current_; }
  [[nodiscard]] bool done() const { return done_; }
  [[nodiscard]] bool failed() const { return done_ && error_; }

  void wait() {
    if (thread_.joinable()) thread_.join();
  }
  /// Waits for the work, and throws what it threw.
  void join() {
    wait();
    if (error_) std::rethrow_exception(error_);
  }

 private:
  static inline thread_local bool is_current_ = false;
  std::exception_ptr error_;
  std::atomic<bool> done_{false};
  std::jthread thread_;
};

}  // namespace headrace

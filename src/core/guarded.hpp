#pragma once

#include <mutex>
#include <utility>

namespace headrace {

/// A value that threads share, reachable only under its lock.
template <typename T>
class Guarded {
 public:
  template <typename Function>
  auto with(Function&& function) {
    const std::scoped_lock lock(mutex_);
    return std::forward<Function>(function)(value_);
  }

  T get() const {
    const std::scoped_lock lock(mutex_);
    return value_;
  }
  void set(const T& value) {
    with([&](T& held) { held = value; });
  }
  T take() {
    return with([](T& held) { return std::exchange(held, T{}); });
  }

 private:
  mutable std::mutex mutex_;
  T value_{};
};

}  // namespace headrace

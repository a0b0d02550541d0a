#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "core/guarded.hpp"
#include "headrace/wakeup.hpp"

namespace headrace {

/// The Wakeups that watch one object, each for as long as it lives. Any thread may call it.
class Wakeups {
 public:
  void add(const Wakeup& wakeup);
  /// Makes each descriptor readable. That costs a system call only if it has been cleared.
  void notify();
  [[nodiscard]] bool any() const { return any_; }

 private:
  Guarded<std::vector<std::weak_ptr<Wakeup::State>>> watching_;
  std::atomic<bool> any_{false};
};

}  // namespace headrace

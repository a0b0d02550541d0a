#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <utility>
#include <vector>

#include "core/guarded.hpp"

namespace headrace {

/// Functions that any thread hands to the engine's thread.
class PostedTasks {
 public:
  /// The future gives true once the task has run, or throws what the task threw. It gives false if
  /// `close` came first.
  std::future<bool> post(std::function<void()> work) {
    Task task([work = std::move(work)](bool runs) {
      if (runs) work();
      return runs;
    });
    std::future<bool> result = task.get_future();
    queue_.with([&](Queue& queue) {
      if (queue.closed) return task(false);
      queue.tasks.push_back(std::move(task));
      any_ = true;
    });
    return result;
  }

  void run() {
    if (!any_.load(std::memory_order_acquire)) return;
    for (Task& task : take(false)) task(true);
  }
  void close() {
    for (Task& task : take(true)) task(false);
  }

 private:
  using Task = std::packaged_task<bool(bool)>;
  struct Queue {
    std::vector<Task> tasks;
    bool closed = false;
  };

  std::vector<Task> take(bool closes) {
    return queue_.with([&](Queue& queue) {
      queue.closed |= closes;
      any_ = false;
      return std::exchange(queue.tasks, {});
    });
  }

  Guarded<Queue> queue_;
  std::atomic<bool> any_{false};
};

}  // namespace headrace

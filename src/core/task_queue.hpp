#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "core/thread.hpp"

namespace headrace {

/// Runs tasks one after another, in order, on a thread of its own. It is to the CPU what a stream
/// is to a GPU. One thread posts the tasks. If that one polls, so does the queue's thread,
/// for a second after each task.
///
/// Once a task has thrown, no later one runs, and `completed` and `wait_for` throw its exception.
class TaskQueue {
 public:
  using Task = std::function<void()>;

  /// Makes a queue without a thread, whose `post` runs the task, and throws what that throws.
  TaskQueue() = default;
  /// The thread calls `on_progress`, if that is set, after each task.
  TaskQueue(std::string thread_name, Task on_progress);
  TaskQueue(TaskQueue&&) = delete;
  /// Waits for the task that is running, and drops the others.
  ~TaskQueue();

  void post(Task task);
  [[nodiscard]] std::uint64_t posted() const { return posted_; }
  /// How many tasks have returned. It never waits. After a failure, it first reports the tasks that
  /// came before, and throws only when there is nothing new to report.
  std::uint64_t completed();
  /// Waits until that many tasks have returned. Any thread may call it.
  void wait_for(std::uint64_t tasks);
  /// Waits until no task is running or left to run.
  void wait() noexcept;

 private:
  void serve();

  Task on_progress_;
  std::mutex mutex_;
  std::condition_variable queued_;
  std::condition_variable progressed_;
  std::deque<Task> tasks_;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> poster_polls_{false};
  std::atomic<std::uint64_t> posted_{0};
  std::atomic<std::uint64_t> completed_{0};
  std::uint64_t reported_ = 0;
  std::exception_ptr error_;  // It is written once, before `failed_` is set.
  std::atomic<bool> failed_{false};
  std::optional<NamedThread> thread_;
};

}  // namespace headrace

#include "core/task_queue.hpp"

#include <thread>
#include <utility>

#include "core/polling.hpp"

namespace headrace {
namespace {

/// Yields until `ready` is true, but for no longer than it would take to wake a sleeping thread. A
/// thread that polls goes on for a second.
template <typename Ready>
void yield_briefly_until(Ready ready) {
  if (poll_until(ready, now() + 1s)) return;
  for (const Time limit = now() + 50us; !ready() && now() < limit;) std::this_thread::yield();
}

}  // namespace

TaskQueue::TaskQueue(std::string thread_name, Task on_progress)
    : on_progress_(std::move(on_progress)) {
  thread_.emplace(std::move(thread_name), [this] { serve(); });
}

TaskQueue::~TaskQueue() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  queued_.notify_one();
}

void TaskQueue::post(Task task) {
  if (!thread_) {
    task();
    completed_ = ++posted_;
    return;
  }
  poster_polls_ = thread_polls();
  std::unique_lock lock(mutex_, std::defer_lock);
  lock_promptly(lock);
  tasks_.push_back(std::move(task));
  lock.unlock();
  ++posted_;
  queued_.notify_one();
}

std::uint64_t TaskQueue::completed() {
  const bool failed = failed_;
  const std::uint64_t before = std::exchange(reported_, completed_);
  if (failed && reported_ == before) std::rethrow_exception(error_);
  return reported_;
}

void TaskQueue::wait_for(std::uint64_t tasks) {
  const auto settled = [&] { return completed_ >= tasks || failed_; };
  yield_briefly_until(settled);
  if (!settled()) {
    std::unique_lock lock(mutex_);
    progressed_.wait(lock, settled);
  }
  if (completed_ < tasks) std::rethrow_exception(error_);
}

void TaskQueue::wait() noexcept {
  std::unique_lock lock(mutex_);
  progressed_.wait(lock, [&] { return completed_ >= posted_ || failed_; });
}

void TaskQueue::serve() {
  while (!failed_) {
    const Polling polling(poster_polls_);
    std::unique_lock lock(mutex_, std::defer_lock);
    lock_promptly(lock);
    queued_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    if (stopping_) return;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    try {
      std::exchange(task, {})();
    } catch (...) {
      error_ = std::current_exception();
    }
    lock_promptly(lock);
    if (error_) {
      failed_ = true;
    } else {
      ++completed_;
    }
    lock.unlock();
    progressed_.notify_all();
    if (on_progress_) on_progress_();
    yield_briefly_until([&] { return posted_ > completed_ || stopping_; });
  }
}

}  // namespace headrace

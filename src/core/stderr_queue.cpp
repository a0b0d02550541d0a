#include "core/stderr_queue.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "core/clock.hpp"

namespace headrace::log {
namespace {

class StderrQueue {
 public:
  /// The queue is never destroyed, since its thread may still be blocked when the process exits.
  static StderrQueue& instance() {
    static StderrQueue* const queue = [] {
      std::atexit(flush);
      return new StderrQueue;
    }();
    return *queue;
  }

  void add(std::string text, bool droppable) {
    std::unique_lock lock(mutex_);
    if (writing_ && droppable) return;
    if (texts_.size() == kMaxWaiting) {
      ++dropped_;
      return;
    }
    texts_.push_back(std::move(text));
    if (std::exchange(writing_, true)) return;
    try {
      std::thread([this] { write_all(); }).detach();
    } catch (const std::system_error&) {  // Write it here instead: it may explain the failure.
      lock.unlock();
      return write_all();
    }
    written_.wait_for(lock, 20ms, [this] { return !writing_; });
  }

  void wait() {
    std::unique_lock lock(mutex_);
    written_.wait_for(lock, 5s, [this] { return !writing_; });
  }

 private:
  static constexpr std::size_t kMaxWaiting = 1024;

  static void write_whole(std::string_view text) {
    while (!text.empty()) {
      const ssize_t written = ::write(STDERR_FILENO, text.data(), text.size());
      if (written < 0 && errno != EINTR) return;
      if (written > 0) text.remove_prefix(static_cast<std::size_t>(written));
    }
  }

  void write_all() {
    std::unique_lock lock(mutex_);
    while (!texts_.empty()) {
      std::deque<std::string> taken = std::exchange(texts_, {});
      if (dropped_ > 0)
        taken.push_back(fmt::format("warning: stderr was blocked, and {} lines were left out\n",
                                    std::exchange(dropped_, 0)));
      lock.unlock();
      for (const std::string& text : taken) write_whole(text);
      lock.lock();
    }
    writing_ = false;
    written_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable written_;
  std::deque<std::string> texts_;
  std::size_t dropped_ = 0;
  bool writing_ = false;
};

}  // namespace

void queue_for_stderr(std::string text, bool droppable) {
  StderrQueue::instance().add(std::move(text), droppable);
}

void flush() { StderrQueue::instance().wait(); }

}  // namespace headrace::log

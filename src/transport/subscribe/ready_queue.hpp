#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/wakeups.hpp"
#include "transport/batch/batch.hpp"
#include "transport/wire/shard_rule.hpp"

namespace headrace {

/// Passes batches and status from a subscriber's reader threads, one for each relay, to the user's
/// threads.
class ReadyQueue {
 public:
  /// What is known of one relay.
  struct Status {
    RelayReport report;
    std::optional<StreamInfo> stream;
    std::optional<ShardRule> shard_rule;
    bool over = false;
    std::string failure;  ///< The latest that the relay has reported.
    /// Whether to wake the relay's reader thread when the user begins to wait for a batch.
    bool wake_when_wanted = false;
  };

  explicit ReadyQueue(std::size_t relays) : relays_(relays) {}

  // The user's threads call these.
  /// Returns null at the end or at the deadline. If a reader failed, it throws that error instead
  /// of reporting the end. It also returns null if there is no batch and `interrupted` returns
  /// true.
  std::unique_ptr<Batch::State> next(Time deadline, const std::function<bool()>& interrupted = {});
  void wake(const Wakeup& wakeup) { wakeups_.add(wakeup); }
  [[nodiscard]] bool ended() const;
  [[nodiscard]] Status status(std::size_t relay) const;
  [[nodiscard]] SubscriberReport report() const;
  /// Overrides what the relays advise.
  void choose_low_latency(bool on);

  // The reader threads call these.
  [[nodiscard]] const std::shared_ptr<Doorbell>& doorbell(std::size_t relay) const {
    return relays_[relay].doorbell;
  }
  /// Queues the batches and changes the status in one step.
  template <typename Change>
  void update(std::size_t relay, Change change,
              std::vector<std::unique_ptr<Batch::State>> batches = {}) {
    {
      const std::scoped_lock lock(mutex_);
      Relay& from = relays_[relay];
      change(from.status);
      if (!batches.empty()) from.wanted = false;
      from.ready += batches.size();
      std::ranges::move(batches, std::back_inserter(ready_));
      changes_.fetch_add(1, std::memory_order_relaxed);
    }
    changed_.notify_all();
    wakeups_.notify();
  }
  /// Wakes the user's threads and event loops, for a change outside this queue.
  void notify();
  /// Ends one relay's stream with an error, which makes the other readers leave their relays.
  void end_with(std::size_t relay, const std::exception_ptr& error);
  /// Makes `next` throw this error when all streams have ended, and lets the others go on.
  void throw_at_end(const std::exception_ptr& error);
  [[nodiscard]] std::size_t relays() const { return relays_.size(); }
  [[nodiscard]] bool failed() const { return failed_; }
  /// Returns how many of a relay's batches are waiting to be handed out.
  [[nodiscard]] std::size_t ready(std::size_t relay) const;
  /// If several large batches of a relay are waiting, sleeps until half of them have been handed
  /// out or a millisecond has passed, and returns true.
  bool await_draining(std::size_t relay);
  /// Removes and returns a relay's waiting batches.
  std::vector<std::unique_ptr<Batch::State>> take_back(std::size_t relay);
  /// Whether the last call to `next` had a very short timeout, which suggests that the user polls.
  [[nodiscard]] bool polled() const { return polled_; }
  /// Whether the user has found the queue empty since this relay's last batch.
  [[nodiscard]] bool wanted(std::size_t relay) const { return relays_[relay].wanted; }
  void advise_low_latency(std::size_t relay, bool on) { relays_[relay].advises_low_latency = on; }
  [[nodiscard]] bool low_latency(std::size_t relay) const;

 private:
  enum class Choice : std::uint8_t { none, normal, low };
  struct Relay {
    Status status;
    std::size_t ready = 0;
    std::size_t low_mark = 0;  // The value of `ready` that `await_draining` waits for, or 0.
    std::atomic<bool> wanted{false};
    std::atomic<bool> advises_low_latency{false};
    std::shared_ptr<Doorbell> doorbell = std::make_shared<Doorbell>();
  };

  [[nodiscard]] bool all_over() const;
  void await_change(std::unique_lock<std::mutex>& lock, Time deadline);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable drained_;
  Wakeups wakeups_;
  std::atomic<std::uint64_t> changes_{0};  // Threads that spin watch this without the mutex.
  std::vector<Relay> relays_;
  std::exception_ptr error_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> polled_{false};
  std::atomic<Choice> latency_{Choice::none};
  // These are not Batches yet, because a Batch confirms its delivery when it is destroyed. One that
  // is never handed out must not be confirmed.
  std::deque<std::unique_ptr<Batch::State>> ready_;
};

}  // namespace headrace

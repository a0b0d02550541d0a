#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/wakeups.hpp"
#include "transport/batch/batch.hpp"
#include "transport/wire/shard_rule.hpp"

namespace headrace {

/// Passes batches, events and status from a subscriber's reader threads, one for each relay, to the
/// user's threads.
class ReadyQueue {
 public:
  /// What is known of one relay.
  struct Status {
    std::string address;
    RelayReport report;
    std::optional<StreamInfo> stream;
    std::optional<StreamOrigin> origin;
    std::optional<ShardRule> shard_rule;
    bool connected = false;  ///< Whether frames may come without a new connection.
    bool over = false;
    std::string failure;  ///< The latest that the relay has reported.
    /// Whether to wake the relay's reader thread when the user begins to wait for a batch.
    bool wake_when_wanted = false;
  };

  /// Has an entry for each address. If `spare` is not 0, that many more may be added, and there is
  /// no end until `expect_no_more_relays`.
  ReadyQueue(const std::vector<std::string>& addresses, std::size_t spare);

  // The user's threads call these.
  /// Returns nothing at the end or at the deadline. If a reader failed, it throws that error
  /// instead of reporting the end. It also returns nothing if it would wait and `interrupted`
  /// returns true. Without `with_events`, it drops the events that it finds.
  StreamItem next(Time deadline, bool with_events, const std::function<bool()>& interrupted = {});
  void wake(const Wakeup& wakeup) { wakeups_.add(wakeup); }
  [[nodiscard]] bool ended() const;
  [[nodiscard]] Status status(std::size_t relay) const;
  /// Shows `look` a relay's status without copying it. It must not call this queue.
  template <typename Look>
  void inspect(std::size_t relay, Look look) const {
    const std::scoped_lock lock(mutex_);
    look(relays_[relay].status);
  }
  [[nodiscard]] SubscriberReport report() const;
  /// Overrides what the relays advise.
  void choose_low_latency(bool on);

  // A Follower calls these.
  /// Adds an entry whose stream is over until an update says otherwise, and returns its index.
  std::size_t add(const std::string& address);
  /// Gives an entry with no reader and no batches to another address. Its counts stay in the sums.
  void reassign(std::size_t relay, const std::string& address);
  void expect_no_more_relays();

  // The reader threads call these.
  [[nodiscard]] const std::shared_ptr<Doorbell>& doorbell(std::size_t relay) const {
    return relays_[relay].doorbell;
  }
  /// Queues the items and changes the status in one step.
  template <typename Change>
  void update(std::size_t relay, Change change, std::vector<StreamItem> items = {}) {
    {
      const std::scoped_lock lock(mutex_);
      Relay& from = relays_[relay];
      change(from.status);
      for (StreamItem& item : items) push(from, std::move(item));
      changes_.fetch_add(1, std::memory_order_relaxed);
    }
    changed_.notify_all();
    wakeups_.notify();
  }
  /// Wakes the user's threads and event loops, for a change outside this queue.
  void notify();
  /// Ends one relay's stream with an error, which makes the other readers leave their relays.
  void end_with(std::size_t relay, const std::exception_ptr& error);
  /// Makes every reader leave its relay, and `next` then throw this error.
  void end_all_with(const std::exception_ptr& error);
  /// Ends one relay's stream, and only records why. Returns whether the reason is a new one.
  bool end_alone(std::size_t relay, const std::string& failure);
  /// Makes `next` throw this error when all streams have ended, and lets the others go on.
  void throw_at_end(const std::exception_ptr& error);
  [[nodiscard]] std::size_t relays() const { return used_; }
  /// Whether there is more than one relay, or may come to be.
  [[nodiscard]] bool has_several() const { return relays_.size() > 1; }
  [[nodiscard]] bool failed() const { return failed_; }
  /// Returns how many of a relay's batches are waiting to be handed out.
  [[nodiscard]] std::size_t ready(std::size_t relay) const;
  /// Whether a relay's waiting events weigh as much as one connection may give.
  [[nodiscard]] bool is_full_of_events(std::size_t relay) const;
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
    std::uint64_t event_weight = 0;  // Of the events that are waiting.
    std::size_t low_mark = 0;        // The value of `ready` that `await_draining` waits for, or 0.
    std::atomic<bool> wanted{false};
    std::atomic<bool> advises_low_latency{false};
    std::shared_ptr<Doorbell> doorbell;
  };

  struct Queued {
    StreamItem item;
    Relay* from;
  };

  void push(Relay& from, StreamItem item);
  StreamItem pop_event();
  [[nodiscard]] std::span<Relay> used() { return std::span(relays_).first(used_); }
  [[nodiscard]] std::span<const Relay> used() const { return std::span(relays_).first(used_); }
  [[nodiscard]] bool all_over() const;
  void await_change(std::unique_lock<std::mutex>& lock, Time deadline);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable drained_;
  Wakeups wakeups_;
  std::atomic<std::uint64_t> changes_{0};  // Threads that spin watch this without the mutex.
  // It has room for every entry from the start, since threads reach theirs without the mutex.
  std::vector<Relay> relays_;
  std::atomic<std::size_t> used_{0};
  const bool grows_;
  std::atomic<bool> expects_more_;
  RelayReport reassigned_;  // The counts that entries had when they went to other addresses.
  std::exception_ptr error_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> polled_{false};
  std::atomic<Choice> latency_{Choice::none};
  // These are not Batches yet, because a Batch confirms its delivery when it is destroyed. One that
  // is never handed out must not be confirmed.
  std::deque<Queued> ready_;
  bool drops_events_ = false;  // The last call to `next` did.
};

}  // namespace headrace

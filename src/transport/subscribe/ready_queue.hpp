#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "transport/subscribe/release_queue.hpp"

namespace headrace {

/// Where a subscriber's relays, each on its thread, meet its callers.
class ReadyQueue {
 public:
  /// What is known of one relay.
  struct Status {
    RelayReport report;
    std::optional<StreamInfo> stream;
    bool over = false;
    /// Whether its thread wants to be woken when a caller begins to wait.
    bool wake_when_wanted = false;
  };

  explicit ReadyQueue(std::size_t relays) : relays_(relays) {}

  // For the callers.
  /// Null at the end or the deadline. Throws a relay's error in place of the end.
  std::unique_ptr<Batch::State> next(Time deadline);
  [[nodiscard]] bool ended() const;
  [[nodiscard]] std::optional<StreamInfo> stream(std::size_t relay) const;
  [[nodiscard]] SubscriberReport report() const;

  // For the relays' threads.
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
  }
  /// Ends the relay's part with an error, which makes the others leave.
  void end_with(std::size_t relay, const std::exception_ptr& error);
  [[nodiscard]] bool failed() const { return failed_; }
  /// How many of its batches wait to be handed out.
  [[nodiscard]] std::size_t ready(std::size_t relay) const;
  /// Takes those back.
  std::vector<std::unique_ptr<Batch::State>> take_back(std::size_t relay);
  /// Whether the last caller looked without waiting, and so will look again.
  [[nodiscard]] bool polled() const { return polled_; }
  /// Whether a caller has found nothing since this relay's last batch.
  [[nodiscard]] bool wanted(std::size_t relay) const { return relays_[relay].wanted; }

 private:
  struct Relay {
    Status status;
    std::size_t ready = 0;
    std::atomic<bool> wanted{false};
    std::shared_ptr<Doorbell> doorbell = std::make_shared<Doorbell>();
  };

  [[nodiscard]] bool all_over() const;
  void await_change(std::unique_lock<std::mutex>& lock, Time deadline);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<std::uint64_t> changes_{0};  // For callers that spin.
  std::vector<Relay> relays_;
  std::exception_ptr error_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> polled_{false};
  // Not yet Batches: one that is never handed out must not be confirmed to the relay.
  std::deque<std::unique_ptr<Batch::State>> ready_;
};

}  // namespace headrace

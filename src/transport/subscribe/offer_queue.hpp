#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/doorbell.hpp"
#include "core/guarded.hpp"
#include "transport/batch/batch.hpp"

namespace headrace {

/// What the user's `accept` and `allocate` made of an offer.
struct Decision {
  static Decision on(const Offer& offer, const SubscriberOptions& options);

  bool declined = false;
  std::shared_ptr<void> memory;
};

/// Passes offers from the reader threads to the user's, for a subscriber that has DecideInNext.
class OfferQueue {
 public:
  /// The reader that made an entry owns it, so the offers of a lost connection are never decided.
  struct Entry {
    std::shared_ptr<const ConnectionState> connection;
    std::shared_ptr<Doorbell> doorbell;
    std::vector<FrameInfo> frames;
    std::vector<std::string> meta;
    EventContext context;
    /// The reader may use the members below once this is set.
    std::atomic<bool> decided{false};
    Decision decision;
    /// Counts the batch among those that have memory and are not handed out, while it lives.
    std::shared_ptr<const void> ahead;
  };

  /// `announce` must wake the threads that wait in `next`.
  OfferQueue(const SubscriberOptions& options, DecideInNext limits, std::function<void()> announce)
      : options_(options), limits_(limits), announce_(std::move(announce)) {}

  void push(const std::shared_ptr<Entry>& entry);
  /// Whether `decide` has something to do.
  [[nodiscard]] bool is_due();
  /// Runs the callbacks on the offers that are due. If one throws, its offer stays first in line.
  void decide();

 private:
  std::shared_ptr<Entry> first_due();

  const SubscriberOptions& options_;
  DecideInNext limits_;
  std::function<void()> announce_;
  Guarded<std::deque<std::weak_ptr<Entry>>> entries_;
  std::mutex deciding_;
  std::shared_ptr<const void> ahead_ = std::make_shared<char>();
};

}  // namespace headrace

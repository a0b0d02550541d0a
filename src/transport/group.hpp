#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "core/ledger.hpp"
#include "memory/frame_pool.hpp"
#include "transport/consumer_link.hpp"

namespace headrace {

/// Consumers that share one stream's frames, and the frames that wait for their credit.
class Group {
 public:
  /// `missed` frames were published before it had a member.
  explicit Group(std::uint64_t missed) { counts_.no_consumer = missed; }

  void join(ConsumerLink& member) { members_.push_back(&member); }
  /// What it still holds counts as unconfirmed.
  void leave(ConsumerLink& member);

  void offer(SharedBatch batch, Time time);
  /// Sends what the members have credit for. Returns whether anything moved.
  bool dispatch(Time time);
  /// Drops the oldest frames: those offered before `cutoff`, and those beyond `most_bytes`.
  void shed(Time cutoff, std::uint64_t most_bytes);
  /// Tells the members once nothing waits. `lost_upstream` counts the whole stream's losses.
  void end_if_drained(std::uint64_t lost_upstream);

  [[nodiscard]] bool has_backlog() const { return !backlog_.empty(); }
  [[nodiscard]] const GroupCounts& counts() const { return counts_; }

 private:
  struct Waiting {
    SharedBatch batch;
    std::size_t sent;
    Time offered;
  };

  /// Returns how many of its frames had not been sent.
  std::uint64_t pop_oldest();

  std::vector<ConsumerLink*> members_;
  std::deque<Waiting> backlog_;
  std::uint64_t backlog_bytes_ = 0;
  std::size_t turn_ = 0;
  GroupCounts counts_;
};

}  // namespace headrace

#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "transport/publish/consumer_link.hpp"

namespace headrace {

/// Consumers that share one stream's frames, and the frames that wait for their credit.
class Group {
 public:
  /// `missed` frames were published before it had a member.
  explicit Group(std::uint64_t missed) { counts_.no_consumer = missed; }

  /// Why such a consumer cannot be a member now.
  [[nodiscard]] std::optional<protocol::Refusal> objection(const protocol::Join& join) const;
  /// Returns the member for whose place it stands by, if any.
  const ConsumerLink* join(ConsumerLink& member);
  /// It gets no more frames, so none wait for it, and its place is free.
  void retire(ConsumerLink& member);
  /// What it still holds counts as unconfirmed.
  void leave(ConsumerLink& member);

  void offer(const OutgoingBatch& outgoing, FramePool& pool, Time time);
  /// Sends what the members have credit for. Returns whether anything moved.
  /// A preview is sent the stream's `last` frame even if it has not asked.
  bool dispatch(Time time, bool last);
  /// Drops the frames that were offered before `cutoff` or that end before `position`.
  void shed(Time cutoff, std::uint64_t position);
  /// Counts frames that never became ready to be offered.
  void forgo(std::uint64_t frames) { counts_.no_credit += frames; }
  /// Tells the members once nothing waits. `lost_upstream` counts the whole stream's losses.
  void end_if_drained(std::uint64_t lost_upstream);

  [[nodiscard]] bool is_preview() const { return counts_.latest_only; }
  /// Also retired ones, which may still hold frames.
  [[nodiscard]] bool has_members() const { return !members_.empty(); }
  [[nodiscard]] bool has_backlog() const { return waiting_ > 0; }
  [[nodiscard]] const GroupCounts& counts() const { return counts_; }
  /// The size of a frame, if one was too large for the group since the last call.
  std::optional<std::uint64_t> take_oversized() { return std::exchange(oversized_, std::nullopt); }

 private:
  struct Waiting {
    OutgoingBatch outgoing;
    std::size_t first;
    std::size_t end;
    Time offered;
  };
  /// Members that take from one queue: all of them; or, by id, the first to claim that place,
  /// with the others standing by.
  struct Share {
    std::vector<ConsumerLink*> takers;
    std::deque<Waiting> backlog;
    std::size_t turn = 0;
  };

  [[nodiscard]] bool has_takers() const;
  void offer_latest(const OutgoingBatch& outgoing, FramePool& pool, Time time);
  void enqueue(Share& share, Waiting waiting);
  /// Returns how many of its frames had not been sent.
  std::uint64_t pop_oldest(Share& share);
  bool send_oldest(Share& share, Time time, bool last);

  Sharing sharing_ = Sharing::by_credit;
  std::uint64_t run_ = 1;
  std::vector<Share> shares_ = std::vector<Share>(1);
  std::vector<ConsumerLink*> members_;
  std::size_t waiting_ = 0;
  std::optional<std::uint64_t> oversized_;
  GroupCounts counts_;
};

}  // namespace headrace

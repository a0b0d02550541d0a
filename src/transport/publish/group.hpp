#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "transport/publish/outgoing_batch.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

class ConsumerLink;

/// A group of consumers that divide one stream between them, with the frames that are waiting for
/// their credit.
class Group {
 public:
  /// `missed` counts the frames that were published before the group existed.
  explicit Group(std::uint64_t missed) { counts_.no_consumer = missed; }

  /// Returns why this consumer cannot join the group now, if it cannot.
  [[nodiscard]] std::optional<protocol::Refusal> refusal_for(const protocol::Join& join) const;
  /// Adds a member. If its shard is taken, it becomes a standby, and the result is the shard's
  /// holder.
  const ConsumerLink* join(ConsumerLink& member);
  /// Stops sending frames to a member, and frees its shard. The member may still release batches.
  void retire(ConsumerLink& member);
  /// Removes a member. The frames that it still holds count as unconfirmed.
  void leave(ConsumerLink& member);

  void offer(const OutgoingBatch& outgoing, FramePool& pool, Time time);
  /// Sends what the members have credit for, and returns whether any frame left the backlog. With
  /// `last`, a latest-only member is sent the stream's final frame even if it has not asked. If
  /// earlier copies are still in flight, that frame briefly waits for them.
  bool dispatch(Time time, bool last);
  /// Sends each member the events that no waiting frame of its shard precedes. `newest` is the
  /// position after all events. With `last`, no more will come.
  void send_events(const EventPosition& newest, Time time, bool last);
  /// Returns the position among the events of the next frame for a consumer of that place.
  [[nodiscard]] const EventPosition& next_position(const Place& place,
                                                   const EventPosition& newest) const;
  /// Whether frames are being kept for a member that was asked to connect again.
  [[nodiscard]] bool awaits_return() const;
  /// Drops the frames that were offered before `cutoff` or that end before `position`.
  void drop_waiting(Time cutoff, std::uint64_t position);
  /// Counts frames as lost that were published, but not filled in time to be offered.
  void count_unfilled(std::uint64_t frames) { counts_.no_credit += frames; }
  /// Sends End to the members if no frame is waiting. `lost_upstream` counts the frames that were
  /// lost before they reached the hub. `failure` is empty if the stream ends normally.
  void end_if_drained(std::uint64_t lost_upstream, const std::string& failure);

  [[nodiscard]] bool is_latest_only() const { return counts_.latest_only; }
  /// Retired members count too, since they may still hold frames.
  [[nodiscard]] bool has_members() const { return !members_.empty(); }
  [[nodiscard]] bool has_backlog() const { return waiting_ > 0; }
  [[nodiscard]] const GroupCounts& counts() const { return counts_; }
  /// The part of `no_consumer` that is from before the first member joined.
  [[nodiscard]] std::uint64_t before_joining() const {
    return before_joining_.value_or(counts_.no_consumer);
  }
  /// Returns the size of a frame that was too large for the group, if there was one since the last
  /// call.
  std::optional<std::uint64_t> take_oversized() { return std::exchange(oversized_, std::nullopt); }
  /// Returns a shard that has a member, but that ids with no declared step have long passed over.
  [[nodiscard]] std::optional<std::size_t> idle_shard() const { return idle_shard_; }

 private:
  struct Waiting {
    OutgoingBatch outgoing;
    std::size_t first;
    std::size_t end;
    Time offered;
  };
  /// A backlog and the members that take from it. Sharing by id has one for each shard, where the
  /// first member takes the frames and the others are standbys. Other groups have just one.
  struct Shard {
    std::vector<ConsumerLink*> active;
    std::deque<Waiting> backlog;
    std::size_t turn = 0;
    bool offered = false;  // One of the `watched_` frames fell in this shard.
    // While members that were asked to connect again are awaited, the backlog is kept for them.
    std::size_t returning = 0;
    Time awaited_until{};

    [[nodiscard]] bool is_taken() const { return !active.empty() || returning > 0; }
  };

  [[nodiscard]] bool has_active_members() const;
  void offer_latest(const OutgoingBatch& outgoing, FramePool& pool, Time time);
  void drop_if_vacant(Shard& shard);
  void watch_shards(std::uint64_t frames);
  void enqueue(Shard& shard, Waiting waiting);
  /// Removes the oldest entry of the backlog, and returns how many of its frames had not been sent.
  std::uint64_t pop_oldest(Shard& shard);
  /// Sends the oldest waiting frames, as one batch, to the least loaded member that has room.
  ///
  /// Frames leave a backlog in order, each goes to at most one member, and a batch never spans a
  /// restart of the sender. A frame that no member could ever hold is counted as declined, so it
  /// cannot block those behind it. Returns false if the frames have to go on waiting.
  bool send_oldest(Shard& shard, Time time, bool last);
  /// Whether a member has capacity for the frame that a latest-only group keeps, and so can be sent
  /// it without releasing anything.
  [[nodiscard]] bool awaits_copies(Time time) const;

  Sharing sharing_ = Sharing::by_credit;
  Place place_;  // The first member's. All members have the same count and run.
  std::uint64_t watched_ = 0;
  std::optional<std::size_t> idle_shard_;
  std::vector<Shard> shards_ = std::vector<Shard>(1);
  std::vector<ConsumerLink*> members_;
  std::size_t waiting_ = 0;
  std::optional<std::uint64_t> oversized_;
  std::optional<Time> last_frame_due_;
  GroupCounts counts_;
  std::optional<std::uint64_t> before_joining_;
};

}  // namespace headrace

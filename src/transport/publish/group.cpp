#include "transport/publish/group.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "transport/publish/consumer_link.hpp"

namespace headrace {
namespace {

constexpr Duration kTimeToReturn = 5s;
// How long the stream's last frame waits for a latest-only member's earlier copies. It is half of
// the hub's grace period, so that a frozen member is still sent the End.
constexpr Duration kTimeToFinishCopies = 500ms;

std::string sharing_text(Sharing sharing, std::uint64_t shards, std::uint64_t run) {
  if (sharing == Sharing::by_id) return fmt::format("by id among {} in runs of {}", shards, run);
  return sharing == Sharing::by_credit ? "by credit" : "latest-only";
}

}  // namespace

bool Group::has_active_members() const { return std::ranges::any_of(shards_, &Shard::is_taken); }

bool Group::awaits_return() const {
  return std::ranges::any_of(shards_, [](const Shard& shard) { return shard.returning > 0; });
}

std::optional<protocol::Refusal> Group::refusal_for(const protocol::Join& join) const {
  if (!has_active_members()) return std::nullopt;
  const std::string ours = sharing_text(sharing_, place_.count, place_.run);
  const std::string theirs = sharing_text(join.sharing, join.place.count, join.place.run);
  if (ours != theirs) {
    return protocol::Refusal{
        fmt::format("group {} takes its frames {}, not {}; ask for the same, or name another group",
                    join.group, ours, theirs)};
  }
  return std::nullopt;
}

const ConsumerLink* Group::join(ConsumerLink& member) {
  const protocol::Join& join_request = member.join_request();
  if (!has_active_members()) {
    sharing_ = join_request.sharing;
    place_ = join_request.place;
    watched_ = 0;
    shards_.assign(join_request.place.count, {});
    counts_.latest_only = sharing_ == Sharing::latest_only;
  }
  before_joining_ = before_joining();
  members_.push_back(&member);
  Shard& shard = shards_[join_request.place.index];
  if (shard.returning > 0) --shard.returning;
  std::vector<ConsumerLink*>& active = shard.active;
  active.push_back(&member);
  if (sharing_ != Sharing::by_id || active.size() == 1) return nullptr;
  member.channel().send(protocol::Standby{active.front()->name()});
  return active.front();
}

void Group::retire(ConsumerLink& member) {
  for (Shard& shard : shards_) {
    if (sharing_ == Sharing::by_id && shard.active.size() > 1 && shard.active.front() == &member) {
      shard.active[1]->channel().send(protocol::Standby{});
    }
    if (std::erase(shard.active, &member) > 0 && member.will_return()) {
      ++shard.returning;
      shard.awaited_until = now() + kTimeToReturn;
    }
    drop_if_vacant(shard);
  }
}

void Group::drop_if_vacant(Shard& shard) {
  while (!shard.is_taken() && !shard.backlog.empty())
    (is_latest_only() ? counts_.skipped : counts_.no_consumer) += pop_oldest(shard);
}

void Group::leave(ConsumerLink& member) {
  retire(member);
  member.collect_released(counts_);
  counts_.unconfirmed += member.credit().held_frames();
  std::erase(members_, &member);
}

void Group::offer_latest(const OutgoingBatch& outgoing, FramePool& pool, Time time) {
  drop_waiting(Time::max(), 0);
  Shard& shard = shards_.front();
  std::optional<OutgoingBatch> kept = outgoing;
  // The producer waits until its own buffers are released, and must never wait for a latest-only
  // consumer. Such a consumer therefore gets a copy in the pool, made only if it is waiting now.
  if (outgoing.user_buffers) {
    const bool small = outgoing.frame_bytes() <= pool.backlog_limit();
    if (!small) oversized_ = outgoing.frame_bytes();
    const bool asked = std::ranges::any_of(shard.active, &ConsumerLink::starved);
    kept = small && asked ? outgoing.copied_into(pool) : std::nullopt;
  }
  // A frame may be kept for ever, which must not keep a request from failing.
  if (kept) kept->request.reset();
  counts_.skipped += outgoing.frames() - (kept ? 1 : 0);
  if (kept) enqueue(shard, {std::move(*kept), outgoing.frames() - 1, outgoing.frames(), time});
}

void Group::offer(const OutgoingBatch& outgoing, FramePool& pool, Time time) {
  if (is_latest_only() && has_active_members()) return offer_latest(outgoing, pool, time);
  const std::vector<FrameInfo>& frames = outgoing.batch->frames;
  const ShardRule rule = ShardRule::of(outgoing.id_step.value_or(1), place_);
  const auto shard_of = [&](std::size_t i) { return rule.shard_of(frames[i].id, place_); };
  for (std::size_t first = 0, end = 0; first < frames.size(); first = end) {
    end = shards_.size() == 1 ? frames.size() : first + 1;
    while (end < frames.size() && shard_of(end) == shard_of(first)) ++end;
    enqueue(shards_[shard_of(first)], {outgoing, first, end, time});
  }
  if (!outgoing.id_step && shards_.size() > 1) watch_shards(frames.size());
}

void Group::watch_shards(std::uint64_t frames) {
  // Even random ids are all but sure to reach every shard in 32 rounds.
  watched_ += frames;
  if (watched_ < std::max<std::uint64_t>(256, std::uint64_t{32} * place_.count * place_.run))
    return;
  watched_ = 0;
  for (std::size_t index = 0; index < shards_.size(); ++index) {
    Shard& shard = shards_[index];
    if (!std::exchange(shard.offered, false) && !shard.active.empty()) idle_shard_ = index;
  }
}

void Group::enqueue(Shard& shard, Waiting waiting) {
  shard.offered = true;
  if (!shard.is_taken()) {
    counts_.no_consumer += waiting.end - waiting.first;
    return;
  }
  shard.backlog.push_back(std::move(waiting));
  ++waiting_;
}

std::uint64_t Group::pop_oldest(Shard& shard) {
  const std::uint64_t unsent = shard.backlog.front().end - shard.backlog.front().first;
  shard.backlog.pop_front();
  --waiting_;
  return unsent;
}

bool Group::dispatch(Time time, bool last) {
  bool moved = false;
  for (ConsumerLink* member : members_) member->collect_released(counts_);
  for (Shard& shard : shards_) {
    if (shard.returning > 0 && time > shard.awaited_until) {
      shard.returning = 0;
      drop_if_vacant(shard);
    }
    while (!shard.active.empty() && !shard.backlog.empty() && send_oldest(shard, time, last))
      moved = true;
  }
  if (is_latest_only() && last && has_backlog()) {
    if (!last_frame_due_) last_frame_due_ = time + kTimeToFinishCopies;
    if (time > *last_frame_due_ || !awaits_copies(time)) drop_waiting(Time::max(), 0);
  }
  return moved;
}

bool Group::awaits_copies(Time time) const {
  const Shard& shard = shards_.front();
  const OutgoingBatch& kept = shard.backlog.front().outgoing;
  const FrameSpan frame(std::span(kept.batch->frames).last(1));
  return std::ranges::any_of(shard.active, [&](const ConsumerLink* member) {
    return member->streaming() && !member->room_for(kept, frame, time).full;
  });
}

bool Group::send_oldest(Shard& shard, Time time, bool last) {
  Waiting& next = shard.backlog.front();
  const auto frames =
      std::span(next.outgoing.batch->frames).subspan(next.first, next.end - next.first);
  const auto restarted =
      std::ranges::upper_bound(frames, frames.front().restarts, {}, &FrameInfo::restarts);
  const FrameSpan unsent({frames.begin(), restarted});
  const std::uint64_t first_bytes = unsent.first(1).bytes();
  ConsumerLink* chosen = nullptr;
  Credit::Room room;
  bool fits_anyone = false;
  // The least loaded member gets the frames, and ties go round-robin.
  const std::size_t candidates = sharing_ == Sharing::by_id ? 1 : shard.active.size();
  for (std::size_t i = 0; i < candidates; ++i) {
    ConsumerLink* member = shard.active[(shard.turn + i) % candidates];
    fits_anyone |= member->credit().could_ever_take(first_bytes);
    if (!member->catch_up(next.outgoing.among_events, counts_.lost(), time)) continue;
    if (is_latest_only() && !member->starved() && !last) continue;
    if (chosen != nullptr && member->credit().load() >= chosen->credit().load()) continue;
    if (const Credit::Room found = member->room_for(next.outgoing, unsent, time);
        found.frames > 0) {
      chosen = member;
      room = found;
    } else if (found.full) {
      member->send_full();
    }
  }
  if (!fits_anyone) {
    oversized_ = first_bytes;
    ++counts_.declined;
    ++next.first;
  } else if (chosen != nullptr) {
    chosen->send(next.outgoing, next.first, room, counts_.lost(), time);
    ++shard.turn;
    next.first += room.frames;
  } else {
    return false;
  }
  if (next.first == next.end) pop_oldest(shard);
  return true;
}

const EventPosition& Group::next_position(const Place& place, const EventPosition& newest) const {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the hub's position outlasts the call.
  if (place.index >= shards_.size() || shards_[place.index].backlog.empty()) return newest;
  return shards_[place.index].backlog.front().outgoing.among_events;
}

void Group::send_events(const EventPosition& newest, Time time, bool last) {
  for (const Shard& shard : shards_) {
    const bool drained = shard.backlog.empty();
    const EventPosition& goal = drained ? newest : shard.backlog.front().outgoing.among_events;
    for (ConsumerLink* member : shard.active)
      member->catch_up(goal, counts_.lost(), time, last && drained);
  }
}

void Group::drop_waiting(Time cutoff, std::uint64_t position) {
  if (!has_backlog()) return;
  for (Shard& shard : shards_) {
    // Connecting again takes longer than frames may wait, so only the pool limits that backlog.
    const bool is_kept = cutoff != Time::max() && shard.returning > 0;
    while (!shard.backlog.empty() && ((shard.backlog.front().offered < cutoff && !is_kept) ||
                                      shard.backlog.front().outgoing.position < position)) {
      (is_latest_only() ? counts_.skipped : counts_.no_credit) += pop_oldest(shard);
    }
  }
}

void Group::end_if_drained(std::uint64_t lost_upstream, const std::string& failure) {
  if (has_backlog()) return;
  for (ConsumerLink* member : members_) {
    if (!member->streaming()) continue;
    member->send_begin(counts_.lost());
    member->end(lost_upstream + counts_.lost(), failure);
  }
}

}  // namespace headrace

#include "transport/publish/group.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "transport/publish/consumer_link.hpp"

namespace headrace {
namespace {

std::string sharing_text(Sharing sharing, std::uint64_t places, std::uint64_t run) {
  if (sharing == Sharing::by_id) return fmt::format("by id among {} in runs of {}", places, run);
  return sharing == Sharing::by_credit ? "by credit" : "latest-only";
}

}  // namespace

bool Group::has_takers() const {
  return std::ranges::any_of(shares_, [](const Share& share) { return !share.takers.empty(); });
}

std::optional<protocol::Refusal> Group::objection(const protocol::Join& join) const {
  if (!has_takers()) return std::nullopt;
  const std::string ours = sharing_text(sharing_, shares_.size(), run_);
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
  if (!has_takers()) {
    sharing_ = join_request.sharing;
    run_ = join_request.place.run;
    shares_.assign(join_request.place.count, {});
    counts_.latest_only = sharing_ == Sharing::latest_only;
  }
  members_.push_back(&member);
  std::vector<ConsumerLink*>& takers = shares_[join_request.place.index].takers;
  takers.push_back(&member);
  if (sharing_ != Sharing::by_id || takers.size() == 1) return nullptr;
  member.channel().send(protocol::Standby{takers.front()->name()});
  return takers.front();
}

void Group::retire(ConsumerLink& member) {
  for (Share& share : shares_) {
    if (sharing_ == Sharing::by_id && share.takers.size() > 1 && share.takers.front() == &member) {
      share.takers[1]->channel().send(protocol::Standby{});
    }
    std::erase(share.takers, &member);
    while (share.takers.empty() && !share.backlog.empty()) {
      (is_preview() ? counts_.skipped : counts_.no_consumer) += pop_oldest(share);
    }
  }
}

void Group::leave(ConsumerLink& member) {
  retire(member);
  member.collect_released(counts_);
  counts_.unconfirmed += member.credit().held_frames();
  std::erase(members_, &member);
}

void Group::offer_latest(const OutgoingBatch& outgoing, FramePool& pool, Time time) {
  shed(Time::max(), 0);
  Share& share = shares_.front();
  std::optional<OutgoingBatch> kept = outgoing;
  // The producer waits until its own buffers are released, and must never wait for a latest-only
  // consumer. Such a consumer therefore gets a copy in the pool, made only if it is waiting now.
  if (outgoing.lent) {
    const bool small = outgoing.frame_bytes() <= pool.backlog_limit();
    if (!small) oversized_ = outgoing.frame_bytes();
    const bool asked = std::ranges::any_of(share.takers, &ConsumerLink::starved);
    kept = small && asked ? outgoing.copied_into(pool) : std::nullopt;
  }
  counts_.skipped += outgoing.frames() - (kept ? 1 : 0);
  if (kept) enqueue(share, {std::move(*kept), outgoing.frames() - 1, outgoing.frames(), time});
}

void Group::offer(const OutgoingBatch& outgoing, FramePool& pool, Time time) {
  if (is_preview() && has_takers()) return offer_latest(outgoing, pool, time);
  const std::vector<FrameInfo>& frames = outgoing.batch->frames;
  const auto place_of = [&](std::size_t i) { return frames[i].id / run_ % shares_.size(); };
  for (std::size_t first = 0, end = 0; first < frames.size(); first = end) {
    end = shares_.size() == 1 ? frames.size() : first + 1;
    while (end < frames.size() && place_of(end) == place_of(first)) ++end;
    enqueue(shares_[place_of(first)], {outgoing, first, end, time});
  }
}

void Group::enqueue(Share& share, Waiting waiting) {
  if (share.takers.empty()) {
    counts_.no_consumer += waiting.end - waiting.first;
    return;
  }
  share.backlog.push_back(std::move(waiting));
  ++waiting_;
}

std::uint64_t Group::pop_oldest(Share& share) {
  const std::uint64_t unsent = share.backlog.front().end - share.backlog.front().first;
  share.backlog.pop_front();
  --waiting_;
  return unsent;
}

bool Group::dispatch(Time time, bool last) {
  bool moved = false;
  for (ConsumerLink* member : members_) member->collect_released(counts_);
  for (Share& share : shares_) {
    while (!share.backlog.empty() && send_oldest(share, time, last)) moved = true;
  }
  if (is_preview() && last) shed(Time::max(), 0);
  return moved;
}

bool Group::send_oldest(Share& share, Time time, bool last) {
  Waiting& next = share.backlog.front();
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
  const std::size_t candidates = sharing_ == Sharing::by_id ? 1 : share.takers.size();
  for (std::size_t i = 0; i < candidates; ++i) {
    ConsumerLink* member = share.takers[(share.turn + i) % candidates];
    fits_anyone |= member->credit().could_ever_take(first_bytes);
    if (is_preview() && !member->starved() && !last) continue;
    if (chosen != nullptr && member->credit().load() >= chosen->credit().load()) continue;
    if (const Credit::Room found = member->room_for(next.outgoing, unsent, time);
        found.frames > 0) {
      chosen = member;
      room = found;
    } else if (found.full) {
      member->tell_it_is_full();
    }
  }
  if (!fits_anyone) {
    oversized_ = first_bytes;
    ++counts_.declined;
    ++next.first;
  } else if (chosen != nullptr) {
    chosen->send(next.outgoing, next.first, room, counts_.lost(), time);
    ++share.turn;
    next.first += room.frames;
  } else {
    return false;
  }
  if (next.first == next.end) pop_oldest(share);
  return true;
}

void Group::shed(Time cutoff, std::uint64_t position) {
  if (!has_backlog()) return;
  for (Share& share : shares_) {
    while (!share.backlog.empty() && (share.backlog.front().offered < cutoff ||
                                      share.backlog.front().outgoing.position < position)) {
      (is_preview() ? counts_.skipped : counts_.no_credit) += pop_oldest(share);
    }
  }
}

void Group::end_if_drained(std::uint64_t lost_upstream) {
  if (has_backlog()) return;
  for (ConsumerLink* member : members_) {
    if (member->streaming()) member->end(lost_upstream + counts_.lost());
  }
}

}  // namespace headrace

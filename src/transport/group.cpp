#include "transport/group.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

std::string describe(Sharing sharing, std::uint64_t places, std::uint64_t run) {
  if (sharing == Sharing::by_id) return fmt::format("by id among {} in runs of {}", places, run);
  return sharing == Sharing::by_credit ? "by credit" : "latest-only";
}

}  // namespace

bool Group::has_takers() const {
  return std::ranges::any_of(shares_, [](const Share& share) { return !share.takers.empty(); });
}

std::optional<protocol::Refusal> Group::objection(const protocol::Join& join) const {
  if (!has_takers()) return std::nullopt;
  const std::string ours = describe(sharing_, shares_.size(), run_);
  const std::string theirs = describe(join.sharing, join.place.count, join.place.run);
  if (ours != theirs) {
    return protocol::Refusal{
        fmt::format("group {} takes its frames {}, not {}; ask for the same, or name another group",
                    join.group, ours, theirs)};
  }
  if (sharing_ == Sharing::by_id && !shares_[join.place.index].takers.empty()) {
    // Its holder may be dead and not yet noticed.
    return protocol::Refusal{
        fmt::format("place {} of group {} is taken by {}", join.place.index, join.group,
                    shares_[join.place.index].takers.front()->name()),
        true};
  }
  return std::nullopt;
}

void Group::join(ConsumerLink& member) {
  const protocol::Join& wishes = member.wishes();
  if (!has_takers()) {
    sharing_ = wishes.sharing;
    run_ = wishes.place.run;
    shares_.assign(wishes.place.count, {});
    counts_.latest_only = sharing_ == Sharing::latest_only;
  }
  shares_[wishes.place.index].takers.push_back(&member);
  members_.push_back(&member);
}

void Group::retire(ConsumerLink& member) {
  for (Share& share : shares_) {
    std::erase(share.takers, &member);
    while (share.takers.empty() && !share.backlog.empty()) {
      (is_preview() ? counts_.skipped : counts_.no_consumer) += pop_oldest(share);
    }
  }
}

void Group::leave(ConsumerLink& member) {
  retire(member);
  member.settle(counts_);
  counts_.unconfirmed += member.credit().held_frames();
  std::erase(members_, &member);
}

void Group::offer(const Parcel& parcel, std::uint64_t position, Time time) {
  const std::vector<FrameInfo>& frames = parcel.batch->frames;
  if (is_preview() && has_takers()) {
    shed(Time::max(), 0);
    counts_.skipped += frames.size() - 1;
    return enqueue(shares_.front(), {parcel, frames.size() - 1, frames.size(), position, time});
  }
  const auto place_of = [&](std::size_t i) { return frames[i].id / run_ % shares_.size(); };
  for (std::size_t first = 0, end = 0; first < frames.size(); first = end) {
    end = shares_.size() == 1 ? frames.size() : first + 1;
    while (end < frames.size() && place_of(end) == place_of(first)) ++end;
    enqueue(shares_[place_of(first)], {parcel, first, end, position, time});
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
  for (ConsumerLink* member : members_) member->settle(counts_);
  for (Share& share : shares_) {
    while (!share.backlog.empty() && send_oldest(share, time, last)) moved = true;
  }
  // The producer waits for buffers that it has lent, so a preview cannot keep those for later.
  if (is_preview() && has_backlog() && (last || shares_.front().backlog.front().parcel.lent)) {
    shed(Time::max(), 0);
  }
  return moved;
}

bool Group::send_oldest(Share& share, Time time, bool last) {
  Waiting& next = share.backlog.front();
  ConsumerLink* chosen = nullptr;
  Credit::Room room;
  bool fits_anyone = false;
  // The least loaded member; equals take turns.
  for (std::size_t i = 0; i < share.takers.size(); ++i) {
    ConsumerLink* member = share.takers[(share.turn + i) % share.takers.size()];
    fits_anyone |= member->credit().could_ever_take(next.parcel.frame_bytes());
    if (is_preview() && !member->starved() && !last) continue;
    if (chosen != nullptr && member->credit().load() >= chosen->credit().load()) continue;
    if (const Credit::Room found = member->room_for(next.parcel, next.end - next.first, time);
        found.frames > 0) {
      chosen = member;
      room = found;
    }
  }
  if (!fits_anyone) {
    oversized_ = next.parcel.frame_bytes();
    counts_.declined += pop_oldest(share);
    return true;
  }
  if (chosen == nullptr) return false;
  chosen->send(next.parcel, next.first, room, counts_.lost(), time);
  ++share.turn;
  next.first += room.frames;
  if (next.first == next.end) pop_oldest(share);
  return true;
}

void Group::shed(Time cutoff, std::uint64_t position) {
  if (!has_backlog()) return;
  for (Share& share : shares_) {
    while (!share.backlog.empty() &&
           (share.backlog.front().offered < cutoff || share.backlog.front().position < position)) {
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

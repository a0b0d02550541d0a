#include "transport/group.hpp"

#include <utility>

namespace headrace {

void Group::leave(ConsumerLink& member) {
  counts_.delivered += member.take_delivered();
  counts_.unconfirmed += member.held_frames();
  std::erase(members_, &member);
  while (members_.empty() && has_backlog()) counts_.no_consumer += pop_oldest();
}

void Group::offer(SharedBatch batch, Time time) {
  if (members_.empty()) {
    counts_.no_consumer += batch->frames.size();
    return;
  }
  backlog_bytes_ += batch->memory.range().size;
  backlog_.push_back({std::move(batch), 0, time});
}

std::uint64_t Group::pop_oldest() {
  const Waiting oldest = std::move(backlog_.front());
  backlog_.pop_front();
  backlog_bytes_ -= oldest.batch->memory.range().size;
  return oldest.batch->frames.size() - oldest.sent;
}

bool Group::dispatch(Time time) {
  for (ConsumerLink* member : members_) counts_.delivered += member->take_delivered();
  bool moved = false;
  while (has_backlog()) {
    Waiting& next = backlog_.front();
    ConsumerLink* chosen = nullptr;
    std::uint64_t count = 0;
    // The member with the most free credit; equals take turns.
    for (std::size_t i = 0; i < members_.size(); ++i) {
      ConsumerLink* member = members_[(turn_ + i) % members_.size()];
      if (chosen != nullptr && member->free_frames() <= chosen->free_frames()) continue;
      if (const std::uint64_t room =
              member->room_for(next.batch->frames.size() - next.sent, time)) {
        chosen = member;
        count = room;
      }
    }
    if (chosen == nullptr) break;
    chosen->send(next.batch, next.sent, count, counts_.lost(), time);
    ++turn_;
    moved = true;
    next.sent += count;
    if (next.sent == next.batch->frames.size()) pop_oldest();
  }
  return moved;
}

void Group::shed(Time cutoff, std::uint64_t most_bytes) {
  while (has_backlog() && (backlog_.front().offered < cutoff || backlog_bytes_ > most_bytes)) {
    counts_.no_credit += pop_oldest();
  }
}

void Group::end_if_drained(std::uint64_t lost_upstream) {
  if (has_backlog()) return;
  for (ConsumerLink* member : members_) {
    if (member->streaming()) member->end(lost_upstream + counts_.lost());
  }
}

}  // namespace headrace

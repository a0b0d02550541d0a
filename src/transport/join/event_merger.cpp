#include "transport/join/event_merger.hpp"

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

auto badness_of(const StreamEvent& end) {
  return std::pair(!end.error.empty(), end.frames.lost() + end.frames.incomplete);
}

}  // namespace

void EventMerger::add_event(StreamItem item) {
  Lane& lane = lanes_[item.event->relay];
  lane.events.push_back({lane.added, std::move(item)});
  ++waiting_;
}

void EventMerger::pass(const Matcher::Step& step) {
  for (std::size_t relay = 0; relay < lanes_.size(); ++relay)
    lanes_[relay].gone += step.relays >> relay & 1U;
  has_frames_ = true;
}

void EventMerger::take_from(Lane& lane, std::vector<StreamItem>& due) {
  for (; lane.has_due(); lane.events.pop_front(), --waiting_) {
    StreamItem& item = lane.events.front().item;
    const StreamEvent& event = item.event->event;
    if (event.kind == StreamEvent::Kind::change) {
      due.push_back(std::move(item));
    } else if (event.kind == StreamEvent::Kind::start) {
      if (lane.role == Role::ended) return;
      lane.role = Role::running;
      if (std::exchange(running_, true)) continue;
      has_frames_ = false;
      due.push_back(std::move(item));
    } else if (lane.role == Role::running) {
      lane.role = Role::ended;
      if (!end_ || badness_of(event) > badness_of(end_.event->event)) end_ = std::move(item);
    }
  }
}

bool EventMerger::is_over(const std::optional<Matcher::Step>& next, Seconds now) {
  bool any_running = false;
  bool any_awaited = false;
  bool any_blocked = false;
  bool any_parts = false;
  for (std::size_t relay = 0; relay < lanes_.size(); ++relay) {
    const Lane& lane = lanes_[relay];
    if (lane.has_due() && next && (next->relays >> relay & 1U) != 0) return true;
    any_running |= lane.role == Role::running;
    // Frames make the join wait for every relay's start. Without any, one may still be on its way.
    any_awaited |= lane.role == Role::none && lane.connected && !has_frames_;
    any_blocked |= lane.has_due();
    any_parts |= lane.role == Role::running && lane.gone < lane.added;
  }
  if (!any_running && !any_awaited) return true;
  // A relay that is still running may take any time, unless another has gone on without it.
  const bool is_timed = !any_parts && (any_blocked || !any_running);
  waiting_since_ = is_timed ? std::min(waiting_since_, now) : kNever;
  return now >= deadline() || (!any_running && next);
}

std::vector<StreamItem> EventMerger::take_due(const std::optional<Matcher::Step>& next,
                                              Seconds now) {
  std::vector<StreamItem> due;
  while (waiting_ > 0 || end_) {
    for (Lane& lane : lanes_) take_from(lane, due);
    if (!end_ || !is_over(next, now)) break;
    due.push_back(std::exchange(end_, {}));
    for (Lane& lane : lanes_) lane.role = Role::none;
    running_ = false;
    waiting_since_ = kNever;
  }
  return due;
}

}  // namespace headrace

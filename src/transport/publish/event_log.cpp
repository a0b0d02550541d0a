#include "transport/publish/event_log.hpp"

#include "transport/wire/protocol.hpp"

namespace headrace {

void EventPosition::pass(const SharedLoggedEvent& event) {
  ++events;
  if (event->kind == StreamEvent::Kind::change) {
    change = event;
  } else {
    start = event->kind == StreamEvent::Kind::start ? event : nullptr;
  }
}

void EventLog::append(const StreamEvent& event) {
  const auto logged = std::make_shared<const LoggedEvent>(
      LoggedEvent{event.kind, event.lost_before, event.json(), event.stages});
  if (event.kind == StreamEvent::Kind::end && newest_.start) newest_.start->end = logged;
  newest_.pass(logged);
  events_.push_back(logged);
  weight_ += protocol::weight_of_event(logged->json);
  while (weight_ > kMostWeight) forget_before(oldest_.events + 1);
}

void EventLog::forget_before(std::uint64_t index) {
  for (; !events_.empty() && oldest_.events < index; events_.pop_front()) {
    oldest_.pass(events_.front());
    weight_ -= protocol::weight_of_event(events_.front()->json);
  }
}

std::vector<SharedLoggedEvent> EventCursor::advance(const EventLog& log,
                                                    const EventPosition& goal) {
  if (begun_ && told_.events >= log.oldest().events) {
    const SharedLoggedEvent& next = log.at(told_.events);
    told_.pass(next);
    return {next};
  }
  const EventPosition& to = begun_ && log.oldest().events < goal.events ? log.oldest() : goal;
  std::vector<SharedLoggedEvent> events;
  if (told_.start && told_.start != to.start && told_.start->end)
    events.push_back(told_.start->end);
  if (to.change && to.change != told_.change) events.push_back(to.change);
  if (to.start && to.start != told_.start) events.push_back(to.start);
  if (std::exchange(begun_, true)) missed_ += to.events - told_.events - events.size();
  told_ = to;
  return events;
}

}  // namespace headrace

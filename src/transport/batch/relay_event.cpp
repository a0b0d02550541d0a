#include "transport/batch/relay_event.hpp"

#include <utility>

namespace headrace {

static_assert(static_cast<int>(RelayEvent::Kind::end) == static_cast<int>(StreamEvent::Kind::end) &&
              static_cast<int>(RelayEvent::Kind::change) ==
                  static_cast<int>(StreamEvent::Kind::change));

RelayEvent::Kind RelayEvent::kind() const { return static_cast<Kind>(state_->event.kind); }
std::uint64_t RelayEvent::acquisition_id() const { return state_->event.acquisition.id; }
const std::string& RelayEvent::json() const { return state_->json; }
std::size_t RelayEvent::relay() const { return state_->relay; }
std::uint64_t RelayEvent::missed() const { return state_->missed; }

void RelayEvent::State::place_after(std::uint64_t gaps) {
  event.lost_before = gaps;
  json = event.json();
}

void EventContext::pass(const std::shared_ptr<const RelayEvent::State>& event) {
  stream = event->stream;
  if (event->event.kind == StreamEvent::Kind::start) start = event;
  if (event->event.kind == StreamEvent::Kind::end) start.reset();
}

std::shared_ptr<const StreamInfo> with_stages(StreamInfo stream, std::vector<StageInfo> stages) {
  stream.stages = std::move(stages);
  return std::make_shared<const StreamInfo>(std::move(stream));
}

}  // namespace headrace

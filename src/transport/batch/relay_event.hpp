// The private state behind a public RelayEvent.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/stream_event.hpp"
#include "core/stream_origin.hpp"
#include "headrace/subscriber.hpp"

namespace headrace {

struct RelayEvent::State {
  static const State& of(const RelayEvent& event) { return *event.state_; }
  static RelayEvent adopt(std::shared_ptr<const State> state) {
    return RelayEvent(std::move(state));
  }

  /// Completes the event with the consumer's `RelayReport::gaps` at its place in the stream.
  void place_after(std::uint64_t gaps);

  StreamEvent event;
  std::size_t relay = 0;
  std::uint64_t missed = 0;
  /// What the frames after the event are.
  std::shared_ptr<const StreamInfo> stream;
  std::optional<StreamOrigin> origin;
  std::string json{};
};

/// What the events so far say of the frames that follow.
struct EventContext {
  void pass(const std::shared_ptr<const RelayEvent::State>& event);

  /// The start of the acquisition in progress, or null.
  std::shared_ptr<const RelayEvent::State> start;
  /// It is null before the first event, when the connection's own description holds.
  std::shared_ptr<const StreamInfo> stream;
};

/// Returns a copy of the description in which the stages have other values.
std::shared_ptr<const StreamInfo> with_stages(StreamInfo stream, std::vector<StageInfo> stages);

}  // namespace headrace

#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/stream_event.hpp"

namespace headrace {

struct LoggedEvent {
  StreamEvent::Kind kind;
  std::uint64_t lost_before;
  std::string json;
  /// For a change, the new values.
  std::vector<StageInfo> stages;
  /// For a start, the end once that has come. A consumer hears it even after the log has lost it.
  mutable std::shared_ptr<const LoggedEvent> end{};
};
using SharedLoggedEvent = std::shared_ptr<const LoggedEvent>;

/// A place in the stream of events, and what is in force there.
struct EventPosition {
  void pass(const SharedLoggedEvent& event);

  /// How many events came before it.
  std::uint64_t events = 0;
  /// It is null outside an acquisition.
  SharedLoggedEvent start;
  /// It is null while the stages have their first values.
  SharedLoggedEvent change;
};

/// A hub's recent events. Each consumer reads them at its own pace, so that one which has stalled
/// holds up no other, and costs no memory beyond the log's limit.
class EventLog {
 public:
  /// Beyond this weight, the oldest events are dropped.
  static constexpr std::uint64_t kMostWeight = std::uint64_t{32} << 20U;

  void append(const StreamEvent& event);
  /// Drops the events before the one with that index.
  void forget_before(std::uint64_t index);

  [[nodiscard]] bool empty() const { return events_.empty(); }
  /// The positions before the oldest event that is kept, and after the newest.
  [[nodiscard]] const EventPosition& oldest() const { return oldest_; }
  [[nodiscard]] const EventPosition& newest() const { return newest_; }
  [[nodiscard]] const SharedLoggedEvent& at(std::uint64_t index) const {
    return events_.at(index - oldest_.events);
  }

 private:
  std::deque<SharedLoggedEvent> events_;
  std::uint64_t weight_ = 0;
  EventPosition oldest_;
  EventPosition newest_;
};

/// What one consumer has been told of the events.
class EventCursor {
 public:
  /// `change` is the one whose values the consumer's Welcome had.
  explicit EventCursor(SharedLoggedEvent change = nullptr) : told_{.change = std::move(change)} {}

  [[nodiscard]] bool has_reached(const EventPosition& goal) const {
    return begun_ && told_.events >= goal.events;
  }
  /// Moves towards a goal that it has not reached, and returns the events to send for that.
  ///
  /// That is normally the next event. A new consumer, or one whose next event the log has dropped,
  /// skips ahead instead. It then gets what it needs to know the truth there: the end of the
  /// acquisition that it knew of, the values, and the start of the acquisition in progress.
  std::vector<SharedLoggedEvent> advance(const EventLog& log, const EventPosition& goal);
  /// Returns how many events have been left out since the last call.
  std::uint64_t take_missed() { return std::exchange(missed_, 0); }
  [[nodiscard]] const EventPosition& told() const { return told_; }

 private:
  EventPosition told_;
  bool begun_ = false;
  std::uint64_t missed_ = 0;
};

}  // namespace headrace

#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "transport/batch/batch.hpp"
#include "transport/join/matcher.hpp"

namespace headrace {

/// Makes the events of a joined stream from those of its relays. It has no clock and does no I/O.
///
/// A relay's event is *due* once all of that relay's earlier parts have gone. Every change is
/// passed on. The relays are armed one by one, so their acquisitions are merged into one, which
/// lasts from the first relay's start to the last relay's end. A relay that starts its next
/// acquisition before then waits, until its next part is joined or for the timeout.
class EventMerger {
 public:
  EventMerger(std::size_t relays, Seconds timeout) : lanes_(relays), timeout_(timeout) {}

  void add_parts(std::size_t relay, std::uint64_t count) { lanes_[relay].added += count; }
  void add_event(StreamItem item);
  void set_presence(std::size_t relay, Matcher::Presence presence) {
    lanes_[relay].connected = presence == Matcher::Presence::connected;
  }
  /// Notes that a step has been carried out.
  void pass(const Matcher::Step& step);

  /// Returns the events that come before the next step, which may not be known yet.
  std::vector<StreamItem> take_due(const std::optional<Matcher::Step>& next, Seconds now);
  /// When `take_due` stops waiting for a relay.
  [[nodiscard]] Seconds deadline() const { return waiting_since_ + timeout_; }

 private:
  /// A relay's part in the joined acquisition.
  enum class Role : std::uint8_t { none, running, ended };
  struct Waiting {
    std::uint64_t after_parts;
    StreamItem item;
  };
  struct Lane {
    std::deque<Waiting> events;
    std::uint64_t added = 0;
    std::uint64_t gone = 0;
    Role role = Role::none;
    bool connected = false;

    [[nodiscard]] bool has_due() const {
      return !events.empty() && events.front().after_parts <= gone;
    }
  };

  /// Stops at a start that belongs to the next joined acquisition.
  void take_from(Lane& lane, std::vector<StreamItem>& due);
  bool is_over(const std::optional<Matcher::Step>& next, Seconds now);

  std::vector<Lane> lanes_;
  Seconds timeout_;
  std::size_t waiting_ = 0;
  bool running_ = false;
  bool has_frames_ = false;
  /// The end to pass on: the first that failed, or else the first with the most losses.
  StreamItem end_;
  Seconds waiting_since_ = kNever;
};

}  // namespace headrace

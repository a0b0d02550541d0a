// The merge: which head goes next, and how long a frame waits.
#include "transport/join/matcher.hpp"

#include <algorithm>
#include <utility>

#include "core/clock.hpp"

namespace headrace {
namespace {

// A relay may hold its first frame back for 200 ms, which makes its lag seem so much longer.
constexpr Seconds kLeastReach = 0.25;
// A stream that waits loses nothing by it, so a relay gets this long for its first part. That is
// half of the time for which the others wait for this consumer once they have ended.
constexpr Seconds kTimeToStart = 15;
// The clocks of two hosts may drift apart by this fraction.
constexpr double kLagDrift = 1e-4;
// A few parts beyond a leap of so many steps are wild, if the ids then go on from before it.
constexpr std::uint64_t kWildLeap = 8;
constexpr std::size_t kMostWildParts = 8;

std::uint64_t bit_of(std::size_t relay) { return std::uint64_t{1} << relay; }

}  // namespace

JoinedPosition Matcher::Lane::position() const {
  const JoinedPosition zero = parts.run().anchor.value_or(JoinedPosition());
  return {zero.run, zero.id + parts.head().id};
}

Matcher::Matcher(std::size_t relays, Seconds timeout,
                 std::function<void(std::size_t, Cause)> explain)
    : timeout_(timeout),
      reach_(std::max(timeout, kLeastReach)),
      explain_(std::move(explain)),
      lanes_(relays),
      links_(relays * relays) {
  for (std::size_t index = 0; index < relays; ++index) lanes_[index].index = index;
}

void Matcher::describe(const StreamOrigin& origin) {
  // Anchors that rest on times cannot go back to restart counts.
  const bool timed = origin.timed || (origin_.timed && newest_run_);
  origin_ = origin;
  origin_.timed = timed;
}

/// A sum that lacks its first frames has a later time, and so seems to have come sooner. Once a
/// complete frame has given the lag, an incomplete one can therefore only undo its drift.
void Matcher::Lane::measure_lag(Seconds seen, bool complete, Seconds before_drift) {
  if (complete && !std::exchange(gave_complete_frame, true)) lag = kNever;
  if (!complete && gave_complete_frame) seen = std::max(seen, before_drift);
  lag = std::min(lag, seen);
}

void Matcher::add(std::size_t relay, std::uint64_t relay_id, std::span<const FrameInfo> frames,
                  std::span<const std::uint64_t> gaps, Seconds now) {
  Lane& lane = lanes_[relay];
  const std::deque<RelayRun>& runs = lane.parts.runs();
  if (runs.empty() || runs.back().relay_id != relay_id) {
    lane.lag = kNever;
    lane.gave_complete_frame = false;
    lane.first_arrival = lane.last_arrival = now;
    lane.batches = 0;
  }
  const Seconds known_lag = lane.lag;
  lane.lag += kLagDrift * (now - lane.last_arrival);
  for (std::size_t i = 0; i < frames.size(); ++i) {
    const FrameInfo& frame = frames[i];
    const Seconds time = in_seconds(frame.received.time_since_epoch());
    if (runs.empty() || runs.back().relay_id != relay_id ||
        runs.back().restarts != frame.restarts || frame.id <= runs.back().marks.back().id)
      begin_run(lane, relay_id, frame, time);
    lane.parts.push({frame.id, time, now, gaps[i]});
    lane.measure_lag(now - time, frame.complete(), known_lag);
    if (origin_.recorded) lane.lag = 0;
  }
  lane.parts.measure_turn({origin_.id_period, origin_.period_known});
  lane.last_arrival = now;
  lane.stalled = false;
  lane.started = true;
  ++lane.batches;
  if (origin_.waits) lane.active = now;
  first_arrival_ = std::min(first_arrival_, now);
}

void Matcher::begin_run(Lane& lane, std::uint64_t relay_id, const FrameInfo& first, Seconds time) {
  RelayRun run{.relay_id = relay_id, .restarts = first.restarts, .ordinal = first.restarts};
  run.began = time;
  if (!lane.parts.runs().empty()) {
    const RelayRun& before = lane.parts.runs().back();
    run.restarted = before.relay_id == relay_id || first.restarts > before.restarts;
    run.ordinal = ordinal_after(before, run, first.id);
  }
  lane.parts.begin_run(std::move(run));
}

std::uint64_t Matcher::ordinal_after(const RelayRun& before, const RelayRun& run,
                                     std::uint64_t id) const {
  if (run.relay_id == before.relay_id)
    return before.ordinal + std::max<std::uint32_t>(run.restarts - before.restarts, 1);
  // A worker inherits its sender's count, so only a rise over its predecessor's is news.
  if (run.restarts > before.restarts) return before.ordinal + (run.restarts - before.restarts);
  const std::uint64_t last_id = before.marks.back().id;
  std::uint64_t ordinal = before.ordinal + (id <= last_id ? 1 : 0);
  // A new relay with no count may have missed a restart, unless it goes on where the old stopped.
  if (run.restarts == 0 && id > last_id && id - last_id != origin_.id_step) {
    for (const Lane& lane : lanes_) {
      if (!lane.parts.runs().empty()) ordinal = std::max(ordinal, lane.parts.runs().back().ordinal);
    }
  }
  return ordinal;
}

void Matcher::set_presence(std::size_t relay, Presence presence, Seconds now) {
  Lane& lane = lanes_[relay];
  if (std::exchange(lane.presence, presence) == presence || presence != Presence::down) return;
  lane.down_since = now;
  lane.started = false;
}

void Matcher::set_full(std::size_t relay, bool full) {
  if (std::exchange(lanes_[relay].full, full) != full) full_ = full ? full_ + 1 : full_ - 1;
}

void Matcher::resume(const Step& step, Seconds now) {
  for (Lane& lane : lanes_) {
    if ((step.relays & bit_of(lane.index)) != 0) lane.active = now;
  }
}

bool Matcher::empty() const {
  return std::ranges::none_of(lanes_, [](const Lane& lane) { return lane.parts.has_head(); });
}

std::optional<Matcher::Step> Matcher::next(Seconds now) {
  now_ = now;
  for (;;) {
    deadline_ = kNever;
    again_ = false;
    if (const std::optional<Step> step = try_next(); step || !again_) return step;
  }
}

std::optional<Matcher::Step> Matcher::try_next() {
  bool placed = true;
  Lane* lowest = nullptr;
  Lane* loose = nullptr;
  // A head that has lost its anchor may be a run's tail, so it lets others begin the next run.
  const auto turn_of = [&](const Lane& lane) {
    return lane.exposed() + (lane.strikes > 0 ? reach_ : 0);
  };
  for (Lane& lane : lanes_) {
    if (!lane.parts.has_head()) continue;
    look_for_wild_ids(lane);
    if (lane.wild > 0) return drop(lane, Cause::wild);
    if (lane.is_loose()) placed &= place(lane);
    if (lane.is_loose()) {
      if (loose == nullptr || turn_of(lane) < turn_of(*loose)) loose = &lane;
      continue;
    }
    if (const std::optional<Step> step = drop_if_late(lane); step || again_) return step;
    if (lowest == nullptr || lane.position() < lowest->position()) lowest = &lane;
  }
  if (!placed || again_ || (lowest != nullptr && is_out_of_order(*lowest) && loosen(*lowest)))
    return std::nullopt;
  if (loose != nullptr && (lowest == nullptr || goes_before(*loose, *lowest)))
    return settle(*loose);
  if (lowest == nullptr || awaits_any(lowest->parts.head().arrived, *lowest)) return std::nullopt;
  return join_at(lowest->position());
}

std::optional<Matcher::Step> Matcher::drop_if_late(Lane& lane) {
  if (!last_) return std::nullopt;
  const bool late = !(*last_ < lane.position());
  // If a head's time and position lie on opposite sides of the last frame, its anchor is in doubt.
  // So it is if the others have gone on in a new run.
  const bool contradicts =
      origin_.timed &&
      (late ? lane.position().run < last_->run || lane.exposed() > last_exposed() + tolerance(lane)
            : lane.exposed() < last_exposed() - reach_);
  if (contradicts && loosen(lane)) return std::nullopt;
  return late ? std::optional(drop(lane, Cause::late)) : std::nullopt;
}

bool Matcher::loosen(Lane& lane) {
  if (lane.strikes > 0 || lanes_.size() == 1) return false;
  ++lane.strikes;
  lane.parts.run().anchored = false;
  again_ = true;
  return true;
}

// The lowest head cannot be of a later exposure than another. Its relay has missed a restart if so.
bool Matcher::is_out_of_order(const Lane& lowest) const {
  return origin_.timed && std::ranges::any_of(lanes_, [&](const Lane& other) {
           return other.is_anchored() &&
                  lowest.exposed() >
                      other.exposed() + (lowest.position().run < other.position().run ? 0 : reach_);
         });
}

// A run does not go on after a pause until a restart at about that time has been settled.
bool Matcher::goes_before(const Lane& loose, const Lane& lowest) const {
  const bool resumes = last_ && last_->run == lowest.position().run && follows_pause(lowest);
  const bool may_restart =
      !loose.parts.run().anchor && loose.parts.head().id < lowest.parts.head().id;
  return loose.exposed() < lowest.exposed() + (resumes && may_restart ? reach_ : 0);
}

bool Matcher::has_leapt(const Lane& lane) const {
  const RelayRun& run = lane.parts.run();
  return origin_.id_step != 0 && run.taken > 0 && run.marks.size() - run.taken <= kMostWildParts &&
         (lane.parts.head().id - run.marks[run.taken - 1].id) / origin_.id_step > kWildLeap;
}

// A wild id looks like a leap and a restart, in either order. They are undone if the relay then
// goes on from where it was, and so does another relay.
void Matcher::look_for_wild_ids(Lane& lane) {
  std::deque<RelayRun>& runs = lane.parts.runs();
  const std::size_t current = lane.parts.current();
  const bool back = runs[current].taken == 0;
  const std::size_t after = back ? current : current + 1;
  if (lane.wild > 0 || after == 0 || after == runs.size() || !runs[after].restarted) return;
  const RelayRun& before = runs[after - 1];
  const std::uint64_t step = origin_.id_step;
  const std::deque<PartMark>& marks = runs[after].marks;
  const bool leaps =
      back ? marks.size() > 1 && step != 0 && (marks[1].id - marks[0].id) / step > kWildLeap
           : has_leapt(lane);
  if (!leaps || !before.anchor || before.taken == 0 || before.relay_id != runs[after].relay_id)
    return;
  const std::uint64_t resumed = marks[back ? 1 : 0].id;
  const std::uint64_t rise = resumed - before.marks[before.taken - 1].id;
  const JoinedPosition there{before.anchor->run, before.anchor->id + resumed};
  const auto goes_on = [&](const Lane& other) {
    return &other != &lane && other.is_anchored() && other.position().run == there.run &&
           other.position().id >= there.id && (back || other.position() < lane.position());
  };
  if (rise == 0 || rise / step > kWildLeap || std::ranges::none_of(lanes_, goes_on)) return;
  lane.wild = back ? 1 : before.marks.size() - before.taken;
  const std::uint64_t undone = runs[after].ordinal - before.ordinal;
  for (std::size_t later = after; later < runs.size(); ++later) runs[later].ordinal -= undone;
  runs[after].anchor = before.anchor;
  runs[after].anchored = true;
  runs[after].restarted = false;
}

// The loose head is the earliest of all, and no other relay's parts show where it belongs.
std::optional<Matcher::Step> Matcher::settle(Lane& loose) {
  const RelayRun& run = loose.parts.run();
  const Cause cause = loose.doubted ? Cause::ambiguous : Cause::unrelated;
  const std::optional<JoinedPosition> continued = continuation_of(loose);
  const Seconds margin = loose.strikes > 0 && !continued ? tolerance(loose) : -reach_;
  const bool stale =
      last_ && !run.restarted && lanes_.size() > 1 && loose.exposed() < last_exposed() + margin;
  if (loose.strikes > 1 || stale) return drop(loose, cause);
  const auto objects = [&](const Lane& other) {
    return other.is_anchored() && !has_missed_restart(other, loose);
  };
  if (!continued && std::ranges::any_of(lanes_, objects))
    return awaits_second_part(loose) ? std::nullopt : std::optional(drop(loose, cause));
  if (awaits_any(loose.parts.head().arrived, loose)) return std::nullopt;
  for (Lane& other : lanes_) {
    if (!continued && other.is_anchored()) other.parts.run().anchored = false;
  }
  anchor(loose, continued.value_or(JoinedPosition{newest_run_ ? *newest_run_ + 1 : 0, 0}));
  again_ = true;
  return std::nullopt;
}

// One part gives no rate, by which the other relays' heads could be found in its run.
bool Matcher::awaits_second_part(const Lane& loose) {
  if (!follows_pause(loose) || loose.full || loose.parts.run().marks.size() > 1 ||
      loose.parts.current() + 1 < loose.parts.runs().size())
    return false;
  const Seconds until = patience_for(loose, loose.parts.head().arrived, loose);
  if (until > now_) deadline_ = std::min(deadline_, until);
  return until > now_;
}

// An anchored relay has missed a restart if its head belongs to a loose one's new run. After a
// pause it is taken to have, unless it goes straight on at about the same time.
bool Matcher::has_missed_restart(const Lane& other, const Lane& loose) const {
  const bool paused = follows_pause(loose);
  if (paused && last_ &&
      (other.position().id - last_->id > origin_.id_step || other.time() > loose.time() + reach_))
    return true;
  return std::ranges::any_of(lanes_, [&](const Lane& lane) {
    return lane.is_loose() && (paused || lane.parts.run().restarted) &&
           locate(other, lane).where.run == &lane.parts.run();
  });
}

// Returns an anchor in the newest run, if the loose head fits there between the last frame and the
// other heads.
std::optional<JoinedPosition> Matcher::continuation_of(const Lane& loose) const {
  const RelayRun& run = loose.parts.run();
  if (!newest_run_ || (run.restarted && loose.joined_run == newest_run_)) return std::nullopt;
  // A relay that starts after a pause is in the run that the others begin then.
  const auto begins_run = [&](const Lane& other) {
    return other.is_loose() && other.parts.run().restarted && other.joined_run == newest_run_ &&
           std::abs(other.exposed() - loose.exposed()) <= reach_;
  };
  if (!run.anchor && follows_pause(loose) && std::ranges::any_of(lanes_, begins_run))
    return std::nullopt;
  const JoinedPosition zero =
      run.anchor && run.anchor->run == newest_run_ ? *run.anchor : JoinedPosition{*newest_run_, 0};
  const JoinedPosition position{zero.run, zero.id + loose.parts.head().id};
  // A module that leads may give a higher id first, while a restart is still being placed.
  const Seconds lead = run.restarted && last_ && last_->run < zero.run ? reach_ : -kNever;
  const auto is_overtaken = [&](const Lane& other) {
    return other.is_anchored() && other.position() < position && other.time() > loose.time() + lead;
  };
  if ((last_ && !(*last_ < position)) || std::ranges::any_of(lanes_, is_overtaken))
    return std::nullopt;
  return zero;
}

void Matcher::anchor(Lane& lane, JoinedPosition zero) {
  RelayRun& run = lane.parts.run();
  run.anchor = zero;
  run.anchored = true;
  run.restarted &= !origin_.timed;
  lane.joined_run = zero.run;
  newest_run_ = std::max(newest_run_.value_or(0), zero.run);
}

bool Matcher::awaits_any(Seconds arrived, const Lane& first) {
  Seconds until = -kNever;
  for (Lane& lane : lanes_) {
    // A head that has leapt may be wild, so it does not show that the relay has passed this frame.
    const bool may_return =
        lane.is_anchored() && lane.parts.current() + 1 == lane.parts.runs().size() &&
        has_leapt(lane) && first.is_anchored() && first.position() < lane.position();
    if (lane.parts.has_head() && !may_return) continue;
    const Seconds patience =
        patience_for(lane, may_return ? lane.parts.head().arrived : arrived, first);
    lane.stalled |= patience <= now_;
    until = std::max(until, patience);
  }
  if (until > now_) deadline_ = std::min(deadline_, until);
  return until > now_;
}

Seconds Matcher::patience_for(const Lane& lane, Seconds arrived, const Lane& first) const {
  if (lane.presence == Presence::over) return -kNever;
  const bool connected = lane.presence == Presence::connected;
  // A file's frames come at any speed, but its relay will give the next one or end.
  if (origin_.waits && origin_.recorded && connected && !lane.full) return kNever;
  if (origin_.waits && !lane.started && lane.last_arrival < first.first_arrival)
    return first.first_arrival + std::max(timeout_, kTimeToStart);
  if (lane.stalled && full_ > 0) return -kNever;
  Seconds from = std::max(arrived, lane.active);
  if (!connected) from = std::min(from, std::max(lane.down_since, first_arrival_));
  return from + (under_pressure() ? std::min(timeout_, kGrace) : timeout_);
}

std::optional<Matcher::Step> Matcher::join_at(JoinedPosition position) {
  Lane* first = nullptr;
  std::uint64_t relays = 0;
  for (Lane& lane : lanes_) {
    if (!lane.is_anchored() || lane.position() != position) continue;
    relays |= bit_of(lane.index);
    const Check result = first != nullptr && origin_.timed ? check(*first, lane) : Check::passed;
    if (result == Check::pending) return std::nullopt;
    if (result == Check::failed) {
      Lane& later = lane.time() >= first->time() ? lane : *first;
      if (++later.strikes > 1) return drop(later, Cause::ambiguous);
      later.parts.run().anchored = false;
      again_ = true;
      return std::nullopt;
    }
    if (first == nullptr) first = &lane;
  }
  if (first == nullptr) return std::nullopt;
  count_gaps(position);
  if (origin_.timed) {
    measure_trails(position);
  } else {
    warn_of_made_parts(position);
  }
  if (!last_ || last_->run != position.run) begin_joined_run(position, *first);
  last_ = position;
  last_time_ = first->parts.head().time;
  last_lane_ = first->index;
  for (Lane& lane : lanes_) {
    lane.dropped = 0;
    if ((relays & bit_of(lane.index)) == 0) continue;
    lane.active = now_;
    lane.given = position;
    take(lane);
  }
  return Step{Fate::joined, relays, static_cast<std::uint64_t>(position.id + shift_), restarts_,
              gaps_};
}

// Times cannot keep made parts apart, as a slow producer looks just like one that missed a run.
void Matcher::warn_of_made_parts(JoinedPosition position) {
  Seconds earliest = kNever;
  for (const Lane& lane : lanes_) {
    if (lane.is_anchored() && lane.position() == position)
      earliest = std::min(earliest, lane.parts.head().time);
  }
  for (Lane& lane : lanes_) {
    if (!lane.is_anchored()) continue;
    const PartMark& head = lane.parts.head();
    if (lane.position() == position && head.time > earliest + reach_)
      explain(lane, Cause::far_apart);
    if (lane.position().run != position.run && now_ > head.arrived + timeout_)
      explain(lane, Cause::other_run);
  }
}

// The run takes the ids of the relay that has seen the most turns of the counter.
void Matcher::begin_joined_run(JoinedPosition position, const Lane& first) {
  restarts_ = last_ ? restarts_ + static_cast<std::uint32_t>(position.run - last_->run)
                    : first.parts.run().restarts;
  shift_ = first.parts.head().id - position.id;
  for (const Lane& lane : lanes_) {
    if (lane.is_anchored() && lane.position().run == position.run)
      shift_ = std::max(shift_, lane.parts.head().id - lane.position().id);
  }
}

// Skipped ids are gaps, unless a relay that has seen both sides of them reports fewer losses. The
// rest were then vetoed, never sent, or meant for another consumer. Dropped parts count as lost.
void Matcher::count_gaps(JoinedPosition position) {
  const auto is_witness = [&](const Lane& lane) {
    return lane.is_anchored() && lane.taken_from == lane.parts.run().relay_id;
  };
  std::optional<std::uint64_t> skipped;
  if (last_ && last_->run == position.run && origin_.id_step != 0) {
    const auto rise = static_cast<std::uint64_t>(position.id - last_->id);
    if (rise <= origin_.id_step) return;
    skipped = rise / origin_.id_step - 1;
  }
  std::optional<std::uint64_t> lost = skipped;
  for (const Lane& lane : lanes_) {
    if (!is_witness(lane)) continue;
    const std::uint64_t own = std::max(lane.parts.head().gaps, lane.gaps_counted);
    lost = std::min(lost.value_or(UINT64_MAX), own - lane.gaps_counted + lane.dropped);
  }
  const std::uint64_t gaps =
      std::min(std::max(lost.value_or(0), most_dropped()), skipped.value_or(UINT64_MAX));
  gaps_ += gaps;
  for (Lane& lane : lanes_) {
    if (is_witness(lane)) lane.gaps_counted += gaps - std::min(gaps, lane.dropped);
  }
}

std::uint64_t Matcher::most_dropped() const {
  return std::ranges::max_element(lanes_, {}, &Lane::dropped)->dropped;
}

std::uint64_t Matcher::gaps_at_end(std::span<const std::uint64_t> gaps) const {
  std::optional<std::uint64_t> lost;
  for (const Lane& lane : lanes_) {
    if (!lane.taken_from) continue;
    const std::uint64_t own = std::max(gaps[lane.index], lane.gaps_counted);
    lost = std::min(lost.value_or(UINT64_MAX), own - lane.gaps_counted + lane.dropped);
  }
  return gaps_ + std::max(lost.value_or(0), most_dropped());
}

void Matcher::take(Lane& lane, bool forget) {
  lane.gaps_counted = lane.parts.head().gaps;
  lane.taken_from = lane.parts.run().relay_id;
  lane.strikes = 0;
  lane.doubted = false;
  lane.parts.pop(forget);
}

Matcher::Step Matcher::drop(Lane& lane, Cause cause) {
  explain(lane, cause);
  if (cause == Cause::wild) {
    --lane.wild;
  } else if (!last_ || !lane.parts.run().anchor || *last_ < lane.position()) {
    ++lane.dropped;
  }
  take(lane, cause == Cause::wild);
  return {cause == Cause::late ? Fate::late : Fate::unmatched, bit_of(lane.index)};
}

void Matcher::explain(Lane& lane, Cause cause) {
  const unsigned bit = 1U << static_cast<unsigned>(cause);
  if ((std::exchange(lane.explained, lane.explained | bit) & bit) == 0) explain_(lane.index, cause);
}

}  // namespace headrace

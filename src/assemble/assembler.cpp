// The assembler's path for packets that fit the stream.
#include "assemble/assembler.hpp"

#include <algorithm>
#include <utility>

namespace headrace {

using Fit = FrameTable::Fit;

Assembler::Assembler(const AssemblyRules& rules, FrameSink& sink)
    : rules_(rules),
      sink_(sink),
      table_(rules, sink),
      late_horizon_(std::max(8 * std::int64_t{rules.window}, std::int64_t{256})),
      ports_(rules.ports) {}

bool Assembler::add(const Fragment& fragment, bool may_wait) {
  if (fragment.size == 0) {
    if (fragment.kind == Fragment::Kind::no_frame) table_.skip_id(fragment.id);
    return true;
  }
  if (fragment.port >= ports_.size()) {
    Port added;
    added.clock = clock_;
    ports_.resize(fragment.port + 1U, added);
  }
  Port& port = ports_[fragment.port];
  Fragment own = fragment;
  own.time = std::max(own.time, port.clock);  // Timestamps in captures can step back.
  if (rules_.numbering.counts != Numbering::Counts::nothing) return admit(port, own, may_wait);
  if (arrival_bytes_ == 0) arrival_bytes_ = own.size;
  if (has_odd_size(port, arrival_bytes_, own)) return true;
  own.id = arrivals_++;
  return admit(port, own, false);
}

bool Assembler::add_coalesced(Fragment& coalesced, bool may_wait) {
  if (coalesced.count == 1) return add(coalesced, may_wait);
  for (; coalesced.count > 0 && !try_place_coalesced(coalesced); coalesced.drop_front(1)) {
    Fragment first = coalesced;
    first.count = 1;
    if (!add(first, may_wait)) return false;
  }
  return true;
}

bool Assembler::try_place_coalesced(const Fragment& coalesced) {
  if (coalesced.port >= ports_.size() || runs_.empty()) return false;
  Port& port = ports_[coalesced.port];
  SenderRun& run = runs_.back();
  // The short cut applies once the port's progress is at this frame, because more packets of the
  // same frame then change nothing but its coverage.
  if (!port.live || !port.candidates.empty() || port.run != run.number() ||
      run.epoch() != coalesced.epoch || !port.progress || port.progress->id != coalesced.id ||
      port.previous.index != port.progress->index) {
    return false;
  }
  const RunPosition where{&run, port.progress->index};
  const FrameKey key = run.frame_at(where.index);
  if (!table_.is_open(key) || table_.fit(key, coalesced) != Fit::free) return false;
  Fragment own = coalesced;
  own.time = std::max(own.time, port.clock);
  place(port, where, own, Lifetime::burst);
  return true;
}

bool Assembler::has_odd_size(Port& port, std::uint32_t expected, const Fragment& fragment) {
  if (expected == 0 || fragment.size == expected) return false;
  port.counters.packets.malformed += fragment.packets;
  if (odd_packet_bytes_ == 0) odd_packet_bytes_ = fragment.size;
  return true;
}

// Does exactly one of these things with a fragment:
// - It places the fragment, if its id is in range, its bytes are free, and it is unlikely to be a
//   restarted sender's packet for a hole in the old run. That counts against the port's candidates.
// - It counts the fragment as malformed or late, if no restart could explain it.
// - It holds a copy in a resync candidate, which decides later.
// - Only with `may_wait`, it returns false, having neither placed, counted nor held the fragment.
//
// Once a run has begun, no single packet can therefore start another or move the run's front.
bool Assembler::admit(Port& port, const Fragment& fragment, bool may_wait) {
  SenderRun* run = run_of(port, fragment.epoch);
  // Holding waits until every live port has had a packet. If this were a restart, nothing would
  // show which run a silent port's queued packets belong to.
  const auto must_defer_hold = [&] {
    return may_wait && port.progress && port.live && !slowest()->progress;
  };
  if (run == nullptr) {
    if (must_defer_hold()) return false;
    hold(port, fragment, ResyncCandidate::Kind::beginning, ResyncCandidate::Weight::evidence);
    return true;
  }
  if (has_odd_size(port, run->packet_bytes(), fragment)) return true;
  const RunPosition where = locate(port, *run, fragment.id);
  const Fit fits = within_range(port, where) ? fit(where, fragment) : Fit::too_late;
  if (fits == Fit::free && !fills_old_frame(port, where)) {
    if (may_wait && must_wait(port, where)) return false;
    if (port.candidates.empty()) {
      place(port, where, fragment, Lifetime::burst);
    } else {
      contradict_candidates(port);  // This may place held packets, so the fit is checked again.
      place_or_count(port, where, fragment, Lifetime::burst);
    }
  } else if ((fits == Fit::closed_without_it || fits == Fit::too_late) &&
             is_certainly_late(port, where)) {
    port.counters.packets.late += fragment.packets;
    if (port.run == where.run->number()) note_progress(port, where, fragment.id);
  } else {
    if (must_defer_hold()) return false;
    hold(port, fragment, where, fits);
  }
  return true;
}

SenderRun* Assembler::run_of(Port& port, std::uint64_t epoch) {
  if (runs_.empty()) return nullptr;
  SenderRun& newest = runs_.back();
  if (port.run != newest.number()) {
    const auto& closed = table_.last_closed();
    // A port's own packets may never show the restart, so it joins the newest run after `timeout`.
    const bool over = port.run < runs_.front().number() || (closed && closed->run > port.run) ||
                      port.last_placed > newest.began() + rules_.timeout;
    if (over || !port.live || !port.progress) {
      port.run = newest.number();
      port.progress.reset();
    }
  }
  SenderRun& own = port.run == newest.number() ? newest : runs_[port.run - runs_.front().number()];
  if (own.epoch() == epoch) return &own;
  const auto found = std::ranges::find(runs_.rbegin(), runs_.rend(), epoch, &SenderRun::epoch);
  return found == runs_.rend() ? nullptr : &*found;
}

Assembler::RunPosition Assembler::locate(const Port& port, SenderRun& run, std::uint64_t id) const {
  // Ids are unwrapped from the port's own progress, since a port that lags may be more than half of
  // a narrow counter's range behind the front.
  const bool own = port.progress && port.live && port.run == run.number();
  const UnwrappedId from = own ? *port.progress : run.front();
  constexpr std::int64_t kMaxDistance = std::int64_t{1} << 61U;  // Keeps sums of indices in range.
  return {&run, from.index + std::clamp(rules_.numbering.distance(from.id, id), -kMaxDistance,
                                        kMaxDistance)};
}

bool Assembler::within_range(const Port& port, RunPosition where) const {
  const SenderRun& run = *where.run;
  const std::int64_t span = run.span_of(max_lead());
  if (where.index > run.front().index + span) return false;
  if (run.packet_bytes() != 0 && where.index < 0) return false;
  const bool own = port.progress && port.run == run.number();
  return where.index >= std::min(run.start().index, own ? port.progress->index : 0) - span;
}

bool Assembler::is_certainly_late(const Port& port, RunPosition where) const {
  const SenderRun& run = *where.run;
  if (run.epoch() != runs_.back().epoch() && port.run > run.number()) {
    return std::ranges::any_of(ports_, &Port::live);
  }
  const bool before_origin = where.index < 0 && where.index >= run.start().index;
  if (before_origin && run.packet_bytes() != 0) return true;
  // A port whose ids still rise has not restarted. It only lags too far behind another port.
  if (!port.progress || port.run != run.number()) return false;
  const std::int64_t own = port.progress->index;
  if (where.index < own || where.index > run.front().index) return false;
  return std::ranges::any_of(ports_, [&](const Port& other) {
    return other.live && other.progress && other.run == port.run && other.progress->index > own;
  });
}

bool Assembler::at_start_of_run(RunPosition where) const {
  return where.index <= where.run->start().index + where.run->span_of(std::ssize(ports_));
}

bool Assembler::fills_old_frame(const Port& port, RunPosition where) const {
  if (!port.progress || port.run != where.run->number() || where.index > port.previous.index)
    return false;
  // A restarted sender's packets must not fill the old run's holes. So a step back is held if it
  // goes to the run's start, goes further than reordering explains, or follows other held ones.
  const std::int64_t age = age_of(port, where);
  return (age > where.run->span_of(1) && at_start_of_run(where)) ||
         age > where.run->span_of(max_lead()) ||
         std::ranges::any_of(port.candidates, &ResyncCandidate::going_back);
}

Fit Assembler::fit(RunPosition where, Fragment fragment) {
  if (where.run->packet_bytes() != 0) {
    fragment.position = where.run->position_of(where.index, fragment);
    fragment.size = static_cast<std::uint16_t>(
        std::min(where.run->packet_bytes(), rules_.frame_bytes - fragment.position));
  }
  return table_.fit(where.run->frame_at(where.index), fragment);
}

bool Assembler::must_wait(const Port& port, RunPosition where) {
  if (ports_.size() == 1 || table_.open_frames() + rules_.min_slots() < rules_.slots ||
      table_.is_open(where.run->frame_at(where.index))) {
    return false;
  }
  const Port* last = slowest();
  if (last == nullptr || last == &port || !port.progress) return false;
  if (!last->progress || last->run != where.run->number()) {
    return !last->progress || last->run < where.run->number();
  }
  return where.index - last->progress->index >
         where.run->span_of(std::int64_t{rules_.window} + rules_.ports);
}

void Assembler::place(Port& port, RunPosition where, const Fragment& fragment, Lifetime lifetime) {
  if (!port.live) mark_live(port, fragment.time);
  port.last_placed = std::max(port.last_placed, fragment.time);
  port.counters.packets.placed += std::uint64_t{fragment.packets} * fragment.count;

  FrameKey key = where.run->frame_at(where.index);
  bool may_close = false;
  if (where.run->packet_bytes() == 0) {
    may_close = table_.place(key, fragment.id, fragment, lifetime);
  } else {
    // A counted packet may straddle the end of a frame.
    Fragment part = fragment;
    part.position = where.run->position_of(where.index, fragment);
    for (std::uint32_t left = fragment.size; left > 0; left -= part.size, ++key.number) {
      part.size = static_cast<std::uint16_t>(std::min(left, rules_.frame_bytes - part.position));
      may_close |= table_.place(key, static_cast<std::uint64_t>(key.number), part, lifetime);
      part.data += part.size;
      part.position = 0;
    }
  }
  if (where.run->number() >= port.run) may_close |= note_progress(port, where, fragment.id);
  // Nothing closes while held packets are replayed. Their times are old, so their frames would time
  // out before the rest had been placed.
  if (may_close && lifetime == Lifetime::burst) close_ready();
}

void Assembler::mark_live(Port& port, Time time) {
  // When the stream resumes after a silence, every port gets `timeout` to deliver its first packet.
  const bool whole_stream = std::ranges::none_of(ports_, &Port::live);
  for (Port& other : ports_) {
    if (other.ended || (&other != &port && !whole_stream)) continue;
    other.become_live(time);
  }
}

bool Assembler::note_progress(Port& port, RunPosition where, std::uint64_t id) {
  const UnwrappedId current{id, where.index};
  const auto earlier = [](UnwrappedId first, UnwrappedId second) {
    return first.index < second.index ? first : second;
  };
  if (!port.progress || port.run != where.run->number()) {
    port.run = where.run->number();
    port.progress = earlier(current, where.run->front());
    port.previous = current;
    return true;
  }
  const UnwrappedId confirmed = earlier(current, std::exchange(port.previous, current));
  if (confirmed.index <= port.progress->index) return false;
  port.progress = confirmed;
  where.run->advance_front(confirmed);
  return true;
}

const Assembler::Port* Assembler::slowest() const {
  const Port* slowest = nullptr;
  FrameKey lowest;
  for (const Port& port : ports_) {
    if (!port.live) continue;
    if (!port.progress) return &port;
    const FrameKey at{port.run, port.progress->index};
    if (slowest == nullptr || at < lowest) {
      slowest = &port;
      lowest = at;
    }
  }
  return slowest;
}

void Assembler::close_ready() {
  std::optional<FrameKey> passed;
  if (const Port* port = slowest(); port != nullptr && port->progress) {
    const bool kept = port->run >= runs_.front().number();
    passed = kept ? runs_[port->run - runs_.front().number()].frame_at(port->progress->index)
                  : FrameKey{port->run, 0};
  }
  table_.close_ready(passed, clock_);
}

void Assembler::set_clock(Port& port, Time time) {
  port.clock = std::max(port.clock, time);
  if (!port.candidates.empty()) resolve_quiet_candidates(port, false);
  update_liveness(port);
}

void Assembler::update_liveness(Port& port) {
  if (port.clock < port.last_placed + rules_.timeout) return;
  // A sender may restart just as its ports time out, one after another. The new run must wait for
  // them all, or the first port would close the frames of the others.
  const bool missed_restart = !port.ended && !runs_.empty() && port.run != runs_.back().number();
  if (missed_restart && port.clock < runs_.back().began() + rules_.timeout) {
    port.become_live(runs_.back().began());
  } else {
    port.live = false;
  }
}

void Assembler::advance(std::uint16_t port, Time time) {
  set_clock(ports_.at(port), time);
  Time slowest_clock = Time::max();
  for (const Port& other : ports_) {
    if (!other.ended) slowest_clock = std::min(slowest_clock, other.clock);
  }
  if (slowest_clock != Time::max()) clock_ = slowest_clock;
  close_ready();
}

void Assembler::advance(Time time) {
  clock_ = std::max(clock_, time);
  for (Port& port : ports_) set_clock(port, clock_);
  close_ready();
}

void Assembler::end(std::uint16_t port) {
  ports_.at(port).ended = true;
  ports_.at(port).live = false;
}

void Assembler::finish() {
  for (Port& port : ports_) resolve_quiet_candidates(port, true);
  table_.close_all();
}

AssemblyCounters Assembler::counters() const {
  AssemblyCounters counters{
      {}, table_.counts(), 0, arrival_bytes_, odd_packet_bytes_, table_.fullest_incomplete()};
  for (const Port& port : ports_) counters.ports.push_back(port.counters);
  if (runs_.empty()) return counters;
  const SenderRun& run = runs_.back();
  counters.restarts = run.number();
  counters.packet_bytes = run.packet_bytes();
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    const bool in_run = ports_[i].run == run.number() && ports_[i].counters.packets.placed > 0;
    const std::int64_t at = in_run ? ports_[i].previous.index : run.start().index;
    counters.ports[i].behind = static_cast<std::uint64_t>(
        std::max<std::int64_t>(0, run.front().index - at) / run.span_of(1));
  }
  return counters;
}

}  // namespace headrace

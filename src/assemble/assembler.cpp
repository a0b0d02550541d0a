// The assembler's path for packets that fit the stream.
#include "assemble/assembler.hpp"

#include <algorithm>
#include <utility>

namespace headrace {

using Fit = FrameTable::Fit;

Assembler::Assembler(const AssemblyRules& rules, FrameSink& sink, const NextRun& run)
    : rules_(rules),
      sink_(sink),
      senders_(rules.timeout, sink),
      digests_(rules, sink),
      table_(rules, sink, senders_, run.restarts),
      expected_frames_(run.frames),
      late_horizon_(std::max(8 * std::int64_t{rules.window}, std::int64_t{256})),
      ports_(rules.ports) {}

bool Assembler::add(const Fragment& fragment, bool may_wait) {
  if (fragment.size == 0) {
    take_notice(fragment);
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
  const bool by_arrival = rules_.numbering.counts == Numbering::Counts::nothing;
  if (is_silent(port)) {
    if (may_wait && others_lag_behind_silence(port)) return false;
    resolve_quiet_candidates(port, port.clock);
    port.silence = {port.last_heard, port.clock};
    port.revisited.reset();
  }
  forget_progress_after_outage(port, own);
  port.last_heard = own.time;
  note_sender(port, own);
  port.held_back = !(by_arrival ? add_by_arrival(port, own) : admit(port, own, may_wait));
  return !port.held_back;
}

void Assembler::take_notice(const Fragment& notice) {
  if (notice.kind == Fragment::Kind::no_frame) return table_.skip_id(notice.id);
  if (rules_.numbering.counts != Numbering::Counts::frames) return;
  Port* port = notice.port < ports_.size() ? &ports_[notice.port] : nullptr;
  SenderRun* run = port != nullptr ? run_of(*port, notice.epoch) : nullptr;
  const FrameKey frame = run != nullptr ? locate(*port, *run, notice.id).frame() : FrameKey{};
  const bool open = run != nullptr && table_.is_open(frame);
  // The notice's frame may be yet to come, or be among the held packets.
  if (!open || !port->candidates.empty()) table_.keep_notice(notice);
  if (!open) return;
  table_.apply_notice(frame, notice);
  close_ready();
}

// Does exactly one of these things with a fragment:
// - It places the fragment, if its id is in range, its bytes are free, and it is unlikely to be a
//   restarted sender's packet for a hole in the old run. That counts against the port's candidates.
// - It counts the fragment as malformed, duplicate or late, if no restart could explain it.
// - It holds a copy in a resync candidate, which decides later.
// - Only with `may_wait`, it returns false, having neither placed, counted nor held the fragment.
//
// While a run flows, no single packet can therefore start another or move the run's front.
bool Assembler::admit(Port& port, const Fragment& fragment, bool may_wait) {
  if (std::exchange(port.joins_at, std::nullopt)) --joining_ports_;
  if (may_wait && runs_.empty() && others_may_have_origin(port, fragment.time)) {
    port.clock = fragment.time;
    return false;
  }
  SenderRun* run = run_of(port, fragment.epoch);
  // Holding waits until every live port has had a packet. If this were a restart, nothing would
  // show which run a silent port's queued packets belong to.
  const auto must_defer_hold = [&] {
    return may_wait && port.progress && port.live && !slowest()->progress;
  };
  if (run == nullptr ||
      (run->has_ended() && run->is_past_end(locate(port, *run, fragment.id).index))) {
    if (must_defer_hold()) return false;
    hold(port, fragment, ResyncCandidate::Kind::beginning, ResyncCandidate::Weight::evidence,
         placed_nothing_lately(port, fragment.time));
    return true;
  }
  if (SenderRun* earlier = run_still_sent(port, fragment)) {
    place_in_earlier_run(port, *earlier, fragment);
    return true;
  }
  const bool from_start = !port.progress && follow_late_start(port, *run, fragment);
  if (may_wait && ports_.size() > 1 && !from_start && waits_for_joining(port, fragment.time))
    return false;
  const RunPosition where = locate(port, *run, fragment.id);
  if (divert_odd_size(port, where, fragment)) return true;
  const Fit fits = within_range(port, where) ? fit(port, where, fragment) : Fit::too_late;
  const bool placeable = fits == Fit::free && !fills_old_frame(port, where, fragment.sender);
  if (accept_candidate_continued_by(fragment, placeable)) return admit(port, fragment, may_wait);
  if (placeable) {
    if (may_wait && must_wait(port, where)) return false;
    if (port.candidates.empty()) {
      place(port, where, fragment, Lifetime::burst);
    } else {
      // This may place held packets, so the fit is checked again.
      if (fragment.packets > 0) contradict_candidates(port, fragment.sender, false);
      place_or_count(port, where, fragment, Lifetime::burst);
    }
    return true;
  }
  const bool late = fits > Fit::taken && is_certainly_late(port, where) &&
                    !goes_back_over_pause(port, where, fragment.time);
  if (!late && must_defer_hold()) return false;
  set_aside(port, where, fragment, fits, late);
  return true;
}

void Assembler::set_aside(Port& port, RunPosition where, const Fragment& fragment, Fit fits,
                          bool late) {
  const Overlap overlap = fits == Fit::free ? Overlap{} : examine(where, fragment, fits);
  const bool behind = fits != Fit::free && is_behind_another(where, fragment, fits, overlap);
  if (!late && !behind) return hold(port, fragment, where, fits, overlap);
  count_unplaced(port, where, fragment, fits, overlap);
  if (fragment.packets == 0) return;
  if (behind) contradict_candidates(port, fragment.sender, true);
  if (port.run != where.run->number() || (!late && senders_.shares_port(overlap.sender, port.run)))
    return;
  // A redundant path stays live, since it has to take over whenever the other fails.
  if (overlap.foreign) port.last_placed = fragment.time;
  if (note_progress(port, where, fragment.id)) close_ready();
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
  const bool own = port.progress && port.run == run.number() &&
                   (port.live || port.clock < port.last_progressed + rules_.timeout);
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

bool Assembler::fills_old_frame(const Port& port, RunPosition where, SenderId sender) const {
  if (!port.progress || port.run != where.run->number() || where.index > port.previous.index)
    return false;
  // A restarted sender's packets must not fill the old run's holes. So a step back is held if it
  // goes to the run's start, goes further than reordering explains, or follows other held ones.
  const std::int64_t age = age_of(port, where);
  return (age > where.run->span_of(1) && at_start_of_run(where)) ||
         age > where.run->span_of(max_lead()) ||
         std::ranges::any_of(port.candidates, [&](const ResyncCandidate& held) {
           return held.going_back() && held.latest().sender == sender;
         });
}

Fit Assembler::fit(const Port& port, RunPosition where, Fragment fragment) {
  if (where.run->packet_bytes() != 0) {
    fragment.position = where.run->position_of(where.index, fragment);
    if (overlaps_beyond(where.frame(), fragment)) return Fit::taken;
    fragment.size = static_cast<std::uint16_t>(
        std::min<std::uint32_t>(fragment.size, rules_.frame_bytes - fragment.position));
  }
  // A whole frame that ends a silence begins a new run instead, so that neither frame is lost.
  const auto lone = port.live || fragment.size < rules_.frame_bytes
                        ? table_.evict_outlier(where.frame(), std::min(clock_, fragment.time))
                        : std::nullopt;
  if (lone) {
    PacketCounts& counts = ports_[lone->port].counters.packets;
    const std::uint64_t packets = std::min<std::uint64_t>(lone->packets, counts.placed);
    counts.placed -= packets;
    counts.stray += packets;
  }
  // A sender that goes on through a frame has only been slow, and other ports may have kept it
  // open.
  const SenderTable::Sender& sender = senders_[senders_.index_of(fragment)];
  const bool goes_on =
      sender.furthest &&
      (where.run->packet_bytes() != 0
           ? *sender.furthest < where.key()
           : *sender.furthest == where.key() && fragment.sent_position() > sender.latest_position);
  return table_.fit(where.frame(), fragment,
                    {goes_on ? Time::min() : port.silence.from, port.silence.until});
}

bool Assembler::must_wait(const Port& port, RunPosition where) {
  if (ports_.size() == 1 || table_.open_frames() + rules_.min_slots() < rules_.slots ||
      table_.is_open(where.frame())) {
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
  last_placed_ = std::max(last_placed_, fragment.time);
  const bool agrees = table_.agrees(where.frame(), fragment);
  PacketCounts& counts = port.counters.packets;
  (agrees ? counts.placed : counts.malformed) += std::uint64_t{fragment.packets} * fragment.count;
  bool may_close = agrees && store(port, where, fragment, lifetime);
  // The fragments of one packet share its id, so they do not confirm each other.
  if (where.run->number() >= port.run && fragment.packets > 0)
    may_close |= note_progress(port, where, fragment.id);
  // Nothing closes while held packets are replayed. Their times are old, so their frames would time
  // out before the rest had been placed.
  if (may_close && lifetime == Lifetime::burst) close_ready();
}

// A packet that leaps ahead may have a wrong id, and a new sender may be a rival. Their payloads
// are hashed, and their frames may have to wait, so that the packets that follow can refute them.
bool Assembler::store(Port& port, RunPosition where, const Fragment& fragment, Lifetime lifetime) {
  const SenderIndex index = senders_.index_of(fragment);
  SenderTable::Sender& sender = senders_[index];
  // A wrong id is not followed by more like it.
  const std::optional<FrameKey> leap = std::exchange(sender.leap, std::nullopt);
  const bool same_leap = fragment.packets == 0 && leap == where.frame();
  if (leap && where.frame() >= *leap) table_.set_doubted(*leap, false);
  const bool new_sender = !sender.furthest && senders_.size() > 1;
  // Half a step more allows for jitter in uneven steps.
  const std::int64_t usual = where.run->span_of(std::ssize(ports_)) + where.run->span_of(1) / 2;
  const bool leaps =
      same_leap || (port.progress && port.run == where.run->number() &&
                    where.index > std::max(port.previous.index, port.progress->index) + usual &&
                    where.index > where.run->front().index);
  const bool steps_back =
      sender.furthest && std::pair(where.key(), fragment.sent_position()) <
                             std::pair(*sender.furthest, sender.latest_position);
  sender.misfits = 0;
  if (new_sender) digests_.sample(false);
  if (leaps || digests_.wants(fragment)) take_digests(where, fragment, index, leaps);
  if (steps_back) {
    const auto [first, last] = port.revisited.value_or(std::pair(where.frame(), where.frame()));
    port.revisited = {std::min(first, where.frame()), std::max(last, where.frame())};
  } else if (sender.furthest < where.key()) {
    port.revisited.reset();
  }
  move_sender(index, where, fragment, false);
  if (!leaps) where.run->reach({fragment.id, where.index});
  const bool may_close = where.run->packet_bytes() == 0
                             ? table_.place(where.frame(), fragment.id, fragment, index, lifetime)
                             : place_counted(where, fragment, index, lifetime);
  if (new_sender) table_.note_new_sender(where.frame());
  if (leaps) {
    sender.leap = where.frame();
    table_.set_doubted(where.frame(), true);
  }
  return may_close;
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
  port.last_progressed = port.clock;
  where.run->advance_front(confirmed);
  watch_narrow_ids();
  return true;
}

const Assembler::Port* Assembler::slowest() const {
  const Port* slowest = nullptr;
  FrameKey lowest;
  for (const Port& port : ports_) {
    if (!port.live || port.joins_at) continue;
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
    if (senders_.size() > ports_.size()) passed = reached_by_all_senders(*passed);
  }
  table_.close_ready(passed, clock_);
  while (first_frame_is_due(passed)) {
    table_.close_oldest();
    table_.close_ready(passed, clock_);
  }
}

void Assembler::finish() {
  for (Port& port : ports_) resolve_quiet_candidates(port, Time::max());
  place_last_packet();
  table_.close_all();
}

AssemblyCounters Assembler::counters() const {
  AssemblyCounters counters{
      {}, table_.counts(), 0, arrival_.bytes, odd_packet_bytes_, table_.fullest_incomplete()};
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

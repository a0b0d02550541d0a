// What the assembler learns from time: which ports are live, where a silence lies, and which turn
// of a narrow counter an id belongs to.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "assemble/assembler.hpp"

namespace headrace {

// Held packets are decided by the slowest port's clock, since the other ports may hold the rest of
// the same frame.
void Assembler::set_clock(Time time) {
  clock_ = std::max(clock_, time);
  // A short last packet is placed ahead of its frame's timeout.
  if (last_packet_ && clock_ >= last_packet_->held.latest().time + rules_.timeout / 2)
    place_last_packet();
  for (Port& port : ports_) resolve_quiet_candidates(port, clock_);
  for (Port& port : ports_) update_liveness(port);
  close_ready();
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
  ports_.at(port).clock = std::max(ports_.at(port).clock, time);
  Time slowest_clock = Time::max();
  for (const Port& other : ports_) {
    if (!other.ended) slowest_clock = std::min(slowest_clock, other.clock);
  }
  set_clock(slowest_clock != Time::max() ? slowest_clock : clock_);
}

void Assembler::advance(Time time) {
  for (Port& port : ports_) port.clock = std::max(port.clock, time);
  set_clock(time);
}

void Assembler::end(std::uint16_t port) {
  ports_.at(port).ended = true;
  ports_.at(port).live = false;
}

void Assembler::mark_live(Port& port, Time time) {
  // When the stream resumes after a silence, every port gets `timeout` to deliver its first packet.
  const bool whole_stream = std::ranges::none_of(ports_, &Port::live);
  for (Port& other : ports_) {
    if (other.ended || (&other != &port && !whole_stream)) continue;
    other.become_live(time);
  }
  if (whole_stream && time > runs_.back().began()) runs_.back().resume(time);
}

// The ports' threads are read in any order. A packet that ends a silence waits until the other
// ports have reached that silence too, so that what they got before it is not joined with it.
bool Assembler::others_lag_behind_silence(const Port& port) const {
  const Time needed = std::max(port.last_heard + rules_.timeout, port.clock - rules_.timeout / 2);
  return std::ranges::any_of(ports_, [&](const Port& other) {
    const bool may_wait_for_this =
        other.held_back && (port.live || other.clock + rules_.timeout > port.clock);
    return !other.ended && !may_wait_for_this && other.clock < needed;
  });
}

// After a pause, the stream goes on from where it was. A port whose first packets go back instead
// shows that the stream has restarted, whatever the other ports have sent since.
bool Assembler::goes_back_over_pause(const Port& port, RunPosition where, Time time) const {
  const SenderRun& run = *where.run;
  return run.resumed() > run.began() && time < run.resumed() + rules_.timeout &&
         port.silence.until + rules_.timeout > run.resumed() &&
         where.index <= run.resumed_at().index;
}

// The first packets of a stream that counts them decide where its frames begin, so they are taken
// in their order of arrival, whichever thread is read first.
bool Assembler::others_may_have_origin(const Port& port, Time time) const {
  if (rules_.numbering.counts == Numbering::Counts::frames || rules_.numbering.origin) return false;
  return std::ranges::any_of(ports_, [&](const Port& other) {
    return &other != &port && !other.ended && std::max(other.clock, other.last_heard) < time;
  });
}

// While ports have a backlog, the front is behind the stream, and a narrow id that is unwrapped
// from there may land a turn too early. A port's first packet therefore waits for the others to
// come up to its time, and they go no further until it has joined them.
bool Assembler::waits_for_joining(Port& port, Time time) {
  constexpr Duration kUsualSkew = 1ms;  // Waiting for less would delay every triggered frame.
  if (!port.progress && rules_.numbering.wraps_often()) {
    bool behind = false;
    bool arrived = false;
    for (const Port& other : ports_) {
      if (!other.live || !other.progress) continue;
      behind |= std::max(other.clock, other.last_heard) + kUsualSkew < time;
      arrived |= other.last_heard >= time || (other.held_back && other.clock >= time);
    }
    if (behind && !arrived) {
      port.joins_at = port.clock = time;
      ++joining_ports_;
      return true;
    }
  }
  return joining_ports_ > 0 && std::ranges::any_of(ports_, [&](const Port& other) {
           return other.joins_at && time > other.joins_at;
         });
}

// A port that begins late with the stream's first ids lags. Unwrapping from the front would take
// it for a port that is in step, once a narrow counter has gone round.
bool Assembler::follow_late_start(Port& port, SenderRun& run, const Fragment& fragment) {
  if (port.run != run.number() || fragment.time >= run.resumed() + rules_.timeout) return false;
  const std::int64_t distance = rules_.numbering.distance(run.resumed_at().id, fragment.id);
  const std::int64_t near = run.span_of(std::ssize(ports_) + 2);
  if (rules_.numbering.period == 0 || distance < -near || distance > near) return false;
  const UnwrappedId lagging{fragment.id, run.resumed_at().index + distance};
  if (lagging.index < locate(port, run, fragment.id).index) {
    port.become_live(fragment.time);
    port.progress = port.previous = lagging;
  }
  return true;
}

// Without a pause or an epoch, nothing says which run a lagging port's packets are from.
void Assembler::warn_of_short_run(const SenderRun& old, const SenderRun& next) {
  if (ports_.size() == 1 || next.after_silence() || next.epoch() != old.epoch() ||
      !rules_.agreed_fields.empty() || next.began() >= old.began() + rules_.timeout ||
      std::exchange(warned_.short_run, true)) {
    return;
  }
  sink_.warn(
      "the sender restarted with no pause after a run shorter than assemble.timeout, so a port "
      "that lags by a whole run could be joined with the wrong one. Leave a pause of "
      "assemble.timeout "
      "between runs, or list a field that differs between them in layout.agree");
}

// A narrow counter may have gone round while a port got nothing. Unless the port's ids go on where
// they were, it has lost those packets, and is in step with the others again.
void Assembler::forget_progress_after_outage(Port& port, const Fragment& fragment) {
  if (!port.progress || fragment.time - port.last_heard < wrap_time_ / 4) return;
  const std::int64_t step = rules_.numbering.distance(port.previous.id, fragment.id);
  const bool others_live = std::ranges::any_of(
      ports_, [&](const Port& other) { return &other != &port && other.live && other.progress; });
  if (others_live && (step < 0 || step > runs_.back().span_of(std::ssize(ports_))))
    port.progress.reset();
}

void Assembler::watch_narrow_ids() {
  const std::uint64_t period = rules_.numbering.period;
  if (period == 0 || runs_.empty() || rules_.numbering.counts != Numbering::Counts::frames ||
      std::max(ports_.size(), senders_.size()) == 1) {
    return;
  }
  const SenderRun& run = runs_.back();
  const auto ids = static_cast<std::uint64_t>(run.front().index - run.resumed_at().index);
  if (ids <= period / 4 || last_placed_ <= run.resumed()) return;
  const double wrap = in_seconds(last_placed_ - run.resumed()) * static_cast<double>(period) /
                      static_cast<double>(ids);
  if (wrap >= 2 * in_seconds(rules_.timeout)) return;
  wrap_time_ = std::chrono::duration_cast<Duration>(std::chrono::duration<double>(wrap));
  if (!rules_.agreed_fields.empty() || std::exchange(warned_.narrow_ids, true)) return;
  sink_.warn(fmt::format(
      "frame ids wrap every {:.3g} ms, so a port or sender that is more than {:.3g} ms behind "
      "another could be joined with the wrong frames. Add a wider field to layout.frame_id, or "
      "list one, such as a timestamp, in layout.agree",
      wrap * 1e3, wrap * 1e3 / 2));
}

}  // namespace headrace

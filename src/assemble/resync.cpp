// The assembler's path for packets that do not fit the stream: strays, duplicates, late packets,
// and the first packets after a start, a jump or a restart. docs/design/restart-detection.md
// explains it.
//
// Each held packet is in exactly one candidate, and each candidate ends in `accept_candidate` or in
// `reject_candidate`. Both place or count all its packets, so holding never loses one from the
// ledger.
#include <algorithm>

#include "assemble/assembler.hpp"

namespace headrace {
namespace {

using Fit = FrameTable::Fit;

// A port keeps several candidates, so that scattered strays do not displace a real restart.
constexpr std::size_t kMaxCandidates = 4;

}  // namespace

void Assembler::reject_candidates_if(Port& port,
                                     const std::function<bool(const ResyncCandidate&)>& predicate) {
  for (auto candidate = port.candidates.begin(); candidate != port.candidates.end();) {
    if (predicate(*candidate)) {
      reject_candidate(port, *candidate);
      candidate = port.candidates.erase(candidate);
    } else {
      ++candidate;
    }
  }
}

std::int64_t Assembler::age_of(const Port& port, RunPosition where) {
  const bool own = port.progress && port.run == where.run->number();
  return (own ? *port.progress : where.run->front()).index - where.index;
}

// Classifies a packet that does not fit by what it suggests and by how much it proves, and holds
// it.
void Assembler::hold(Port& port, const Fragment& fragment, RunPosition where, Fit fits,
                     const Overlap& overlap) {
  const SenderRun& run = *where.run;
  ResyncCandidate::Kind kind = ResyncCandidate::Kind::repeat;
  if (where.index - run.front().index > run.span_of(max_lead())) {
    kind = ResyncCandidate::Kind::jump;
  } else if (at_start_of_run(where) || age_of(port, where) > run.span_of(late_horizon_)) {
    kind = ResyncCandidate::Kind::rewind;
  }
  const bool after_silence = placed_nothing_lately(port, fragment.time) ||
                             (!port.progress && goes_back_over_pause(port, where, fragment.time));
  // A pause in the middle of a frame explains a late packet for that frame alone.
  const bool may_be_late = age_of(port, where) <= run.span_of(late_horizon_) &&
                           (!after_silence || where.index >= run.front().index);
  const std::optional<SenderIndex> earlier = overlap.sender_of_other_data();
  ResyncCandidate::Weight weight = ResyncCandidate::Weight::evidence;
  if (fits == Fit::free) {
    weight = ResyncCandidate::Weight::placeable;
  } else if (earlier && (overlap.goes_back || earlier == overlap.sender)) {
    weight = ResyncCandidate::Weight::new_data;
  } else if (earlier && senders_[*earlier].last_heard <= senders_[overlap.sender].first_heard) {
    weight = ResyncCandidate::Weight::new_sender;
  } else if (fits == Fit::closed_without_it && may_be_late) {
    weight = ResyncCandidate::Weight::maybe_late;
  }
  hold(port, fragment, kind, weight, after_silence);
}

// Adds the packet to the first candidate whose latest id is near its own, or else to a new one, for
// which the smallest may be rejected. A candidate is accepted as soon as it is confirmed.
void Assembler::hold(Port& port, const Fragment& fragment, ResyncCandidate::Kind kind,
                     ResyncCandidate::Weight weight, bool after_silence) {
  if (weight <= ResyncCandidate::Weight::new_sender) {
    // Packets that the old run has gone on after are its own, and must not join the new one.
    reject_candidates_if(port, [](const ResyncCandidate& held) { return held.contradicted(); });
  }
  auto candidate = std::ranges::find_if(port.candidates, [&](const ResyncCandidate& held) {
    return same_candidate(held.latest(), fragment);
  });
  if (candidate == port.candidates.end()) {
    if (port.candidates.size() == kMaxCandidates) {
      const auto weakest = std::ranges::min_element(port.candidates, {}, &ResyncCandidate::size);
      reject_candidate(port, *weakest);
      port.candidates.erase(weakest);
    }
    candidate = port.candidates.emplace(port.candidates.end(), kind, after_silence,
                                        rules_.carried_fields());
  }
  holding_ = true;
  candidate->add(fragment, kind, weight, sink_);
  if (candidate->confirmed(rules_.frame_bytes, share_of_frame()) || is_seconded(port, *candidate) ||
      holds_expected_frames(*candidate)) {
    accept_candidate(port, static_cast<std::size_t>(candidate - port.candidates.begin()));
  } else {
    reject_candidates_if(port, [](const ResyncCandidate& held) { return held.rejected(); });
    close_ready();
  }
}

bool Assembler::same_candidate(const Fragment& first, const Fragment& second) const {
  const Numbering& numbering = rules_.numbering;
  const auto step =
      static_cast<std::int64_t>(numbering.index_step(std::max(first.size, second.size)));
  const std::int64_t near = step == 0 ? SenderRun::widest_step(numbering) : max_lead() * step;
  const std::int64_t distance = numbering.distance(first.id, second.id);
  return first.epoch == second.epoch && distance >= -near && distance <= near;
}

// Called when a packet fits the stream as it was, which counts against all the port's candidates,
// or against those of one sender.
void Assembler::contradict_candidates(Port& port, SenderId sender, bool only_own) {
  for (ResyncCandidate& candidate : port.candidates) {
    // A sender that has shown new data is not refuted by others, which may restart later.
    const bool own = candidate.latest().sender == sender;
    if (own || !(only_own || candidate.has_own_new_data())) candidate.contradict();
  }
  reject_candidates_if(port, [&](const ResyncCandidate& candidate) {
    return candidate.rejected() || (is_lone_frame(candidate) && !only_own);
  });
}

// One packet far ahead, between silences, that is a whole frame. In a slow stream only the next
// packet can say whether it is a jump or a stray. It cannot be spliced, so it may wait for that.
bool Assembler::is_lone_frame(const ResyncCandidate& candidate) const {
  return candidate.kind() == ResyncCandidate::Kind::jump && candidate.after_silence() &&
         candidate.size() == 1 && candidate.distinct_bytes() >= rules_.frame_bytes;
}

// A run may be too short for any threshold. It is still known by a frame's worth of packets after a
// silence, which may be spread over the ports.
bool Assembler::is_short_run(const ResyncCandidate& candidate) const {
  if (!candidate.fresh() && (!candidate.after_silence() || candidate.contradicted())) return false;
  std::uint64_t bytes = 0;
  std::size_t fresh_ports = 0;
  for (const Port& port : ports_) {
    for (const ResyncCandidate& held : port.candidates) {
      if (held.contradicted() || !same_candidate(held.latest(), candidate.latest())) continue;
      bytes += held.distinct_bytes();
      fresh_ports += held.fresh() ? 1 : 0;
    }
  }
  return bytes >= rules_.frame_bytes || fresh_ports > 1;
}

// New data on one port needs no more evidence if another port has shown the same.
bool Assembler::is_seconded(const Port& port, const ResyncCandidate& candidate) const {
  const auto restarts = [&](const ResyncCandidate& held) {
    return held.fresh() && !held.after_silence() &&
           same_candidate(held.latest(), candidate.latest());
  };
  if (!restarts(candidate)) return false;
  if (port.run < runs_.back().number()) return true;
  return std::ranges::any_of(ports_, [&](const Port& other) {
    return &other != &port && std::ranges::any_of(other.candidates, restarts);
  });
}

// A new run may overtake a short old one before it is confirmed. Its next packet then fits the old
// stream too, and must not count against it.
bool Assembler::accept_candidate_continued_by(const Fragment& fragment, bool fits) {
  if (!holding_) return false;
  holding_ = false;
  for (Port& port : ports_) {
    holding_ |= !port.candidates.empty();
    const auto continued = std::ranges::find_if(port.candidates, [&](const ResyncCandidate& held) {
      if (!fits) return is_lone_frame(held) && fragment.time >= held.latest().time + rules_.timeout;
      const bool own =
          held.latest().port == fragment.port && held.latest().sender == fragment.sender;
      return (own || held.after_silence()) && held.goes_back() &&
             (held.fresh() || is_short_run(held)) && same_candidate(held.latest(), fragment) &&
             fragment.time >= held.latest().time - rules_.timeout / 2 &&
             (held.distinct_bytes() >= share_of_frame() || held.has_new_data());
    });
    if (continued == port.candidates.end()) continue;
    holding_ = true;
    accept_candidate(port, static_cast<std::size_t>(continued - port.candidates.begin()));
    return true;
  }
  return false;
}

// Decides when no more evidence is coming. The largest candidate is accepted on weaker evidence
// after `timeout`, or on any if no run has begun. The others are rejected then, so that no packet
// is carried through a silence into the next run. Packets that fit open frames are placed after
// half of `timeout`, so as to be ahead of those frames' own timeout.
void Assembler::resolve_quiet_candidates(Port& port, Time clock) {
  if (port.candidates.empty()) return;
  const bool at_end = clock == Time::max();
  const auto quiet_for = [&](const ResyncCandidate& candidate, Duration silence) {
    return clock >= candidate.latest().time + silence;
  };
  const auto waits = [&](const ResyncCandidate& held) { return is_lone_frame(held) && !at_end; };
  const auto strongest = std::ranges::max_element(port.candidates, {}, &ResyncCandidate::size);
  const bool suffices =
      quiet_for(*strongest, rules_.timeout) &&
      (runs_.empty() || strongest->likely(share_of_frame()) || is_short_run(*strongest));
  if (!waits(*strongest) && (suffices || is_triggered(*strongest, clock))) {
    accept_candidate(port, static_cast<std::size_t>(strongest - port.candidates.begin()));
  }
  reject_candidates_if(port, [&](const ResyncCandidate& candidate) {
    return !waits(candidate) &&
           quiet_for(candidate, candidate.holds_placeable() && !candidate.fresh()
                                    ? rules_.timeout / 2
                                    : rules_.timeout);
  });
}

// Treats the held packets as part of the stream as it is. Those near it are placed if they still
// fit, or else count as duplicate or late. The rest are strays. The caller removes the candidate.
void Assembler::reject_candidate(Port& port, const ResyncCandidate& candidate) {
  SenderRun* run = run_of(port, candidate.latest().epoch);
  for (const Fragment& fragment : candidate.fragments()) {
    const RunPosition where = run != nullptr ? locate(port, *run, fragment.id) : RunPosition{};
    const bool near = run != nullptr && age_of(port, where) <= run->span_of(late_horizon_);
    if (near && within_range(port, where) && !run->is_past_end(where.index)) {
      place_or_count(port, where, fragment, Lifetime::call);
    } else {
      port.counters.packets.stray += fragment.packets;
      senders_.note_misfit(senders_.index_of(fragment), false);
    }
  }
}

void Assembler::place_or_count(Port& port, RunPosition where, const Fragment& fragment,
                               Lifetime lifetime) {
  if (divert_odd_size(port, where, fragment)) return;
  const bool before_origin = where.run->packet_bytes() != 0 && where.index < 0;
  const Fit fits = before_origin ? Fit::too_late : fit(port, where, fragment);
  if (fits == Fit::free) return place(port, where, fragment, lifetime);
  count_unplaced(port, where, fragment, fits, examine(where, fragment, fits));
}

}  // namespace headrace

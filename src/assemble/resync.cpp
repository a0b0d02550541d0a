// The assembler's path for packets that do not fit the stream: strays, duplicates, late packets,
// and the first packets after a start, a jump or a restart. docs/design/restart-detection.md
// explains it.
//
// Each held packet is in exactly one candidate, and each candidate ends in `accept_candidate` or in
// `reject_candidate`. Both place or count all its packets, so holding never loses one from the
// ledger.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "assemble/assembler.hpp"

namespace headrace {
namespace {

using Fit = FrameTable::Fit;

// A port keeps several candidates, so that scattered strays do not displace a real restart.
constexpr std::size_t kMaxCandidates = 4;
// A jump beyond this index starts a new run, so that repeated jumps cannot overflow it.
constexpr std::int64_t kMaxRunIndex = std::int64_t{1} << 60U;

}  // namespace

template <typename Predicate>
void Assembler::reject_candidates_if(Port& port, Predicate predicate) {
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
void Assembler::hold(Port& port, const Fragment& fragment, RunPosition where, Fit fits) {
  const SenderRun& run = *where.run;
  ResyncCandidate::Kind kind = ResyncCandidate::Kind::repeat;
  if (where.index - run.front().index > run.span_of(max_lead())) {
    kind = ResyncCandidate::Kind::jump;
  } else if (at_start_of_run(where) || age_of(port, where) > run.span_of(late_horizon_)) {
    kind = ResyncCandidate::Kind::rewind;
  }
  ResyncCandidate::Weight weight = ResyncCandidate::Weight::evidence;
  if (fits == Fit::free) {
    weight = ResyncCandidate::Weight::placeable;
  } else if (fits == Fit::closed_without_it && age_of(port, where) <= run.span_of(late_horizon_)) {
    weight = ResyncCandidate::Weight::maybe_late;
  }
  hold(port, fragment, kind, weight);
}

// Adds the packet to the first candidate whose latest id is near its own, or else to a new one, for
// which the smallest may be rejected. A candidate is accepted as soon as it is confirmed.
void Assembler::hold(Port& port, const Fragment& fragment, ResyncCandidate::Kind kind,
                     ResyncCandidate::Weight weight) {
  auto candidate = std::ranges::find_if(port.candidates, [&](const ResyncCandidate& held) {
    return same_candidate(held.latest(), fragment);
  });
  if (candidate == port.candidates.end()) {
    if (port.candidates.size() == kMaxCandidates) {
      const auto weakest = std::ranges::min_element(port.candidates, {}, &ResyncCandidate::size);
      reject_candidate(port, *weakest);
      port.candidates.erase(weakest);
    }
    const bool after_silence = fragment.time >= port.last_placed + rules_.timeout;
    candidate =
        port.candidates.emplace(port.candidates.end(), kind, after_silence, rules_.kept_fields);
  }
  candidate->add(fragment, kind, weight, sink_);
  if (candidate->confirmed(rules_.frame_bytes, share_of_frame())) {
    accept_candidate(port, static_cast<std::size_t>(candidate - port.candidates.begin()));
  } else {
    reject_candidates_if(port, [](const ResyncCandidate& held) { return held.rejected(); });
  }
}

bool Assembler::same_candidate(const Fragment& first, const Fragment& second) const {
  const Numbering& numbering = rules_.numbering;
  const std::int64_t near = numbering.step == 0
                                ? SenderRun::widest_step(numbering)
                                : max_lead() * static_cast<std::int64_t>(numbering.step);
  const std::int64_t distance = numbering.distance(first.id, second.id);
  return first.epoch == second.epoch && distance >= -near && distance <= near;
}

// Called when a packet fits the stream as it was, which counts against all the port's candidates.
void Assembler::contradict_candidates(Port& port) {
  for (ResyncCandidate& candidate : port.candidates) candidate.contradict();
  reject_candidates_if(port, [](const ResyncCandidate& candidate) { return candidate.rejected(); });
}

// Decides when no more evidence is coming. The largest candidate is accepted on weaker evidence
// after `timeout`, or on any if no run has begun. Packets that fit open frames are placed after
// half of `timeout`, so as to be ahead of those frames' own timeout. With `at_end`, no candidate
// remains.
void Assembler::resolve_quiet_candidates(Port& port, bool at_end) {
  if (port.candidates.empty()) return;
  const auto quiet_for = [&](const ResyncCandidate& candidate, Duration silence) {
    return at_end || port.clock >= candidate.latest().time + silence;
  };
  const auto strongest = std::ranges::max_element(port.candidates, {}, &ResyncCandidate::size);
  if (quiet_for(*strongest, rules_.timeout) &&
      (runs_.empty() || strongest->likely(share_of_frame()))) {
    accept_candidate(port, static_cast<std::size_t>(strongest - port.candidates.begin()));
  }
  // Other candidates stay, because in a slow stream their next packet may be seconds away.
  reject_candidates_if(port, [&](const ResyncCandidate& candidate) {
    return at_end || (candidate.holds_placeable() && quiet_for(candidate, rules_.timeout / 2));
  });
}

// Tells a jump from a restart. When several ports show the same restart, only the first starts a
// run, and the others join it.
SenderRun* Assembler::run_continued(Port& port, const ResyncCandidate& candidate,
                                    std::uint64_t id) {
  const std::uint64_t epoch = candidate.latest().epoch;
  SenderRun* run = run_of(port, epoch);
  if (run == nullptr) return nullptr;
  const std::int64_t index = locate(port, *run, id).index;
  // A counter that goes back to its beginning from its upper half looks like a jump forwards.
  const Numbering& numbering = rules_.numbering;
  const bool at_beginning =
      numbering.step != 0 && id < run->front().id &&
      (candidate.after_silence() ||
       id - numbering.lowest <= static_cast<std::uint64_t>(run->span_of(std::ssize(ports_) + 1)));
  if (port.run == run->number() && index > run->front().index && index < kMaxRunIndex &&
      !at_beginning) {
    return run;
  }
  // Another port may have shown this restart already.
  const auto next = std::ranges::find_if(runs_, [&](const SenderRun& later) {
    return later.number() > port.run && later.epoch() == epoch;
  });
  if (next != runs_.end()) return &*next;
  if (run != &runs_.back()) return nullptr;
  // A port's first packets may simply be far behind the others'.
  const bool others_live =
      std::ranges::any_of(ports_, [&](const Port& other) { return &other != &port && other.live; });
  return !port.progress && others_live && index < run->front().index ? run : nullptr;
}

// Moves the port to the candidate's earliest id, in a new run if need be, and replays the held
// packets in their order of arrival. The port's other candidates, and any port's contradicted ones,
// are rejected first, while their packets can still be compared with the old position.
void Assembler::accept_candidate(Port& port, std::size_t which) {
  const ResyncCandidate candidate = std::move(port.candidates[which]);
  port.candidates.erase(port.candidates.begin() + static_cast<std::ptrdiff_t>(which));
  reject_candidates_if(port, [](const ResyncCandidate&) { return true; });
  for (Port& other : ports_) {
    reject_candidates_if(other, [](const ResyncCandidate& held) { return held.contradicted(); });
  }

  const std::vector<Fragment> fragments = candidate.fragments();
  const std::uint64_t epoch = candidate.latest().epoch;
  const std::uint64_t earliest = earliest_id(rules_.numbering, fragments);
  SenderRun* continued = run_continued(port, candidate, earliest);
  if (continued == nullptr) {
    const std::uint32_t oldest_open = table_.last_closed().value_or(FrameKey{}).run;
    while (runs_.size() > 1 && runs_.front().number() + 1 < oldest_open) runs_.pop_front();
    runs_.emplace_back(rules_, runs_.empty() ? 0 : runs_.back().number() + 1, fragments);
  }
  SenderRun& run = continued != nullptr ? *continued : runs_.back();
  const UnwrappedId start{earliest, locate(port, run, earliest).index};
  if (!port.live) mark_live(port, candidate.latest().time);
  port.run = run.number();
  port.progress = port.previous = start;
  if (continued == nullptr) {
    for (Port& other : ports_) {
      if (!other.live) update_liveness(other);
    }
  }
  run.advance_front(start);
  for (const Fragment& fragment : fragments) {
    place_or_count(port, locate(port, run, fragment.id), fragment, Lifetime::call);
  }

  // Other ports' candidates for the same ids fit the run now. Rejecting them places their packets.
  for (Port& other : ports_) {
    if (other.candidates.empty() || run_of(other, epoch) != &run) continue;
    reject_candidates_if(other, [&](const ResyncCandidate& held) {
      return same_candidate(held.latest(), candidate.latest());
    });
  }
  close_ready();
}

// Treats the held packets as part of the stream as it is. Those near it are placed if they still
// fit, or else count as duplicate or late. The rest are strays. The caller removes the candidate.
void Assembler::reject_candidate(Port& port, const ResyncCandidate& candidate) {
  SenderRun* run = run_of(port, candidate.latest().epoch);
  for (const Fragment& fragment : candidate.fragments()) {
    const RunPosition where = run != nullptr ? locate(port, *run, fragment.id) : RunPosition{};
    const bool near = run != nullptr && age_of(port, where) <= run->span_of(late_horizon_);
    if (near && within_range(port, where)) {
      place_or_count(port, where, fragment, Lifetime::call);
    } else {
      port.counters.packets.stray += fragment.packets;
    }
  }
  close_ready();
}

void Assembler::place_or_count(Port& port, RunPosition where, const Fragment& fragment,
                               Lifetime lifetime) {
  if (has_odd_size(port, where.run->packet_bytes(), fragment)) return;
  const bool before_origin = where.run->packet_bytes() != 0 && where.index < 0;
  switch (before_origin ? Fit::too_late : fit(where, fragment)) {
    case Fit::free:
      place(port, where, fragment, lifetime);
      break;
    case Fit::taken:
      port.counters.packets.duplicate += fragment.packets;
      break;
    case Fit::closed_without_it:
    case Fit::too_late:
      port.counters.packets.late += fragment.packets;
      break;
  }
}

}  // namespace headrace

// What the assembler does once it has accepted a candidate: it decides which run the held packets
// belong to, begins a new one if need be, and places them.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "assemble/assembler.hpp"

namespace headrace {
namespace {

// A jump beyond this index starts a new run, so that repeated jumps cannot overflow it.
constexpr std::int64_t kMaxRunIndex = std::int64_t{1} << 60U;

}  // namespace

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
  // If a late frame was taken for a run, the stream before it has not skipped anything.
  const bool returns =
      run->front().index == run->start().index && run != &runs_.front() && run->after_silence() &&
      std::abs(numbering.distance(runs_[run->number() - runs_.front().number() - 1].front().id,
                                  id)) <= run->span_of(max_lead());
  if (run->is_past_end(index)) return run == &runs_.back() ? nullptr : &runs_.back();
  if (port.run == run->number() && index > run->front().index && index < kMaxRunIndex &&
      !at_beginning && !returns &&
      !(candidate.goes_back() && (candidate.fresh() || candidate.after_silence()))) {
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
  const bool restarted =
      candidate.has_new_data() || goes_back_over_pause(port, {run, index}, candidate.latest().time);
  return !port.progress && others_live && index < run->front().index && !restarted ? run : nullptr;
}

// A restarted sender counts upwards, so what was held before its lowest packet came out of order or
// is the old run's: a duplicate, or a late packet. It is kept only if it cannot be the latter.
void Assembler::drop_old_packets(Port& port, const ResyncCandidate& candidate,
                                 std::vector<Fragment>& fragments) {
  SenderRun* old = run_of(port, fragments.front().epoch);
  if (old == nullptr) return;
  const auto lowest = std::ranges::min_element(fragments, {}, [&](const Fragment& fragment) {
    return std::pair(rules_.numbering.distance(fragments.front().id, fragment.id),
                     fragment.sent_position());
  });
  const auto kept = std::remove_if(fragments.begin(), lowest, [&](const Fragment& fragment) {
    const RunPosition where = locate(port, *old, fragment.id);
    const auto original = digests_.compare(where.key(), fragment);
    const bool recent = std::abs(age_of(port, where)) <= old->span_of(max_lead());
    // If the new run has the old one's data, it does not matter which a packet is from.
    const bool may_be_old = original ? original->same && candidate.has_new_data()
                                     : recent && !candidate.after_silence();
    PacketCounts& counts = port.counters.packets;
    if (may_be_old) (original ? counts.duplicate : counts.late) += fragment.packets;
    return may_be_old;
  });
  fragments.erase(kept, lowest);
}

// A restart's first packets may have fitted holes of the old run, just before the others showed
// that it was a restart.
void Assembler::refuse_revisited(Port& port, std::uint64_t earliest) {
  const auto revisited = std::exchange(port.revisited, std::nullopt);
  if (!revisited || revisited->first.run < runs_.front().number()) return;
  SenderRun& old = runs_[revisited->first.run - runs_.front().number()];
  const FrameKey head =
      old.frame_at(locate(port, old, earliest).index + old.span_of(std::ssize(ports_)));
  table_.refuse(revisited->first, std::min(revisited->second, head));
}

void Assembler::begin_run(Port& port, const ResyncCandidate& candidate,
                          std::span<const Fragment> fragments) {
  place_last_packet();
  const std::uint32_t oldest_open = table_.last_closed().value_or(FrameKey{}).run;
  while (runs_.size() > 1 && runs_.front().number() + 1 < oldest_open) runs_.pop_front();
  // A counter that goes on after a short last packet no longer says where frames begin.
  AssemblyRules rules = rules_;
  if (!runs_.empty() &&
      runs_.back().is_past_end(locate(port, runs_.back(), fragments.front().id).index))
    rules.numbering.origin.reset();
  // Another port may hold the packet with which a counted stream begins.
  std::vector<Fragment> first_packets;
  for (const Port& other : ports_) {
    for (const ResyncCandidate& held : other.candidates) {
      if (runs_.empty() && rules.numbering.counts != Numbering::Counts::frames &&
          same_candidate(held.latest(), candidate.latest())) {
        std::ranges::copy(held.fragments(), std::back_inserter(first_packets));
      }
    }
  }
  first_packets.insert(first_packets.end(), fragments.begin(), fragments.end());
  runs_.emplace_back(rules, runs_.empty() ? 0 : runs_.back().number() + 1, first_packets,
                     candidate.after_silence());
  digests_.sample(false);
  if (runs_.size() == 1) return;
  const SenderRun& run = runs_.back();
  SenderRun& old = runs_[runs_.size() - 2];
  warn_of_short_run(old, run);
  const Fragment& first = fragments.front();
  if (const auto original = digests_.compare(locate(port, old, first.id).key(), first);
      original && !original->same)
    senders_.warn_of_turns(senders_.index_of(first), original->sender);
  if (!candidate.after_silence()) return;

  // Other ports may have come out of the same silence with ids that fitted the old run. They belong
  // to the new one, and so do the frames that they have opened.
  if (old.resumed() == old.began() || old.resumed() + rules_.timeout <= fragments.front().time ||
      old.epoch() != run.epoch())
    return;
  if (run.packet_bytes() == 0)
    table_.move_frames(old.resumed(), locate(port, old, run.start().id).key(),
                       {run.number(), run.start().index});
  for (Port& other : ports_) other.progress.reset();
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

  std::vector<Fragment> fragments = candidate.fragments();
  const std::uint64_t earliest = earliest_id(rules_.numbering, fragments);
  if (candidate.goes_back()) drop_old_packets(port, candidate, fragments);
  if (candidate.goes_back() && !candidate.after_silence()) refuse_revisited(port, earliest);
  SenderRun* continued = run_continued(port, candidate, earliest);
  if (continued == nullptr) begin_run(port, candidate, fragments);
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
    const bool beside_another = senders_.shares_port(senders_.index_of(fragment), port.run);
    SenderRun* earlier = beside_another ? run_still_sent(port, fragment) : nullptr;
    place_or_count(port, locate(port, earlier != nullptr ? *earlier : run, fragment.id), fragment,
                   Lifetime::call);
  }

  for (Port& other : ports_) bring_along(other, port.run, fragments);
  close_ready();
}

// Another port's candidates for the same ids fit the run now, and rejecting them places their
// packets. A port that is still in the run before has to accept its own. Any accepted id
// counts, because those of one port lie far apart if frames go round-robin over many.
void Assembler::bring_along(Port& port, std::uint32_t run, std::span<const Fragment> accepted) {
  const auto seconded = std::ranges::find_if(port.candidates, [&](const ResyncCandidate& held) {
    return port.run + 1 == run && is_seconded(port, held);
  });
  if (seconded != port.candidates.end())
    accept_candidate(port, static_cast<std::size_t>(seconded - port.candidates.begin()));
  const SenderRun* own = port.candidates.empty() ? nullptr : run_of(port, accepted.back().epoch);
  if (own == nullptr || own->number() != run) return;
  reject_candidates_if(port, [&](const ResyncCandidate& held) {
    return std::ranges::any_of(
        accepted, [&](const Fragment& one) { return same_candidate(held.latest(), one); });
  });
}

}  // namespace headrace

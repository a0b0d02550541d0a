// The assembler's path for packets that do not fit the stream: strays, duplicates, stragglers,
// and the first packets after a start, a jump or a restart.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "assemble/assembler.hpp"

namespace headrace {
namespace {

using Fit = FrameTable::Fit;

constexpr std::size_t kMaxCandidates = 4;
constexpr std::int64_t kLongestRun = std::int64_t{1} << 60U;

}  // namespace

template <typename Predicate>
void Assembler::dismiss_if(Port& port, Predicate predicate) {
  for (auto claim = port.claims.begin(); claim != port.claims.end();) {
    if (predicate(*claim)) {
      dismiss(port, *claim);
      claim = port.claims.erase(claim);
    } else {
      ++claim;
    }
  }
}

std::int64_t Assembler::age_of(const Port& port, Spot spot) {
  const bool own = port.progress && port.run == spot.run->number();
  return (own ? *port.progress : spot.run->front()).index - spot.index;
}

void Assembler::doubt(Port& port, const Fragment& fragment, Spot spot, Fit fits) {
  const Run& run = *spot.run;
  Claim::Kind kind = Claim::Kind::repeat;
  if (spot.index - run.front().index > run.span_of(reach())) {
    kind = Claim::Kind::jump;
  } else if (at_start_of_run(spot) || age_of(port, spot) > run.span_of(memory_)) {
    kind = Claim::Kind::rewind;
  }
  Claim::Weight weight = Claim::Weight::witness;
  if (fits == Fit::free) {
    weight = Claim::Weight::placeable;
  } else if (fits == Fit::lacked && age_of(port, spot) <= run.span_of(memory_)) {
    weight = Claim::Weight::straggler;
  }
  doubt(port, fragment, kind, weight);
}

void Assembler::doubt(Port& port, const Fragment& fragment, Claim::Kind kind,
                      Claim::Weight weight) {
  auto claim = std::ranges::find_if(
      port.claims, [&](const Claim& held) { return agree(held.latest(), fragment); });
  if (claim == port.claims.end()) {
    if (port.claims.size() == kMaxCandidates) {
      const auto weakest = std::ranges::min_element(port.claims, {}, &Claim::size);
      dismiss(port, *weakest);
      port.claims.erase(weakest);
    }
    const bool after_silence = fragment.time >= port.last_placed + rules_.timeout;
    claim = port.claims.emplace(port.claims.end(), kind, after_silence, rules_.kept_fields);
  }
  claim->add(fragment, kind, weight, sink_);
  if (claim->proven(rules_.frame_bytes, share_of_frame())) {
    believe(port, static_cast<std::size_t>(claim - port.claims.begin()));
  } else {
    dismiss_if(port, [](const Claim& held) { return held.refuted(); });
  }
}

bool Assembler::agree(const Fragment& first, const Fragment& second) const {
  const Numbering& numbering = rules_.numbering;
  const std::int64_t near = numbering.step == 0
                                ? Run::widest_step(numbering)
                                : reach() * static_cast<std::int64_t>(numbering.step);
  const std::int64_t distance = numbering.distance(first.id, second.id);
  return first.epoch == second.epoch && distance >= -near && distance <= near;
}

void Assembler::contradict_claims(Port& port) {
  for (Claim& claim : port.claims) claim.contradict();
  dismiss_if(port, [](const Claim& claim) { return claim.refuted(); });
}

void Assembler::judge_quiet_claims(Port& port, bool at_end) {
  if (port.claims.empty()) return;
  const auto quiet_for = [&](const Claim& claim, Duration silence) {
    return at_end || port.clock >= claim.latest().time + silence;
  };
  const auto strongest = std::ranges::max_element(port.claims, {}, &Claim::size);
  if (quiet_for(*strongest, rules_.timeout) &&
      (runs_.empty() || strongest->likely(share_of_frame()))) {
    believe(port, static_cast<std::size_t>(strongest - port.claims.begin()));
  }
  // Other claims stay: in a slow stream, their next packet may be seconds away.
  dismiss_if(port, [&](const Claim& claim) {
    return at_end || (claim.holds_placeable() && quiet_for(claim, rules_.timeout / 2));
  });
}

Run* Assembler::run_continued(Port& port, const Claim& claim, std::uint64_t id) {
  const std::uint64_t epoch = claim.latest().epoch;
  Run* run = run_of(port, epoch);
  if (run == nullptr) return nullptr;
  const std::int64_t index = locate(port, *run, id).index;
  // A counter that goes back to its beginning from its upper half looks like a leap forwards.
  const Numbering& numbering = rules_.numbering;
  const bool at_beginning =
      numbering.step != 0 && id < run->front().id &&
      (claim.after_silence() ||
       id - numbering.lowest <= static_cast<std::uint64_t>(run->span_of(std::ssize(ports_) + 1)));
  if (port.run == run->number() && index > run->front().index && index < kLongestRun &&
      !at_beginning) {
    return run;
  }
  // Another port may have shown this restart already.
  const auto next = std::ranges::find_if(
      runs_, [&](const Run& later) { return later.number() > port.run && later.epoch() == epoch; });
  if (next != runs_.end()) return &*next;
  if (run != &runs_.back()) return nullptr;
  // A port's first packets may simply be far behind the others'.
  const bool others_go_on =
      std::ranges::any_of(ports_, [&](const Port& other) { return &other != &port && other.live; });
  return !port.progress && others_go_on && index < run->front().index ? run : nullptr;
}

void Assembler::believe(Port& port, std::size_t which) {
  const Claim claim = std::move(port.claims[which]);
  port.claims.erase(port.claims.begin() + static_cast<std::ptrdiff_t>(which));
  dismiss_if(port, [](const Claim&) { return true; });
  for (Port& other : ports_) {
    dismiss_if(other, [](const Claim& held) { return held.contradicted(); });
  }

  const std::vector<Fragment> fragments = claim.fragments();
  const std::uint64_t epoch = claim.latest().epoch;
  const std::uint64_t earliest = earliest_id(rules_.numbering, fragments);
  Run* continued = run_continued(port, claim, earliest);
  if (continued == nullptr) {
    const std::uint32_t oldest_open = table_.last_closed().value_or(FrameKey{}).run;
    while (runs_.size() > 1 && runs_.front().number() + 1 < oldest_open) runs_.pop_front();
    runs_.emplace_back(rules_, runs_.empty() ? 0 : runs_.back().number() + 1, fragments);
  }
  Run& run = continued != nullptr ? *continued : runs_.back();
  const Mark start{earliest, locate(port, run, earliest).index};
  if (!port.live) wake(port, claim.latest().time);
  port.run = run.number();
  port.progress = port.previous = start;
  run.reach(start);
  for (const Fragment& fragment : fragments) {
    settle(port, locate(port, run, fragment.id), fragment, Lifetime::call);
  }

  // What other ports were holding may fit now.
  for (Port& other : ports_) {
    if (other.claims.empty() || run_of(other, epoch) != &run) continue;
    dismiss_if(other, [&](const Claim& held) { return agree(held.latest(), claim.latest()); });
  }
  close_ready();
}

void Assembler::dismiss(Port& port, const Claim& claim) {
  Run* run = run_of(port, claim.latest().epoch);
  for (const Fragment& fragment : claim.fragments()) {
    const Spot spot = run != nullptr ? locate(port, *run, fragment.id) : Spot{};
    const bool near = run != nullptr && age_of(port, spot) <= run->span_of(memory_);
    if (near && within_reach(port, spot)) {
      settle(port, spot, fragment, Lifetime::call);
    } else {
      port.tally.packets.stray += fragment.packets;
    }
  }
  close_ready();
}

void Assembler::settle(Port& port, Spot spot, const Fragment& fragment, Lifetime lifetime) {
  if (has_odd_size(port, spot.run->packet_bytes(), fragment)) return;
  const bool before_origin = spot.run->packet_bytes() != 0 && spot.index < 0;
  switch (before_origin ? Fit::too_late : fit(spot, fragment)) {
    case Fit::free:
      place(port, spot, fragment, lifetime);
      break;
    case Fit::taken:
      port.tally.packets.duplicate += fragment.packets;
      break;
    case Fit::lacked:
    case Fit::too_late:
      port.tally.packets.late += fragment.packets;
      break;
  }
}

}  // namespace headrace

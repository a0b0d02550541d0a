// The matcher's rules for timed streams: where a part lies among another relay's, and whether two
// heads are of one exposure.
#include <algorithm>
#include <cmath>
#include <tuple>

#include "transport/join/matcher.hpp"

namespace headrace {
namespace {

// An exposure is clearly the nearest if its rival is this many times as far.
constexpr double kClearRatio = 3;
// The relays' clocks seem to agree if, by them, the rival is this many times as far.
constexpr double kTightRatio = 32;
// A relay's lag may be wrong by less than this at first. It is given this long to settle, and has
// done so if enough batches have come over at least half of that time.
constexpr Seconds kSettlingTime = 0.5;
constexpr std::uint64_t kSettlingBatches = 8;
// The further apart two parts are, the likelier it is that a nearer one is still to come. It is
// awaited for this multiple of their distance.
constexpr double kRivalPatience = 20;
// Two runs are further apart than this, if they follow the advice to pause for `assemble.timeout`.
constexpr Seconds kWidestTolerance = 0.05;
constexpr Seconds kNarrowestTolerance = 0.001;
// A link is steady after this many frames, and its time difference is a mean over about as many.
constexpr std::uint64_t kSteadyFrames = 16;
constexpr double kLinkDrift = 1e-4;

bool is_clear(const PartHistory::Nearest& nearest) {
  return nearest.error * kClearRatio < nearest.rival;
}

}  // namespace

PartHistory::Nearest Matcher::nearest(const Lane& in, std::uint64_t id, Seconds time) const {
  return in.parts.nearest(id, time, {origin_.id_period, origin_.period_known},
                          (1 + kClearRatio) * reach_, reach_);
}

Matcher::Verdict Matcher::locate(const Lane& from, const Lane& in) const {
  const PartMark& part = from.parts.head();
  const auto by_clock = nearest(in, part.id, part.time);
  const auto by_lag = nearest(in, part.id, from.time() - in.lag);
  if (by_lag.error > reach_) return {};
  const bool agree = by_clock.is(by_lag.run, by_lag.id) && by_clock.error <= reach_;
  Verdict verdict{Verdict::Kind::ambiguous, agree ? by_clock : by_lag, &in};

  const bool tight = !by_clock.extrapolated && by_clock.error <= reach_ &&
                     by_clock.error * kTightRatio < by_clock.rival;
  const bool needs_lags =
      !origin_.recorded && !(tight && agree) && by_lag.rival - by_lag.error < kSettlingTime;
  const Seconds settled = std::max(from.first_arrival, in.first_arrival) + kSettlingTime;
  if (needs_lags && now_ < settled)
    return under_pressure() ? verdict
                            : Verdict{Verdict::Kind::pending, verdict.where, &in, settled};

  // The exposure there may have a nearer part at this relay, such as that of an earlier run.
  const auto back = nearest(from, part.id, verdict.where.time + (agree ? 0 : in.lag - from.lag));
  if (!back.is(&from.parts.run(), part.id)) return {};
  const auto has_settled = [](const Lane& lane) {
    return lane.batches >= kSettlingBatches &&
           lane.last_arrival - lane.first_arrival >= kSettlingTime / 2;
  };
  const bool trusts_lags = !tight && (!needs_lags || (has_settled(from) && has_settled(in)));
  const bool clear =
      agree ? is_clear(by_clock) || is_clear(by_lag) : trusts_lags && is_clear(by_lag);
  return clear ? await_rivals(verdict, from, in) : verdict;
}

Matcher::Verdict Matcher::await_rivals(Verdict verdict, const Lane& from, const Lane& in) const {
  const Seconds error = verdict.where.error;
  const Seconds seen = in.parts.runs().back().marks.back().time;
  verdict.kind = Verdict::Kind::found;
  if (in.presence != Presence::connected || seen >= verdict.where.time + kClearRatio * error)
    return verdict;
  // The relay's next frames are held back by those that wait here, so no rival can show itself.
  if (in.full && origin_.waits) {
    if (error > kWidestTolerance) verdict.kind = Verdict::Kind::ambiguous;
    return verdict;
  }
  const Seconds patience = std::min(error * kRivalPatience, under_pressure() ? kGrace : timeout_);
  verdict.until = origin_.recorded && origin_.waits ? kNever : from.parts.head().arrived + patience;
  if (now_ < verdict.until) verdict.kind = Verdict::Kind::pending;
  return verdict;
}

bool Matcher::is_credible(const Verdict& offer, const Lane& lane) const {
  // Another relay's run might have gone on to this id. That means nothing after a restart, or if a
  // run that has lost its anchor would then trail by another time than before.
  const RelayRun& own = lane.parts.run();
  const bool trails_anew =
      own.anchor && lane.trail && offer.in->trail &&
      std::abs(offer.in->exposed_at(offer.where.time) - lane.exposed()) > kWidestTolerance;
  if (offer.where.extrapolated && (own.restarted || trails_anew)) return false;
  // A head cannot lie behind its relay's last part, or behind a frame from before a pause.
  const std::optional<JoinedPosition>& floor = follows_pause(lane) ? last_ : lane.given;
  const std::optional<JoinedPosition>& zero = offer.where.run->anchor;
  return !floor || !zero || *floor < JoinedPosition{zero->run, zero->id + offer.where.id};
}

// A relay that lacks the head's run offers an exposure of another. The relay with the nearest offer
// shows that, if it has both. Among the other offers, an anchor in the newest run is the most
// useful.
Matcher::Verdict Matcher::best_place(const Lane& lane) const {
  std::vector<Verdict> offers;
  for (const Lane& other : lanes_) {
    const Verdict verdict = &other == &lane ? Verdict() : locate(lane, other);
    if (verdict.where.run != nullptr && is_credible(verdict, lane)) offers.push_back(verdict);
  }
  if (offers.empty()) return {};
  const Verdict& closest =
      *std::ranges::min_element(offers, {}, [](const Verdict& offer) { return offer.where.error; });
  const auto worth = [&](const Verdict& verdict) {
    const RelayRun& run = *verdict.where.run;
    const auto is_closest_at = [&](Seconds time) {
      return nearest(*closest.in, lane.parts.head().id, time)
          .is(closest.where.run, closest.where.id);
    };
    return std::tuple(is_closest_at(verdict.where.time + verdict.in->lag - closest.in->lag),
                      run.anchored && verdict.kind != Verdict::Kind::ambiguous,
                      run.anchor.value_or(JoinedPosition()).run, -verdict.where.error);
  };
  return *std::ranges::max_element(offers, {}, worth);
}

bool Matcher::place(Lane& lane) {
  const RelayRun& run = lane.parts.run();
  if (!origin_.timed) {
    anchor(lane, {run.ordinal, 0});
    return true;
  }
  const Verdict best = best_place(lane);
  lane.doubted = best.kind == Verdict::Kind::ambiguous;
  const RelayRun* const found = best.where.run;
  if (lane.doubted || found == nullptr || !found->anchored || !found->anchor) {
    place_by_guess(lane);
    return true;
  }
  if (best.kind == Verdict::Kind::pending) {
    deadline_ = std::min(deadline_, best.until);
    return false;
  }
  anchor(lane, {found->anchor->run, found->anchor->id + best.where.id - lane.parts.head().id});
  // A relay that was looked at before may now find its place by this one.
  again_ = true;
  return true;
}

// As a run begins, a module that leads may lack the first ids and one that trails the later ones.
// A head that comes at about the time of an anchored one is then guessed to be of its run, unless
// that run would be going on after a pause.
void Matcher::place_by_guess(Lane& lane) {
  const auto is_near = [&](const Lane& other) {
    return other.is_anchored() && other.position().run == newest_run_ &&
           std::abs(other.time() - lane.time()) <= reach_;
  };
  const bool resumes = last_ && last_->run == newest_run_ && follows_pause(lane);
  if (resumes || lane.doubted || lane.strikes > 0 || std::ranges::none_of(lanes_, is_near)) return;
  if (const std::optional<JoinedPosition> zero = continuation_of(lane)) {
    anchor(lane, *zero);
    again_ = true;
  }
}

void Matcher::measure_trails(JoinedPosition position) {
  const auto is_there = [&](const Lane& lane) {
    return lane.is_anchored() && lane.position() == position;
  };
  const auto rank = [&](const Lane& lane) {
    return std::pair(is_there(lane), lane.trail.has_value());
  };
  const Lane& known = *std::ranges::max_element(lanes_, {}, rank);
  const Seconds exposed = known.exposed();
  for (Lane& lane : lanes_) {
    if (&lane != &known && is_there(lane)) {
      lane.trail = lane.time() - exposed;
      lanes_[known.index].trail = known.trail.value_or(0);
    }
  }
}

// A counter value comes again after a turn, or in a later run. That takes at least as long as this
// run has taken to reach it.
Seconds Matcher::tolerance(const Lane& lane) const {
  const Seconds age = lane.parts.head().time - lane.parts.run().began;
  return std::min(std::clamp(age / 4, kNarrowestTolerance, kWidestTolerance),
                  lane.parts.turn() / 4);
}

Matcher::Check Matcher::check(Lane& first, Lane& second) {
  Link& link = links_[first.index * lanes_.size() + second.index];
  const RelayRun& one = first.parts.run();
  const RelayRun& other = second.parts.run();
  const Link now{one.relay_id,
                 other.relay_id,
                 one.began,
                 other.began,
                 second.parts.head().id - first.parts.head().id,
                 second.parts.head().time - first.parts.head().time,
                 first.parts.head().time};
  const bool same_relays =
      link.first_relay_id == now.first_relay_id && link.second_relay_id == now.second_relay_id;
  const bool same_runs = same_relays && link.first_began == now.first_began &&
                         link.second_began == now.second_began &&
                         link.id_difference == now.id_difference;
  const Seconds change = now.time_difference - link.time_difference;
  if (same_runs && std::abs(change) <= std::min(tolerance(first), tolerance(second))) {
    // The mean is then left alone, so that small changes cannot add up to a large one.
    if (link.frames < kSteadyFrames)
      link.time_difference += change / static_cast<double>(link.frames + 2);
    link.time = now.time;
    ++link.frames;
    return Check::passed;
  }
  // If one module restarts alone, a short counter gives each of its values a partner within half a
  // turn. Only the earlier difference between the two relays' times shows that to be wrong.
  const Seconds turn = std::min(first.parts.turn(), second.parts.turn());
  const bool one_restarted =
      (link.first_began == now.first_began) != (link.second_began == now.second_began);
  if (same_relays && one_restarted && link.frames >= kSteadyFrames && turn < 4 * reach_ &&
      std::abs(change) > turn / 512 + kLinkDrift * (now.time - link.time))
    return Check::failed;
  const Check result = check_anew(first, second);
  if (result == Check::passed) link = now;
  return result;
}

Matcher::Check Matcher::check_anew(Lane& first, Lane& second) {
  Check result = Check::passed;
  for (const auto& [from, in] : {std::pair(&first, &second), std::pair(&second, &first)}) {
    const Verdict verdict = locate(*from, *in);
    if (verdict.kind == Verdict::Kind::pending) {
      deadline_ = std::min(deadline_, verdict.until);
      result = Check::pending;
    } else if (verdict.kind != Verdict::Kind::found ||
               !verdict.where.is(&in->parts.run(), in->parts.head().id)) {
      return Check::failed;
    }
  }
  return result;
}

}  // namespace headrace

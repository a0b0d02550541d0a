#include "transport/join/part_history.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace headrace {
namespace {

constexpr std::size_t kMarksRemembered = 16384;
constexpr std::size_t kRunsRemembered = 64;
// The rate of ids is measured over about this many parts.
constexpr double kMarksOfRate = 256;
// An id has leapt if it has risen by this many usual steps, and this many times too fast.
constexpr double kLeapFactor = 16;
// A counter whose period is unknown is taken to last for at least this many frames.
constexpr double kShortestLikelyPeriod = 256;

using Marks = std::deque<PartMark>;

/// A straight line from ids to times.
struct IdLine {
  const PartMark& from;
  Seconds per_id;

  [[nodiscard]] Seconds time_at(Wide id) const {
    return from.time + static_cast<double>(id - from.id) * per_id;
  }
  [[nodiscard]] Wide id_at(Seconds time) const {
    const double ids = per_id > 0 ? (time - from.time) / per_id : 0;
    return from.id + static_cast<Wide>(std::clamp(ids, -0x1p64, 0x1p64));
  }
};

/// Whether the exposures between the marks `index - 1` and `index` are known to have taken place.
bool is_bridged(const Marks& marks, std::size_t index) {
  return index > 0 && index < marks.size() && !marks[index].leapt;
}

/// Returns the line for what lies between those marks.
IdLine line_before(const RelayRun& run, std::size_t index) {
  const PartMark& from = run.marks[index > 0 ? index - 1 : 0];
  if (!is_bridged(run.marks, index)) return {from, run.per_id()};
  const PartMark& to = run.marks[index];
  return {from, (to.time - from.time) / static_cast<double>(to.id - from.id)};
}

/// A search by halves, which tolerates times that are slightly out of order.
template <typename IsBefore>
std::size_t count_before(const Marks& marks, IsBefore is_before) {
  std::size_t low = 0;
  for (std::size_t high = marks.size(); low < high;) {
    const std::size_t middle = low + (high - low) / 2;
    if (is_before(marks[middle])) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/// A run, with the times between which it may have gone on unseen.
struct RunExtent {
  const RelayRun& run;
  Seconds earliest;
  Seconds latest;

  void consider(Wide id, Seconds time, PartHistory::Nearest& best) const {
    const Marks& marks = run.marks;
    const std::size_t index = count_before(marks, [id](const auto& mark) { return mark.id < id; });
    const IdLine line = line_before(run, index);
    const bool exact = index < marks.size() && marks[index].id == id;
    const bool outside = !exact && !is_bridged(marks, index);
    const Seconds at = exact ? marks[index].time : line.time_at(id);
    const Seconds end = index < marks.size() ? marks[index].time : latest;
    if (outside && (line.per_id <= 0 || at <= earliest || at >= end)) return;
    const Seconds error = std::abs(at - time);
    if (error < best.error) {
      best = {&run, id, at, outside, error, best.error};
    } else {
      best.rival = std::min(best.rival, error);
    }
  }

  void consider_turns(std::uint64_t id, Seconds time, Wide period,
                      PartHistory::Nearest& best) const {
    const Seconds within = std::max(earliest, std::min(time, latest));
    const std::size_t index =
        count_before(run.marks, [within](const auto& mark) { return mark.time < within; });
    const Wide there = line_before(run, index).id_at(within);
    const Wide below = id + floor_divide(there - id, period) * period;
    for (int turn = -1; turn <= 2; ++turn) consider(below + turn * period, time, best);
  }
};

}  // namespace

void PartHistory::begin_run(RelayRun run) {
  const bool caught_up = !has_head();
  runs_.push_back(std::move(run));
  if (caught_up) current_ = runs_.size() - 1;
}

void PartHistory::push(PartMark mark) {
  RelayRun& own = runs_.back();
  if (!own.marks.empty()) {
    const Seconds time = mark.time - own.marks.back().time;
    const auto ids = static_cast<double>(mark.id - own.marks.back().id);
    mark.leapt =
        ids * own.steps > kLeapFactor * own.ids_passed && ids * own.per_id() > kLeapFactor * time;
    if (!mark.leapt) {
      constexpr double kKept = 1 - 1 / kMarksOfRate;
      own.time_passed = own.time_passed * kKept + time;
      own.ids_passed = own.ids_passed * kKept + ids;
      own.steps = own.steps * kKept + 1;
    }
  }
  own.marks.push_back(mark);
}

void PartHistory::pop(bool forget) {
  RelayRun& own = run();
  if (forget && own.marks.size() > 1) {
    own.marks.erase(own.marks.begin() + static_cast<std::ptrdiff_t>(own.taken));
  } else {
    ++own.taken;
    ++gone_;
  }
  if (!waits_in(own) && current_ + 1 < runs_.size()) ++current_;
  forget_oldest();
}

void PartHistory::forget_oldest() {
  RelayRun& oldest = runs_.front();
  if (current_ > kRunsRemembered || (gone_ > kMarksRemembered && oldest.marks.size() == 1)) {
    gone_ -= oldest.taken;
    runs_.pop_front();
    --current_;
  } else if (gone_ > kMarksRemembered) {
    oldest.marks.pop_front();
    --oldest.taken;
    --gone_;
  }
}

PartHistory::Nearest PartHistory::nearest(std::uint64_t id, Seconds time, Counter counter,
                                          Seconds reach, Seconds pause) const {
  Nearest best;
  const std::size_t end = std::min(runs_.size(), current_ + kRunsRemembered);
  for (std::size_t index = 0; index < end; ++index) {
    const RelayRun& own = runs_[index];
    RunExtent extent{own, own.marks.front().time - reach, own.marks.back().time + reach};
    const auto pause_at = [&](const RelayRun& other) {
      return other.relay_id == own.relay_id ? pause : 0;
    };
    if (index > 0) {
      const RelayRun& before = runs_[index - 1];
      const Seconds from = std::min(before.marks.back().time + pause_at(before), own.began);
      extent.earliest = std::max(extent.earliest, from);
    }
    if (index + 1 < runs_.size()) {
      const RelayRun& after = runs_[index + 1];
      const Seconds until = std::max(after.began - pause_at(after), own.marks.back().time);
      extent.latest = std::min(extent.latest, until);
    }
    if (counter.period == 0) {
      extent.consider(id, time, best);
    } else {
      extent.consider_turns(id, time, counter.period, best);
    }
  }
  if (!counter.period_known) best.rival = std::min(best.rival, std::max(turn_ - best.error, 0.0));
  return best;
}

void PartHistory::measure_turn(Counter counter) {
  const RelayRun& own = runs_.back();
  if (own.per_id() <= 0 || (counter.period == 0 && counter.period_known)) return;
  const Seconds turn = counter.period_known ? own.per_id() * static_cast<double>(counter.period)
                                            : own.time_passed / own.steps * kShortestLikelyPeriod;
  turn_ = std::min(turn, shortest_turn_);
  // A few parts that came in a burst say little about the rate.
  if (own.steps >= kMarksOfRate / 2) shortest_turn_ = turn_;
}

}  // namespace headrace

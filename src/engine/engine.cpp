#include "engine/engine.hpp"

#include <algorithm>

#include "core/at_exit.hpp"
#include "memory/trace.hpp"

namespace headrace {
namespace {

constexpr std::size_t kFragmentsPerTurn = 64;
constexpr Duration kClockStep = 1ms;

}  // namespace

Engine::Engine(const AssemblyRules& rules, std::deque<Lane>& lanes, WorkScheduler& scheduler,
               Doorbell& doorbell)
    : lanes_(lanes),
      states_(lanes.size(), State::flowing),
      clock_steps_(lanes.size(), Ticker(kClockStep)),
      scheduler_(scheduler),
      doorbell_(doorbell),
      assembler_(make_assembler(rules, scheduler)),
      carried_fields_(rules.carried_fields()) {}

bool Engine::add_with_fields(Lane& lane, Fragment& fragment, bool may_wait) {
  if (carried_fields_ == 0) return assembler_->add_coalesced(fragment, may_wait);
  kept_.resize(lane.kept_sets(fragment) * carried_fields_);
  for (std::size_t i = 0; i < kept_.size(); ++i) kept_[i] = lane.kept()[i];
  fragment.kept = kept_.data();
  const bool taken = assembler_->add_coalesced(fragment, may_wait);
  lane.kept().pop(kept_.size() - (taken ? 0 : lane.kept_sets(fragment) * carried_fields_));
  return taken;
}

bool Engine::take_from(std::size_t index, bool may_wait) {
  Lane& lane = lanes_[index];
  const auto port = static_cast<std::uint16_t>(index);
  const bool recorded = lane.feed().pace() == Feed::Pace::recorded;
  const bool knows_arrivals = lane.feed().knows_arrival_times();
  // This is read first, so that the lane's last burst is not missed.
  const bool finished = lane.finished();
  states_[index] = State::flowing;
  std::size_t taken = 0;
  for (std::size_t bursts = lane.bursts().size(); bursts > 0 && taken < kFragmentsPerTurn;
       --bursts) {
    const TraceRange range("assemble");
    Lane::ParsedBurst& burst = lane.bursts()[0];
    if (!first_packet_ && burst.fragments > 0) first_packet_ = now();
    std::size_t added = 0;
    for (; added < burst.fragments; ++added) {
      Fragment& fragment = lane.fragments()[added];
      if (recorded) assembler_->advance(fragment.time);
      // This shows a silence even if the packets on both sides of it waited in one queue.
      if (knows_arrivals && clock_steps_[index].due(fragment.time))
        assembler_->advance(port, fragment.time);
      // A capture's ports share one queue, so none can wait for another.
      if (!add_with_fields(lane, fragment, may_wait && !recorded)) break;
    }
    lane.fragments().pop(added);
    taken += added;
    burst.fragments -= added;
    if (burst.fragments > 0) {
      states_[index] = State::held_back;
      break;
    }
    scheduler_.give_back_later(lane.feed().ring(), burst.ring_offset);
    if (burst.drained) assembler_->advance(port, *burst.drained);
    lane.bursts().pop(1);
  }
  if (finished && lane.bursts().size() == 0) {
    states_[index] = State::ended;
    if (!recorded) assembler_->end(port);
    return true;
  }
  return taken > 0;
}

bool Engine::take_round() {
  bool took = false;
  for (std::size_t index = 0; index < lanes_.size(); ++index) {
    if (states_[index] != State::ended) took |= take_from(index, true);
  }
  // Waiting for a port that lags must not make the other ports drop packets.
  for (std::size_t index = 0; index < lanes_.size() && !took; ++index) {
    const std::size_t lane = (index + next_forced_) % lanes_.size();
    if (states_[lane] == State::held_back && lanes_[lane].under_pressure()) {
      took = take_from(lane, false);
      next_forced_ = lane + 1;
    }
  }
  return took;
}

void Engine::run() {
  const AtExit last_counts([this] { share_counters(); });
  Ticker sharing(20ms);
  while (std::ranges::any_of(states_, [](State state) { return state != State::ended; })) {
    scheduler_.run_posted();
    const bool took = take_round();
    const Time time = now();
    const bool moved = scheduler_.poll(time, !took);
    if (sharing.due(time)) share_counters();
    if (!took && !moved) {
      const bool held_back = std::ranges::find(states_, State::held_back) != states_.end();
      doorbell_.wait(
          std::min<Duration>(scheduler_.time_to_next_poll(time), held_back ? 1ms : 100ms));
    }
  }
  assembler_->finish();
  scheduler_.drain();
}

void Engine::share_counters() {
  counters_.set(EngineCounters::of(assembler_->counters(), scheduler_.counters(), first_packet_));
}

}  // namespace headrace

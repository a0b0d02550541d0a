#include "engine/engine.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/at_exit.hpp"
#include "memory/trace.hpp"

namespace headrace {
namespace {

constexpr std::size_t kFragmentsPerTurn = 64;
constexpr Duration kClockStep = 1ms;
// A boundary waits for the rest of a frame while its packets come no further apart than this.
// A sender that runs freely will go on, so its frame gets the whole timeout.
constexpr Duration kPauseInFrame = 5ms;
// A packet that has no time of arrival is assumed to have waited no longer than this to be read.
constexpr Duration kLongestBacklog = 100ms;
// A feed that is flooded with other traffic never says how far it has read.
constexpr Duration kLongestWaitForFeed = 2s;

}  // namespace

Engine::Engine(const AssemblyRules& rules, std::deque<Lane>& lanes, WorkScheduler& scheduler,
               Doorbell& doorbell, AcquisitionObserver* observer)
    : lanes_(lanes),
      states_(lanes.size(), State::flowing),
      clock_steps_(lanes.size(), Ticker(kClockStep)),
      scheduler_(scheduler),
      doorbell_(doorbell),
      timeout_(rules.timeout),
      read_until_(lanes.size()),
      carried_fields_(rules.carried_fields()) {
  if (observer == nullptr) {
    assembler_ = make_assembler(rules, scheduler);
    return;
  }
  auto runs = std::make_unique<RunSeparator>(
      rules, scheduler, acquisition_.emplace(scheduler, *observer, [this] { return packets(); }));
  runs_ = runs.get();
  assembler_ = std::move(runs);
}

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
    if (burst.fragments > 0) {
      const Time reached = lane.fragments()[std::min(added, burst.fragments - 1)].time;
      read_until_[index] =
          std::max(read_until_[index], knows_arrivals ? reached : reached - kLongestBacklog);
    }
    lane.fragments().pop(added);
    taken += added;
    burst.fragments -= added;
    if (burst.fragments > 0) {
      states_[index] = State::held_back;
      break;
    }
    scheduler_.give_back_later(lane.feed().ring(), burst.ring_offset);
    if (burst.drained) {
      assembler_->advance(port, *burst.drained);
      read_until_[index] = std::max(read_until_[index], *burst.drained);
    }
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

void Engine::request(RunBoundary boundary) {
  if (running_) return requests_.push_back({std::move(boundary), now()});
  if (boundary.applies()) cross(boundary);
}

bool Engine::has_read_up_to(std::size_t index, Time wanted, Time time) const {
  // Packets that are made on demand, or that come from a file, do not arrive before they are taken.
  return states_[index] == State::ended || lanes_[index].feed().pace() != Feed::Pace::live ||
         read_until_[index] >= wanted ||
         (time > wanted + kLongestWaitForFeed && lanes_[index].bursts().size() == 0);
}

bool Engine::approach_boundary(Time time) {
  if (requests_.empty()) return false;
  Request& request = requests_.front();
  const auto indices = std::views::iota(std::size_t{0}, lanes_.size());
  if (!request.reached) {
    if (!request.boundary.applies()) {
      requests_.pop_front();
      return true;
    }
    const auto has_reached = [&](std::size_t lane) {
      return has_read_up_to(lane, request.made, time);
    };
    if (!std::ranges::all_of(indices, has_reached)) return false;
    request.reached = time;
    runs_->stop_opening_frames();
    return true;
  }
  // A stream that flows is cut between two frames, so that no side gets half of one.
  const Duration longest_wait = std::min<Duration>(timeout_, 1s);
  const Duration pause = runs_->runs_freely() ? longest_wait : kPauseInFrame;
  const auto brings_no_more = [&](std::size_t lane) {
    if (states_[lane] != State::flowing) return true;
    return lanes_[lane].feed().pace() == Feed::Pace::live &&
           read_until_[lane] >= runs_->latest_packet() + pause;
  };
  if (runs_->has_open_frames() && time < *request.reached + longest_wait &&
      !std::ranges::all_of(indices, brings_no_more)) {
    return false;
  }
  cross(request.boundary);
  requests_.pop_front();
  return true;
}

void Engine::cross(const RunBoundary& boundary) {
  runs_->cross(boundary);
  // Packets that are parsed already must go on being numbered in the same way.
  const auto is_quiet = [](Lane& lane) {
    return lane.feed().pace() == Feed::Pace::live && lane.fragments().size() == 0;
  };
  if (boundary.next && std::ranges::all_of(lanes_, is_quiet)) {
    for (Lane& lane : lanes_) lane.begin_run();
  }
  boundary.crossed();
}

PacketCounts Engine::packets() const {
  PacketCounts all;
  for (const Lane& lane : lanes_) all += lane.packets();
  for (const PortCounters& port : assembler_->counters().ports) all += port.packets;
  return all;
}

void Engine::run() {
  running_ = true;
  const AtExit last_counts([this] { share_counters(); });
  Ticker sharing(20ms);
  while (std::ranges::any_of(states_, [](State state) { return state != State::ended; })) {
    scheduler_.run_posted();
    const bool took = take_round();
    const Time time = now();
    const bool approached = approach_boundary(time);
    const bool moved = scheduler_.poll(time, !took) || approached;
    if (sharing.due(time)) share_counters();
    if (!took && !moved) {
      const bool held_back = std::ranges::find(states_, State::held_back) != states_.end();
      doorbell_.wait(
          std::min<Duration>(scheduler_.time_to_next_poll(time), held_back ? 1ms : 100ms));
    }
  }
  assembler_->finish();
  if (acquisition_) acquisition_->end();
  scheduler_.drain();
}

void Engine::share_counters() {
  counters_.set(EngineCounters::of(assembler_->counters(), scheduler_.counters(), first_packet_));
  if (acquisition_) acquisition_->share();
}

}  // namespace headrace

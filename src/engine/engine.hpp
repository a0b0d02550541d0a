#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "assemble/frame_assembler.hpp"
#include "core/guarded.hpp"
#include "engine/engine_counters.hpp"
#include "engine/lane.hpp"
#include "engine/run_separator.hpp"
#include "engine/work_scheduler.hpp"

namespace headrace {

/// The loop that passes every lane's fragments through the one assembler to the work scheduler.
class Engine {
 public:
  /// The lanes notify `doorbell` when they have queued a burst. Without an observer, the engine
  /// takes no boundaries.
  Engine(const AssemblyRules& rules, std::deque<Lane>& lanes, WorkScheduler& scheduler,
         Doorbell& doorbell, AcquisitionObserver* observer = nullptr);

  /// Takes from the lanes in turn, and returns when all have finished and every frame is published,
  /// vetoed or discarded. Each lane's packets reach the assembler in their order of arrival. A lane
  /// that is far ahead of another is held back, unless its own buffers are filling up.
  ///
  /// The loop may block for back-pressure: when the pool is full, it waits inside the assembler, in
  /// `WorkScheduler::deliver`, and drains no lane meanwhile. That wait ends when the outputs return
  /// memory, or with an exception after `WorkScheduler::abandon`.
  void run();
  /// Has the engine cross the boundary once it has taken every packet that has arrived by now. Only
  /// the engine's thread may call this, or any before that has started.
  void request(RunBoundary boundary);
  /// Any thread may call this. The engine updates the snapshot at most every 20 ms, and at its end.
  [[nodiscard]] EngineCounters counters() const { return counters_.get(); }

 private:
  enum class State : std::uint8_t { flowing, held_back, ended };

  struct Request {
    RunBoundary boundary;
    Time made;
    /// When the lanes had been read up to it, and only the open frames were left to finish.
    std::optional<Time> reached{};
  };

  /// Returns whether anything was taken.
  bool take_from(std::size_t index, bool may_wait);
  /// Offers the assembler a lane's fragment with its kept fields, and pops those that it took.
  bool add_with_fields(Lane& lane, Fragment& fragment, bool may_wait);
  bool take_round();
  /// Takes the next step towards the first request's boundary. Returns whether there was one.
  bool approach_boundary(Time time);
  [[nodiscard]] bool has_read_up_to(std::size_t index, Time wanted, Time time) const;
  void cross(const RunBoundary& boundary);
  [[nodiscard]] PacketCounts packets() const;
  void share_counters();

  std::deque<Lane>& lanes_;
  std::vector<State> states_;
  std::vector<Ticker> clock_steps_;
  WorkScheduler& scheduler_;
  Doorbell& doorbell_;
  std::optional<AcquisitionCounter> acquisition_;
  std::unique_ptr<FrameAssembler> assembler_;
  RunSeparator* runs_ = nullptr;  // It is the assembler, if the engine takes boundaries.
  Duration timeout_;
  std::vector<Time> read_until_;  // Each lane's packets from before then have been taken.
  std::deque<Request> requests_;
  bool running_ = false;
  std::size_t carried_fields_;
  std::vector<std::uint64_t> kept_;
  std::size_t next_forced_ = 0;  // The first lane to consider when one must go on without waiting.
  std::optional<Time> first_packet_;
  Guarded<EngineCounters> counters_;
};

}  // namespace headrace

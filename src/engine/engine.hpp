#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "assemble/frame_assembler.hpp"
#include "core/guarded.hpp"
#include "engine/engine_counters.hpp"
#include "engine/lane.hpp"
#include "engine/work_scheduler.hpp"

namespace headrace {

/// The loop that passes every lane's fragments through the one assembler to the work scheduler.
class Engine {
 public:
  /// The lanes notify `doorbell` when they have queued a burst.
  Engine(const AssemblyRules& rules, std::deque<Lane>& lanes, WorkScheduler& scheduler,
         Doorbell& doorbell);

  /// Takes from the lanes in turn, and returns when all have finished and every frame is published,
  /// vetoed or discarded. Each lane's packets reach the assembler in their order of arrival. A lane
  /// that is far ahead of another is held back, unless its own buffers are filling up.
  ///
  /// The loop may block for back-pressure: when the pool is full, it waits inside the assembler, in
  /// `WorkScheduler::deliver`, and drains no lane meanwhile. That wait ends when the outputs return
  /// memory, or with an exception after `WorkScheduler::abandon`.
  void run();
  /// Any thread may call this. The engine updates the snapshot at most every 20 ms, and at its end.
  [[nodiscard]] EngineCounters counters() const { return counters_.get(); }

 private:
  enum class State : std::uint8_t { flowing, held_back, ended };

  /// Returns whether anything was taken.
  bool take_from(std::size_t index, bool may_wait);
  /// Offers the assembler a lane's fragment with its kept fields, and pops those that it took.
  bool add_with_fields(Lane& lane, Fragment& fragment, bool may_wait);
  bool take_round();
  void share_counters();

  std::deque<Lane>& lanes_;
  std::vector<State> states_;
  std::vector<Ticker> clock_steps_;
  WorkScheduler& scheduler_;
  Doorbell& doorbell_;
  std::unique_ptr<FrameAssembler> assembler_;
  std::size_t carried_fields_;
  std::vector<std::uint64_t> kept_;
  std::size_t next_forced_ = 0;  // The first lane to consider when one must go on without waiting.
  std::optional<Time> first_packet_;
  Guarded<EngineCounters> counters_;
};

}  // namespace headrace

#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "assemble/assembler.hpp"
#include "core/guarded.hpp"
#include "engine/lane.hpp"
#include "engine/work_scheduler.hpp"

namespace headrace {

/// The loop that takes every lane's fragments through the one assembler to the batcher.
class Engine {
 public:
  struct Counters {
    AssemblyCounters assembly;
    /// From the first packet to the latest frame.
    Duration elapsed{};
    std::uint64_t published_bytes = 0;
  };

  /// Lanes ring `doorbell`.
  Engine(const AssemblyRules& rules, std::deque<Lane>& lanes, WorkScheduler& scheduler,
         Doorbell& doorbell);

  /// Returns when the lanes have finished and every frame is published.
  void run();
  [[nodiscard]] Counters counters() const { return counters_.get(); }

 private:
  enum class State : std::uint8_t { flowing, held_back, ended };

  /// Returns whether anything was taken.
  bool take_from(std::size_t index, bool may_wait);
  bool take_round();
  void share_counters();

  std::deque<Lane>& lanes_;
  std::vector<State> states_;
  WorkScheduler& scheduler_;
  Doorbell& doorbell_;
  Assembler assembler_;
  std::vector<std::uint64_t> kept_;
  std::size_t next_forced_ = 0;  // The lane that is next to go on without waiting.
  std::optional<Time> first_packet_;
  Guarded<Counters> counters_;
};

}  // namespace headrace

#pragma once

#include <atomic>
#include <deque>
#include <optional>

#include "core/doorbell.hpp"
#include "core/frame_burst.hpp"
#include "core/guarded.hpp"
#include "core/high_gain_meta.hpp"
#include "engine/engine_counters.hpp"
#include "engine/work_scheduler.hpp"

namespace headrace {

/// The engine's loop for a source that gives whole frames. It counts them as an assembler would,
/// and passes them to the same work scheduler.
class FrameEngine {
 public:
  struct Options {
    const Chain& chain;
    Incomplete incomplete;
    /// As in the source's StreamOrigin.
    bool lists_high_gain;
  };

  FrameEngine(const Options& options, WorkScheduler& scheduler, Doorbell& doorbell)
      : options_(options), scheduler_(scheduler), doorbell_(doorbell) {}

  /// The source's thread calls these two. `lost` is the stream's total.
  void post(FrameBurst burst);
  void end(std::uint64_t lost);

  /// Returns after `end`, when every frame is accounted for. It blocks as `Engine::run` does.
  void run();
  /// Any thread may call this.
  [[nodiscard]] EngineCounters counters() const { return shared_.get(); }
  /// When the engine last found no frames waiting. Any thread may call this.
  [[nodiscard]] Time last_idle() const { return last_idle_; }

 private:
  struct Inbox {
    std::deque<FrameBurst> bursts;
    std::optional<std::uint64_t> lost_at_end;
  };

  void take(FrameBurst burst);
  void count(const FrameBurst& burst);
  void deliver_complete_frames(FrameBurst& burst);
  void share_counters();

  Options options_;
  WorkScheduler& scheduler_;
  Doorbell& doorbell_;
  Guarded<Inbox> inbox_;
  HighGainMeta high_gain_;
  AssemblyCounters counts_;
  std::uint32_t first_restarts_ = 0;
  std::optional<Time> first_frame_;
  Guarded<EngineCounters> shared_;
  std::atomic<Time> last_idle_{};
};

}  // namespace headrace

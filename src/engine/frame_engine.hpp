#pragma once

#include <atomic>
#include <deque>
#include <optional>
#include <variant>

#include "core/doorbell.hpp"
#include "core/frame_burst.hpp"
#include "core/guarded.hpp"
#include "core/high_gain_meta.hpp"
#include "engine/acquisition_counter.hpp"
#include "engine/engine_counters.hpp"
#include "engine/work_scheduler.hpp"

namespace headrace {

/// The engine's loop for a source that gives whole frames. It counts them as an assembler would,
/// and passes them to the same work scheduler.
///
/// Such a source may have acquisitions of its own, here called *series*. An armed acquisition
/// starts with the next series or the next frame outside one, and a series that finds none armed is
/// one itself.
class FrameEngine {
 public:
  struct Options {
    const Chain& chain;
    Incomplete incomplete;
    /// As in the source's StreamOrigin.
    bool lists_high_gain;
    /// Outside a series, an acquisition gives its last frames up for lost after this silence. A
    /// source that loses nothing by waiting has none.
    std::optional<Duration> timeout;
    AcquisitionObserver& observer;
  };

  FrameEngine(const Options& options, WorkScheduler& scheduler, Doorbell& doorbell)
      : options_(options),
        scheduler_(scheduler),
        doorbell_(doorbell),
        acquisition_(scheduler, options.observer, [this] { return messages_; }) {}

  /// The source's thread calls these three. `messages` and `lost` are the stream's totals.
  void post(FrameBurst burst, const PacketCounts& messages);
  void post(RunBoundary boundary);
  void end(std::uint64_t lost);
  /// Acts on a boundary at once. Only the engine's thread may, or any before that has started.
  void cross(const RunBoundary& boundary);

  /// Returns after `end`, when every frame is accounted for. It blocks as `Engine::run` does.
  void run();
  /// Any thread may call this.
  [[nodiscard]] EngineCounters counters() const { return shared_.get(); }
  /// When the engine last found no frames waiting. Any thread may call this.
  [[nodiscard]] Time last_idle() const { return last_idle_; }

 private:
  struct Arrival {
    FrameBurst burst;
    PacketCounts messages;
  };
  using Item = std::variant<Arrival, RunBoundary>;
  struct Inbox {
    std::deque<Item> items;
    std::optional<std::uint64_t> lost_at_end;
  };

  void take(Arrival arrival);
  void take(StreamEvent event);
  void deliver(FrameBurst& burst);
  /// Takes the source's total of lost frames.
  void note_lost_upstream(std::uint64_t lost);
  void start_armed(const AcquisitionInfo* series);
  void check_timeout(Time time);
  void share_counters();

  Options options_;
  WorkScheduler& scheduler_;
  Doorbell& doorbell_;
  Guarded<Inbox> inbox_;
  HighGainMeta high_gain_;
  AssemblyCounters counts_;
  /// The source reads ahead, so an acquisition needs the totals that came with its frames.
  PacketCounts messages_;
  AcquisitionCounter acquisition_;
  std::optional<RunBoundary> armed_;
  /// A series may outlast its acquisition, and its further frames must stay out of the next.
  bool in_series_ = false;
  std::optional<Duration> timeout_;
  std::uint64_t lost_upstream_ = 0;
  /// Frames that an acquisition has just given up, and that the source may yet report as lost.
  std::uint64_t given_up_ = 0;
  std::uint32_t first_restarts_ = 0;
  std::optional<Time> first_frame_;
  Guarded<EngineCounters> shared_;
  std::atomic<Time> last_idle_{};
};

}  // namespace headrace

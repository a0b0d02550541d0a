#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "assemble/frame_sink.hpp"
#include "compute/backend.hpp"
#include "core/frame_burst.hpp"
#include "core/high_gain_meta.hpp"
#include "engine/batch_builder.hpp"
#include "engine/batch_timer.hpp"
#include "engine/posted_tasks.hpp"
#include "source/packet_ring.hpp"

namespace headrace {

/// Collects the assembler's decisions into a `Work`, and submits it to the back end. When that has
/// completed, it returns the packet buffers to their rings and has the batch builder publish.
///
/// A ring gets its bytes back only after all the work that reads them has completed, and a slot is
/// reused only in a later submission than the one that closed it. Frames enter batches in the order
/// of delivery.
///
/// It runs on the engine thread, which it blocks in these cases:
/// - `deliver` waits while the batch builder has no memory for a new batch.
/// - A submission waits while the back end's queue is full.
/// - `fetch` waits for a copy from the GPU, for each packet in device memory that the assembler
///   holds. That happens at every start and restart of such a stream.
/// - `drain` and the destructor wait for the work that is in flight.
class WorkScheduler final : public FrameSink {
 public:
  struct Options {
    std::uint32_t slots;
    BatchTimer::Options timing;
    BatchBuilder::Options builder;
    /// The back end has this many more slots, after `slots`, in which whole frames lie back to
    /// back.
    std::uint32_t joined_slots = 0;
    /// Whether the assembler lists flagged ranges which no stage reads, for a later relay.
    bool flags_go_on = false;
    /// Gives an event to the outlets.
    std::function<void(const SharedEvent&)> announce{};
    /// Wakes the engine's thread.
    std::function<void()> wake = [] {};
  };

  WorkScheduler(const Options& options, std::unique_ptr<Backend> backend);
  WorkScheduler(WorkScheduler&&) = delete;
  /// The back end's work has to end before the batch builder's memory is freed.
  ~WorkScheduler() override { backend_->wait(); }

  SlotIndex open() override;
  void place(SlotIndex slot, const Fragment& fragment, Lifetime lifetime) override;
  void deliver(SlotIndex slot, FrameInfo frame, std::uint64_t lost_before) override;
  void deliver_whole(const WholeFrames& frames, std::uint64_t lost_before) override;
  void warn(const std::string& message) override;
  void discard(SlotIndex slot) override;
  void fetch(const Fragment& fragment, std::byte* to) override;

  /// Takes frames that were assembled elsewhere, and keeps their bytes until they are copied. It
  /// blocks as `deliver` does.
  void deliver_finished(FrameBurst burst);

  /// Returns everything before `offset` to the ring, once all placements so far have completed.
  void give_back_later(PacketRing& ring, std::uint64_t offset);
  /// Collects completed work, seals a batch and submits work if they are due. It
  /// never waits for the pool. Returns whether any work or batch completed.
  bool poll(Time time, bool input_idle);
  /// How long the caller may sleep before `poll` is due again.
  [[nodiscard]] Duration time_to_next_poll(Time time) const;
  /// Publishes the frames that have been delivered so far, and then the event. The stages are idle
  /// afterwards, and hold no frames. The event's `lost_before` is raised to that of those frames.
  void announce(StreamEvent event);
  /// Publishes everything, waiting for the back end.
  void drain();

  /// Has the engine's thread run `task` between two frames. Any thread may call this. PostedTasks
  /// describes the result, which may take as long as the outputs hold the engine back.
  std::future<bool> post(std::function<void()> task) {
    std::future<bool> result = tasks_.post(std::move(task));
    options_.wake();
    return result;
  }
  /// The engine calls this between frames. Until it starts, the thread that will start it does.
  void run_posted() { tasks_.run(); }
  /// Says that no task will run any more.
  void refuse_posted() { tasks_.close(); }

  [[nodiscard]] const BatchBuilder::Counters& counters() const { return builder_->counters(); }
  [[nodiscard]] std::size_t free_slots() const { return free_slots_.size() + closed_slots_.size(); }

  /// When the engine last had to wait for the outputs to return memory.
  [[nodiscard]] Time last_stalled() const { return last_stalled_; }
  /// Makes any wait for the pool throw, now or later.
  void abandon() { abandoned_ = true; }
  /// Any thread may call these three. BatchBuilder describes them.
  void cancel() { builder_->cancel(); }
  [[nodiscard]] std::vector<StageLoad> stage_loads() const { return builder_->stage_loads(); }
  [[nodiscard]] ChainRunner& runner_of(std::size_t stage) { return builder_->runner_of(stage); }

 private:
  struct RingOffset {
    PacketRing* ring;
    std::uint64_t offset;
  };
  /// The source's memory that becomes free when the back end has completed `work` submissions.
  struct PendingRelease {
    std::uint64_t work;
    std::vector<RingOffset> offsets;
    std::vector<std::shared_ptr<const std::byte>> bursts;
  };

  /// Gives the back end a copy for each piece of a scattered fragment.
  void place_pieces(SlotIndex slot, const Fragment& fragment, Lifetime lifetime);
  /// Gives meta to the next frame of the batch. Returns false if the batch has room for no more.
  bool add_meta(std::string meta);
  /// Waits until all that has been sealed is published.
  void await_published();
  void make_room();
  void submit();
  bool collect();
  void note_stall();
  void begin_batch();
  void seal_batch();

  Options options_;
  std::size_t frame_bytes_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<BatchBuilder> builder_;
  std::vector<SlotIndex> free_slots_;
  // These are free only after the next submit, because a Work runs its placements before its
  // finishes.
  std::vector<SlotIndex> closed_slots_;
  std::size_t joined_slots_used_ = 0;
  Work work_;
  std::size_t work_bytes_;
  std::optional<Time> work_begun_;
  PendingRelease after_work_{};
  std::deque<PendingRelease> in_flight_;
  std::uint64_t submitted_ = 0;
  std::uint64_t completed_ = 0;
  std::span<std::byte> room_;  // What is left of the batch that is being filled.
  BatchBuilder::Closed filling_;
  std::uint64_t lost_ = 0;  // Before the latest sealed frame or event.
  std::size_t meta_bytes_ = 0;
  HighGainMeta high_gain_;
  BatchTimer batch_timer_{options_.timing};
  Time awake_until_;
  std::atomic<Time> last_stalled_{};
  std::atomic<bool> abandoned_{false};
  PostedTasks tasks_;
};

}  // namespace headrace

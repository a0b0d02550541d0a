#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "assemble/frame_sink.hpp"
#include "compute/backend.hpp"
#include "engine/batch_builder.hpp"
#include "source/packet_ring.hpp"

namespace headrace {

/// Turns the assembler's decisions into Work for the back end. When that has completed, it gives
/// packet buffers back, and has the packer publish batches. It waits only when the pool or the GPU
/// is full.
class WorkScheduler final : public FrameSink {
 public:
  struct Options {
    std::uint32_t slots;
    Duration batch_timeout;
    BatchBuilder::Options builder;
  };

  WorkScheduler(const Options& options, std::unique_ptr<Backend> backend);
  WorkScheduler(WorkScheduler&&) = delete;
  /// The back end's work has to end before the packer's memory goes.
  ~WorkScheduler() override { backend_->processor().wait(); }

  SlotIndex open() override;
  void place(SlotIndex slot, const Fragment& fragment, Lifetime lifetime) override;
  void deliver(SlotIndex slot, FrameInfo frame, std::uint64_t lost_before) override;
  void discard(SlotIndex slot) override;
  void fetch(const Fragment& fragment, std::byte* to) override;

  /// The ring gets everything before `offset` back once what has been placed so far is done.
  void give_back_later(PacketRing& ring, std::uint64_t offset);
  /// Keeps things moving without waiting. Returns whether anything did.
  bool poll(Time time, bool input_idle);
  /// How long the caller may sleep before `poll` is due again.
  [[nodiscard]] Duration time_to_next_poll(Time time) const;
  /// Publishes everything, waiting for the back end.
  void drain();

  [[nodiscard]] const BatchBuilder::Counters& counters() const { return builder_->counters(); }
  [[nodiscard]] std::size_t free_slots() const { return free_slots_.size() + closed_slots_.size(); }

  // Any thread may call these two.
  /// When it last had to wait for the outputs to return memory.
  [[nodiscard]] Time last_stalled() const { return last_stalled_; }
  /// Makes a wait for the pool throw.
  void abandon() { abandoned_ = true; }

 private:
  struct RingOffset {
    PacketRing* ring;
    std::uint64_t offset;
  };
  /// What becomes free when the back end has completed `work` pieces of work.
  struct PendingRelease {
    std::uint64_t work;
    std::vector<RingOffset> offsets;
  };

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
  // Free again after the next submit: within one Work, placements run before finishes.
  std::vector<SlotIndex> closed_slots_;
  Work work_;
  std::size_t work_bytes_;
  std::optional<Time> work_begun_;
  PendingRelease after_work_{};
  std::deque<PendingRelease> in_flight_;
  std::uint64_t submitted_ = 0;
  std::uint64_t completed_ = 0;
  std::span<std::byte> room_;  // What is left of the batch that is being filled.
  BatchBuilder::Closed filling_;
  Time filling_begun_;
  std::atomic<Time> last_stalled_{};
  std::atomic<bool> abandoned_{false};
};

}  // namespace headrace

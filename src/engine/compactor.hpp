#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "core/frame_span.hpp"
#include "engine/batch_builder.hpp"

namespace headrace {

/// Makes batches in the pool from the frames that the stages have kept, and holds them in order
/// until their bytes are there.
class Compactor {
 public:
  /// The kept frames of one output of the stages.
  struct Kept {
    ClosedFrames closed;
    const std::byte* data = nullptr;
    /// Where each frame lies at `data`.
    std::vector<std::uint32_t> indices;
    std::size_t vetoed = 0;
    /// If it is set, it is held until the frames have been copied.
    std::shared_ptr<const void> owner;
    /// The number of frames that are in batches already.
    std::size_t placed = 0;
  };

  Compactor(const BatchBuilder::Options& options, Processor& processor);

  /// `flags` is a copy of a ChainRunner's keep flags in host memory, or empty to keep all frames.
  [[nodiscard]] Kept select(ClosedFrames closed, const std::byte* data,
                            std::span<const std::uint32_t> flags) const;
  /// Queues copies of the frames into the pool. Returns false if the pool lacks room for some.
  bool copy(Kept& kept, Duration timeout);
  /// Does the same for dense frames that lie in the pool already, within `lease`. It never needs
  /// more room, and copies only if vetoes have left the frames scattered.
  void adopt(Kept& kept, const FramePool::Lease& lease);
  /// Returns the oldest batch if its bytes are in place, and otherwise null.
  SharedBatch pop(std::uint64_t completed_fence);

  [[nodiscard]] bool empty() const { return batches_.empty(); }
  /// The fence that follows all copies so far.
  [[nodiscard]] std::uint64_t last_fence() const { return last_fence_; }

 private:
  struct Pending {
    SharedBatch batch;
    std::uint64_t fence;
    std::shared_ptr<const void> source;
  };

  /// The most frames that the next batch can have.
  [[nodiscard]] std::size_t batch_limit(const Kept& kept) const;
  /// Borrows memory for the first `count` frames, halving `count` until the pool has room.
  std::optional<FramePool::Lease> borrow(FrameSpan frames, Duration timeout, std::size_t& count);
  void plan_copies(const FrameInfo& frame, const std::byte* from, std::byte* to);
  /// Makes a batch of the next `count` frames.
  void push(Kept& kept, std::size_t count, FramePool::Lease memory);

  const SizedOutput* sized_;
  FramePool& pool_;
  std::size_t max_frames_;
  Processor& processor_;
  std::size_t frame_bytes_;
  Buffer zeros_;
  /// Frames for a pool on the host are put together here, so that the copy engine can move them.
  /// While a kernel writes across PCIe, hardly any packets come in.
  Buffer gathered_;
  std::vector<Copy> copies_;
  std::uint64_t last_fence_ = 0;
  std::deque<Pending> batches_;
};

}  // namespace headrace

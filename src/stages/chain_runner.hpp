#pragma once

#include <array>

#include "stages/chain.hpp"

namespace headrace {

/// Takes batches through a chain on one processor, never waiting for it.
class ChainRunner {
 public:
  struct Options {
    std::uint32_t max_frames = 1;
    std::optional<int> gpu;
    /// Neighbouring stages on single elements take one pass.
    bool fuse = true;
  };

  /// The chain and the processor must outlive it.
  ChainRunner(const Chain& chain, Processor& processor, const Options& options);
  ChainRunner(ChainRunner&&) = delete;
  ~ChainRunner() { processor_.wait(); }

  /// Where a batch must be put if its output is to go `to` there.
  [[nodiscard]] std::byte* input_for(std::byte* to) const {
    return last_writer_ != nullptr ? buffers_[0].data() : to;
  }
  /// Leaves each frame's `missing` and `size` as they are for the dense output.
  void run(std::span<FrameInfo> frames, std::byte* to);
  /// After `run`, in the processor's memory: for each of `max_frames`, whether it was kept; and
  /// then for each, how many values a sparse frame has.
  [[nodiscard]] const Buffer& verdicts() const { return verdicts_; }

 private:
  /// Stages that run as one step.
  struct Pass {
    std::span<const Stage> stages;
    Step step;
  };

  void plan_passes(const Options& options);
  void warm_up();
  void keep_all(std::size_t frames);
  /// Overwrites what is missing of these frames.
  void blank(std::span<const FrameInfo> frames, const FrameType& type, std::byte* data,
             bool below_all);

  const Chain& chain_;
  Processor& processor_;
  Buffer verdicts_;
  std::vector<Pass> passes_;
  const Pass* last_writer_ = nullptr;
  /// Passes read one and write the other.
  std::array<Buffer, 2> buffers_;
  std::vector<std::span<std::byte>> ranges_;
};

}  // namespace headrace

#pragma once

#include <optional>
#include <span>
#include <utility>

#include "core/units.hpp"
#include "engine/batch_buffers.hpp"
#include "stages/chain_runner.hpp"

namespace headrace {

/// A chain's runner, with the buffers in which batches wait for it.
class QueuedStages {
 public:
  QueuedStages(const Chain& chain, Processor& processor, const ChainRunner::Options& options)
      : processor_(processor), runner_(chain, processor, options) {
    if (runner_.writes())
      inputs_.emplace(processor, options.max_frames * chain.input.bytes(), kInputBudget);
  }

  /// Reserves memory for the next batch's input. Returns false if the stages still use all of it.
  bool reserve(Duration timeout) {
    if (inputs_ && input_ == nullptr) input_ = inputs_->take(timeout);
    return !inputs_ || input_ != nullptr;
  }
  /// After `reserve`, returns where the batch must be put for its output to end up at `to`.
  [[nodiscard]] std::byte* input_for(std::byte* to) const { return inputs_ ? input_ : to; }
  /// Queues the stages on that batch, and returns the fence that follows them.
  std::uint64_t run(std::span<FrameInfo> frames, std::span<const std::uint64_t> lost_before,
                    std::byte* to) {
    runner_.run(frames, input_for(to), to, lost_before);
    const std::uint64_t fence = processor_.record_fence();
    if (inputs_) inputs_->give_back(std::exchange(input_, nullptr), fence);
    return fence;
  }
  [[nodiscard]] const Buffer& keep_flags() const { return runner_.keep_flags(); }
  [[nodiscard]] ChainRunner& runner() { return runner_; }

 private:
  static constexpr std::size_t kInputBudget = 256 * kMiB;

  Processor& processor_;
  std::optional<BatchBuffers> inputs_;
  std::byte* input_ = nullptr;
  ChainRunner runner_;  // Its destructor waits for the work that reads the inputs.
};

}  // namespace headrace

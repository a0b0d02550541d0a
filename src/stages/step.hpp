#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "compute/processor.hpp"
#include "headrace/types.hpp"
#include "stages/frames.hpp"

namespace headrace {

/// What a stage may use once it runs.
struct StageContext {
  Processor& processor;
  std::optional<int> gpu;
  /// The size of the largest batch.
  std::uint32_t max_frames;
  /// For each frame, the number of values that the latest selection found.
  std::uint32_t* totals;
  /// For each frame of the batch, the bytes of Chain::flag_reader's input that came flagged.
  std::span<const std::vector<ByteRange>> flagged;
};

/// Runs a stage on one batch. It queues the work on the processor and does not wait. The frames'
/// descriptions last only during the call, and each one's `missing` refers to the step's input.
using Step = std::function<void(const Frames&, std::span<const FrameInfo>)>;

/// Allocates what a stage needs on the context's device, and returns its step.
using Opener = std::function<Step(const StageContext&)>;

}  // namespace headrace

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "compute/processor.hpp"
#include "headrace/types.hpp"
#include "stages/frames.hpp"

namespace headrace {

class Results;

/// What a stage may use once it runs.
struct StageContext {
  Processor& processor;
  std::optional<int> gpu;
  /// The size of the largest batch.
  std::uint32_t max_frames;
  /// For each frame, the number from which a SizedOutput lays it out.
  std::uint32_t* totals;
  /// For each frame of the batch, the bytes of Chain::flag_reader's input that came flagged.
  std::span<const std::vector<ByteRange>> flagged;
  /// During a step, this has for each frame how many the stream had lost before it. It is empty if
  /// that is not known.
  const std::span<const std::uint64_t>* lost_before;
};

/// Runs a stage on one batch. It queues the work on the processor and does not wait. The frames'
/// descriptions last only during the call, and each one's `missing` refers to the step's input.
using Step = std::function<void(const Frames&, std::span<const FrameInfo>)>;

/// Allocates what a stage needs on the context's device, and returns its step.
using Opener = std::function<Step(const StageContext&)>;

/// The step of a stage that gives results, which means that it declares each output frame. It may
/// thus keep frames between batches, merge them, set their fields and say what they lack.
///
/// It gets no vetoed frame, and the frames of one call have the same `restarts`. A call with no
/// frames is a flush. `Frames::to` and `Frames::keep` have an entry for each result. The processor
/// is a GPU or synchronous, and the step may take its time. headrace/stage.h has the rules in full.
using ResultStep = std::function<void(const Frames&, std::span<const FrameInfo>, Results&)>;
using ResultOpener = std::function<ResultStep(const StageContext&)>;

}  // namespace headrace

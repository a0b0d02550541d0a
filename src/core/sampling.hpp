#pragma once

#include <cstdint>

namespace headrace {

/// What a pipeline's layout says of how time runs through its frames, before any stage.
struct Sampling {
  /// A frame has this many equal parts that span the same time, such as the threads of VDIF.
  std::uint64_t rows = 1;
  /// The sample times in a frame, or 0 if only its shape tells.
  std::uint64_t samples = 0;
  /// Whether each row is known to have a single channel, whatever the frame's shape.
  bool one_channel = false;
  /// Samples in a second, or 0 if the layout does not state that.
  double rate = 0;
  /// If it is not 0, frames follow each other without a pause, and each lasts a whole number of
  /// these fractions of a second. The times of two frames then give the exact rate.
  std::uint64_t ticks_per_second = 0;

  bool operator==(const Sampling&) const = default;
};

}  // namespace headrace

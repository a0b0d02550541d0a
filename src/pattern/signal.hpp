// Frames for `send` and the generator to play in a loop, instead of the test pattern.
#pragma once

#include <cstddef>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// Whole frames, back to back.
using Signal = std::vector<std::byte>;

/// Bright pixels on a noisy background. The noise is uniform from -`noise` to `noise`, so it is
/// certain which pixels pass a threshold.
struct Spots {
  double background = 0;
  double noise = 0;
  /// The first of each `every` frames has `pixels` pixels that are higher by `height`.
  std::size_t every = 1;
  std::size_t pixels = 1;
  double height = 0;
};

/// A sine wave along the last axis, or in pairs of I and Q, as `spectrum` reads them.
struct Tone {
  double frequency = 0;  ///< In cycles per sample.
  double amplitude = 1;
  double noise = 0;
};

Signal make_spots(const ArrayType& frame, const Spots& spots);
Signal make_tone(const ArrayType& frame, const Tone& tone);
/// Eight upright bars in [height, width, channels]. Bit c of a bar's number turns channel c on.
Signal make_bars(const ArrayType& frame, double height);

}  // namespace headrace

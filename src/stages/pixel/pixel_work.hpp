#pragma once

#include <memory>
#include <vector>

#include "stages/pixel/pixel_map.hpp"
#include "stages/step.hpp"

namespace headrace {

struct HighGain;
struct Stage;

/// A stage's arithmetic on each element alone, with its calibration constants in host memory. A
/// stage of this kind needs no loop or kernel of its own, and is fused with its neighbours.
struct PixelWork {
  PixelMap map;
  /// The value of each code of packed samples. Empty if a code is its own value.
  std::vector<float> levels;
  std::shared_ptr<const std::vector<float>> subtract;
  std::shared_ptr<const std::vector<float>> divide;
  /// Set if flagged ranges have their own constants for Jungfrau's first gain.
  std::shared_ptr<const HighGain> high_gain;

  /// See PixelMap::absorb.
  bool absorb(const PixelWork& next);
  [[nodiscard]] Step open(const StageContext& context) const;
};

/// Gives the stage work that only converts its input type to its output type, and returns that work
/// for the caller to add operations to.
PixelWork& start_pixel_work(Stage& stage);

}  // namespace headrace

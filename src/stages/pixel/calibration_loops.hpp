#pragma once

#include <span>

#include "stages/pixel/pixel_map.hpp"

namespace headrace::cpu {

/// Applies the map's calibration to the numbers of a frame's pixels from `first` on.
void calibrate(const PixelMap& map, std::size_t first, std::span<float> numbers);

}  // namespace headrace::cpu

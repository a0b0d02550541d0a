#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/bytes.hpp"
#include "headrace/types.hpp"
#include "monitor/curve.hpp"

namespace headrace {

/// A frame, made small enough for a screen. Each point is the highest of the values that it stands
/// for, so that one hit or one tone still shows. It is NaN if they are all invalid.
struct Picture {
  std::uint64_t width = 0;
  /// 1 for a curve.
  std::uint64_t height = 0;
  std::vector<float> points;
  std::optional<Curve> curve;
};

/// With a `curve_axis`, the picture also has the curve along it.
/// Throws Error if a compressed frame is damaged.
Picture picture_of(Bytes bytes, const FrameInfo& frame, const StreamInfo& stream,
                   const std::optional<CurveAxis>& curve_axis);

}  // namespace headrace

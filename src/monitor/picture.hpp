#pragma once

#include <cstdint>
#include <vector>

#include "core/bytes.hpp"
#include "headrace/types.hpp"

namespace headrace {

/// A frame, made small enough for a screen. Each point is the highest of the values that it stands
/// for, so that one hit or one tone still shows. It is NaN if they are all invalid.
struct Picture {
  std::uint64_t width = 0;
  /// 1 for a curve.
  std::uint64_t height = 0;
  std::vector<float> points;
};

/// Throws Error if a compressed frame is damaged.
Picture picture_of(Bytes bytes, const FrameInfo& frame, const StreamInfo& stream);

}  // namespace headrace

#pragma once

#include <array>
#include <cstdint>

#include "core/frame_limits.hpp"
#include "core/portable.hpp"
#include "stages/frames.hpp"

namespace headrace {

/// A box within a frame, as rows of contiguous bytes.
struct Box {
  std::uint32_t frame_bytes = 0;
  std::uint32_t first_byte = 0;
  std::uint32_t row_bytes = 0;
  std::uint32_t rows = 1;
  /// The axes along which the rows are laid out, with the fastest-changing one first.
  std::uint32_t axes = 0;
  std::array<std::uint32_t, kMaxAxes> lengths{};
  std::array<std::uint32_t, kMaxAxes> strides{};

  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t start_of(std::uint32_t row) const {
    std::uint32_t start = first_byte;
    for (std::uint32_t axis = 0; axis < axes; row /= lengths[axis++]) {
      start += row % lengths[axis] * strides[axis];
    }
    return start;
  }
};

namespace cuda {
void crop(const Box& box, const Frames& frames, CUstream_st* stream);
}

}  // namespace headrace

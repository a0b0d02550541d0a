#pragma once

#include <cstdint>

#include "core/units.hpp"
#include "headrace/types.hpp"

namespace headrace {

/// Gives a sparse frame its two parts, and a size that leaves the next one in its batch aligned.
inline void lay_out_sparse(FrameInfo& frame, DType dtype, std::uint64_t values) {
  const std::size_t width = size_of(dtype);
  const std::uint64_t values_at = round_up(values * sizeof(std::uint32_t), width);
  frame.parts = {{0, {DType::uint32, {values}}}, {values_at, {dtype, {values}}}};
  frame.size = round_up(values_at + values * width, sizeof(std::uint32_t));
}

}  // namespace headrace

#pragma once

#include <algorithm>
#include <cstddef>

#include "headrace/types.hpp"

namespace headrace {

inline constexpr std::size_t kMaxScalingsOnEntry = 8;

constexpr bool has_nan(DType dtype) { return dtype >= DType::float16 && dtype <= DType::bfloat16; }

/// Whether so many `scale_offset` stages can be applied to such elements as they enter a batch.
constexpr bool scales_on_entry(DType dtype, std::size_t stages) {
  const bool scalable = dtype <= DType::int64 || dtype == DType::float32 || dtype == DType::float64;
  return stages == 0 || (scalable && stages <= kMaxScalingsOnEntry);
}

/// Whether a reserved value stands in the stream's lost and masked elements: NaN in a
/// floating-point type, or `kInvalid` in an integer type. Otherwise lost elements are 0, as valid
/// ones may be.
inline bool has_invalid_value(const StreamInfo& stream) {
  // Frames that are only scaled as they are assembled have no later pass that could write NaN.
  // Compression leaves the values as they would be without it.
  const auto count = [&](const char* type) {
    return static_cast<std::size_t>(std::ranges::count(stream.stages, type, &StageInfo::type));
  };
  const std::size_t scalings = count("scale_offset");
  const bool has_no_pass = scalings + count("compress") == stream.stages.size() &&
                           scales_on_entry(stream.dtype, scalings);
  return stream.marks_invalid || (has_nan(stream.dtype) && !has_no_pass);
}

}  // namespace headrace

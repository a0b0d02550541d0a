#pragma once

#include <algorithm>

#include "compute/element.hpp"
#include "compute/transform.hpp"
#include "headrace/types.hpp"

namespace headrace {

/// Whether a reserved value stands in the stream's lost and masked elements: NaN in a
/// floating-point type, or `kInvalid` in an integer type. Otherwise lost elements are 0, as valid
/// ones may be.
inline bool has_invalid_value(const StreamInfo& stream) {
  // Frames that are only scaled as they are assembled have no later pass that could write NaN.
  const auto only_scales = [](const StageInfo& stage) { return stage.type == "scale_offset"; };
  const bool has_no_pass = std::ranges::all_of(stream.stages, only_scales) &&
                           Transform::can_do(stream.dtype, stream.stages.size());
  return stream.marks_invalid || (!is_integer(stream.dtype) && !has_no_pass);
}

}  // namespace headrace

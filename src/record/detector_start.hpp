#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>

#include "headrace/types.hpp"

namespace headrace {

/// How many of the detector's exposures lie behind one frame, after `integrate`.
struct MergedExposures {
  static MergedExposures of(std::span<const StageInfo> stages);

  /// The factor for the time and the angle from one frame to the next.
  double spanned = 1;
  /// The factor for the time that a value was exposed for, which a mean leaves as it is.
  double summed = 1;
};

/// Whether an acquisition's metadata comes from the start message of a DECTRIS stream2 series.
[[nodiscard]] bool is_detector_start(const nlohmann::json& metadata);

/// Removes what the stages have made untrue of such metadata. `image` is what they give.
void drop_stale_fields(nlohmann::json& start, const ArrayType& image,
                       std::span<const StageInfo> stages);

}  // namespace headrace

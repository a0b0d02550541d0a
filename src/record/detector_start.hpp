#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>

#include "headrace/types.hpp"

namespace headrace {

/// Whether the stage is known to keep the pixels' size and their order.
[[nodiscard]] bool keeps_pixels(const StageInfo& stage);

/// Whether an acquisition's metadata comes from the start message of a DECTRIS stream2 series.
[[nodiscard]] bool is_detector_start(const nlohmann::json& metadata);

/// Removes what the stages have made untrue of such metadata. `image` is what they give.
void drop_stale_fields(nlohmann::json& start, const ArrayType& image,
                       std::span<const StageInfo> stages);

}  // namespace headrace

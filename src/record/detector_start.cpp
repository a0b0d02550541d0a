#include "record/detector_start.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "record/kept_by_stage.hpp"

namespace headrace {

MergedExposures MergedExposures::of(std::span<const StageInfo> stages) {
  MergedExposures merged;
  for (const StageInfo& stage : stages) {
    if (stage.type != "integrate") continue;
    const auto parameters = nlohmann::json::parse(stage.parameters, nullptr, false);
    if (!parameters.contains("frames") || !parameters["frames"].is_number_unsigned()) continue;
    const double frames = std::max(parameters["frames"].get<double>(), 1.0);
    merged.spanned *= frames;
    if (!parameters.contains("mean") || parameters["mean"] != true) merged.summed *= frames;
  }
  return merged;
}

bool is_detector_start(const nlohmann::json& metadata) {
  return metadata.contains("series_id") && metadata.contains("image_size_y") &&
         metadata.contains("image_size_x");
}

void drop_stale_fields(nlohmann::json& start, const ArrayType& image,
                       std::span<const StageInfo> stages) {
  if (!is_detector_start(start)) return;
  const std::size_t axes = image.shape.size();
  if (axes < 2 || start["image_size_y"] != image.shape[axes - 2] ||
      start["image_size_x"] != image.shape[axes - 1] || !all_keep(stages, Kept::pixel_order)) {
    for (const char* key : {"beam_center_x", "beam_center_y", "pixel_size_x", "pixel_size_y",
                            "detector_translation"}) {
      start.erase(key);
    }
  }
  if (!all_keep(stages, Kept::values)) start.erase("saturation_value");
}

}  // namespace headrace

#include "record/detector_start.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <string_view>

namespace headrace {

bool keeps_values(const StageInfo& stage) {
  constexpr std::array<std::string_view, 7> kTypes{"crop",      "reshape", "veto", "compress",
                                                   "transpose", "flip",    "remap"};
  return std::ranges::count(kTypes, stage.type) > 0;
}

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

bool keeps_pixels(const StageInfo& stage) {
  constexpr std::array<std::string_view, 8> kTypes{"convert",   "crop",       "veto",
                                                   "compress",  "flat_field", "scale_offset",
                                                   "normalize", "integrate"};
  return std::ranges::count(kTypes, stage.type) > 0;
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
      start["image_size_x"] != image.shape[axes - 1] ||
      !std::ranges::all_of(stages, keeps_pixels)) {
    for (const char* key : {"beam_center_x", "beam_center_y", "pixel_size_x", "pixel_size_y",
                            "detector_translation"}) {
      start.erase(key);
    }
  }
  if (!std::ranges::all_of(stages, keeps_values)) start.erase("saturation_value");
}

}  // namespace headrace

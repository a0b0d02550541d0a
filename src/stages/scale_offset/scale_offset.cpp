// The `scale_offset` stage: scale * x + offset, in the type of the input.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "stages/scale_offset/scale_offset.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

Stage make_scale_offset(const StageRequest& request) {
  const Setting& setting = request.setting;
  request.need_real();
  ScaleOffset step;
  if (const Setting* scale = setting.find("scale")) step.scale = read_float(*scale);
  if (const Setting* offset = setting.find("offset")) step.offset = read_float(*offset);
  Stage stage = request.begin({{"scale", step.scale}, {"offset", step.offset}});
  stage.scale_offset = step;
  start_pixel_work(stage).map.add({Operation::Kind::affine, step.scale, step.offset});
  return stage;
}

}  // namespace

StageType stage_types::scale_offset() {
  return {{"scale", "offset"}, make_scale_offset, {"scale", "offset"}};
}

Transform announced_transform(const StreamInfo& stream, bool big_endian) {
  const auto is_scale_offset = [](const StageInfo& stage) { return stage.type == "scale_offset"; };
  if (!std::ranges::all_of(stream.stages, is_scale_offset) ||
      !Transform::can_do(stream.dtype, stream.stages.size())) {
    reject("the test pattern can be checked after up to {} `scale_offset` stages, and no others",
           Transform::kMaxSteps);
  }
  std::vector<ScaleOffset> steps;
  for (const StageInfo& stage : stream.stages) {
    // JSON holds a float exactly, so these are the values that the relay uses.
    const auto parameters = nlohmann::json::parse(stage.parameters);
    steps.push_back({parameters.at("scale").get<float>(), parameters.at("offset").get<float>()});
  }
  return Transform::of(stream.dtype, big_endian, steps);
}

}  // namespace headrace

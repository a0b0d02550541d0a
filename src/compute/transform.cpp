#include "compute/transform.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"

namespace headrace {

bool Transform::can_do(DType dtype, std::span<const StageInfo> stages) {
  const bool takes_type = is_integer(dtype) || dtype == DType::float32 || dtype == DType::float64;
  return stages.size() <= kMaxSteps && std::ranges::all_of(stages, [&](const StageInfo& stage) {
           return takes_type && stage.type == "scale_offset";
         });
}

Transform Transform::of(DType dtype, bool big_endian, std::span<const StageInfo> stages) {
  if (!can_do(dtype, stages)) {
    reject("it follows the test pattern through up to {} `scale_offset` stages, and no others",
           kMaxSteps);
  }
  Transform transform{dtype, big_endian && size_of(dtype) > 1};
  for (const StageInfo& stage : stages) {
    const auto parameters = nlohmann::json::parse(stage.parameters);
    transform.steps[transform.step_count++] = {parameters.at("scale").get<float>(),
                                               parameters.at("offset").get<float>()};
  }
  return transform;
}

}  // namespace headrace

#include "compute/transform.hpp"

#include <nlohmann/json.hpp>

#include "core/fail.hpp"

namespace headrace {

StageInfo describe(ScaleOffset step) {
  return {"scale_offset", nlohmann::json{{"scale", step.scale}, {"offset", step.offset}}.dump()};
}

Transform Transform::of(DType dtype, bool big_endian, std::span<const StageInfo> stages) {
  Transform transform{dtype, big_endian && size_of(dtype) > 1};
  for (const StageInfo& stage : stages) {
    if (stage.type != "scale_offset") reject("this version has no stage '{}'", stage.type);
    if (dtype == DType::float16 || dtype == DType::complex64 || dtype == DType::complex128) {
      reject(
          "scale_offset does not take {}; it takes integers, float32 and float64 (declare "
          "complex samples as a last axis of 2)",
          name_of(dtype));
    }
    if (transform.step_count == kMostSteps) reject("a pipeline may have {} stages", kMostSteps);
    const auto parameters = nlohmann::json::parse(stage.parameters);
    transform.steps[transform.step_count++] = {parameters.at("scale").get<float>(),
                                               parameters.at("offset").get<float>()};
  }
  return transform;
}

}  // namespace headrace

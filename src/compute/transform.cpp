#include "compute/transform.hpp"

namespace headrace {

bool Transform::can_do(DType dtype, std::size_t steps) {
  const bool scalable = is_integer(dtype) || dtype == DType::float32 || dtype == DType::float64;
  return steps == 0 || (scalable && steps <= kMaxSteps);
}

Transform Transform::of(DType dtype, bool big_endian, std::span<const ScaleOffset> steps) {
  Transform transform{dtype, big_endian && size_of(dtype) > 1};
  for (const ScaleOffset step : steps) transform.steps.at(transform.step_count++) = step;
  return transform;
}

}  // namespace headrace

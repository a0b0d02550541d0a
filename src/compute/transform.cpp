#include "compute/transform.hpp"

#include "core/invalid_value.hpp"

namespace headrace {

static_assert(Transform::kMaxSteps == kMaxScalingsOnEntry);

bool Transform::can_do(DType dtype, std::size_t steps) { return scales_on_entry(dtype, steps); }

Transform Transform::of(DType dtype, bool big_endian, std::span<const ScaleOffset> steps) {
  Transform transform{dtype, big_endian && size_of(dtype) > 1};
  for (const ScaleOffset step : steps) transform.steps.at(transform.step_count++) = step;
  return transform;
}

}  // namespace headrace

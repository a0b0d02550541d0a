#include "stages/pixel/pixel_map.hpp"

#include <optional>

namespace headrace {
namespace {

/// The operation that has the effect of storing a number as such an element and loading it again.
std::optional<Operation> rounding_to(Element element) {
  if (element.dtype == DType::float16) return Operation{Operation::Kind::to_half};
  if (element.dtype == DType::bfloat16) return Operation{Operation::Kind::to_bfloat};
  if (!is_integer(element.dtype)) return std::nullopt;
  Operation rounding{Operation::Kind::to_integer, 0, 0, element.marks ? kNan : 0};
  with_integer_type(element.dtype, [&]<typename T>(T) {
    rounding.first = static_cast<float>(mark_or_clamp(kMin<T>, false, element.marks));
    rounding.second = static_cast<float>(mark_or_clamp(kMax<T>, false, element.marks));
  });
  return rounding;
}

}  // namespace

bool PixelMap::absorb(const PixelMap& next) {
  const bool calibrates = next.calibration.kind != Calibration::Kind::none;
  if (integers_only || next.integers_only || next.packing.bits != 0 ||
      count + next.count >= kMaxOperations ||
      (calibrates && calibration.kind != Calibration::Kind::none)) {
    return false;
  }
  if (const auto rounding = rounding_to(to)) add(*rounding);
  if (calibrates) {
    calibration = next.calibration;
    leading = count + next.leading;
  }
  for (std::uint32_t i = 0; i < next.count; ++i) add(next.operations.at(i));
  to = next.to;
  return true;
}

}  // namespace headrace

#include "compute/operations.hpp"

#include "core/bytes.hpp"
#include "core/units.hpp"

namespace headrace {

Selection Selection::above(double threshold, Element element, std::uint32_t elements) {
  Selection selection{element.dtype, elements, threshold};
  if (!is_integer(element.dtype)) return selection;
  with_integer_type(element.dtype, [&]<typename T>(T) {
    const Wide next = static_cast<Wide>(std::floor(clamp(threshold, -1e20, 1e20))) + 1;
    const Wide least = std::max<Wide>(next, settle(kMin<T>, false, element.marks));
    const Wide most = +settle(kMax<T>, false, element.marks);
    selection.least = least <= most ? static_cast<std::uint64_t>(least) : 1;
    selection.most = least <= most ? static_cast<std::uint64_t>(most) : 0;
  });
  return selection;
}

DType Binning::sum_type() const {
  using enum DType;
  if (from.dtype == uint8 || from.dtype == uint16) return uint32;
  if (from.dtype == int8 || from.dtype == int16) return int32;
  if (is_integer(from.dtype)) return from.dtype == uint32 ? uint64 : int64;
  return from.dtype == float64 ? float64 : float32;
}

SparseLayout SparseLayout::of(std::size_t elements, DType dtype) {
  const auto indices = round_up<std::size_t>(elements * sizeof(std::uint32_t), 16);
  return {indices, indices + round_up<std::size_t>(elements * size_of(dtype), 16)};
}

}  // namespace headrace

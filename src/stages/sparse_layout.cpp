#include "stages/sparse_layout.hpp"

#include "core/bytes.hpp"
#include "core/units.hpp"

namespace headrace {

SparseLayout SparseLayout::of(std::size_t elements, DType dtype) {
  const auto indices = round_up<std::size_t>(elements * sizeof(std::uint32_t), 16);
  return {indices, indices + round_up<std::size_t>(elements * size_of(dtype), 16)};
}

}  // namespace headrace

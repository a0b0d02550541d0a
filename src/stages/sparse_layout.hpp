#pragma once

#include <cstddef>

#include "headrace/types.hpp"

namespace headrace {

/// How a stage writes a sparse frame: the indices, and then the values. There is room for every
/// element, because the number that pass is not known beforehand.
struct SparseLayout {
  std::size_t values_at = 0;
  std::size_t bytes = 0;

  static SparseLayout of(std::size_t elements, DType dtype);
};

}  // namespace headrace

#pragma once

#include <cstdint>

namespace headrace {

/// How the equal parts that a detector sends lie in a frame.
struct PartGrid {
  std::uint32_t rows = 1;
  std::uint32_t columns = 1;
  /// How many parts of one module stand side by side.
  std::uint32_t parts_across = 1;
  /// Whether the parts stand side by side. Otherwise they follow each other, row by row.
  bool tiled = false;
};

}  // namespace headrace

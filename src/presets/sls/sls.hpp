#pragma once

#include <vector>

#include "layout/layout.hpp"

namespace headrace {

struct SlsOptions {
  /// With 0 rows, the frame is a single part, whatever its row and column in the detector.
  std::uint32_t rows = 0;
  std::uint32_t columns = 0;
  std::uint32_t first_packet = 0;
  /// Where in the detector the frame's first part is.
  std::uint32_t first_row = 0;
  std::uint32_t first_column = 0;
  /// The frame's shape, which decides whether parts are tiled. Without it they are stacked.
  std::vector<std::uint64_t> shape;
};
LayoutSpec sls_layout(std::uint32_t frame_bytes, const SlsOptions& options);

}  // namespace headrace

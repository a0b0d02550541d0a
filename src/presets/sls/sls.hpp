#pragma once

#include "layout/layout.hpp"

namespace headrace {

struct SlsOptions {
  /// With 0 rows, the frame is a single part, whatever its row and column in the detector.
  std::uint32_t rows = 0;
  std::uint32_t columns = 0;
  std::uint32_t first_packet = 0;
};
LayoutSpec sls_layout(std::uint32_t frame_bytes, const SlsOptions& options);

}  // namespace headrace

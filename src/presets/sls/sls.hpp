#pragma once

#include "layout/layout.hpp"

namespace headrace {

struct SlsOptions {
  /// 0 rows takes one part, wherever it lies in its detector.
  std::uint32_t rows = 0;
  std::uint32_t columns = 0;
  std::uint32_t first_packet = 0;
};
LayoutSpec sls_layout(std::uint32_t frame_bytes, const SlsOptions& options);

}  // namespace headrace

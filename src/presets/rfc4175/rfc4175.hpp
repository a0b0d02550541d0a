#pragma once

#include "layout/layout.hpp"

namespace headrace {

/// The fewest whole bytes that hold whole pixels.
struct PixelGroup {
  std::uint32_t bytes = 1;
  std::uint32_t pixels = 1;
};
LayoutSpec rfc4175_layout(std::uint32_t frame_bytes, std::uint32_t lines, PixelGroup group);

}  // namespace headrace

#pragma once

#include "layout/layout.hpp"

namespace headrace {

/// Each of `streams` fills an equal part of the frame. With none, there must be only one.
LayoutSpec vita49_layout(std::uint32_t frame_bytes, const std::vector<std::uint32_t>& streams);

}  // namespace headrace

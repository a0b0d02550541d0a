#pragma once

#include "layout/layout.hpp"

namespace headrace {

/// Each of `streams` fills an equal part of the frame. If the list is empty, only one stream may
/// arrive, unless the pipeline file gives its own `frame_id` and `position`.
LayoutSpec vita49_layout(std::uint32_t frame_bytes, const std::vector<std::uint32_t>& streams);

}  // namespace headrace

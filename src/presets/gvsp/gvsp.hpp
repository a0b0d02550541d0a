#pragma once

#include "layout/layout.hpp"
#include "presets/gvsp/gvsp_header.hpp"

namespace headrace {

/// The layout reads standard and extended headers. `extended` says which kind `send` writes.
/// Without the frame's `shape`, an image of any width and height fits if it has the frame's size.
LayoutSpec gvsp_layout(std::uint32_t frame_bytes, bool extended,
                       const std::vector<std::uint64_t>& shape = {},
                       const gvsp::Wanted& wanted = {});

}  // namespace headrace

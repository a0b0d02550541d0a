#pragma once

#include "layout/layout.hpp"

namespace headrace {

/// The layout reads standard and extended headers. `extended` says which kind `send` writes.
LayoutSpec gvsp_layout(std::uint32_t frame_bytes, bool extended);

}  // namespace headrace

#pragma once

#include "layout/layout.hpp"

namespace headrace {

/// Both kinds of header are read; `extended` says which one `send` writes.
LayoutSpec gvsp_layout(std::uint32_t frame_bytes, bool extended);

}  // namespace headrace

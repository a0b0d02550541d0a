#pragma once

#include "layout/layout.hpp"

namespace headrace {

/// Without `item`, a heap's data is its largest item.
LayoutSpec spead_layout(std::uint32_t frame_bytes, std::optional<std::uint64_t> item);

}  // namespace headrace

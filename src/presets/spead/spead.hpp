#pragma once

#include "layout/layout.hpp"
#include "presets/spead/descriptor.hpp"

namespace headrace {

/// Without `item`, a heap's data is its largest item. Without `frame`, descriptors are neither
/// checked nor sent.
LayoutSpec spead_layout(std::uint32_t frame_bytes, std::optional<std::uint64_t> item,
                        const std::optional<spead::ArrayType>& frame = {});

}  // namespace headrace

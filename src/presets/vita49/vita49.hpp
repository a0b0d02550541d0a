#pragma once

#include "layout/layout.hpp"

namespace headrace {

/// Each of `streams` fills an equal part of the frame. If the list is empty, only one stream may
/// arrive, unless the pipeline file gives its own `frame_id` and `position`.
/// `sample_bits` are the bits of one sample time until a context packet says, or 0 if not known.
LayoutSpec vita49_layout(std::uint32_t frame_bytes, const std::vector<std::uint32_t>& streams,
                         std::uint64_t sample_bits = 0);

}  // namespace headrace

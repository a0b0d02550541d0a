#pragma once

#include "layout/layout.hpp"

namespace headrace {

/// Throws InputError unless a frame is a whole number of payloads.
LayoutSpec dqri_layout(std::uint32_t frame_bytes);

}  // namespace headrace

#pragma once

#include "layout/layout.hpp"

namespace headrace {

LayoutSpec dqri_layout(std::uint32_t frame_bytes);

}  // namespace headrace

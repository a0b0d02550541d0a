#pragma once

#include <cstdint>

#include "layout/layout.hpp"

namespace headrace {

/// DQRI version 1: a 38-byte header and 8,192 bytes of payload.
/// Throws InputError unless a frame is a whole number of payloads.
LayoutSpec dqri_layout(std::uint32_t frame_bytes);

}  // namespace headrace

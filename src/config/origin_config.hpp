#pragma once

#include "core/stream_origin.hpp"
#include "layout/layout.hpp"

namespace headrace {

/// What follows from a layout for its frames, before any stage.
StreamOrigin origin_of(const Layout& layout);

}  // namespace headrace

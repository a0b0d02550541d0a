#pragma once

#include <memory>

#include "source/frame_source.hpp"

namespace headrace {

/// Wraps a source of compressed frames, so that it gives plain ones, which stages can take. A frame
/// whose chunk is not valid counts as lost, with a warning.
std::shared_ptr<const FrameSource> make_decompressing_source(
    std::shared_ptr<const FrameSource> compressed);

}  // namespace headrace

#pragma once

#include "core/stream_origin.hpp"
#include "layout/layout.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// What follows from a layout for its frames, before any stage.
StreamOrigin origin_of(const Layout& layout);
/// `setting` is the section that the layout was read from.
Sampling sampling_of(const Layout& layout, const Setting& setting);

/// Makes the origin that of a stream in which each frame stands for so many consecutive ones. The
/// ids must have had a fixed step.
void merge_ids(StreamOrigin& origin, std::uint64_t frames);

}  // namespace headrace

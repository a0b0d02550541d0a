// The keys of `layout.clock`.
#pragma once

#include "headrace/types.hpp"
#include "layout/layout.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// Changes the preset's clock, or makes one. `clock` is null if the file has no such section.
void read_clock(const Setting* clock, const StreamInfo& frame, LayoutSpec& spec);

}  // namespace headrace

#pragma once

#include "headrace/types.hpp"
#include "layout/layout.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// Reads `layout.preset` and the keys that go with it. Without one, the spec is empty.
LayoutSpec read_preset(const Setting& layout, const StreamInfo& frame);

}  // namespace headrace

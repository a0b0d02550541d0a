// The keys of `layout` that say which frame a payload belongs to, and where in it.
#pragma once

#include "layout/layout.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// Returns the setting that gives the ids, at which to report a fault in them. It is null if the
/// preset gives them.
const Setting* read_framing(const Setting& layout, LayoutSpec& spec);

}  // namespace headrace

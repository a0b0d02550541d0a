#pragma once

#include <memory>

#include "headrace/types.hpp"
#include "layout/layout.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// Reads a pipeline file's `layout` section.
std::shared_ptr<const Layout> read_layout(const Setting& layout, const StreamInfo& frame,
                                          std::optional<bool> big_endian = {});

}  // namespace headrace

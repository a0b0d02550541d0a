#pragma once

#include <cstdint>
#include <memory>

#include "layout/layout.hpp"
#include "pipeline/setting.hpp"

namespace headrace {

/// Reads a pipeline file's `layout` section.
std::shared_ptr<const Layout> read_layout(const Setting& layout, std::uint32_t frame_bytes);

}  // namespace headrace

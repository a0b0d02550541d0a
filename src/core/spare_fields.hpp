// Reuses the memory of `FrameInfo::fields`. One thread makes a frame's metadata and another frees
// it, which costs malloc more than all the rest of a small frame's way.
#pragma once

#include <cstdint>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// Returns an empty vector, which has some capacity if any has been recycled.
std::vector<std::uint64_t> spare_fields();
/// May take the frames, so that any thread can reuse their fields. It keeps a bounded number.
void recycle_fields(std::vector<FrameInfo>& frames) noexcept;

}  // namespace headrace

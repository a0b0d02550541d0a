#pragma once

#include <cstddef>

#include "compute/transform.hpp"

namespace headrace {

/// Transforms whole elements with the widest SIMD that this CPU has. Any alignment will do;
/// `from` and `to` are the same or do not overlap.
void apply(const Transform& transform, const std::byte* from, std::byte* to, std::size_t bytes);

}  // namespace headrace

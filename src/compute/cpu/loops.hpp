// The operations that gain from the widest SIMD that this CPU has. Each is for one frame.
#pragma once

#include "compute/operations.hpp"
#include "stages/pixel/pixel_map.hpp"

namespace headrace::cpu {

void map(const PixelMap& map, const std::byte* from, std::byte* to);
void normalize(const Planes& planes, const std::byte* from, std::byte* to);
void bin(const Binning& binning, const std::byte* from, std::byte* to);
/// Returns the total.
std::uint32_t count(const Selection& selection, const std::byte* from, std::uint32_t* before_tile);

}  // namespace headrace::cpu

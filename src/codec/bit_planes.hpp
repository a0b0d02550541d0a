// The bit transposition of bitshuffle.
//
// Plane 8 j + k holds bit k of byte j of every element, with the first element in the lowest bit of
// the plane's first byte. The planes lie back to back, and have as many bytes as the elements.
#pragma once

#include <cstddef>

namespace headrace::bslz4 {

inline constexpr std::size_t kMaxElementBytes = 16;

/// `elements` is a multiple of 8, and the two ranges do not overlap.
void to_bit_planes(const std::byte* from, std::byte* to, std::size_t elements,
                   std::size_t element_bytes);
void from_bit_planes(const std::byte* from, std::byte* to, std::size_t elements,
                     std::size_t element_bytes);

}  // namespace headrace::bslz4

#pragma once

#include <cstddef>
#include <cstdint>

namespace headrace {

inline constexpr std::uint64_t kLargestFrame = std::uint64_t{1} << 30U;
inline constexpr std::size_t kMaxAxes = 16;

}  // namespace headrace

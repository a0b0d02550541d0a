#pragma once

#include <cstdint>
#include <vector>

#include "stages/rearrange/rearrangement.hpp"

namespace headrace {

/// Neighbouring elements in one row of the output, which fill a few cache lines.
struct Strip {
  static constexpr std::size_t kUsualBytes = 256;
  /// The unit in which a GPU reads and writes its memory.
  static constexpr std::size_t kSectorBytes = 32;

  std::uint32_t first;
  std::uint32_t count;
  std::uint32_t lowest_source;
  /// Whether the sources follow each other too.
  bool contiguous;
};

/// Cuts the output into strips, and sorts them by where their sources begin.
///
/// Strips that read the same cache lines then follow each other, whatever the map. For a
/// transposition, that gives the usual square tiles. For rows that stay rows, it is their order in
/// the input.
std::vector<Strip> strips_of(const ElementMap& map, std::size_t element_bytes);

}  // namespace headrace

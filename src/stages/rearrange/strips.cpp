#include "stages/rearrange/strips.hpp"

#include <algorithm>

namespace headrace {

std::vector<Strip> strips_of(const ElementMap& map, std::size_t element_bytes) {
  // Short last axes, such as colours or I and Q, count as part of a row.
  std::size_t row = 1;
  for (auto axis = map.shape.rbegin();
       axis != map.shape.rend() && row * element_bytes < 2 * Strip::kSectorBytes; ++axis)
    row *= *axis;
  // Tiles are fastest if they are square. If rows are not whole sectors, a tile also takes the
  // sector in which each strip ends, and needs room for that.
  constexpr std::size_t kLongestSide = 128;
  const std::size_t side = std::min(Strip::kUsualBytes, kLongestSide * element_bytes);
  const std::size_t length = row * element_bytes % Strip::kSectorBytes == 0
                                 ? std::max<std::size_t>(Strip::kUsualBytes / 2 / element_bytes, 64)
                                 : (side - Strip::kSectorBytes) / element_bytes;
  std::vector<Strip> strips;
  for (std::size_t first = 0, count = 0; first < map.sources.size(); first += count) {
    count = std::min(length, row - first % row);
    const std::span sources = std::span(map.sources).subspan(first, count);
    const auto apart = [](std::uint32_t one, std::uint32_t next) { return next != one + 1; };
    strips.push_back({static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(count),
                      std::ranges::min(sources),
                      sources.front() != ElementMap::kGap &&
                          std::ranges::adjacent_find(sources, apart) == sources.end()});
  }
  std::ranges::stable_sort(strips, {}, &Strip::lowest_source);
  return strips;
}

}  // namespace headrace

#include "stages/rearrange/strips.hpp"

#include <algorithm>

namespace headrace {

std::vector<Strip> strips_of(const ElementMap& map, std::size_t element_bytes) {
  const std::size_t length = std::max<std::size_t>(Strip::kUsualBytes / element_bytes, 64);
  // Short last axes, such as colours or I and Q, count as part of a row.
  std::size_t row = 1;
  for (auto axis = map.shape.rbegin(); axis != map.shape.rend() && row < length / 2; ++axis)
    row *= *axis;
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

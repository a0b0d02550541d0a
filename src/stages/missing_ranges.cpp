#include "stages/missing_ranges.hpp"

#include <algorithm>

namespace headrace {
namespace {

std::uint64_t end_of(const ByteRange& range) { return range.offset + range.size; }

}  // namespace

void merge_missing(std::vector<ByteRange>& missing) {
  std::ranges::sort(missing, {}, &ByteRange::offset);
  std::size_t count = 0;
  for (const ByteRange range : missing) {
    if (range.size == 0) continue;
    if (count == 0 || end_of(missing[count - 1]) < range.offset) {
      missing[count++] = range;
    } else {
      ByteRange& last = missing[count - 1];
      last.size = std::max(last.size, end_of(range) - last.offset);
    }
  }
  missing.resize(count);
  if (missing.empty()) missing.emplace_back();
}

void limit_missing(std::vector<ByteRange>& missing, std::size_t most) {
  if (missing.size() <= most) return;
  std::vector<std::uint64_t> distances;
  distances.reserve(missing.size());
  for (std::size_t i = 1; i < missing.size(); ++i)
    distances.push_back(missing[i].offset - end_of(missing[i - 1]));
  const auto widest = distances.begin() + static_cast<std::ptrdiff_t>(missing.size() - most - 1);
  std::ranges::nth_element(distances, widest);
  // Only as many of the widest distances are closed as have to be.
  auto ties = std::count(distances.begin(), widest + 1, *widest);
  std::size_t count = 1;
  for (const ByteRange range : std::span(missing).subspan(1)) {
    ByteRange& last = missing[count - 1];
    const std::uint64_t distance = range.offset - end_of(last);
    if (distance < *widest || (distance == *widest && ties-- > 0)) {
      last.size = end_of(range) - last.offset;
    } else {
      missing[count++] = range;
    }
  }
  missing.resize(count);
}

std::vector<ByteRange> common_missing(std::span<const ByteRange> one,
                                      std::span<const ByteRange> other) {
  std::vector<ByteRange> common;
  while (!one.empty() && !other.empty()) {
    if (end_of(other.front()) < end_of(one.front())) std::swap(one, other);
    const std::uint64_t begin = std::max(one.front().offset, other.front().offset);
    if (begin < end_of(one.front())) common.push_back({begin, end_of(one.front()) - begin});
    one = one.subspan(1);
  }
  return common;
}

}  // namespace headrace

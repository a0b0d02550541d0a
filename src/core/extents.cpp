#include "core/extents.hpp"

#include <algorithm>

namespace headrace {

Extents::Extents(std::uint64_t size) { give_back({0, size}); }

ByteRange Extents::find(std::uint64_t wanted) const {
  ByteRange longest;
  for (const ByteRange& extent : free_) {
    if (extent.size >= wanted) return {extent.offset, wanted};
    if (extent.size > longest.size) longest = extent;
  }
  return longest;
}

ByteRange Extents::find_within(std::uint64_t from, std::uint64_t to, std::uint64_t wanted) const {
  for (const ByteRange& extent : free_) {
    const std::uint64_t begin = std::max(extent.offset, from);
    if (begin + wanted <= std::min(extent.offset + extent.size, to)) return {begin, wanted};
  }
  return {};
}

bool Extents::take(ByteRange range) {
  auto extent = std::ranges::upper_bound(free_, range.offset, {}, &ByteRange::offset);
  if (extent == free_.begin()) return false;
  --extent;
  const std::uint64_t before = range.offset - extent->offset;
  if (before > extent->size || range.size > extent->size - before) return false;
  const ByteRange after{range.offset + range.size, extent->size - before - range.size};
  extent->size = before;
  extent = before == 0 ? free_.erase(extent) : extent + 1;
  if (after.size > 0) free_.insert(extent, after);
  free_bytes_ -= range.size;
  return true;
}

void Extents::give_back(ByteRange range) {
  if (range.size == 0) return;
  free_bytes_ += range.size;
  auto next = std::ranges::upper_bound(free_, range.offset, {}, &ByteRange::offset);
  if (next != free_.end() && next->offset == range.offset + range.size) {
    range.size += next->size;
    next = free_.erase(next);
  }
  if (next != free_.begin() && next[-1].offset + next[-1].size == range.offset) {
    next[-1].size += range.size;
  } else {
    free_.insert(next, range);
  }
}

}  // namespace headrace

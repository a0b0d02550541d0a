#include "core/extents.hpp"

#include <algorithm>

namespace headrace {

Extents::Extents(std::uint64_t size) { give_back({0, size}); }

ByteRange Extents::find(std::uint64_t wanted) const {
  ByteRange longest;
  for (const ByteRange& stretch : free_) {
    if (stretch.size >= wanted) return {stretch.offset, wanted};
    if (stretch.size > longest.size) longest = stretch;
  }
  return longest;
}

bool Extents::take(ByteRange range) {
  auto stretch = std::ranges::upper_bound(free_, range.offset, {}, &ByteRange::offset);
  if (stretch == free_.begin()) return false;
  --stretch;
  const std::uint64_t before = range.offset - stretch->offset;
  if (before > stretch->size || range.size > stretch->size - before) return false;
  const ByteRange after{range.offset + range.size, stretch->size - before - range.size};
  stretch->size = before;
  stretch = before == 0 ? free_.erase(stretch) : stretch + 1;
  if (after.size > 0) free_.insert(stretch, after);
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

#include "transport/publish/identity/missing_ranges.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace headrace {
namespace {

std::uint64_t end_of(const Part& part) { return part.offset + part.type.size_bytes(); }
std::uint64_t elements_of(const Part& part) {
  return part.type.size_bytes() / size_of(part.type.dtype);
}

/// Returns the ranges of `to` that have the elements which `ranges` touch in `from`.
std::vector<ByteRange> same_elements(const std::vector<ByteRange>& ranges,
                                     std::span<const Part> from, std::span<const Part> to) {
  std::vector<ByteRange> moved;
  for (std::size_t i = 0; i < from.size(); ++i) {
    const std::uint64_t before = size_of(from[i].type.dtype);
    const std::uint64_t after = size_of(to[i].type.dtype);
    const std::uint64_t part_end = end_of(from[i]);
    for (const ByteRange range : ranges) {
      const std::uint64_t low = std::max(range.offset, from[i].offset);
      const std::uint64_t high = std::min(range.offset + range.size, part_end);
      if (low >= high) continue;
      const std::uint64_t begin = to[i].offset + (low - from[i].offset) / before * after;
      const std::uint64_t end = to[i].offset + ((high - from[i].offset - 1) / before + 1) * after;
      if (moved.empty() || moved.back().offset + moved.back().size < begin)
        moved.push_back({begin, 0});
      moved.back().size = end - moved.back().offset;
    }
  }
  return moved;
}

}  // namespace

bool keeps_places(const Identity::State& identity, std::span<const Part> arrays) {
  if (!identity.from || identity.missing_given) return false;
  const std::vector<Part>& before = identity.from->arrays;
  if (identity.rule == Missing::automatic) {
    const auto shape = [](const Part& part) -> const auto& { return part.type.shape; };
    return std::ranges::equal(before, arrays, {}, shape, shape);
  }
  if (identity.rule != Missing::same_places) return false;
  if (!std::ranges::equal(before, arrays, {}, elements_of, elements_of)) {
    reject(
        "losses keep their places only in a result with as many elements as the batch's frame; "
        "give the missing ranges instead");
  }
  return true;
}

void check_ranges_within(const Identity::State& identity, std::uint64_t frame_bytes) {
  if (!identity.missing_given) return;
  for (const auto& [frame, ranges] : *identity.missing_given) {
    if (const std::uint64_t end = ranges.back().offset + ranges.back().size; end > frame_bytes) {
      reject("a missing range of frame {} ends at byte {}, but the frame has {} bytes", frame, end,
             frame_bytes);
    }
  }
}

MissingRanges missing_of_results(const Identity::State& identity, std::span<const Part> arrays) {
  const std::uint64_t frame_bytes = arrays.empty() ? 0 : end_of(arrays.back());
  check_ranges_within(identity, frame_bytes);
  const bool same_places = keeps_places(identity, arrays);
  MissingRanges missing;
  for (const auto& [frame, ranges] : identity.missing) {
    std::vector<ByteRange>& result = missing[frame];
    if (identity.missing_given || identity.rule == Missing::handled) continue;
    if (same_places) {
      result = same_elements(ranges, identity.from->arrays, arrays);
    } else if (std::ranges::any_of(ranges, [](ByteRange range) { return range.size > 0; })) {
      result = {{0, frame_bytes}};
    }
  }
  if (identity.missing_given) {
    for (const auto& [frame, ranges] : *identity.missing_given)
      missing[frame] = same_elements(ranges, arrays, arrays);
  }
  // An empty range keeps a frame incomplete.
  for (auto& [frame, ranges] : missing) {
    if (ranges.empty()) ranges.emplace_back();
  }
  return missing;
}

}  // namespace headrace

#include "stages/stage.hpp"

#include <algorithm>

#include "arrays/stored_array.hpp"

namespace headrace {

std::string FrameType::text() const {
  std::string words = fmt::format("{} {}", shape_text(shape), name_of(dtype));
  if (marks && is_integer(dtype)) {
    with_integer_type(
        dtype, [&]<typename T>(T) { words += fmt::format(", invalid is {}", +kInvalid<T>); });
  }
  return words;
}

void merge_missing(std::vector<ByteRange>& missing) {
  std::ranges::sort(missing, {}, &ByteRange::offset);
  std::size_t count = 0;
  for (const ByteRange range : missing) {
    if (range.size == 0) continue;
    if (count == 0 || missing[count - 1].offset + missing[count - 1].size < range.offset) {
      missing[count++] = range;
    } else {
      ByteRange& last = missing[count - 1];
      last.size = std::max(last.size, range.offset + range.size - last.offset);
    }
  }
  missing.resize(count);
  if (missing.empty()) missing.emplace_back();
}

void Stage::propagate_losses(std::vector<ByteRange>& missing) const {
  const std::size_t from_width = size_of(input.dtype);
  ElementRanges gaps;
  for (const ByteRange& range : missing) {
    if (range.size > 0) gaps.push_back({range.offset / from_width, range.size / from_width});
  }
  const std::uint64_t elements = output.elements();
  if (!gaps.empty() && spread) {
    gaps = spread(gaps);
  } else if (!gaps.empty() && elements != input.elements()) {
    gaps = {{0, elements}};
  }

  const std::size_t width = size_of(output.dtype);
  missing.clear();
  for (const ByteRange& gap : gaps) {
    // The ranges are blanked later, so one that left its frame would damage the next.
    if (gap.offset >= elements) continue;
    missing.push_back({gap.offset * width, std::min(gap.size, elements - gap.offset) * width});
  }
  merge_missing(missing);
}

}  // namespace headrace

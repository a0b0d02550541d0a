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

void Stage::propagate_losses(std::vector<ByteRange>& missing, std::size_t most) const {
  most = std::max(missing.size(), most);
  const std::size_t from_width = size_of(input.dtype);
  ElementRanges lost;
  for (const ByteRange& range : missing) {
    if (range.size > 0) lost.push_back({range.offset / from_width, range.size / from_width});
  }
  const std::uint64_t elements = output.elements();
  if (!lost.empty() && spread) {
    lost = spread(lost);
  } else if (!lost.empty() && elements != input.elements()) {
    lost = {{0, elements}};
  }

  const std::size_t width = size_of(output.dtype);
  missing.clear();
  for (const ByteRange& gap : lost) {
    // The ranges are blanked later, so one that left its frame would damage the next.
    if (gap.offset >= elements) continue;
    missing.push_back({gap.offset * width, std::min(gap.size, elements - gap.offset) * width});
  }
  merge_missing(missing);
  limit_missing(missing, most);
}

}  // namespace headrace

// The `bin` stage: sums neighbouring pixels.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "arrays/stored_array.hpp"
#include "stages/bin/binning.hpp"
#include "stages/launch.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kMaxTerms = 65535;

std::uint32_t product(std::span<const std::uint64_t> lengths) {
  return static_cast<std::uint32_t>(
      std::accumulate(lengths.begin(), lengths.end(), std::uint64_t{1}, std::multiplies<>()));
}

ElementRanges spread_over_bins(const Binning& binning, const ElementRanges& gaps) {
  const std::uint64_t depth = binning.depth;
  const std::uint64_t line = std::uint64_t{binning.columns} * binning.bin_width * depth;
  const auto sum_of = [&](std::uint64_t at) {
    return (at / line / binning.bin_height * binning.columns +
            at % line / depth / binning.bin_width) *
               depth +
           at % depth;
  };
  ElementRanges touched;
  for (const ByteRange& gap : gaps) {
    for (std::uint64_t at = gap.offset, end = gap.offset + gap.size; at < end;) {
      // Each round takes whole pixels up to the end of the line, or else some layers of one pixel.
      const bool whole = at % depth == 0 && end - at >= depth;
      const std::uint64_t until = whole ? std::min(end - end % depth, (at / line + 1) * line)
                                        : std::min(end, (at / depth + 1) * depth);
      const ByteRange sums{sum_of(at), sum_of(until - 1) + 1 - sum_of(at)};
      if (touched.empty() || touched.back() != sums) touched.push_back(sums);
      at = until;
    }
  }
  return touched;
}

Stage make_bin(const StageRequest& request) {
  const Setting& setting = request.setting;
  const FrameType& input = request.input;
  request.need_real();
  if (is_integer(input.dtype) && size_of(input.dtype) == 8)
    request.refuse_input("integers of up to 32 bits, whose sums cannot overflow; convert first");
  const Setting& sizes = setting.require("size", "[2, 2]");
  std::vector<std::uint64_t> size = read_per_axis(sizes, input, 1);
  if (size.size() == 1 && input.shape.size() > 1)
    sizes.refuse(fmt::format("write [{0}, {0}] for squares, or [{0}, 1] for rows", size.front()));
  Stage stage = request.begin({{"size", size}});
  for (std::size_t axis = 0; axis < size.size(); ++axis) {
    if (input.shape[axis] % size[axis] != 0) {
      sizes.refuse(fmt::format("frames of {} do not divide evenly into bins of {}; crop them first",
                               shape_text(input.shape), shape_text(size)));
    }
    stage.output.shape[axis] /= size[axis];
  }
  while (size.size() > 1 && size.back() == 1) size.pop_back();
  const std::size_t last = size.size() - 1;
  const std::span shape(stage.output.shape);
  const Binning binning{input.element(),
                        product(shape.first(last)),
                        static_cast<std::uint32_t>(last > 0 ? size[last - 1] : 1),
                        static_cast<std::uint32_t>(shape[last]),
                        static_cast<std::uint32_t>(size[last]),
                        product(shape.subspan(last + 1))};
  if (product(size) != binning.bin_height * binning.bin_width || product(size) > kMaxTerms) {
    sizes.refuse(fmt::format(
        "a bin may span at most two neighbouring axes and {} pixels; use two stages", kMaxTerms));
  }
  stage.output.dtype = sum_type(input.dtype);
  stage.spread = [binning](const ElementRanges& gaps) { return spread_over_bins(binning, gaps); };
  stage.open = make_opener(cpu::bin, HEADRACE_CUDA_ONLY(cuda::bin), binning);
  stage.values = Stage::Values::summed;
  return stage;
}

}  // namespace

StageType stage_types::bin() { return {{"size"}, make_bin}; }

}  // namespace headrace

// `reshape`, `crop` and `bin`.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "arrays/stored_array.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "stages/stage_type.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kMaxTerms = 65535;

/// A number for each of the frame's first axes.
std::vector<std::uint64_t> read_per_axis(const Setting& setting, const FrameType& input,
                                         std::uint64_t least) {
  std::vector<std::uint64_t> numbers;
  for (const Setting& item : setting.items()) numbers.push_back(item.count(least, kGiB));
  if (numbers.empty() || numbers.size() > input.shape.size()) {
    setting.refuse(
        fmt::format("give a number for each of the first axes of {}", shape_text(input.shape)));
  }
  return numbers;
}

std::uint32_t product(std::span<const std::uint64_t> lengths) {
  return static_cast<std::uint32_t>(
      std::accumulate(lengths.begin(), lengths.end(), std::uint64_t{1}, std::multiplies<>()));
}

Box box_of(const FrameType& input, const std::vector<std::uint64_t>& start,
           const std::vector<std::uint64_t>& shape) {
  const auto width = static_cast<std::uint32_t>(size_of(input.dtype));
  Box box{static_cast<std::uint32_t>(input.bytes()), 0, width};
  std::uint32_t stride = width;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= input.shape[axis]) {
    const auto length = static_cast<std::uint32_t>(shape[axis]);
    box.first_byte += start[axis] * stride;
    if (box.axes == 0 && box.row_bytes == stride) {
      box.row_bytes *= length;
    } else if (length > 1) {
      box.lengths.at(box.axes) = length;
      box.strides.at(box.axes++) = stride;
      box.rows *= length;
    }
  }
  return box;
}

/// How many of the box's bytes lie before `offset` in the frame.
std::uint64_t bytes_before(const Box& box, std::uint64_t offset) {
  std::uint32_t begun = 0;
  for (std::uint32_t end = box.rows; begun < end;) {
    const std::uint32_t middle = begun + (end - begun) / 2;
    if (box.start_of(middle) < offset) {
      begun = middle + 1;
    } else {
      end = middle;
    }
  }
  if (begun == 0) return 0;
  return std::uint64_t{begun - 1} * box.row_bytes +
         std::min<std::uint64_t>(offset - box.start_of(begun - 1), box.row_bytes);
}

Gaps spread_over_bins(const Binning& binning, const Gaps& gaps) {
  const std::uint64_t depth = binning.depth;
  const std::uint64_t line = std::uint64_t{binning.columns} * binning.wide * depth;
  const auto sum_of = [&](std::uint64_t at) {
    return (at / line / binning.high * binning.columns + at % line / depth / binning.wide) * depth +
           at % depth;
  };
  Gaps touched;
  for (const ByteRange& gap : gaps) {
    for (std::uint64_t at = gap.offset, end = gap.offset + gap.size; at < end;) {
      // Whole pixels up to the end of the line, or else some layers of one pixel.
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

}  // namespace

Stage read_reshape(const StageRequest& request) {
  request.setting.allow({"type", "shape"});
  const Setting& lengths = request.setting.require("shape", "[2048, 2]");
  std::vector<std::uint64_t> shape;
  std::uint64_t elements = 1;
  for (const Setting& length : lengths.items()) {
    shape.push_back(length.count(1, kGiB));
    elements = std::min<std::uint64_t>(elements * shape.back(), 2 * kGiB);
  }
  if (shape.empty() || shape.size() > kMaxAxes || elements != request.input.elements()) {
    lengths.refuse(fmt::format("it needs up to {} lengths whose product is {}, as that of {} is",
                               kMaxAxes, request.input.elements(),
                               shape_text(request.input.shape)));
  }
  Stage stage = request.begin({{"shape", shape}});
  stage.output.shape = shape;
  stage.writes = Stage::Writes::nothing;
  stage.open = [](const StageContext&) -> Step { return [](const Frames&, auto) {}; };
  return stage;
}

Stage read_crop(const StageRequest& request) {
  const Setting& setting = request.setting;
  const FrameType& input = request.input;
  setting.allow({"type", "start", "shape"});
  const Setting& lengths = setting.require("shape", "[224, 224]");
  std::vector<std::uint64_t> shape = read_per_axis(lengths, input, 1);
  std::vector<std::uint64_t> start(shape.size());
  if (const Setting* corner = setting.find("start")) {
    start = read_per_axis(*corner, input, 0);
    if (start.size() != shape.size()) corner->refuse("it needs as many numbers as `shape`");
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (start[axis] + shape[axis] > input.shape[axis]) {
      lengths.refuse(fmt::format("{} from {} does not fit in frames of {}", shape_text(shape),
                                 shape_text(start), shape_text(input.shape)));
    }
  }
  Stage stage = request.begin({{"start", start}, {"shape", shape}});
  std::ranges::copy(shape, stage.output.shape.begin());
  start.resize(input.shape.size());
  const Box box = box_of(input, start, stage.output.shape);
  stage.spread = [box, width = size_of(input.dtype)](Gaps gaps) {
    for (ByteRange& gap : gaps) {
      const std::uint64_t first = bytes_before(box, gap.offset * width) / width;
      gap = {first, bytes_before(box, (gap.offset + gap.size) * width) / width - first};
    }
    return gaps;
  };
  stage.open = [box](const StageContext& context) -> Step {
    return [box, &processor = context.processor](const Frames& frames, auto) {
      processor.crop(box, frames);
    };
  };
  return stage;
}

Stage read_bin(const StageRequest& request) {
  const Setting& setting = request.setting;
  const FrameType& input = request.input;
  setting.allow({"type", "size"});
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
      sizes.refuse(fmt::format("frames of {} have no whole number of bins of {}; crop them first",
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
  if (product(size) != binning.high * binning.wide || product(size) > kMaxTerms) {
    sizes.refuse(fmt::format("a bin may span two neighbouring axes and {} pixels; use two stages",
                             kMaxTerms));
  }
  stage.output.dtype = binning.sum_type();
  stage.spread = [binning](const Gaps& gaps) { return spread_over_bins(binning, gaps); };
  stage.open = [binning](const StageContext& context) -> Step {
    return [binning, &processor = context.processor](const Frames& frames, auto) {
      processor.bin(binning, frames);
    };
  };
  return stage;
}

}  // namespace headrace

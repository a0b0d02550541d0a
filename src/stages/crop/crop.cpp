// The `crop` stage: cuts a box out of each frame.
#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "arrays/stored_array.hpp"
#include "stages/crop/box.hpp"
#include "stages/launch.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

void crop_on_cpu(const Box& box, const Frames& frames) {
  for_each_tile(frames, box.rows, box.row_bytes, [&](const Tile& tile) {
    const std::byte* const from = frames.from + tile.frame * box.frame_bytes;
    std::byte* const to = frames.to + tile.frame * box.rows * box.row_bytes;
    for (auto row = static_cast<std::uint32_t>(tile.first); row < tile.end; ++row)
      std::memcpy(to + std::size_t{row} * box.row_bytes, from + box.start_of(row), box.row_bytes);
  });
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

Stage make_crop(const StageRequest& request) {
  const Setting& setting = request.setting;
  const FrameType& input = request.input;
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
  stage.spread = [box, width = size_of(input.dtype)](ElementRanges gaps) {
    for (ByteRange& gap : gaps) {
      const std::uint64_t first = bytes_before(box, gap.offset * width) / width;
      gap = {first, bytes_before(box, (gap.offset + gap.size) * width) / width - first};
    }
    return gaps;
  };
  stage.open = make_opener(crop_on_cpu, HEADRACE_CUDA_ONLY(cuda::crop), box);
  stage.values = Stage::Values::same;
  return stage;
}

}  // namespace

StageType stage_types::crop() { return {{"start", "shape"}, make_crop}; }

}  // namespace headrace

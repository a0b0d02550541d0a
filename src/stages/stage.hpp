#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compute/transform.hpp"
#include "stages/pixel/pixel_work.hpp"
#include "stages/sparse_layout.hpp"
#include "stages/step.hpp"

namespace headrace {

struct FrameType {
  DType dtype = DType::uint8;
  std::vector<std::uint64_t> shape;
  /// As in Element.
  bool marks = false;

  [[nodiscard]] Element element() const { return {dtype, marks}; }
  [[nodiscard]] std::size_t bytes() const { return ArrayType{dtype, shape}.size_bytes(); }
  [[nodiscard]] std::uint32_t elements() const {
    return static_cast<std::uint32_t>(bytes() / size_of(dtype));
  }
  /// Such as `[512, 1024] int32, invalid is -2147483648`.
  [[nodiscard]] std::string text() const;
  bool operator==(const FrameType&) const = default;
};

/// Ranges of a frame's elements that lost packets have touched.
using Gaps = std::vector<ByteRange>;

/// One entry of `stages`, checked against its input. It holds nothing of any device.
struct Stage {
  enum class Writes : std::uint8_t {
    dense,
    nothing,  ///< Its output is its input, which stays where it is.
    sparse,   ///< Into a SparseLayout.
  };
  /// What it must find in the place of lost elements.
  enum class LostInput : std::uint8_t {
    anything,  ///< All that they touch is blanked later.
    blanks,
    the_least,  ///< So that they are above no threshold.
  };

  StageInfo info;
  FrameType input;
  FrameType output;
  Writes writes = Writes::dense;
  LostInput lost_input = LostInput::anything;
  /// It may have a memory, and so is run on nothing but real frames.
  bool is_plugin = false;
  bool vetoes = false;
  /// Memory that it needs for each frame, beside input and output.
  std::size_t work_bytes = 0;
  /// The elements of the output that these touch, in any order. Unset if they are the same.
  std::function<Gaps(const Gaps&)> spread;
  /// Throws InputError if it cannot run there. Unset if it can run anywhere.
  std::function<void(bool on_gpu)> check_device;

  /// One of these two is set.
  std::optional<PixelWork> pixels;
  Opener open;
  /// Set, beside `pixels`, if the stage is no more than this. See Chain::as_transform.
  std::optional<ScaleOffset> scale_offset;

  [[nodiscard]] std::size_t output_bytes() const {
    return writes == Writes::sparse ? SparseLayout::of(output.elements(), output.dtype).bytes
                                    : output.bytes();
  }
};

}  // namespace headrace

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compute/transform.hpp"
#include "stages/missing_ranges.hpp"
#include "stages/pixel/pixel_work.hpp"
#include "stages/step.hpp"

namespace headrace {

struct FrameType {
  DType dtype = DType::uint8;
  std::vector<std::uint64_t> shape;
  /// Whether some values may be invalid; see Element.
  bool marks = false;

  [[nodiscard]] Element element() const { return {dtype, marks}; }
  [[nodiscard]] std::size_t bytes() const { return ArrayType{dtype, shape}.size_bytes(); }
  [[nodiscard]] std::uint32_t elements() const {
    return static_cast<std::uint32_t>(bytes() / size_of(dtype));
  }
  /// Describes the type for a message, as in `[512, 1024] int32, invalid is -2147483648`.
  [[nodiscard]] std::string text() const;
  bool operator==(const FrameType&) const = default;
};

/// The output of a stage that decides the size of each frame, and must therefore come last.
///
/// The stage writes its frames `most_bytes` apart, and a number for each into
/// StageContext::totals. The host makes the frame's parts from that number, and has just those
/// copied into the pool.
struct SizedOutput {
  /// What messages call such frames, as in "sparse".
  std::string_view adjective;
  std::size_t most_bytes = 0;
  /// Where the stage writes each part, within the frame's `most_bytes`.
  std::vector<std::size_t> part_offsets;
  /// Sets the frame's parts and size. It may leave gaps of fewer than 16 bytes, which become zeros.
  std::function<void(FrameInfo&, std::uint32_t total)> lay_out;
};

/// One entry of `stages`, checked against its input.
///
/// A Stage only describes the work and holds no device resources, so a pipeline can be checked
/// without a GPU. A ChainRunner opens it on a device. Every stage must say which output elements a
/// loss affects, because the runner blanks them and reports them as missing.
struct Stage {
  /// A transposition can cut a loss into as many ranges as it has elements.
  static constexpr std::size_t kMaxMissingRanges = std::size_t{1} << 20U;

  enum class Writes : std::uint8_t {
    dense,
    nothing,  ///< The output is the input, which stays where it is.
  };
  /// What lost elements must hold when the stage reads them.
  enum class LostInput : std::uint8_t {
    anything,  ///< The output that they affect is blanked afterwards.
    blanks,    ///< The invalid value, or 0 if the type has none.
    lowest,    ///< The lowest value or NaN, which passes no threshold.
  };
  /// What a stage without `pixels` makes of its input's values.
  enum class Values : std::uint8_t {
    unknown,
    same,
    summed,  ///< Each output element is the sum of an equal share of the input.
  };

  StageInfo info;
  FrameType input;
  FrameType output;
  Writes writes = Writes::dense;
  /// If it is set, `output` is the type of the frames that the parts stand for.
  std::optional<SizedOutput> sized;
  LostInput lost_input = LostInput::anything;
  Values values = Values::unknown;
  /// A plugin may keep state between frames, so the warm-up skips it.
  bool is_plugin = false;
  bool vetoes = false;
  /// Whether elements change places, even if the shape stays the same.
  bool moves_elements = false;
  /// If it is not 0, the stage makes one frame from so many consecutive ids, and numbers its frames
  /// in steps of 1.
  std::uint32_t ids_merged = 0;
  /// The scratch memory that the stage needs for each frame, beside its input and output.
  std::size_t work_bytes = 0;
  /// Maps lost input elements to the output elements that they affect, in any order. If it is
  /// unset, they have the same indices; or, if the stage changes the number of elements, they are
  /// all of the output.
  std::function<ElementRanges(const ElementRanges&)> spread;
  /// The output elements that are invalid in every frame, whatever the input.
  ElementRanges gaps;
  /// Throws InputError if the stage cannot run on that kind of device. It is unset if the stage
  /// runs anywhere.
  std::function<void(bool on_gpu)> check_device;

  /// Exactly one of `pixels`, `open` and `open_results` is set.
  std::optional<PixelWork> pixels;
  Opener open;
  ResultOpener open_results;
  /// The names of the fields that a stage which gives results adds to each frame.
  std::vector<std::string> added_fields;
  /// For a user's stage, the function or file that reports name it by.
  std::string code;
  /// Set, beside `pixels`, if the stage only scales and offsets. See Chain::as_transform.
  std::optional<ScaleOffset> scale_offset;

  [[nodiscard]] bool gives_results() const { return static_cast<bool>(open_results); }
  /// Turns the missing ranges of the input into those of the output, as `merge_missing` leaves
  /// them. It joins the closest if there would be more than `most`, and more than came in.
  void propagate_losses(std::vector<ByteRange>& missing,
                        std::size_t most = kMaxMissingRanges) const;
  [[nodiscard]] std::size_t output_bytes() const {
    return sized ? sized->most_bytes : output.bytes();
  }
};

}  // namespace headrace

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "headrace/types.hpp"

namespace headrace {

/// The axis of a frame along which the live page draws a curve, and what its indices stand for.
struct CurveAxis {
  enum class Kind : std::uint8_t { index, frequency, radial };

  Kind kind = Kind::index;
  std::string_view name = "Index";
  std::string_view unit{};
  /// Whether the values are powers, or complex voltages whose squared magnitudes are.
  bool has_power = false;
  /// The index of the stage that made the axis, unless the axis is a plain index.
  std::size_t stage = 0;
  /// Which axis of the frame it is.
  std::size_t position = 0;
  std::uint64_t length = 0;
  /// The centre of the lowest bin, and the width of each.
  double lowest = 0;
  double step = 1;
  /// Whether the frame has the bins in the opposite order.
  bool flipped = false;
  /// The index of the lowest bin before any flip. An FFT's own order has it in the middle.
  std::uint64_t turn = 0;

  /// Where the bin with that index comes in rising order.
  [[nodiscard]] std::uint64_t rank_of(std::uint64_t index) const {
    if (flipped) index = length - 1 - index;
    return index >= turn ? index - turn : index + length - turn;
  }
};

/// Follows the axis that a stage has made through the stages after it. The result is a plain index
/// wherever the axis may not hold, and nothing if the frames are best drawn as images.
std::optional<CurveAxis> curve_axis_of(const StreamInfo& stream);

}  // namespace headrace

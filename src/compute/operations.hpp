// What stages ask of a Processor, beside PixelMap. Kernels take these as arguments.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "compute/element.hpp"
#include "core/frame_limits.hpp"

namespace headrace {

/// A batch of frames that lie back to back, in the processor's memory. Each frame is aligned to
/// every power of two that divides its size, up to 256.
struct Frames {
  const std::byte* from;
  std::byte* to;
  std::uint32_t count;
  /// For each frame, 0 once it is vetoed. No output need be made for it then.
  std::uint32_t* keep;
};

/// Interleaved channels to a plane for each, each with its own mean and deviation.
struct Planes {
  static constexpr std::uint32_t kMaxChannels = 64;

  Element from;
  Element to;
  std::uint32_t pixels = 0;
  std::uint32_t channels = 0;
  float scale = 1;
  std::array<float, kMaxChannels> mean{};
  std::array<float, kMaxChannels> per_deviation{};

  [[nodiscard]] HEADRACE_PORTABLE float normal(float number, std::size_t channel) const {
    return fmaf(scale, number, -mean[channel]) * per_deviation[channel];
  }
};

/// A box within a frame, as rows of bytes that are in one piece.
struct Box {
  std::uint32_t frame_bytes = 0;
  std::uint32_t first_byte = 0;
  std::uint32_t row_bytes = 0;
  std::uint32_t rows = 1;
  /// Of the rows, the fastest first.
  std::uint32_t axes = 0;
  std::array<std::uint32_t, kMaxAxes> lengths{};
  std::array<std::uint32_t, kMaxAxes> strides{};

  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t start_of(std::uint32_t row) const {
    std::uint32_t start = first_byte;
    for (std::uint32_t axis = 0; axis < axes; row /= lengths[axis++]) {
      start += row % lengths[axis] * strides[axis];
    }
    return start;
  }
};

/// Sums a frame of [rows, high, columns, wide, depth] over `high` and `wide`.
struct Binning {
  Element from;
  std::uint32_t rows = 1;
  std::uint32_t high = 1;
  std::uint32_t columns = 1;
  std::uint32_t wide = 1;
  std::uint32_t depth = 1;

  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t sums() const { return rows * columns * depth; }
  /// That of SumOf.
  [[nodiscard]] DType sum_type() const;
};

/// Integers widen, so that no sum of up to 65,535 of them overflows or looks like the mark.
template <typename T>
using SumOf = std::conditional_t<
    !std::is_integral_v<T>, std::conditional_t<sizeof(T) == 8, double, float>,
    std::conditional_t<sizeof(T) <= 2,
                       std::conditional_t<std::is_signed_v<T>, std::int32_t, std::uint32_t>,
                       std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>>>;

/// A sum that is invalid if any of its terms is.
template <typename T>
struct Sum {
  SumOf<T> total{};
  bool invalid = false;

  HEADRACE_PORTABLE void add(T term) {
    if constexpr (std::is_class_v<T>) {
      total += static_cast<float>(term);
    } else {
      total += term;
    }
    if constexpr (std::is_integral_v<T>) invalid |= term == kInvalid<T>;
  }
  [[nodiscard]] HEADRACE_PORTABLE SumOf<T> result(bool marks) const {
    if constexpr (std::is_integral_v<T>) {
      return marks && invalid ? kInvalid<SumOf<T>> : total;
    } else {
      return total != total ? static_cast<SumOf<T>>(kNan) : total;
    }
  }
};

/// The valid values of a frame that are above a threshold.
struct Selection {
  /// They are counted in tiles of so many elements.
  static constexpr std::uint32_t kTile = 4096;

  DType dtype = DType::uint8;
  std::uint32_t elements = 0;
  double threshold = 0;
  /// For integers: the bits of the least and the highest value that passes. None does if the
  /// first is the higher.
  std::uint64_t least = 0;
  std::uint64_t most = 0;

  static Selection above(double threshold, Element element, std::uint32_t elements);

  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t tiles() const {
    return (elements + kTile - 1) / kTile;
  }
  template <typename T>
  [[nodiscard]] HEADRACE_PORTABLE auto test() const {
    if constexpr (std::is_integral_v<T>) {
      return [low = static_cast<T>(least), high = static_cast<T>(most)](T value) {
        return value >= low && value <= high;
      };
    } else {
      using Number = SumOf<T>;
      return [low = static_cast<Number>(threshold)](T value) {
        return static_cast<Number>(value) > low;
      };
    }
  }
};

/// Room for what `count` finds.
struct Counts {
  std::uint32_t* before_tile;  ///< For each tile of each frame.
  std::uint32_t* totals;       ///< For each frame.
  /// A bit for each element of each tile, which spares a GPU a second reading. Null if no `gather`
  /// follows.
  std::uint16_t* passed;
};

/// Where the values of a sparse frame wait, with room for all of them: indices, then values.
struct SparseLayout {
  std::size_t values_at = 0;
  std::size_t bytes = 0;

  static SparseLayout of(std::size_t elements, DType dtype);
};

/// Segments of a frame of [rows, samples], or with `complex` [rows, samples, 2].
struct Segments {
  Element from;
  bool complex = false;
  std::uint32_t rows = 1;
  std::uint32_t samples = 0;
  std::uint32_t size = 0;
  std::uint32_t hop = 0;
  std::uint32_t per_row = 0;
  /// So many in a row make one spectrum.
  std::uint32_t averaged = 0;

  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t bins() const {
    return complex ? size : size / 2 + 1;
  }
  /// The first sample of a segment, both counted through a batch.
  [[nodiscard]] HEADRACE_PORTABLE std::size_t start_of(std::uint32_t segment) const {
    return std::size_t{segment / per_row} * samples + std::size_t{segment % per_row} * hop;
  }
  /// Zero frequency goes into the middle.
  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t place_of(std::uint32_t bin) const {
    return complex ? (bin + size / 2) % size : bin;
  }
};

}  // namespace headrace

// Finding the values above a threshold, for `veto`, `sparsify` and a plugin's vetoes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "compute/element.hpp"
#include "stages/frames.hpp"
#include "stages/sparse_layout.hpp"

namespace headrace {

/// The valid values of a frame that are above a threshold.
struct Selection {
  /// Values are counted in tiles of this many elements.
  static constexpr std::uint32_t kTile = 4096;

  DType dtype = DType::uint8;
  std::uint32_t elements = 0;
  double threshold = 0;
  /// For integers, the bits of the lowest and the highest value that passes. No value passes if
  /// `lowest` is the greater.
  std::uint64_t lowest = 0;
  std::uint64_t highest = 0;

  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t tiles() const {
    return (elements + kTile - 1) / kTile;
  }
  template <typename T>
  [[nodiscard]] HEADRACE_PORTABLE auto test() const {
    if constexpr (std::is_integral_v<T>) {
      return [low = static_cast<T>(lowest), high = static_cast<T>(highest)](T value) {
        return value >= low && value <= high;
      };
    } else {
      using Number = std::conditional_t<sizeof(T) == 8, double, float>;
      return [low = static_cast<Number>(threshold)](T value) {
        return static_cast<Number>(value) > low;
      };
    }
  }
};

/// Where `count` writes its results.
struct Counts {
  std::uint32_t* before_tile;  ///< For each tile of each frame, how many values pass before it.
  std::uint32_t* totals;       ///< For each frame, how many values pass.
  /// A bit for each element of each tile, which saves a GPU from reading the frame twice. It is
  /// null if no `gather` follows.
  std::uint16_t* passed;
};

namespace cpu {
/// Fills in `counts`, and vetoes the frames in which fewer than `min_count` values pass.
void count(const Selection& selection, std::uint32_t min_count, const Frames& frames,
           const Counts& counts);
/// After `count`, writes each kept frame's passing values and their indices, in order.
void gather(const Selection& selection, const SparseLayout& layout, const Frames& frames,
            const Counts& counts);
}  // namespace cpu
namespace cuda {
void count(const Selection& selection, std::uint32_t min_count, const Frames& frames,
           const Counts& counts, CUstream_st* stream);
void gather(const Selection& selection, const SparseLayout& layout, const Frames& frames,
            const Counts& counts, CUstream_st* stream);
}  // namespace cuda

}  // namespace headrace

// The sparse matrix that takes an image to its radial profile, as the loops and kernels read it.
//
// The image is cut into tiles, which fit a cache or shared memory. An arc is the part of one bin
// that lies in one tile. The arcs are summed first, and then each bin's arcs. The order of the
// additions is therefore fixed, and no atomic operation is needed.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "compute/element.hpp"
#include "stages/frames.hpp"

namespace headrace {

struct RadialMatrix {
  static constexpr std::uint32_t kTileRows = 32;
  static constexpr std::uint32_t kTileColumns = 64;
  static constexpr std::uint32_t kTilePixels = kTileRows * kTileColumns;

  /// The share of a pixel that falls into an arc's bin.
  struct alignas(8) Entry {
    std::uint32_t pixel;  ///< It counts within the tile.
    float share;
  };
  /// The sums over the valid pixels of an arc, each times its share.
  struct alignas(8) ArcSum {
    float signal;
    float normalization;
  };

  Element from;
  std::uint32_t rows = 0;
  std::uint32_t columns = 0;
  std::uint32_t arcs = 0;
  std::uint32_t bins = 0;
  /// Values within `dummy_reach` of this are left out. NaN stands for none.
  float dummy = kNan;
  float dummy_reach = 0;
  /// The value of a bin without a valid pixel.
  float empty = 0;

  /// For each pixel, tile after tile.
  const float* normalizations = nullptr;
  /// Each of these has one more index than there are tiles, arcs or bins: that of the end.
  const std::uint32_t* first_arcs = nullptr;
  const std::uint32_t* first_entries = nullptr;
  const std::uint32_t* first_of_bins = nullptr;
  const Entry* entries = nullptr;
  const std::uint32_t* arcs_of_bins = nullptr;
  /// Scratch memory for the arcs of each frame.
  ArcSum* sums = nullptr;

  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t tiles_across() const {
    return (columns + kTileColumns - 1) / kTileColumns;
  }
  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t tiles() const {
    return (rows + kTileRows - 1) / kTileRows * tiles_across();
  }
  /// The row and the column of a tile's pixel, which may lie beyond the image.
  [[nodiscard]] HEADRACE_PORTABLE std::array<std::uint32_t, 2> place_of(std::uint32_t tile,
                                                                        std::uint32_t pixel) const {
    return {tile / tiles_across() * kTileRows + pixel / kTileColumns,
            tile % tiles_across() * kTileColumns + pixel % kTileColumns};
  }
  /// Returns NaN for a value that is to be left out.
  [[nodiscard]] HEADRACE_PORTABLE float usable(float value) const {
    return fabsf(value - dummy) <= dummy_reach || fabsf(value) == HUGE_VALF ? kNan : value;
  }
  /// In an incomplete frame, the loss may be why a bin has no valid pixel.
  [[nodiscard]] HEADRACE_PORTABLE float mean_of(std::uint32_t bin, double signal,
                                                double normalization, bool incomplete) const {
    if (normalization > 0) return static_cast<float>(signal / normalization);
    return incomplete && first_of_bins[bin] != first_of_bins[bin + 1] ? kNan : empty;
  }
};

// `lost` is as a LossMask gives it.
namespace cpu {
void integrate_rings(const RadialMatrix& matrix, const Frames& frames, const std::uint8_t* lost);
}
namespace cuda {
void integrate_rings(const RadialMatrix& matrix, const Frames& frames, const std::uint8_t* lost,
                     CUstream_st* stream);
}

}  // namespace headrace

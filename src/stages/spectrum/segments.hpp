#pragma once

#include <cstddef>
#include <cstdint>

#include "compute/element.hpp"
#include "stages/frames.hpp"

namespace headrace {

/// How a frame of [rows, samples], or [rows, samples, 2] if it is complex, is cut into segments.
struct Segments {
  Element from;
  bool complex = false;
  std::uint32_t rows = 1;
  std::uint32_t samples = 0;
  std::uint32_t size = 0;
  std::uint32_t hop = 0;
  std::uint32_t per_row = 0;
  /// This many consecutive segments are averaged into one spectrum.
  std::uint32_t averaged = 0;

  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t bins() const {
    return complex ? size : size / 2 + 1;
  }
  /// Returns a segment's first sample. Segments and samples both count from the start of the batch.
  [[nodiscard]] HEADRACE_PORTABLE std::size_t start_of(std::uint32_t segment) const {
    return std::size_t{segment / per_row} * samples + std::size_t{segment % per_row} * hop;
  }
  /// For complex samples, zero frequency goes in the middle of the spectrum.
  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t output_index(std::uint32_t bin) const {
    return complex ? (bin + size / 2) % size : bin;
  }
};

namespace cuda {
/// Writes the segments back to back, as float32 multiplied by the window.
void cut_segments(const Segments& segments, const float* window, const Frames& frames, float* cut,
                  CUstream_st* stream);
/// Averages the power of the transformed segments, whose bins are pairs of float32.
void average_power(const Segments& segments, const float* transformed, const Frames& frames,
                   CUstream_st* stream);
}  // namespace cuda

}  // namespace headrace

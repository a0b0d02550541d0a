// The CPU's steps before and after the transform.
#pragma once

#include <span>

#include "stages/spectrum/fft.hpp"
#include "stages/spectrum/segments.hpp"

namespace headrace::cpu {

inline constexpr std::size_t kMaxLanes = 8;

/// Puts each of the batch's segments that `chosen` lists into a lane, multiplied by the window.
/// For complex samples, `window` has each of its values twice.
void cut_segments(const Segments& segments, std::span<const float> window, const std::byte* batch,
                  std::span<const std::uint32_t> chosen, Signals& signals);
/// Writes the power of the first `bins` of each lane to `powers`, one lane after another. It
/// overwrites `signals`.
void take_powers(Signals& signals, std::size_t bins, float* powers);
void add_powers(const float* powers, std::span<double> sums);
/// Writes the means of the bins from `first_bin` on to their places in the spectrum.
void write_means(const Segments& segments, std::span<const double> sums, std::uint32_t first_bin,
                 float* spectrum);

}  // namespace headrace::cpu

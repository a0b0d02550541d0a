// What the stages that take Fourier transforms share.
#pragma once

#include "stages/stage_type.hpp"

namespace headrace {

/// A frame, seen as rows of samples. They are complex if the type is, or if a last axis of 2 holds
/// I and Q.
struct Samples {
  /// Throws InputError if a row has fewer than 2 samples.
  static Samples of(const StageRequest& request);

  /// The type of a real sample, or of I and Q.
  Element numbers;
  bool complex;
  /// The axes before that of the samples.
  std::vector<std::uint64_t> row_shape;
  std::uint32_t rows;
  std::uint32_t per_row;
};

inline constexpr std::size_t kMaxPrimeFactor = 4096;

/// Whether the size has no larger prime factor.
bool is_quick_transform(std::size_t size);
/// Throws InputError if a GPU is to be used, and cuFFT cannot be loaded.
void check_fft_device(bool on_gpu);

}  // namespace headrace

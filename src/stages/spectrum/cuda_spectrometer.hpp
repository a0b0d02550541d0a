#pragma once

#include <span>

#include "memory/buffer.hpp"
#include "stages/spectrum/cufft_plan.hpp"
#include "stages/spectrum/segments.hpp"
#include "stages/step.hpp"

namespace headrace::cuda {

/// Computes averaged power spectra on a GPU.
class Spectrometer {
 public:
  /// Throws InputError if cuFFT cannot be loaded, or cannot make the plan.
  Spectrometer(const Segments& segments, std::span<const float> window,
               const StageContext& context);

  /// Queues the work on the processor's stream.
  void operator()(const Frames& frames) const;

 private:
  Segments segments_;
  std::uint32_t max_segments_;
  CUstream_st* stream_;
  Buffer window_;
  Buffer cut_;
  Buffer transformed_;
  CufftPlan plan_;
};

}  // namespace headrace::cuda

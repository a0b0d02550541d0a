#pragma once

#include <span>
#include <vector>

#include "stages/spectrum/fft.hpp"
#include "stages/spectrum/segments.hpp"

namespace headrace::cpu {

/// Computes averaged power spectra on the CPU, transforming up to 8 segments at a time.
class Spectrometer {
 public:
  Spectrometer(const Segments& segments, std::span<const float> window);

  void operator()(const Frames& frames);

 private:
  void load(const std::byte* from, std::uint32_t segment, std::size_t lane);
  /// Adds a lane's power to the running sum, and writes the spectrum if `segment` is its last.
  void add(std::size_t lane, std::uint32_t segment, float* spectra);

  Segments segments_;
  std::vector<float> window_;
  std::size_t lanes_;
  Fft fft_;
  std::vector<double> power_;
};

}  // namespace headrace::cpu

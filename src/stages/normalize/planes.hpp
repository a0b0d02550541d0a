#pragma once

#include <array>
#include <cstdint>

#include "compute/element.hpp"
#include "stages/frames.hpp"

namespace headrace {

/// Splits interleaved channels into planes, and normalises each by its own mean and deviation.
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

namespace cpu {
void normalize(const Planes& planes, const Frames& frames);
}
namespace cuda {
void normalize(const Planes& planes, const Frames& frames, CUstream_st* stream);
}

}  // namespace headrace

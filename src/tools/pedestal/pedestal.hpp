// Turns the sums of dark frames into pedestals, noise and a mask.
#pragma once

#include <cstdint>
#include <vector>

#include "tools/pedestal/measure.hpp"

namespace headrace::pedestal {

/// Why a pixel is masked. The first two are the bits that NXmx gives those meanings, and the others
/// are bits that it leaves free.
inline constexpr std::uint32_t kDead = 1U << 1U;
inline constexpr std::uint32_t kNoisy = 1U << 4U;
inline constexpr std::uint32_t kBadSamples = 1U << 9U;
inline constexpr std::uint32_t kNoSamples = 1U << 10U;

/// With fewer samples, chance alone would make good pixels look dead or noisy.
inline constexpr std::uint32_t kSamplesToJudgeNoise = 20;

struct MaskRules {
  /// The most noise that a pixel may have, in medians of its plane.
  double max_noise = 5;
  /// The largest share of a pixel's samples in a plane that may be bad.
  double max_bad = 0.01;
};

struct PlaneFigures {
  std::uint64_t frames = 0;
  /// These two are NaN without samples.
  float median_mean = 0;
  float median_noise = 0;
  std::uint64_t bad_samples = 0;
  /// The pixels that have no samples in this plane, and yet are not masked.
  std::uint64_t unmeasured = 0;
};

struct Pedestal {
  bool jungfrau = true;
  std::vector<std::uint64_t> frame_shape;
  std::vector<PlaneFigures> planes;
  /// These two have one plane after another, with NaN where a pixel has no samples.
  std::vector<float> mean;
  std::vector<float> noise;
  std::vector<std::uint32_t> mask;
  FrameCounts frames;
  std::uint64_t mixed_frames = 0;

  /// The pixels that have any of those bits.
  [[nodiscard]] std::uint64_t masked(std::uint32_t bits = UINT32_MAX) const;
};

Pedestal evaluate(const Measurement& measured, bool jungfrau, const MaskRules& rules);

}  // namespace headrace::pedestal

#include "tools/pedestal/pedestal.hpp"

#include <algorithm>
#include <cmath>

#include "compute/element.hpp"
#include "core/median.hpp"

namespace headrace::pedestal {
namespace {

PlaneFigures evaluate_plane(const PixelSums::Plane& plane, std::span<float> mean,
                            std::span<float> noise) {
  std::uint64_t bad = 0;
  for (std::size_t pixel = 0; pixel < plane.pixels.size(); ++pixel) {
    const PixelSum& one = plane.pixels[pixel];
    bad += one.bad;
    if (one.samples == 0) continue;
    const double shift = one.sum / one.samples;
    const double variance = one.squares / one.samples - shift * shift;
    mean[pixel] = static_cast<float>(one.first + shift);
    noise[pixel] = static_cast<float>(std::sqrt(std::max(variance, 0.0)));
  }
  return {plane.frames, median_of({mean.begin(), mean.end()}),
          median_of({noise.begin(), noise.end()}), bad};
}

/// `step` is the smallest change of a value: 1 for integers, and otherwise 0. Where the usual noise
/// is below that, as in a counting detector, a good pixel may never change, or change just once.
void mask_by_plane(std::span<const PixelSum> sums, std::span<const float> noise, float median_noise,
                   float step, const MaskRules& rules, std::vector<std::uint32_t>& mask) {
  const double usual = std::max(median_noise, step);
  const bool all_should_vary = median_noise > 0 && median_noise >= step;
  for (std::size_t pixel = 0; pixel < sums.size(); ++pixel) {
    const PixelSum& one = sums[pixel];
    if (one.samples > 0) mask[pixel] &= ~kNoSamples;
    if (one.bad > rules.max_bad * (one.bad + one.samples)) mask[pixel] |= kBadSamples;
    if (one.samples < kSamplesToJudgeNoise) continue;
    if (all_should_vary && one.squares == 0) mask[pixel] |= kDead;
    if (usual > 0 && noise[pixel] > rules.max_noise * usual) mask[pixel] |= kNoisy;
  }
}

}  // namespace

std::uint64_t Pedestal::masked(std::uint32_t bits) const {
  return static_cast<std::uint64_t>(
      std::ranges::count_if(mask, [&](std::uint32_t pixel) { return (pixel & bits) != 0; }));
}

Pedestal evaluate(const Measurement& measured, bool jungfrau, const MaskRules& rules) {
  const auto& sums = measured.sums.planes();
  const std::size_t planes = !jungfrau                         ? 1
                             : sums[kHighGainPlane].frames > 0 ? kPlanes
                                                               : kGainStages;
  const std::size_t pixels = measured.frame.size_bytes() / size_of(measured.frame.dtype);
  Pedestal made{.jungfrau = jungfrau,
                .frame_shape = measured.frame.shape,
                .mean = std::vector(planes * pixels, kNan),
                .noise = std::vector(planes * pixels, kNan),
                .mask = std::vector(pixels, kNoSamples),
                .frames = measured.frames,
                .mixed_frames = measured.sums.mixed_frames()};
  for (std::size_t plane = 0; plane < planes; ++plane) {
    const std::span mean = std::span(made.mean).subspan(plane * pixels, pixels);
    const std::span noise = std::span(made.noise).subspan(plane * pixels, pixels);
    made.planes.push_back(evaluate_plane(sums[plane], mean, noise));
    mask_by_plane(sums[plane].pixels, noise, made.planes.back().median_noise,
                  is_integer(measured.frame.dtype) ? 1 : 0, rules, made.mask);
  }
  for (std::size_t i = 0; i < made.mean.size(); ++i) {
    if (std::isnan(made.mean[i]) && made.mask[i % pixels] == 0)
      ++made.planes[i / pixels].unmeasured;
  }
  return made;
}

}  // namespace headrace::pedestal

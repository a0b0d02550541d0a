#include <algorithm>
#include <array>
#include <span>

#include "stages/normalize/planes.hpp"

// Highway compiles this file once for each instruction set, and the compiler vectorises the loops.
// They are limited by memory bandwidth, so AVX2 and the baseline are enough.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stages/normalize/normalize_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// This is compiled for each instruction set too, so it must come after Highway.
#include "stages/pixel/number_blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {

void normalize_frame(const Planes& planes, const std::byte* from, std::byte* to) {
  const std::size_t channels = planes.channels;
  const std::size_t per_block = kBlock / channels;
  alignas(64) std::array<float, kBlock> interleaved;
  alignas(64) std::array<float, kBlock> plane;
  for (std::size_t first = 0; first < planes.pixels; first += per_block) {
    const std::size_t pixels = std::min(per_block, planes.pixels - first);
    load_numbers(planes.from, from, first * channels,
                 std::span(interleaved).first(pixels * channels));
    for (std::size_t channel = 0; channel < channels; ++channel) {
      for (std::size_t i = 0; i < pixels; ++i) {
        plane[i] = planes.normal(interleaved[i * channels + channel], channel);
      }
      store_numbers(std::span(plane).first(pixels), planes.to, to, channel * planes.pixels + first);
    }
  }
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(normalize_frame);

void normalize(const Planes& planes, const Frames& frames) {
  const std::size_t elements = std::size_t{planes.pixels} * planes.channels;
  for_each_kept(frames, elements * size_of(planes.from.dtype), elements * size_of(planes.to.dtype),
                [&](const std::byte* from, std::byte* to) {
                  HWY_DYNAMIC_DISPATCH(normalize_frame)(planes, from, to);
                });
}

}  // namespace headrace::cpu
#endif

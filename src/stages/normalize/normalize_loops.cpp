#include <algorithm>
#include <array>
#include <span>

#include "stages/frame_loops.hpp"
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

void normalize_pixels(const Planes& planes, const std::byte* from, std::byte* to, std::size_t first,
                      std::size_t end) {
  const std::size_t channels = planes.channels;
  const std::size_t per_block = kBlock / channels / 16 * 16;
  alignas(64) std::array<float, kBlock> interleaved;
  alignas(64) std::array<float, kBlock> plane;
  for (; first < end; first += per_block) {
    const std::size_t pixels = std::min(per_block, end - first);
    load_numbers(planes.from, from, first * channels,
                 std::span(interleaved).first(pixels * channels));
    for (std::size_t channel = 0; channel < channels; ++channel) {
      const auto take_every = [&](auto stride) HWY_ATTR {
        for (std::size_t i = 0; i < pixels; ++i)
          plane[i] = planes.normal(interleaved[i * stride + channel], channel);
      };
      // With a constant stride, the compiler shuffles vectors instead of loading single numbers.
      if (channels == 3) {
        take_every(std::integral_constant<std::size_t, 3>());
      } else {
        take_every(channels);
      }
      store_numbers(std::span(plane).first(pixels), planes.to, to, channel * planes.pixels + first);
    }
  }
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(normalize_pixels);

void normalize(const Planes& planes, const Frames& frames) {
  const std::size_t from_pixel = planes.channels * size_of(planes.from.dtype);
  const std::size_t to_pixel = planes.channels * size_of(planes.to.dtype);
  for_each_tile(frames, planes.pixels, from_pixel, [&](const Tile& tile) {
    const std::size_t before = tile.frame * planes.pixels;
    HWY_DYNAMIC_DISPATCH(normalize_pixels)(planes, frames.from + before * from_pixel,
                                           frames.to + before * to_pixel, tile.first, tile.end);
  });
}

}  // namespace headrace::cpu
#endif

#include <algorithm>
#include <array>
#include <span>

#include "stages/bin/binning.hpp"
#include "stages/frame_loops.hpp"

// Highway compiles this file once for each instruction set, and the compiler vectorises the loops.
// They are limited by memory bandwidth, so AVX2 and the baseline are enough.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stages/bin/bin_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {

namespace {

// A block of this many sums stays in the first-level cache.
constexpr std::size_t kBlock = 1024;

/// Adds every `stride`th term to the next sum. The order of a sum's terms is the GPU's.
template <typename T>
HWY_INLINE void add_terms(std::span<SumOf<T>> sums, const T* HWY_RESTRICT terms, auto stride) {
  SumOf<T>* HWY_RESTRICT const totals = sums.data();
  for (std::size_t i = 0, end = sums.size(); i < end; ++i)
    totals[i] += static_cast<SumOf<T>>(terms[i * stride]);
}

/// Makes each sum invalid if its term is.
template <typename T>
HWY_INLINE void mark_invalid(std::span<SumOf<T>> sums, const T* HWY_RESTRICT terms, auto stride) {
  SumOf<T>* HWY_RESTRICT const totals = sums.data();
  for (std::size_t i = 0, end = sums.size(); i < end; ++i)
    totals[i] = terms[i * stride] == kInvalid<T> ? kInvalid<SumOf<T>> : totals[i];
}

/// Sums neighbouring bins of one layer. `corner` is the first term of the first of them.
template <typename T>
HWY_INLINE void sum_bins(const Binning& binning, const T* corner, auto stride,
                         std::span<SumOf<T>> sums) {
  const std::size_t line = binning.columns * std::size_t{stride};
  const auto for_each_term = [&](auto function) HWY_ATTR {
    for (std::size_t down = 0; down < binning.bin_height; ++down) {
      for (std::size_t across = 0; across < stride; across += binning.depth)
        function(corner + down * line + across);
    }
  };
  std::ranges::fill(sums, SumOf<T>{});
  for_each_term([&](const T* terms) HWY_ATTR { add_terms(sums, terms, stride); });
  if constexpr (std::is_integral_v<T>) {
    if (binning.from.marks)
      for_each_term([&](const T* terms) HWY_ATTR { mark_invalid(sums, terms, stride); });
  } else {
    for (SumOf<T>& sum : sums) sum = Sum<T>{sum}.result(false);
  }
}

}  // namespace

/// Makes the output's pixels from `first` to before `end`, counted in row-major order.
HWY_FLATTEN void bin_pixels(const Binning& binning, const std::byte* from, std::byte* to,
                            std::size_t first, std::size_t end) {
  with_type(binning.from.dtype, [&]<typename T>(T) HWY_ATTR {
    const std::size_t depth = binning.depth;
    const std::size_t columns = binning.columns;
    const std::size_t cell = binning.bin_width * depth;
    auto* const results = reinterpret_cast<SumOf<T>*>(to);
    std::array<SumOf<T>, kBlock> block;
    for (std::size_t count = 0; first < end; first += count) {
      const std::size_t column = first % columns;
      count = std::min({kBlock, columns - column, end - first});
      const T* const corner = reinterpret_cast<const T*>(from) +
                              ((first - column) * binning.bin_height + column) * cell;
      // With a constant stride, the compiler shuffles vectors instead of loading single numbers.
      if (sizeof(T) <= 4 && depth == 1 && cell == 2) {
        sum_bins(binning, corner, std::integral_constant<std::size_t, 2>(),
                 std::span(results + first, count));
        continue;
      }
      for (std::size_t layer = 0; layer < depth; ++layer) {
        sum_bins(binning, corner + layer, cell, std::span(block.data(), count));
        for (std::size_t i = 0; i < count; ++i) results[(first + i) * depth + layer] = block[i];
      }
    }
  });
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(bin_pixels);

void bin(const Binning& binning, const Frames& frames) {
  const std::size_t pixels = std::size_t{binning.rows} * binning.columns;
  const std::size_t from_pixel = std::size_t{binning.depth} * binning.bin_height *
                                 binning.bin_width * size_of(binning.from.dtype);
  std::size_t to_pixel = 0;
  with_type(binning.from.dtype,
            [&]<typename T>(T) { to_pixel = binning.depth * sizeof(SumOf<T>); });
  // A unit has enough pixels to fill some vectors, however large the bins are.
  constexpr std::size_t kUnit = 64;
  const std::size_t units = (pixels + kUnit - 1) / kUnit;
  for_each_tile(frames, units, pixels * from_pixel / units, [&](const Tile& tile) {
    const std::size_t before = tile.frame * pixels;
    HWY_DYNAMIC_DISPATCH(bin_pixels)(binning, frames.from + before * from_pixel,
                                     frames.to + before * to_pixel, tile.first * kUnit,
                                     std::min(tile.end * kUnit, pixels));
  });
}

}  // namespace headrace::cpu
#endif

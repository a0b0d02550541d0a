#include "stages/spectrum/spectrum_loops.hpp"

#include <algorithm>
#include <array>
#include <cstring>

// Highway compiles this file once for each instruction set, and the compiler vectorises the loops.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stages/spectrum/spectrum_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// This is compiled for each instruction set too, so it must come after Highway.
#include "stages/pixel/number_blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

// This is the compiler's vector type, because Highway's fallback has only one lane.
using Quad = float __attribute__((vector_size(16), aligned(4), may_alias));

/// Copies `from[row * from_stride + column]` to `to(column)[row]`.
template <typename To>
HWY_INLINE void transpose(const float* from, std::size_t from_stride, std::size_t rows,
                          std::size_t columns, To to) {
  const std::size_t quad_rows = rows / 4 * 4;
  const std::size_t quad_columns = columns / 4 * 4;
  for (std::size_t row = 0; row < quad_rows; row += 4) {
    for (std::size_t column = 0; column < quad_columns; column += 4) {
      const float* const corner = from + row * from_stride + column;
      const Quad a = *reinterpret_cast<const Quad*>(corner);
      const Quad b = *reinterpret_cast<const Quad*>(corner + from_stride);
      const Quad c = *reinterpret_cast<const Quad*>(corner + 2 * from_stride);
      const Quad d = *reinterpret_cast<const Quad*>(corner + 3 * from_stride);
      const Quad ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
      const Quad ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
      const Quad cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5);
      const Quad cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
      const auto store = [&](std::size_t offset, Quad quad) HWY_ATTR {
        *reinterpret_cast<Quad*>(to(column + offset) + row) = quad;
      };
      store(0, __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5));
      store(1, __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7));
      store(2, __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5));
      store(3, __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7));
    }
  }
  for (std::size_t row = quad_columns == columns ? quad_rows : 0; row < rows; ++row) {
    for (std::size_t column = row < quad_rows ? quad_columns : 0; column < columns; ++column)
      to(column)[row] = from[row * from_stride + column];
  }
}

}  // namespace

void cut_into_lanes(const Segments& segments, std::span<const float> window, const std::byte* batch,
                    std::span<const std::uint32_t> chosen, Signals& signals) {
  constexpr std::size_t kRow = 256;
  const std::size_t lanes = signals.lanes;
  const std::size_t parts = segments.complex ? 2 : 1;
  std::array<std::size_t, kMaxLanes> starts{};
  for (std::size_t lane = 0; lane < chosen.size(); ++lane)
    starts.at(lane) = segments.start_of(chosen[lane]) * parts;
  alignas(64) std::array<float, kMaxLanes * kRow> rows;
  for (std::size_t first = 0; first < window.size(); first += kRow) {
    const std::size_t count = std::min(kRow, window.size() - first);
    for (std::size_t lane = 0; lane < chosen.size(); ++lane) {
      const std::span numbers(&rows[lane * kRow], count);
      load_numbers(segments.from, batch, starts[lane] + first, numbers);
      for (std::size_t i = 0; i < count; ++i) numbers[i] *= window[first + i];
    }
    float* const real = signals.real + first / parts * lanes;
    float* const imaginary = signals.imaginary + first / parts * lanes;
    if (segments.complex) {
      transpose(rows.data(), kRow, chosen.size(), count, [=](std::size_t number) {
        return (number % 2 == 0 ? real : imaginary) + number / 2 * lanes;
      });
    } else {
      transpose(rows.data(), kRow, chosen.size(), count,
                [=](std::size_t number) { return real + number * lanes; });
      std::fill_n(imaginary, count * lanes, 0.0F);
    }
  }
}

void powers_of_lanes(Signals& signals, std::size_t bins, float* powers) {
  float* HWY_RESTRICT const real = signals.real;
  const float* HWY_RESTRICT const imaginary = signals.imaginary;
  for (std::size_t i = 0, end = bins * signals.lanes; i < end; ++i)
    real[i] = real[i] * real[i] + imaginary[i] * imaginary[i];
  transpose(real, signals.lanes, bins, signals.lanes,
            [=](std::size_t lane) { return powers + lane * bins; });
}

void add_to_sums(const float* powers, std::span<double> sums) {
  for (std::size_t bin = 0; bin < sums.size(); ++bin) sums[bin] += powers[bin];
}

void divide_sums(std::span<const double> sums, double terms, float* means) {
  for (std::size_t bin = 0; bin < sums.size(); ++bin)
    encode(static_cast<float>(sums[bin] / terms), false, means[bin]);
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(cut_into_lanes);
HWY_EXPORT(powers_of_lanes);
HWY_EXPORT(add_to_sums);
HWY_EXPORT(divide_sums);

void cut_segments(const Segments& segments, std::span<const float> window, const std::byte* batch,
                  std::span<const std::uint32_t> chosen, Signals& signals) {
  HWY_DYNAMIC_DISPATCH(cut_into_lanes)(segments, window, batch, chosen, signals);
}

void take_powers(Signals& signals, std::size_t bins, float* powers) {
  HWY_DYNAMIC_DISPATCH(powers_of_lanes)(signals, bins, powers);
}

void add_powers(const float* powers, std::span<double> sums) {
  HWY_DYNAMIC_DISPATCH(add_to_sums)(powers, sums);
}

void write_means(const Segments& segments, std::span<const double> sums, std::uint32_t first_bin,
                 float* spectrum) {
  // The output of complex samples wraps around once.
  const std::uint32_t index = segments.output_index(first_bin);
  const std::size_t before_wrap = std::min<std::size_t>(sums.size(), segments.bins() - index);
  HWY_DYNAMIC_DISPATCH(divide_sums)(sums.first(before_wrap), segments.averaged, spectrum + index);
  HWY_DYNAMIC_DISPATCH(divide_sums)(sums.subspan(before_wrap), segments.averaged, spectrum);
}

}  // namespace headrace::cpu
#endif

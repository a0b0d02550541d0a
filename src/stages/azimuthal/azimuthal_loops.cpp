#include <algorithm>
#include <array>
#include <span>

#include "stages/azimuthal/radial_matrix.hpp"
#include "stages/frame_loops.hpp"

// Highway compiles this file once for each instruction set, and the compiler vectorises the loops.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stages/azimuthal/azimuthal_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// This is compiled for each instruction set too, so it must come after Highway.
#include "stages/pixel/number_blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {

void sum_arcs(const RadialMatrix& shared, const std::byte* batch, const std::uint8_t* lost,
              std::size_t frame, std::uint32_t tile) {
  // A pixel's signal and normalization are multiplied and added as one vector.
  using Pair = float __attribute__((vector_size(8)));
  constexpr std::uint32_t kColumns = RadialMatrix::kTileColumns;
  const RadialMatrix matrix = shared;
  const auto [top, left] = matrix.place_of(tile, 0);
  const std::uint32_t width = std::min(kColumns, matrix.columns - left);
  std::array<float, std::size_t{2} * RadialMatrix::kTilePixels> pairs;
  for (std::size_t row = 0; row < RadialMatrix::kTileRows && top + row < matrix.rows; ++row) {
    const std::size_t first = (top + row) * matrix.columns + left;
    std::array<float, kColumns> values{};
    load_numbers(matrix.from, batch, frame * matrix.rows * matrix.columns + first,
                 std::span(values).first(width));
    for (std::uint32_t i = 0; lost != nullptr && i < width; ++i)
      values[i] = lost[first + i] != 0 ? kNan : values[i];
    const float* const normalizations =
        matrix.normalizations + std::size_t{tile} * RadialMatrix::kTilePixels + row * kColumns;
    for (std::size_t i = 0; i < kColumns; ++i) {
      const float normalization = normalizations[i];
      const bool valid = !std::isnan(matrix.usable(values[i]));
      pairs[2 * (row * kColumns + i)] = valid ? values[i] : 0;
      pairs[2 * (row * kColumns + i) + 1] = valid ? normalization : 0;
    }
  }
  const auto term = [&](const RadialMatrix::Entry& entry) HWY_ATTR {
    Pair pair;
    std::memcpy(&pair, &pairs[2 * std::size_t{entry.pixel}], sizeof pair);
    return pair * entry.share;
  };
  for (std::uint32_t arc = matrix.first_arcs[tile]; arc < matrix.first_arcs[tile + 1]; ++arc) {
    const RadialMatrix::Entry* entry = matrix.entries + matrix.first_entries[arc];
    const RadialMatrix::Entry* const end = matrix.entries + matrix.first_entries[arc + 1];
    Pair sum{};
    for (; end - entry >= 4; entry += 4)
      sum += (term(entry[0]) + term(entry[1])) + (term(entry[2]) + term(entry[3]));
    for (; entry != end; ++entry) sum += term(*entry);
    matrix.sums[frame * matrix.arcs + arc] = {sum[0], sum[1]};
  }
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(sum_arcs);

void integrate_rings(const RadialMatrix& matrix, const Frames& frames, const std::uint8_t* lost) {
  constexpr std::size_t kTileBytes = RadialMatrix::kTilePixels * sizeof(RadialMatrix::Entry);
  for_each_tile(frames, matrix.tiles(), kTileBytes, [&](const Tile& tiles) {
    for (auto tile = static_cast<std::uint32_t>(tiles.first); tile < tiles.end; ++tile)
      HWY_DYNAMIC_DISPATCH(sum_arcs)(matrix, frames.from, lost, tiles.frame, tile);
  });
  const std::size_t bin_bytes = sizeof(RadialMatrix::ArcSum) * (matrix.arcs / matrix.bins + 1);
  for_each_tile(frames, matrix.bins, bin_bytes, [&](const Tile& bins) {
    const RadialMatrix::ArcSum* const sums = matrix.sums + bins.frame * matrix.arcs;
    for (auto bin = static_cast<std::uint32_t>(bins.first); bin < bins.end; ++bin) {
      double signal = 0;
      double normalization = 0;
      for (std::uint32_t i = matrix.first_of_bins[bin]; i < matrix.first_of_bins[bin + 1]; ++i) {
        signal += sums[matrix.arcs_of_bins[i]].signal;
        normalization += sums[matrix.arcs_of_bins[i]].normalization;
      }
      reinterpret_cast<float*>(frames.to)[bins.frame * matrix.bins + bin] =
          matrix.mean_of(bin, signal, normalization, lost != nullptr);
    }
  });
}

}  // namespace headrace::cpu
#endif

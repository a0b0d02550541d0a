#include <algorithm>
#include <array>
#include "compute/cuda/copy.cuh"
#include "stages/bin/binning.hpp"

namespace headrace::cuda {
namespace {

/// A thread loads 16 bytes of each line, which hold a whole number of bins.
template <typename T, std::uint32_t BinWidth>
__global__ void vector_bin_kernel(const Binning binning, const Frames frames) {
  constexpr std::uint32_t kLanes = kVector / sizeof(T);
  constexpr std::uint32_t kSums = kLanes / BinWidth;
  const std::uint32_t per_line = binning.columns / kSums;
  const std::uint32_t per_frame = binning.rows * per_line;
  const std::uint32_t own = blockIdx.x * kThreads + threadIdx.x;
  if (own >= per_frame) return;
  const std::uint32_t top = own / per_line * binning.bin_height * per_line + own % per_line;
  for (std::size_t frame = blockIdx.y; frame < frames.count; frame += gridDim.y) {
    const auto* const from = reinterpret_cast<const Pack<T, kLanes>*>(frames.from) +
                             frame * per_frame * binning.bin_height + top;
    std::array<Sum<T>, kSums> sums;
    const auto add = [&](const Pack<T, kLanes>& pack) {
#pragma unroll
      for (std::uint32_t lane = 0; lane < kLanes; ++lane)
        sums[lane / BinWidth].add(pack.lanes[lane]);
    };
    std::size_t y = 0;
    for (; y + 2 <= binning.bin_height; y += 2) {
      const Pack<T, kLanes> upper = from[y * per_line];
      const Pack<T, kLanes> lower = from[(y + 1) * per_line];
      add(upper);
      add(lower);
    }
    if (y < binning.bin_height) add(Pack<T, kLanes>(from[y * per_line]));
    Pack<SumOf<T>, kSums> results;
#pragma unroll
    for (std::uint32_t i = 0; i < kSums; ++i) results.lanes[i] = sums[i].result(binning.from.marks);
    reinterpret_cast<Pack<SumOf<T>, kSums>*>(frames.to)[frame * per_frame + own] = results;
  }
}

/// A thread computes the same bin of several frames, so that it has several loads in flight.
constexpr std::uint32_t kFramesAtOnce = 4;

template <typename T>
__global__ void any_bin_kernel(const Binning binning, const Frames frames) {
  const auto [element, rows, bin_height, columns, bin_width, depth] = binning;
  const std::uint32_t own = blockIdx.x * kThreads + threadIdx.x;
  if (own >= binning.sums()) return;
  const std::uint32_t line = columns * bin_width * depth;
  const std::uint32_t corner = own / depth / columns * bin_height * line +
                               own / depth % columns * bin_width * depth + own % depth;
  const std::uint32_t first = blockIdx.y * kFramesAtOnce;
  std::array<const T*, kFramesAtOnce> from;
  std::array<Sum<T>, kFramesAtOnce> sums;
#pragma unroll
  for (std::uint32_t i = 0; i < kFramesAtOnce; ++i) {
    const std::size_t frame = std::min(first + i, frames.count - 1);
    from[i] = reinterpret_cast<const T*>(frames.from) + frame * rows * bin_height * line + corner;
  }
#pragma unroll 1
  for (std::uint32_t y = 0; y < bin_height; ++y) {
#pragma unroll 2
    for (std::uint32_t x = 0; x < bin_width; ++x) {
#pragma unroll
      for (std::uint32_t i = 0; i < kFramesAtOnce; ++i) sums[i].add(from[i][y * line + x * depth]);
    }
  }
#pragma unroll
  for (std::uint32_t i = 0; i < kFramesAtOnce; ++i) {
    if (first + i >= frames.count) break;
    reinterpret_cast<SumOf<T>*>(frames.to)[std::size_t{first + i} * binning.sums() + own] =
        sums[i].result(element.marks);
  }
}

/// Launches the vector kernel if it suits this binning, and returns whether it did.
template <typename T, std::uint32_t BinWidth>
bool launch_vector_bin(const Binning& binning, const Frames& frames, cudaStream_t stream) {
  if constexpr (BinWidth * sizeof(T) <= kVector && sizeof(T) <= 4) {
    constexpr std::uint32_t kSums = kVector / sizeof(T) / BinWidth;
    if (binning.bin_width != BinWidth || binning.depth != 1 || binning.columns % kSums != 0)
      return false;
    const dim3 blocks(blocks_for(binning.sums() / kSums, kThreads),
                      std::min(frames.count, 0xffffU));
    vector_bin_kernel<T, BinWidth><<<blocks, kThreads, 0, stream>>>(binning, frames);
    return true;
  } else {
    return false;
  }
}

}  // namespace

void bin(const Binning& binning, const Frames& frames, cudaStream_t stream) {
  with_type(binning.from.dtype, [&]<typename T>(T) {
    if (launch_vector_bin<T, 1>(binning, frames, stream) ||
        launch_vector_bin<T, 2>(binning, frames, stream) ||
        launch_vector_bin<T, 4>(binning, frames, stream) ||
        launch_vector_bin<T, 8>(binning, frames, stream)) {
      return;
    }
    const dim3 blocks(blocks_for(binning.sums(), kThreads),
                      blocks_for(frames.count, kFramesAtOnce));
    any_bin_kernel<T><<<blocks, kThreads, 0, stream>>>(binning, frames);
  });
}

}  // namespace headrace::cuda

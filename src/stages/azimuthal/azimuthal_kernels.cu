#include <algorithm>
#include <array>

#include "stages/azimuthal/radial_matrix.hpp"
#include "stages/pixel/thread_tile.cuh"

namespace headrace::cuda {
namespace {

/// A block reads the matrix once for this many frames.
constexpr std::uint32_t kRingFrames = 4;
constexpr std::uint32_t kLanesPerArc = 8;
constexpr std::uint32_t kPixelsEach = RadialMatrix::kTilePixels / kThreads;

using FrameValues = Pack<float, kRingFrames>;

template <typename T>
__device__ T sum_over_lanes(T value, std::uint32_t lanes) {
#pragma unroll
  for (std::uint32_t step = lanes / 2; step > 0; step /= 2)
    value += __shfl_xor_sync(~0U, value, step);
  return value;
}

/// Neighbouring blocks take the same tile of other frames, and so find its entries in the cache.
__global__ void __launch_bounds__(kThreads)
    arc_kernel(const __grid_constant__ RadialMatrix matrix, const Frames frames,
               const std::uint8_t* lost) {
  __shared__ std::array<FrameValues, RadialMatrix::kTilePixels> values;
  __shared__ std::array<float, RadialMatrix::kTilePixels> normalizations;
  const std::uint32_t tile = blockIdx.y;
  const std::uint32_t first_frame = blockIdx.x * kRingFrames;
  const std::uint32_t pixels = matrix.rows * matrix.columns;
  const auto [row, column] = matrix.place_of(tile, threadIdx.x);
  using Numbers = ThreadTile<float, kPixelsEach, 1>;
  const Numbers::Indices indices{row * matrix.columns + column,
                                 kThreads / RadialMatrix::kTileColumns * matrix.columns, pixels};
  std::array<Numbers, kRingFrames> loaded;
  with_type(matrix.from.dtype, [&]<typename T>(T) {
#pragma unroll
    for (std::uint32_t i = 0; i < kRingFrames; ++i) {
      const std::size_t frame = std::min(first_frame + i, frames.count - 1);
      loaded[i].load(reinterpret_cast<const T*>(frames.from) + frame * pixels, matrix.from.marks,
                     indices);
    }
  });
#pragma unroll
  for (std::uint32_t group = 0; group < kPixelsEach; ++group) {
    const std::uint32_t own = group * kThreads + threadIdx.x;
    const bool is_lost = lost != nullptr && lost[indices.readable(group)] != 0;
    FrameValues pack;
#pragma unroll
    for (std::uint32_t i = 0; i < kRingFrames; ++i)
      pack.lanes[i] = is_lost ? kNan : matrix.usable(loaded[i].numbers[group][0]);
    values[own] = pack;
    normalizations[own] = matrix.normalizations[tile * RadialMatrix::kTilePixels + own];
  }
  __syncthreads();

  const std::uint32_t lane = threadIdx.x % kLanesPerArc;
  const std::uint32_t end_arc = matrix.first_arcs[tile + 1];
  // Every thread makes each round, because the shuffles need whole warps.
  for (std::uint32_t base = matrix.first_arcs[tile]; base < end_arc;
       base += kThreads / kLanesPerArc) {
    const std::uint32_t arc = base + threadIdx.x / kLanesPerArc;
    const std::uint32_t end = matrix.first_entries[std::min(arc + 1, end_arc)];
    std::array<RadialMatrix::ArcSum, kRingFrames> sums{};
#pragma unroll 4
    for (std::uint32_t at = matrix.first_entries[std::min(arc, end_arc)] + lane; at < end;
         at += kLanesPerArc) {
      const RadialMatrix::Entry entry = matrix.entries[at];
      const FrameValues pack = values[entry.pixel];
      const float normalization = entry.share * normalizations[entry.pixel];
#pragma unroll
      for (std::uint32_t i = 0; i < kRingFrames; ++i) {
        if (isnan(pack.lanes[i])) continue;
        sums[i].signal = fmaf(entry.share, pack.lanes[i], sums[i].signal);
        sums[i].normalization += normalization;
      }
    }
#pragma unroll
    for (std::uint32_t i = 0; i < kRingFrames; ++i) {
      const RadialMatrix::ArcSum sum{sum_over_lanes(sums[i].signal, kLanesPerArc),
                                     sum_over_lanes(sums[i].normalization, kLanesPerArc)};
      if (lane == i && arc < end_arc && first_frame + i < frames.count)
        matrix.sums[std::size_t{first_frame + i} * matrix.arcs + arc] = sum;
    }
  }
}

/// A warp adds up the arcs of one bin of one frame.
__global__ void ring_kernel(const __grid_constant__ RadialMatrix matrix, float* profiles,
                            bool incomplete) {
  const std::uint32_t bin = blockIdx.y * blockDim.y + threadIdx.y;
  if (bin >= matrix.bins) return;
  const std::size_t frame = blockIdx.x;
  double signal = 0;
  double normalization = 0;
  const std::uint32_t end = matrix.first_of_bins[bin + 1];
#pragma unroll 4
  for (std::uint32_t i = matrix.first_of_bins[bin] + threadIdx.x; i < end; i += kWarp) {
    const RadialMatrix::ArcSum sum = matrix.sums[frame * matrix.arcs + matrix.arcs_of_bins[i]];
    signal += sum.signal;
    normalization += sum.normalization;
  }
  const float mean = matrix.mean_of(bin, sum_over_lanes(signal, kWarp),
                                    sum_over_lanes(normalization, kWarp), incomplete);
  if (threadIdx.x == 0) profiles[frame * matrix.bins + bin] = mean;
}

}  // namespace

void integrate_rings(const RadialMatrix& matrix, const Frames& frames, const std::uint8_t* lost,
                     cudaStream_t stream) {
  arc_kernel<<<dim3(blocks_for(frames.count, kRingFrames), matrix.tiles()), kThreads, 0, stream>>>(
      matrix, frames, lost);
  const dim3 threads(kWarp, kThreads / kWarp);
  ring_kernel<<<dim3(frames.count, blocks_for(matrix.bins, threads.y)), threads, 0, stream>>>(
      matrix, reinterpret_cast<float*>(frames.to), lost != nullptr);
}

}  // namespace headrace::cuda

#include <algorithm>
#include <array>
#include "stages/pixel/thread_tile.cuh"
#include "stages/spectrum/segments.hpp"

namespace headrace::cuda {
namespace {

constexpr std::uint32_t kAtOnce = 4;

/// Each segment is shared among `blocks_each` blocks.
__global__ void cut_kernel(const Segments segments, const float* window, const std::byte* from,
                           float* cut, std::uint32_t blocks_each) {
  using Numbers = ThreadTile<float, kAtOnce, 1>;
  const std::uint32_t shift = segments.complex ? 1 : 0;
  const std::uint32_t segment = blockIdx.x / blocks_each;
  const Numbers::Indices indices{blockIdx.x % blocks_each * kAtOnce * blockDim.x + threadIdx.x,
                                 blockDim.x, segments.size << shift};
  Numbers tile;
  tile.load(segments.from, from, segments.start_of(segment) << shift, indices);
  Numbers::for_each_number([&](std::uint32_t group, std::uint32_t) {
    if (indices[group] >= indices.end) return;
    cut[std::size_t{segment} * indices.end + indices[group]] =
        tile.numbers[group][0] * window[indices[group] >> shift];
  });
}

/// A block takes 32 bins of one spectrum, and its rows of threads share out the segments.
__global__ void power_kernel(const Segments segments, const float2* transformed, float* spectra,
                             std::uint32_t blocks_each) {
  __shared__ std::array<std::array<float, kWarp>, kWarp> parts;
  const std::size_t spectrum = blockIdx.x / blocks_each;
  const std::uint32_t bins = segments.bins();
  const std::uint32_t bin = blockIdx.x % blocks_each * kWarp + threadIdx.x;
  float sum = 0;
  float lost = 0;  // Kahan's correction, for long averages.
  if (bin < bins) {
    const float2* const first = transformed + spectrum * segments.averaged * bins + bin;
#pragma unroll 4
    for (std::size_t i = threadIdx.y; i < segments.averaged; i += blockDim.y) {
      const float2 value = first[i * bins];
      const float term = value.x * value.x + value.y * value.y - lost;
      const float next = sum + term;
      lost = isinf(next) ? 0 : next - sum - term;
      sum = next;
    }
  }
  parts[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y != 0 || bin >= bins) return;
  for (std::uint32_t row = 1; row < blockDim.y; ++row) sum += parts[row][threadIdx.x];
  encode(sum / static_cast<float>(segments.averaged), false,
         spectra[spectrum * bins + segments.output_index(bin)]);
}

}  // namespace

void cut_segments(const Segments& segments, const float* window, const Frames& frames, float* cut,
                  cudaStream_t stream) {
  const std::size_t numbers = std::size_t{segments.size} * (segments.complex ? 2 : 1);
  const unsigned threads =
      std::min(blocks_for(numbers, std::size_t{kAtOnce} * kWarp) * kWarp, +kThreads);
  const unsigned blocks_each = blocks_for(numbers, std::size_t{kAtOnce} * threads);
  cut_kernel<<<frames.count * segments.rows * segments.per_row * blocks_each, threads, 0, stream>>>(
      segments, window, frames.from, cut, blocks_each);
}

void average_power(const Segments& segments, const float* transformed, const Frames& frames,
                   cudaStream_t stream) {
  const unsigned blocks_each = blocks_for(segments.bins(), kWarp);
  const unsigned spectra = frames.count * segments.rows * (segments.per_row / segments.averaged);
  const dim3 threads(kWarp, std::min(blocks_for(segments.averaged, kAtOnce), +kWarp));
  power_kernel<<<spectra * blocks_each, threads, 0, stream>>>(
      segments, reinterpret_cast<const float2*>(transformed), reinterpret_cast<float*>(frames.to),
      blocks_each);
}

}  // namespace headrace::cuda

#include <algorithm>
#include <array>

#include "compute/cuda/copy.cuh"
#include "stages/pfb/filter_bank.hpp"

namespace headrace::cuda {
namespace {

constexpr std::uint32_t kFilterThreads = 128;
/// A thread filters one pair of numbers for this many consecutive spectra, some taps at a time, so
/// that most of what it loads is used several times.
constexpr std::uint32_t kSpectraEach = 16;
constexpr std::uint32_t kTapsAtOnce = 8;
constexpr std::uint32_t kWindow = kSpectraEach + kTapsAtOnce - 1;

/// `blocks_each` blocks of threads share the channels of one run of spectra.
__global__ void __launch_bounds__(kFilterThreads)
    filter_kernel(const __grid_constant__ FilterBank bank, const Frames frames, float2* filtered,
                  std::uint32_t blocks_each, std::uint32_t runs) {
  __shared__ std::array<const std::byte*, FilterBank::kMaxTaps + kSpectraEach> inputs;
  __shared__ std::array<float2*, kSpectraEach> outputs;
  const std::uint32_t spectra = frames.count * bank.blocks;
  const std::uint32_t row = blockIdx.x / blocks_each / runs;
  const std::uint32_t first = blockIdx.x / blocks_each % runs * kSpectraEach;
  const std::uint32_t pair = blockIdx.x % blocks_each * blockDim.x + threadIdx.x;
  for (std::uint32_t i = threadIdx.x; i < bank.taps + kWindow && i < inputs.size(); i += blockDim.x)
    inputs[i] = bank.block_at(frames.from, row, std::min(first + i, spectra + bank.taps - 2));
  if (threadIdx.x < kSpectraEach)
    outputs[threadIdx.x] = filtered + bank.place_of(row, first + threadIdx.x) * bank.channels;
  __syncthreads();
  if (pair >= bank.channels) return;

  std::array<float2, kSpectraEach> sums{};
  for (std::uint32_t tap = 0; tap < bank.taps; tap += kTapsAtOnce) {
    std::array<float2, kWindow> window;
    with_type(bank.from.dtype, [&]<typename T>(T) {
#pragma unroll
      for (std::uint32_t i = 0; i < kWindow; ++i) {
        const Pack<T, 2> numbers = reinterpret_cast<const Pack<T, 2>*>(inputs[tap + i])[pair];
        decode(numbers.lanes[0], bank.from.marks, window[i].x);
        decode(numbers.lanes[1], bank.from.marks, window[i].y);
      }
    });
#pragma unroll
    for (std::uint32_t i = 0; i < kTapsAtOnce; ++i) {
      if (tap + i >= bank.taps) break;
      const float2 weight =
          reinterpret_cast<const float2*>(bank.weights)[(tap + i) * bank.channels + pair];
#pragma unroll
      for (std::uint32_t spectrum = 0; spectrum < kSpectraEach; ++spectrum) {
        sums[spectrum].x = fmaf(weight.x, window[spectrum + i].x, sums[spectrum].x);
        sums[spectrum].y = fmaf(weight.y, window[spectrum + i].y, sums[spectrum].y);
      }
    }
  }
#pragma unroll
  for (std::uint32_t spectrum = 0; spectrum < kSpectraEach; ++spectrum) {
    if (first + spectrum < spectra) outputs[spectrum][pair] = sums[spectrum];
  }
}

__global__ void history_kernel(const __grid_constant__ FilterBank bank, const Frames frames) {
  const std::uint32_t kept = bank.taps - 1;
  copy_together(
      bank.block_at(frames.from, blockIdx.x / kept, frames.count * bank.blocks + blockIdx.x % kept),
      bank.next_history + blockIdx.x * bank.block_bytes(), bank.block_bytes(),
      blockIdx.y * kThreads + threadIdx.x, gridDim.y * kThreads);
}

constexpr std::uint32_t kChannelsEach = 4;

__global__ void channel_kernel(const __grid_constant__ FilterBank bank,
                               const FilterBank::Complex* transformed, std::byte* output,
                               std::uint32_t count) {
  const std::uint32_t first = blockIdx.x * kThreads * kChannelsEach + threadIdx.x;
  std::array<FilterBank::Complex, kChannelsEach> values;
#pragma unroll
  for (std::uint32_t i = 0; i < kChannelsEach; ++i) {
    const std::uint32_t index = std::min(first + i * kThreads, count - 1);
    const std::uint32_t channel = index % bank.channels;
    values[i] = bank.channel_of(
        channel, [&](std::uint32_t bin) { return transformed[index - channel + bin]; });
  }
#pragma unroll
  for (std::uint32_t i = 0; i < kChannelsEach; ++i) {
    if (first + i * kThreads < count) bank.store(values[i], output, first + i * kThreads);
  }
}

}  // namespace

void filter_blocks(const FilterBank& bank, const Frames& frames, float* filtered,
                   cudaStream_t stream) {
  const unsigned threads = std::min(blocks_for(bank.channels, kWarp) * kWarp, +kFilterThreads);
  const unsigned blocks_each = blocks_for(bank.channels, threads);
  const unsigned runs = blocks_for(std::size_t{frames.count} * bank.blocks, kSpectraEach);
  filter_kernel<<<bank.rows * runs * blocks_each, threads, 0, stream>>>(
      bank, frames, reinterpret_cast<float2*>(filtered), blocks_each, runs);
  if (bank.taps == 1) return;
  const dim3 blocks(bank.rows * (bank.taps - 1),
                    blocks_for(bank.block_bytes(), std::size_t{kThreads} * kVector * 4));
  history_kernel<<<blocks, kThreads, 0, stream>>>(bank, frames);
}

void write_channels(const FilterBank& bank, const float* transformed, const Frames& frames,
                    cudaStream_t stream) {
  const std::uint32_t count = frames.count * bank.rows * bank.blocks * bank.channels;
  channel_kernel<<<blocks_for(count, std::size_t{kThreads} * kChannelsEach), kThreads, 0, stream>>>(
      bank, reinterpret_cast<const FilterBank::Complex*>(transformed), frames.to, count);
}

}  // namespace headrace::cuda

#include "compute/cuda/copy.cuh"
#include "pattern/cuda/kernels.hpp"

namespace headrace::cuda {
namespace {

constexpr std::uint32_t kPairsPerBlock = 8 * kThreads;

/// Calls `function` with the index of each of the thread's pairs of words, and their stamps.
template <typename Function>
__device__ void each_pair(const StampedFrames& frames, Function function) {
  const std::uint32_t pairs = frames.words / 2;
  const std::uint64_t first = frames.first_word(blockIdx.x);
#pragma unroll 4
  for (std::size_t i = blockIdx.y * kThreads + threadIdx.x; i < pairs;
       i += std::size_t{gridDim.y} * kThreads)
    function(std::size_t{blockIdx.x} * pairs + i, ulonglong2{first + 2 * i, first + 2 * i + 1});
}

__global__ void write_stamps_kernel(const StampedFrames frames, ulonglong2* data) {
  each_pair(frames, [&](std::size_t at, ulonglong2 stamps) { data[at] = stamps; });
}

__global__ void check_stamps_kernel(const StampedFrames frames, const ulonglong2* data,
                                    std::uint32_t* faults) {
  bool wrong = false;
  each_pair(frames, [&](std::size_t at, ulonglong2 stamps) {
    const ulonglong2 found = data[at];
    wrong |= found.x != stamps.x || found.y != stamps.y;
  });
  if (wrong) *faults = 1;
}

dim3 blocks_for_stamps(const StampedFrames& frames) {
  return {frames.count, blocks_for(frames.words / 2, kPairsPerBlock)};
}

}  // namespace

cudaError_t write_stamps(const StampedFrames& frames, std::byte* data, cudaStream_t stream) {
  write_stamps_kernel<<<blocks_for_stamps(frames), kThreads, 0, stream>>>(
      frames, reinterpret_cast<ulonglong2*>(data));
  return cudaGetLastError();
}

cudaError_t check_stamps(const StampedFrames& frames, const std::byte* data, std::uint32_t* faults,
                         cudaStream_t stream) {
  check_stamps_kernel<<<blocks_for_stamps(frames), kThreads, 0, stream>>>(
      frames, reinterpret_cast<const ulonglong2*>(data), faults);
  return cudaGetLastError();
}

}  // namespace headrace::cuda

#include <bit>

#include "compute/cuda/copy.cuh"
#include "compute/cuda/stage_kernels.hpp"

namespace headrace::cuda {
namespace {

constexpr std::size_t kBytesPerBlock = std::size_t{4} * kThreads * kVector;
constexpr unsigned kMaxBlocksEach = 1024;

template <typename T>
using List = std::array<T, kLongestList>;

__global__ void copy_kernel(const __grid_constant__ List<Copy> copies) {
  const Copy& one = copies[blockIdx.y];
  copy_together(one.from, one.to, one.size, blockIdx.x * kThreads + threadIdx.x,
                gridDim.x * kThreads);
}

__global__ void fill_kernel(const __grid_constant__ List<Stretch> stretches, std::uint64_t bits,
                            std::size_t width) {
  const Stretch& one = stretches[blockIdx.y];
  const std::size_t step = std::size_t{gridDim.x} * kThreads;
  for (std::size_t i = blockIdx.x * kThreads + threadIdx.x; i < one.size; i += step) {
    one.at[i] = static_cast<std::byte>(bits >> (8 * (i & (width - 1))));
  }
}

template <typename T>
List<T> list_of(std::span<const T> entries) {
  List<T> list{};
  std::copy(entries.begin(), entries.end(), list.begin());
  return list;
}

template <typename T>
dim3 blocks_of(std::span<const T> entries) {
  std::size_t longest = 0;
  for (const T& entry : entries) longest = std::max<std::size_t>(longest, entry.size);
  return {std::min(blocks_for(longest, kBytesPerBlock), kMaxBlocksEach),
          static_cast<unsigned>(entries.size())};
}

/// 2^`lane_bits` threads share each row.
__global__ void crop_kernel(const __grid_constant__ Box box, const Frames frames,
                            std::uint32_t lane_bits) {
  const std::uint32_t thread = blockIdx.x * kThreads + threadIdx.x;
  const std::uint32_t row = thread >> lane_bits;
  if (row >= box.rows) return;
  const std::uint32_t lanes = 1U << lane_bits;
  const std::uint32_t start = box.start_of(row);
  for (std::size_t frame = blockIdx.y; frame < frames.count; frame += gridDim.y) {
    copy_together(frames.from + frame * box.frame_bytes + start,
                  frames.to + (frame * box.rows + row) * box.row_bytes, box.row_bytes,
                  thread & (lanes - 1), lanes);
  }
}

}  // namespace

cudaError_t copy(std::span<const Copy> copies, cudaStream_t stream) {
  copy_kernel<<<blocks_of(copies), kThreads, 0, stream>>>(list_of(copies));
  return cudaGetLastError();
}

cudaError_t fill(std::span<const Stretch> stretches, std::uint64_t bits, std::size_t width,
                 cudaStream_t stream) {
  fill_kernel<<<blocks_of(stretches), kThreads, 0, stream>>>(list_of(stretches), bits, width);
  return cudaGetLastError();
}

cudaError_t crop(const Box& box, const Frames& frames, cudaStream_t stream) {
  const std::uint32_t lane_bits = std::bit_width(box.row_bytes / (4 * kVector));
  const dim3 blocks(blocks_for(std::size_t{box.rows} << lane_bits, kThreads),
                    std::min(frames.count, 0xffffU));
  crop_kernel<<<blocks, kThreads, 0, stream>>>(box, frames, lane_bits);
  return cudaGetLastError();
}

}  // namespace headrace::cuda

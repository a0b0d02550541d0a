#include <algorithm>
#include <array>

#include "compute/cuda/copy.cuh"
#include "compute/cuda/kernels.hpp"

namespace headrace::cuda {
namespace {

constexpr std::size_t kBytesPerBlock = std::size_t{4} * kThreads * kVector;
constexpr unsigned kMaxBlocksEach = 1024;

template <typename T>
using List = std::array<T, kMaxListEntries>;

__global__ void copy_kernel(const __grid_constant__ List<Copy> copies) {
  const Copy& one = copies[blockIdx.y];
  copy_together(one.from, one.to, one.size, blockIdx.x * kThreads + threadIdx.x,
                gridDim.x * kThreads);
}

__global__ void fill_kernel(const __grid_constant__ List<std::span<std::byte>> ranges,
                            std::uint64_t bits, std::size_t width) {
  const std::span<std::byte>& one = ranges[blockIdx.y];
  const std::size_t step = std::size_t{gridDim.x} * kThreads;
  for (std::size_t i = blockIdx.x * kThreads + threadIdx.x; i < one.size(); i += step) {
    one.data()[i] = static_cast<std::byte>(bits >> (8 * (i & (width - 1))));
  }
}

template <typename T>
List<T> list_of(std::span<const T> entries) {
  List<T> list{};
  std::copy(entries.begin(), entries.end(), list.begin());
  return list;
}

std::size_t bytes_of(const Copy& copy) { return copy.size; }
std::size_t bytes_of(std::span<std::byte> range) { return range.size(); }

template <typename T>
dim3 blocks_of(std::span<const T> entries) {
  std::size_t longest = 0;
  for (const T& entry : entries) longest = std::max<std::size_t>(longest, bytes_of(entry));
  return {std::min(blocks_for(longest, kBytesPerBlock), kMaxBlocksEach),
          static_cast<unsigned>(entries.size())};
}

}  // namespace

cudaError_t copy(std::span<const Copy> copies, cudaStream_t stream) {
  copy_kernel<<<blocks_of(copies), kThreads, 0, stream>>>(list_of(copies));
  return cudaGetLastError();
}

cudaError_t fill(std::span<const std::span<std::byte>> ranges, std::uint64_t bits,
                 std::size_t width, cudaStream_t stream) {
  fill_kernel<<<blocks_of(ranges), kThreads, 0, stream>>>(list_of(ranges), bits, width);
  return cudaGetLastError();
}

}  // namespace headrace::cuda

#include <algorithm>

#include "compute/cuda/copy.cuh"
#include "compute/cuda/kernels.hpp"

namespace headrace::cuda {
namespace {

/// The list is in host memory, so the block fetches its entry across PCIe only once.
__device__ Move own_move(const Move* moves) {
  __shared__ std::array<std::uint64_t, sizeof(Move) / 8> words;
  if (threadIdx.x < words.size())
    words[threadIdx.x] = reinterpret_cast<const std::uint64_t*>(moves + blockIdx.x)[threadIdx.x];
  __syncthreads();
  Move move;
  memcpy(&move, &words, sizeof move);
  return move;
}

__global__ void place_kernel(const Move* moves) {
  const Move move = own_move(moves);
  const std::uint32_t lanes = move.count == 1 ? blockDim.x : move.size > 256 ? kWarp : kWarp / 2;
  for (std::size_t i = threadIdx.x / lanes; i < move.count; i += blockDim.x / lanes) {
    copy_together(move.from + i * move.stride, move.to + i * move.size, move.size,
                  threadIdx.x % lanes, lanes);
  }
}

template <typename T>
__global__ void finish_kernel(const Move* moves, const __grid_constant__ Transform transform) {
  const Move move = own_move(moves);
  const std::uint32_t first = blockIdx.y * blockDim.x + threadIdx.x;
  const std::uint32_t stride = gridDim.y * blockDim.x;
  const bool aligned = reinterpret_cast<std::uintptr_t>(move.to) % kVector == 0;
  const std::uint32_t vectors = aligned ? move.size / kVector : 0;
  constexpr std::uint32_t kLanes = kVector / sizeof(T);
  for (std::uint32_t i = first; i < vectors; i += stride) {
    uint4 vector = reinterpret_cast<const uint4*>(move.from)[i];
    std::array<T, kLanes> lanes;
    memcpy(&lanes, &vector, kVector);
    transform.apply_to(lanes);
    memcpy(&vector, &lanes, kVector);
    reinterpret_cast<uint4*>(move.to)[i] = vector;
  }
  for (std::uint32_t i = vectors * kLanes + first; i < move.size / sizeof(T); i += stride) {
    reinterpret_cast<T*>(move.to)[i] = transform(reinterpret_cast<const T*>(move.from)[i]);
  }
}

__global__ void zero_kernel(const Move* moves) {
  const Move move = own_move(moves);
  for (std::uint32_t i = threadIdx.x; i < move.size; i += blockDim.x) move.to[i] = std::byte{};
}

}  // namespace

cudaError_t place(std::span<const Move> moves, std::size_t mean_size, cudaStream_t stream) {
  const auto threads = static_cast<unsigned>(
      std::clamp<std::size_t>(mean_size / kVector / 2 / kWarp * kWarp, kWarp, kThreads));
  place_kernel<<<static_cast<unsigned>(moves.size()), threads, 0, stream>>>(moves.data());
  return cudaGetLastError();
}

cudaError_t finish(std::span<const Move> moves, std::uint32_t mean_size, const Transform& transform,
                   cudaStream_t stream) {
  constexpr std::uint32_t kBytesPerBlock = 4 * kThreads * kVector;
  const dim3 blocks(static_cast<unsigned>(moves.size()),
                    std::clamp(mean_size / kBytesPerBlock, 1U, 1024U));
  transform.visit([&](auto type) {
    finish_kernel<decltype(type)><<<blocks, kThreads, 0, stream>>>(moves.data(), transform);
  });
  return cudaGetLastError();
}

cudaError_t zero(std::span<const Move> moves, cudaStream_t stream) {
  zero_kernel<<<static_cast<unsigned>(moves.size()), 1024, 0, stream>>>(moves.data());
  return cudaGetLastError();
}

}  // namespace headrace::cuda

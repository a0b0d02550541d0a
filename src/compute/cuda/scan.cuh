#pragma once

#include <array>
#include <cstdint>

#include "compute/cuda/copy.cuh"

namespace headrace::cuda {

inline constexpr std::uint32_t kWholeWarp = ~0U;

struct Scan {
  std::uint32_t before;
  std::uint32_t total;
};

/// An exclusive prefix sum over the block. Every thread of the block must call it.
__device__ inline Scan scan(std::uint32_t own) {
  __shared__ std::array<std::uint32_t, kThreads / kWarp> of_warps;
  const std::uint32_t lane = threadIdx.x % kWarp;
  std::uint32_t through = own;
  for (std::uint32_t reach = 1; reach < kWarp; reach *= 2) {
    const std::uint32_t earlier = __shfl_up_sync(kWholeWarp, through, reach);
    if (lane >= reach) through += earlier;
  }
  if (lane == kWarp - 1) of_warps[threadIdx.x / kWarp] = through;
  __syncthreads();
  Scan result{through - own, 0};
  for (std::uint32_t warp = 0; warp < of_warps.size(); ++warp) {
    if (warp < threadIdx.x / kWarp) result.before += of_warps[warp];
    result.total += of_warps[warp];
  }
  __syncthreads();
  return result;
}

}  // namespace headrace::cuda

#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "core/fail.hpp"

namespace headrace::gpu {

inline void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  // Clears the error, which the next launch on this thread would otherwise report.
  cudaGetLastError();
  fail("CUDA failed while {}: {}", doing, cudaGetErrorString(status));
}

}  // namespace headrace::gpu

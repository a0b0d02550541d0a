#pragma once

/// Marks a function that kernels call too.
#ifdef __CUDACC__
#define HEADRACE_PORTABLE __host__ __device__
#else
#define HEADRACE_PORTABLE
#endif

namespace headrace {

/// std::clamp takes references, which kernels cannot have to the host's constants.
template <typename T>
HEADRACE_PORTABLE T clamp(T value, T least, T most) {
  const T raised = value > least ? value : least;
  return raised < most ? raised : most;
}

}  // namespace headrace

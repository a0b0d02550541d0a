#pragma once

/// Marks a function that kernels call too.
#ifdef __CUDACC__
#define HEADRACE_PORTABLE __host__ __device__
#else
#define HEADRACE_PORTABLE
#endif

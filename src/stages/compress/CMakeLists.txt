add_sources(headrace_relay_objects
  compress.cpp
  compress_loops.cpp
  CUDA
    compress_kernels.cu
)

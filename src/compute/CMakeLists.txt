add_sources(headrace_relay_objects
  operations.cpp
  pixel_map.cpp
  transform.cpp
  work.cpp
  cpu/cpu_backend.cpp
  cpu/cpu_processor.cpp
  cpu/spectrometer.cpp
  CUDA
    cuda/bin_kernels.cu
    cuda/cuda_backend.cpp
    cuda/cuda_gather.cpp
    cuda/cuda_processor.cpp
    cuda/cufft_plan.cpp
    cuda/frame_kernels.cu
    cuda/move_kernels.cu
    cuda/pixel_kernels.cu
    cuda/select_kernels.cu
    cuda/spectrum_kernels.cu
  WITHOUT_CUDA
    cuda_absent.cpp
)
# Highway includes this file again for each instruction set.
add_sources(headrace_relay_objects SEPARATE cpu/apply.cpp)
add_vectorised_sources(headrace_relay_objects cpu/fft.cpp cpu/loops.cpp)

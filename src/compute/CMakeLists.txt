add_sources(headrace_relay_objects
  transform.cpp
  work.cpp
  cpu/cpu_backend.cpp
  cpu/cpu_processor.cpp
  CUDA
    cuda/cuda_backend.cpp
    cuda/cuda_gather.cpp
    cuda/cuda_processor.cpp
    cuda/frame_kernels.cu
    cuda/move_kernels.cu
  WITHOUT_CUDA
    cuda_absent.cpp
)
add_vectorised_sources(headrace_relay_objects cpu/apply.cpp)

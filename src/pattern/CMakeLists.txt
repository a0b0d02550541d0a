add_sources(headrace_relay_objects
  head_writer.cpp
  pattern.cpp
  pattern_packets.cpp
  signal.cpp
  verifier.cpp
  SEPARATE
    stamp_loops.cpp
  CUDA
    cuda/cuda_checker.cpp
    cuda/pattern_kernel.cu
    cuda/stamp_kernels.cu
  WITHOUT_CUDA
    cuda_absent.cpp
)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(stamp_loops.cpp TARGET_DIRECTORY headrace_relay_objects PROPERTIES COMPILE_OPTIONS -mprfchw)
endif()

set(rooms core machine memory source layout presets assemble compute compute/cpu pattern send transport record pipeline inspect doctor)
list(TRANSFORM rooms APPEND /*.cpp)
file(GLOB sources CONFIGURE_DEPENDS ${rooms})
list(FILTER sources EXCLUDE REGEX "memory/gpu_[a-z]+.cpp$")

add_library(headrace STATIC ${sources})
add_library(headrace::headrace ALIAS headrace)
target_compile_features(headrace PUBLIC cxx_std_20)
target_include_directories(headrace PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE .)
target_link_libraries(headrace PRIVATE
  Threads::Threads fmt::fmt nlohmann_json::nlohmann_json ucx highway isal yaml openssl topology ${CMAKE_DL_LIBS})

if(HEADRACE_CUDA)
  target_sources(headrace PRIVATE
    memory/gpu_cuda.cpp
    compute/cuda/cuda_backend.cpp
    compute/cuda/cuda_checker.cpp
    compute/cuda/cuda_gather.cpp
    compute/cuda/frame_kernels.cu
    compute/cuda/pattern_kernel.cu)
  target_compile_options(headrace PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-lineinfo;-Xfatbin=-compress-all>")
  target_link_libraries(headrace PRIVATE CUDA::cudart_static)
else()
  target_sources(headrace PRIVATE memory/gpu_absent.cpp compute/cuda/absent.cpp)
endif()

compile_by_folder(headrace)

# The private headers, for the command and the tests.
add_library(headrace_internal INTERFACE)
target_include_directories(headrace_internal INTERFACE .)
target_link_libraries(headrace_internal INTERFACE headrace fmt::fmt nlohmann_json::nlohmann_json)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(headrace_cli ${cli_sources})
set_target_properties(headrace_cli PROPERTIES OUTPUT_NAME headrace)
target_compile_definitions(headrace_cli PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(headrace_cli PRIVATE headrace_internal CLI11::CLI11)
compile_by_folder(headrace_cli)

# The program loads it only for a pipeline that needs it.
if(daqiri_FOUND)
  add_library(headrace_daqiri MODULE daqiri/module.cpp)
  set_target_properties(headrace_daqiri PROPERTIES
    CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  target_include_directories(headrace_daqiri PRIVATE . ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(headrace_daqiri PRIVATE daqiri::daqiri)
  add_dependencies(headrace_cli headrace_daqiri)
else()
  file(REMOVE ${PROJECT_BINARY_DIR}/lib/libheadrace_daqiri.so)
endif()

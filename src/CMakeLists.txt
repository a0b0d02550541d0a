set(rooms core machine memory setting source layout presets assemble compute compute/cpu arrays stages
  pattern send transport record monitor pipeline inspect doctor bench)
list(TRANSFORM rooms APPEND /*.cpp)
file(GLOB sources CONFIGURE_DEPENDS ${rooms})
list(FILTER sources EXCLUDE REGEX "(memory/gpu|arrays/hdf5|record/hdf5|compute/cuda)_[a-z]+.cpp$")

add_library(headrace ${sources})
set_target_properties(headrace PROPERTIES DEFINE_SYMBOL "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# As a shared library, it calls its own functions directly.
target_link_options(headrace PRIVATE -Wl,-Bsymbolic-functions)
add_library(headrace::headrace ALIAS headrace)
target_compile_features(headrace PUBLIC cxx_std_20)
target_include_directories(headrace PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})

# Makes `header`, in which `constant` is the text of `file`.
function(embed file header constant)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  file(CONFIGURE OUTPUT ${header} @ONLY CONTENT "inline constexpr const char* ${constant} = R\"embedded(@text@)embedded\";\n")
endfunction()
embed(${PROJECT_SOURCE_DIR}/bench/spead2_receiver.py bench/spead2_receiver.hpp kSpead2Receiver)
embed(${CMAKE_CURRENT_SOURCE_DIR}/monitor/page.html monitor/page_html.hpp kPageHtml)
embed(${CMAKE_CURRENT_SOURCE_DIR}/monitor/page.js monitor/page_js.hpp kPageScript)

target_link_libraries(headrace PRIVATE
  Threads::Threads fmt::fmt nlohmann_json::nlohmann_json ucx highway isal yaml openssl topology http ${CMAKE_DL_LIBS})

if(HEADRACE_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS compute/cuda/*.cpp compute/cuda/*.cu)
  target_sources(headrace PRIVATE memory/gpu_cuda.cpp ${cuda_sources})
  target_compile_options(headrace PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all;-fmad=false>")
  target_compile_definitions(headrace PRIVATE HEADRACE_WITH_NVTX)
  target_link_libraries(headrace PRIVATE CUDA::cudart_static)
else()
  target_sources(headrace PRIVATE memory/gpu_absent.cpp compute/cuda_absent.cpp)
endif()

if(HEADRACE_HDF5)
  target_sources(headrace PRIVATE arrays/hdf5_reader.cpp record/hdf5_disk.cpp record/hdf5_file.cpp)
  target_link_libraries(headrace PRIVATE hdf5)
else()
  target_sources(headrace PRIVATE arrays/hdf5_absent.cpp record/hdf5_absent.cpp)
endif()

# The compiler vectorises these. Like the kernels, they fuse no multiply-add unasked, so that both
# give the same bits.
if(NOT HEADRACE_SANITIZE)
  set(vectorise -O3 -fno-math-errno -fno-trapping-math)
endif()
set_source_files_properties(compute/cpu/loops.cpp compute/cpu/fft.cpp PROPERTIES
  COMPILE_OPTIONS "${vectorise};-fopenmp-simd;-ffp-contract=off")

# It answers a few requests a second, and optimising cpp-httplib would double its time to compile.
set_source_files_properties(monitor/http_server.cpp PROPERTIES COMPILE_OPTIONS -Og)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(pattern/stamp_loops.cpp PROPERTIES COMPILE_OPTIONS -mprfchw)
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

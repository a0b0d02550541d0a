# The modules that need neither UCX nor CUDA, with their tests. LIBRARIES holds arm64's packages.
cmake_minimum_required(VERSION 3.25)
project(modules CXX)
set(CMAKE_CXX_STANDARD 20)
set(root ${PROJECT_SOURCE_DIR}/../../..)
include(${root}/cmake/add_sources.cmake)

add_compile_definitions(FMT_HEADER_ONLY)
# These folders also refer to others, from code that these tests never reach.
add_compile_options(-O1 -ffunction-sections -fdata-sections)
add_link_options(-Wl,--gc-sections)
include_directories(${root}/include ${root}/src ${LIBRARIES}/include ${LIBRARIES}/include/aarch64-linux-gnu)
link_directories(${LIBRARIES}/lib/aarch64-linux-gnu)

# The folders' own lists of sources add to targets of these names.
set(objects headrace_client_objects headrace_relay_objects)
foreach(target ${objects})
  add_library(${target} OBJECT)
endforeach()
foreach(folder core codec memory yaml layout presets assemble compute arrays stages pattern engine)
  add_subdirectory(${root}/src/${folder} ${folder})
endforeach()

add_executable(modules)
file(GLOB packet ${root}/src/source/packet/*.cpp)
add_sources(modules ${packet} ${root}/src/source/arrival_clock.cpp ${root}/src/machine/cores.cpp ${root}/src/machine/network.cpp)
set(tests assembler assembler_property backend bslz4 layout presets queue_feed units)
list(TRANSFORM tests REPLACE "(.+)" "${root}/tests/unit/\\1_test.cpp")
add_sources(modules ${tests} ${root}/tests/unit/stream_gate.cpp)
set_target_properties(${objects} modules PROPERTIES UNITY_BUILD ON)
target_link_libraries(modules PRIVATE ${objects} hwy isal lz4 yaml-cpp gmock gtest_main gtest)

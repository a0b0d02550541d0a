# The modules that need neither UCX nor CUDA, with their tests. LIBRARIES holds arm64's packages.
cmake_minimum_required(VERSION 3.25)
project(modules CXX)
set(CMAKE_CXX_STANDARD 20)
set(root ${PROJECT_SOURCE_DIR}/../../..)
include(${root}/cmake/add_sources.cmake)

add_compile_definitions(FMT_HEADER_ONLY)
add_compile_options(-O1)
include_directories(${root}/include ${root}/src ${LIBRARIES}/include)
link_directories(${LIBRARIES}/lib/aarch64-linux-gnu)

# The folders' own lists of sources add to targets of these names.
set(objects headrace_client_objects headrace_relay_objects)
foreach(target ${objects})
  add_library(${target} OBJECT)
endforeach()
foreach(folder core memory yaml layout presets assemble compute arrays stages pattern source record engine)
  add_subdirectory(${root}/src/${folder} ${folder})
endforeach()

add_executable(modules)
file(GLOB send ${root}/src/tools/send/*.cpp)
add_sources(modules ${send} ${root}/src/machine/cores.cpp ${root}/src/machine/network.cpp)
set(tests assembler assembler_property backend layout presets queue_feed units)
list(TRANSFORM tests REPLACE "(.+)" "${root}/tests/unit/\\1_test.cpp")
add_sources(modules ${tests})
set_target_properties(${objects} modules PROPERTIES UNITY_BUILD ON)
target_link_libraries(modules PRIVATE ${objects} hwy isal yaml-cpp gmock gtest_main gtest)

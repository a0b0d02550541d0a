# libFuzzer targets, over the rooms that read what others wrote. It needs clang.
cmake_minimum_required(VERSION 3.25)
project(fuzz CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(root ${PROJECT_SOURCE_DIR}/../..)
find_package(fmt REQUIRED)

add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)

set(files core/* setting/* layout/* presets/* assemble/* arrays/npy_reader arrays/raw_reader
  arrays/stored_array arrays/hdf5_absent compute/transform compute/cpu/apply
  source/byte_stream source/capture_file source/capture_datagrams source/defragmenter source/dissect
  source/sieve pipeline/layout_config pipeline/preset_config transport/protocol)
list(TRANSFORM files REPLACE "(.+)" "${root}/src/\\1.cpp")
file(GLOB sources CONFIGURE_DEPENDS ${files})
add_library(rooms STATIC ${sources})
include(${root}/cmake/compile_by_folder.cmake)
set_target_properties(rooms PROPERTIES UNITY_BUILD ON)
compile_by_folder(rooms)
target_include_directories(rooms PUBLIC ${root}/include ${root}/src)
target_link_libraries(rooms PUBLIC fmt::fmt hwy isal yaml-cpp)
target_link_directories(rooms PUBLIC ${CMAKE_PREFIX_PATH}/lib)

foreach(target capture layout npy packets protocol)
  add_executable(${target} ${target}.cpp)
  target_link_libraries(${target} PRIVATE rooms)
endforeach()

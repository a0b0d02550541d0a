# libFuzzer targets for the code that reads what others wrote. It needs clang.
cmake_minimum_required(VERSION 3.25)
project(fuzz CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(root ${PROJECT_SOURCE_DIR}/../..)
find_package(fmt REQUIRED)
include(${root}/cmake/add_sources.cmake)

add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)
include_directories(${root}/include ${root}/src)
link_directories(${CMAKE_PREFIX_PATH}/lib)
link_libraries(fmt::fmt cbor crypto hwy isal lz4 yaml-cpp)

# The folders' own lists of sources add to targets of these names.
foreach(target headrace_client_objects headrace_relay_objects)
  add_library(${target} OBJECT)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
endforeach()
foreach(folder core codec yaml layout presets assemble arrays)
  add_subdirectory(${root}/src/${folder} src/${folder})
endforeach()
set(files
  compute/transform.cpp
  config/assembly_rules.cpp
  config/clock_config.cpp
  config/field_config.cpp
  config/framing_config.cpp
  config/layout_config.cpp
  record/kept_by_stage.cpp
  record/locked_file.cpp
  record/metadata_file.cpp
  record/metadata_reader.cpp
  record/recorded_stream.cpp
  source/capture/byte_stream.cpp
  source/capture/capture_datagrams.cpp
  source/capture/capture_file.cpp
  source/packet/defragmenter.cpp
  source/packet/dissect.cpp
  source/packet/packet_selector.cpp
  transport/wire/meta.cpp
  transport/wire/protocol.cpp
)
list(TRANSFORM files PREPEND ${root}/src/)
add_sources(headrace_relay_objects ${files} SEPARATE ${root}/src/compute/cpu/apply.cpp)
add_sources(headrace_relay_objects
  ${root}/src/control/control_folder.cpp
  ${root}/src/control/control_json.cpp
  ${root}/src/control/request_guard.cpp
  ${root}/src/monitor/http_message.cpp
  ${root}/src/record/stored_event.cpp
  ${root}/src/transport/wire/token.cpp
)

foreach(target bslz4 capture control edf framing gvsp_blocks layout metadata_lines npy packets protocol radio sensor_bridge spead_descriptors)
  add_executable(${target} ${target}.cpp)
  target_link_libraries(${target} PRIVATE headrace_client_objects headrace_relay_objects)
endforeach()

set(files cbor_item cbor_writer format frame_format message series_encoder series_tracker start_fields)
list(TRANSFORM files REPLACE ".+" ${root}/src/stream2/\\0.cpp)
add_executable(stream2 stream2.cpp)
add_sources(stream2 ${files} ${root}/src/record/detector_start.cpp ${root}/src/memory/gpu_absent.cpp)
set_target_properties(stream2 PROPERTIES UNITY_BUILD ON)
target_link_libraries(stream2 PRIVATE headrace_client_objects headrace_relay_objects)

set(files sample_frames sample_layout sigmf_description tar)
list(TRANSFORM files REPLACE ".+" ${root}/src/record/sigmf/\\0.cpp)
add_executable(sigmf sigmf.cpp)
add_sources(sigmf ${files})
set_target_properties(sigmf PROPERTIES UNITY_BUILD ON)
target_link_libraries(sigmf PRIVATE headrace_client_objects headrace_relay_objects)

find_package(GTest REQUIRED)

add_executable(headrace_tests)
# The tests include private classes, whose members are hidden.
set_target_properties(headrace_tests PROPERTIES CXX_VISIBILITY_PRESET hidden)
# The bundle has a size limit, so its preset compiles the tests for size.
target_compile_options(headrace_tests PRIVATE ${HEADRACE_TEST_OPTIONS})
add_sources(headrace_tests
  unit/arrival_test.cpp
  unit/assembler_counted_test.cpp
  unit/assembler_first_frame_test.cpp
  unit/assembler_ports_test.cpp
  unit/assembler_property_test.cpp
  unit/assembler_runs_test.cpp
  unit/assembler_senders_test.cpp
  unit/assembler_test.cpp
  unit/backend_test.cpp
  unit/coalesce_test.cpp
  unit/coalesced_counts_test.cpp
  unit/daqiri_buffers_test.cpp
  unit/head_writer_test.cpp
  unit/host_memory_test.cpp
  unit/layout_test.cpp
  unit/main.cpp
  unit/memory_test.cpp
  unit/path_test.cpp
  unit/polling_test.cpp
  unit/presets_test.cpp
  unit/protocol_test.cpp
  unit/queue_feed_test.cpp
  unit/ring_block_test.cpp
  unit/stream_gate.cpp
  unit/thread_pool_test.cpp
  unit/udp_feed_test.cpp
  unit/units_test.cpp
  unit/usable_memory_test.cpp
  unit/whole_frames_test.cpp
)
add_sources(headrace_tests
  unit/admission_test.cpp
  unit/data_connections_test.cpp
  unit/delivery_test.cpp
  unit/ending_test.cpp
  unit/groups_test.cpp
  unit/id_step_test.cpp
  unit/messages_test.cpp
  unit/peer.cpp
  unit/pool_copy_test.cpp
  unit/replies_test.cpp
)
add_sources(headrace_tests
  unit/batch_builder_test.cpp
  unit/chain_runner_test.cpp
  unit/diagnosis_test.cpp
  unit/own_stage_test.cpp
  unit/result_stage_test.cpp
  unit/results_property_test.cpp
)
add_sources(headrace_tests
  unit/joined_stream_test.cpp
  unit/matcher_test.cpp
)
add_sources(headrace_tests unit/bslz4_test.cpp unit/compress_test.cpp)
add_sources(headrace_tests unit/control_test.cpp)
add_sources(headrace_tests unit/event_test.cpp)
if(HEADRACE_STREAM2)
  add_sources(headrace_tests unit/stream2_test.cpp)
endif()
target_link_libraries(headrace_tests PRIVATE
  headrace_client_objects headrace_relay_objects ucx GTest::gtest GTest::gmock)
add_test(NAME unit COMMAND headrace_tests)

add_subdirectory(compat)

add_library(daqiri_stand_in MODULE system/daqiri_stand_in.cpp)
set_target_properties(daqiri_stand_in PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib UNITY_BUILD OFF)
target_include_directories(daqiri_stand_in PRIVATE ../src ../include)

add_library(slow_sum MODULE system/slow_sum.cpp)
set_target_properties(slow_sum PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib UNITY_BUILD OFF)
target_include_directories(slow_sum PRIVATE ../include)

if(HEADRACE_CUDA)
  add_library(nvtx_log MODULE system/nvtx_log.cpp)
  set_target_properties(nvtx_log PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib UNITY_BUILD OFF)
  target_link_libraries(nvtx_log PRIVATE CUDA::toolkit)
endif()

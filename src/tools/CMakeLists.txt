add_sources(headrace_tool_objects
  send/capture_player.cpp
  send/ethernet_sender.cpp
  send/faulty_wire.cpp
  send/pattern_player.cpp
  send/udp_sender.cpp
)
add_sources(headrace_tool_objects FOR_SIZE
  inspect/byte_count.cpp
  inspect/counters.cpp
  inspect/digits.cpp
  inspect/infer_layout.cpp
  inspect/oran.cpp
  inspect/payload_bounds.cpp
  inspect/ramp.cpp
  inspect/records.cpp
  inspect/rtp.cpp
  inspect/rtp_audio.cpp
  inspect/turns.cpp
  inspect/write_guess.cpp
)
add_sources(headrace_tool_objects FOR_SIZE
  inspect/choice.cpp
  inspect/describe.cpp
  inspect/doubts.cpp
  inspect/frame_log.cpp
  inspect/stream_finder.cpp
  inspect/survey.cpp
  inspect/trial.cpp
)
add_sources(headrace_tool_objects FOR_SIZE
  doctor/hardware_checks.cpp
  doctor/library_checks.cpp
  doctor/pipeline_checks.cpp
  doctor/relay_checks.cpp
  doctor/ucx_checks.cpp
  doctor/variable_checks.cpp
)
add_sources(headrace_tool_objects
  bench/bare_receivers.cpp
  bench/consumer.cpp
  bench/copy_baseline.cpp
  bench/latency_bench.cpp
  bench/lossless.cpp
  bench/packet_bench.cpp
  bench/pairing_bench.cpp
  bench/perftest.cpp
  bench/preset_bench.cpp
  bench/python_bench.cpp
  bench/result.cpp
  bench/running_relay.cpp
  bench/stage_bench.cpp
  bench/stage_cases.cpp
  bench/tcp_bench.cpp
  bench/transport_bench.cpp
  bench/veth.cpp
)
add_sources(headrace_tool_objects
  bench/plain_ucx.cpp
)
add_sources(headrace_tool_objects
  bench/cpu_bench.cpp
  bench/cpu_cases.cpp
)
add_sources(headrace_tool_objects
  bench/compress_bench.cpp
  bench/known_frames.cpp
)
add_subdirectory(pedestal)
embed(${PROJECT_SOURCE_DIR}/bench/spead2_receiver.py tools/bench/spead2_receiver.hpp kSpead2Receiver)

# The Python module has `run` too, for pipelines with a Python stage.
add_library(headrace_run_objects OBJECT)
add_sources(headrace_run_objects FOR_SIZE
  cli/hosted_run.cpp
  cli/run.cpp
  cli/service_manager.cpp
  cli/support.cpp
)
target_compile_definitions(headrace_run_objects PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(headrace_run_objects PUBLIC headrace_private PRIVATE ucx)

add_executable(headrace_cli)
add_sources(headrace_cli FOR_SIZE
  cli/bench.cpp
  cli/ctl.cpp
  cli/demo.cpp
  cli/doctor.cpp
  cli/inspect.cpp
  cli/pedestal.cpp
  cli/received_files.cpp
  cli/recv.cpp
  cli/send.cpp
  SEPARATE
    cli/main.cpp
)
set_target_properties(headrace_cli PROPERTIES OUTPUT_NAME headrace)
target_compile_definitions(headrace_cli PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(headrace_cli PRIVATE
  headrace_client_objects headrace_relay_objects headrace_tool_objects headrace_run_objects CLI11::CLI11)

add_sources(headrace_relay_objects
  arrival_clock.cpp
  decompressing_source.cpp
  interface_watch.cpp
  multicast.cpp
  network_checks.cpp
  nic_clock.cpp
  privileges.cpp
  source_table.cpp
  capture/byte_stream.cpp
  capture/capture_datagrams.cpp
  capture/capture_file.cpp
  capture/capture_source.cpp
  daqiri/daqiri_driver.cpp
  daqiri/daqiri_queue.cpp
  daqiri/daqiri_session.cpp
  daqiri/daqiri_source.cpp
  ethernet/ethernet_queue.cpp
  ethernet/ethernet_source.cpp
  ethernet/kernel_filter.cpp
  ethernet/packet_socket.cpp
  ethernet/ring_block.cpp
  ethernet/ring_socket.cpp
  generator/generator_feed.cpp
  generator/generator_source.cpp
  packet/defragmenter.cpp
  packet/dissect.cpp
  packet/filter_keys.cpp
  packet/packet_selector.cpp
  packet/queue_feed.cpp
  udp/arrival_order.cpp
  udp/socket_stamping.cpp
  udp/udp_feed.cpp
  udp/udp_reader.cpp
  udp/udp_socket.cpp
  udp/udp_source.cpp
)
add_sources(headrace_relay_objects
  xdp/bpf.cpp
  xdp/nic_facts.cpp
  xdp/xdp_attachment.cpp
  xdp/xdp_checks.cpp
  xdp/xdp_program.cpp
  xdp/xdp_queue.cpp
  xdp/xdp_socket.cpp
  xdp/xdp_source.cpp
)

add_sources(headrace_relay_objects FOR_SIZE
  relay/relay_feed.cpp
  relay/relay_source.cpp
  relay/upstream.cpp
)
add_sources(headrace_relay_objects
  recording/recording_feed.cpp
  recording/recording_source.cpp
)

# DAQIRI links libcuda and exports libraries of its own, so it is loaded only for a pipeline that
# needs it.
if(daqiri_FOUND)
  add_library(headrace_daqiri MODULE daqiri/module.cpp)
  set_target_properties(headrace_daqiri PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  target_include_directories(headrace_daqiri PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(headrace_daqiri PRIVATE daqiri::daqiri)
  add_dependencies(headrace_relay_objects headrace_daqiri)
else()
  file(REMOVE ${PROJECT_BINARY_DIR}/lib/libheadrace_daqiri.so)
endif()

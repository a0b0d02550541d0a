if(HEADRACE_STREAM2)
  add_sources(headrace_relay_objects FOR_SIZE
    cbor_item.cpp
    cbor_writer.cpp
    format.cpp
    frame_format.cpp
    message.cpp
    output_options.cpp
    receiver.cpp
    sender.cpp
    series_encoder.cpp
    series_tracker.cpp
    socket.cpp
    start_fields.cpp
    stream2_feed.cpp
    stream2_outlet.cpp
    stream2_source.cpp
  )
else()
  add_sources(headrace_relay_objects FOR_SIZE stream2_absent.cpp)
endif()

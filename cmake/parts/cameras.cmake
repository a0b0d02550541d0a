add_sources(headrace_relay_objects FOR_SIZE src/presets/gvsp/pixel_format.cpp src/presets/gvsp/recognise.cpp)
add_sources(headrace_tool_objects FOR_SIZE
  src/tools/inspect/byte_count.cpp
  src/tools/inspect/oran.cpp
  src/tools/inspect/rtp.cpp
  src/tools/inspect/rtp_audio.cpp
  src/tools/inspect/turns.cpp
)

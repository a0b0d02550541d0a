add_sources(headrace_relay_objects
  src/presets/spead/descriptor.cpp
  src/presets/spead/descriptor_check.cpp
  src/presets/spead/descriptor_collector.cpp
)
add_sources(headrace_relay_objects src/presets/sensor_bridge/sensor_bridge_preset.cpp)

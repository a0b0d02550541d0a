add_sources(headrace_relay_objects FOR_SIZE src/presets/gvsp/pixel_format.cpp src/presets/gvsp/recognise.cpp)

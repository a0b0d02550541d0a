add_sources(headrace_relay_objects FOR_SIZE
  config.cpp
  layout_config.cpp
  signal_config.cpp
)

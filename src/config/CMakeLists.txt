add_sources(headrace_relay_objects
  config.cpp
  layout_config.cpp
  signal_config.cpp
)

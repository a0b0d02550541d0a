add_sources(headrace_relay_objects
  load.cpp
  setting.cpp
)

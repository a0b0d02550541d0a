add_sources(headrace_relay_objects
  recording_source.cpp
)

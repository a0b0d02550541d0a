add_sources(headrace_relay_objects FOR_SIZE
  stream2_outlet.cpp
)

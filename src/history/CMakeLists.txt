add_sources(headrace_relay_objects FOR_SIZE
  history.cpp
)

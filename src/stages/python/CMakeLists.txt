add_sources(headrace_relay_objects FOR_SIZE
  options.cpp
  python.cpp
  stream_order.cpp
)

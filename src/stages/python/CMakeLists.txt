add_sources(headrace_relay_objects FOR_SIZE
  python.cpp
  stream_order.cpp
)

add_sources(headrace_relay_objects FOR_SIZE
  load.cpp
  setting.cpp
  typed_value.cpp
)

add_sources(headrace_relay_objects FOR_SIZE
  assembly_rules.cpp
  clock_config.cpp
  config.cpp
  field_config.cpp
  framing_config.cpp
  layout_config.cpp
  origin_config.cpp
  record_config.cpp
  signal_config.cpp
)

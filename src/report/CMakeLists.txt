add_sources(headrace_relay_objects FOR_SIZE
  diagnosis.cpp
  health.cpp
  report.cpp
  slow_stage.cpp
)

add_sources(headrace_relay_objects
  diagnosis.cpp
  health.cpp
  report.cpp
)

add_sources(headrace_tool_objects FOR_SIZE
  dark_recording.cpp
  measure.cpp
  pedestal.cpp
  pedestal_files.cpp
  summary.cpp
)
add_sources(headrace_tool_objects pixel_sums.cpp)

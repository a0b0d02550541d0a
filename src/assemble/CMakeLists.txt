add_sources(headrace_relay_objects
  assembler.cpp
  frame_table.cpp
  resync.cpp
  resync_candidate.cpp
  sender_run.cpp
)

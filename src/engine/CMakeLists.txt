add_sources(headrace_relay_objects
  batch_builder.cpp
  compacting_batch_builder.cpp
  engine.cpp
  lane.cpp
  receive_thread.cpp
  work_scheduler.cpp
)

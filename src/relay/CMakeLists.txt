add_sources(headrace_relay_objects FOR_SIZE
  acquisitions.cpp
  cpu_affinity.cpp
  frame_input.cpp
  packet_input.cpp
  pipeline.cpp
  plan.cpp
  relay.cpp
  stage_changes.cpp
)

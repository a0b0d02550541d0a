add_sources(headrace_relay_objects FOR_SIZE
  cpu_affinity.cpp
  frame_engine.cpp
  frame_input.cpp
  high_gain_meta.cpp
  packet_input.cpp
  pipeline.cpp
  plan.cpp
  relay.cpp
)

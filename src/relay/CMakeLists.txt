add_sources(headrace_relay_objects FOR_SIZE
  cpu_affinity.cpp
  pipeline.cpp
  plan.cpp
  relay.cpp
)

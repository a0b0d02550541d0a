add_sources(headrace_relay_objects
  cpu_affinity.cpp
  pipeline.cpp
  plan.cpp
  relay.cpp
)

add_sources(headrace_client_objects FOR_SIZE
  interfaces.cpp
  network.cpp
  pci.cpp
)
add_sources(headrace_relay_objects FOR_SIZE
  cores.cpp
  topology.cpp
)
add_sources(headrace_tool_objects FOR_SIZE
  child.cpp
)

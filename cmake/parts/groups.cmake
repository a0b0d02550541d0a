add_sources(headrace_relay_objects src/source/multicast.cpp src/source/nic_clock.cpp)

add_sources(headrace_relay_objects src/source/multicast.cpp)

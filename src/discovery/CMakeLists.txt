add_sources(headrace_client_objects FOR_SIZE
  advertised_address.cpp
  announcer.cpp
  etcd_client.cpp
  etcd_url.cpp
  host_port.cpp
  http_call.cpp
  name_watcher.cpp
  resolver.cpp
)
add_sources(headrace_relay_objects FOR_SIZE
  address_file.cpp
)

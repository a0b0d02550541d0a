# A relay and a consumer on one host, with a GPU and an RDMA NIC:
#   docker compose up
# Without such a NIC remove `devices`, and without a GPU remove `deploy`.
x-headrace: &headrace
  build: .
  image: headrace
  # The instrument's packets and UCX's own ports need the host's interfaces.
  network_mode: host
  # For reading the relay's pool in place.
  ipc: host
  pid: host
  devices: [/dev/infiniband]
  # Registering memory, large socket buffers, and the ethernet source.
  cap_add: [IPC_LOCK, NET_ADMIN, NET_RAW]
  ulimits:
    memlock: -1
    nofile: 65536
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  relay:
    <<: *headrace
    volumes: ["${PIPELINES:-./examples}:/pipelines:ro"]
    command: [run, "/pipelines/${PIPELINE:-detector.yaml}"]
    stop_grace_period: 15s  # Consumers get five seconds to finish.
  consumer:
    <<: *headrace
    command: [recv, "${RELAY:-127.0.0.1:13341}"]

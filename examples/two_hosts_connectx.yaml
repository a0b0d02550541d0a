# A relay with a discrete GPU and a ConnectX NIC sends frames to a GPU on another machine by RoCEv2.
# This file has not been run on such hardware: see docs/hardware.md. Put in your own addresses and
# devices, and then run these commands on the two machines:
#   relay:     openssl rand -hex 32 > token      # Keep it beside this file; copy it to the consumer.
#              headrace doctor --pipeline two_hosts_connectx.yaml
#              headrace run two_hosts_connectx.yaml
#   consumer:  headrace doctor 192.0.2.1:13341 --token-file token --memory device
#              headrace recv 192.0.2.1:13341 --token-file token --memory device
source:
  type: udp
  # Use the address of the NIC that faces the instrument. Each port gets its own thread, so plan on
  # one port for every 10 Gbit/s.
  listen: [198.51.100.1:4096, 198.51.100.1:4097, 198.51.100.1:4098, 198.51.100.1:4099]
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: dqri}
compute:
  device: cuda:0             # Choose the GPU that `headrace doctor` finds nearest to the NICs.
stages:
  - {type: scale_offset, scale: 1.25, offset: -32}
output:
  listen: 192.0.2.1:13341    # Use an address of the RDMA port's own network interface.
  token_file: token
  memory: device             # GPUDirect RDMA reads this memory. It needs dma-buf or nvidia-peermem.
  require: zero-copy         # Refuse TCP, and RDMA that is staged through host memory.
  devices: ["mlx5_0:1"]      # To use a second port, add it here and set `rails: 2`.

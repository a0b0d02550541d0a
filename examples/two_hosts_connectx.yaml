# A relay with a discrete GPU and a ConnectX NIC, feeding a GPU on another machine over RoCEv2.
# It has not run on such hardware: see docs/hardware.md. Put in your own addresses and devices.
#   relay:     openssl rand -hex 32 > token      # beside this file; copy it to the consumer
#              headrace doctor --pipeline two_hosts_connectx.yaml
#              headrace run two_hosts_connectx.yaml
#   consumer:  headrace doctor 192.0.2.1:13341 --token-file token --memory device
#              headrace recv 192.0.2.1:13341 --token-file token --memory device
source:
  type: udp
  # The NIC that faces the instrument. Each port gets a thread; plan on 10 Gbit/s for each.
  listen: [198.51.100.1:4096, 198.51.100.1:4097, 198.51.100.1:4098, 198.51.100.1:4099]
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: dqri}
compute:
  device: cuda:0             # The one that the doctor finds nearest to the NICs.
stages:
  - {type: scale_offset, scale: 1.25, offset: -32}
output:
  listen: 192.0.2.1:13341    # An address of the RDMA port's own interface.
  token_file: token
  memory: device             # The NIC reads it by GPUDirect RDMA, given dma-buf or nvidia-peermem.
  require: zero-copy         # Refuses TCP, and RDMA that is staged through the host.
  devices: ["mlx5_0:1"]      # With a second port: add it here, and set `rails: 2`.

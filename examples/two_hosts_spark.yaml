# Two DGX Sparks, cabled port to port. Their GPU shares the host's memory and has no GPUDirect RDMA,
# so frames stay in mapped pinned memory, which both the NIC and kernels reach without a copy.
# It has not run on such hardware: see docs/hardware.md. Put in your own addresses.
#   relay:     openssl rand -hex 32 > token      # beside this file; copy it to the consumer
#              headrace doctor --pipeline two_hosts_spark.yaml
#              headrace run two_hosts_spark.yaml
#   consumer:  headrace doctor 192.0.2.1:13341 --token-file token
#              headrace recv 192.0.2.1:13341 --token-file token --memory pinned
source:
  type: udp
  listen: [198.51.100.1:4096, 198.51.100.1:4097]
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: dqri}
compute:
  device: cuda:0
stages:
  - {type: scale_offset, scale: 1.25, offset: -32}
output:
  listen: 192.0.2.1:13341    # An address of the ConnectX interface that faces the consumer.
  token_file: token
  memory: pinned             # What `auto` picks on an integrated GPU.
  require: rdma              # Rather than TCP over the same cable.
  # If `rdma link` shows two devices for that cable, give each an address and use both. Where they
  # are in different subnets, also set UCX_IB_ROCE_LOCAL_SUBNET=y at both ends.
  # rails: 2

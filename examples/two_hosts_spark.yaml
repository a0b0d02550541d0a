# A relay on one DGX Spark sends frames to a second Spark over a direct cable. A Spark's GPU shares
# the host's memory and has no GPUDirect RDMA. Frames therefore stay in mapped pinned memory, which
# both the NIC and CUDA kernels can reach without a copy.
# This file has not been run on such hardware: see docs/hardware.md. Put in your own addresses, and
# then run these commands on the two machines:
#   relay:     openssl rand -hex 32 > token      # Keep it beside this file; copy it to the consumer.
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
  listen: 192.0.2.1:13341    # Use an address of the ConnectX interface that faces the consumer.
  # Name the port that faces the consumer, as `headrace doctor` lists it. UCX would otherwise use any,
  # whatever `listen` is, including the one that receives the instrument's packets.
  devices: ["rocep1s0f0:1"]
  token_file: token
  memory: pinned             # This is also what `auto` picks on an integrated GPU.
  require: rdma              # Refuse to fall back to TCP over the same cable.
  # If `rdma link` shows two devices for that cable, give each an address, name both in `devices`
  # and enable the next line. If each has a subnet of its own, also set UCX_IB_ROCE_LOCAL_SUBNET=y at
  # both ends.
  # rails: 2

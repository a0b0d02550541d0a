# A discrete GPU and a ConnectX NIC: DAQIRI has the NIC put headers into host memory and payloads
# straight into the GPU's, and frames go on to a second machine by GPUDirect RDMA. It has not run on
# such hardware: see docs/hardware.md. The commands are those of spark.yaml, with `--memory device`.
source:
  type: daqiri
  config: discrete_daqiri.yaml
  interface: instrument
  queues: [0, 1]             # Each gets a thread. All of them by default.
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: dqri}
compute:
  device: cuda:0             # The `affinity` of the device regions.
stages:
  - {type: scale_offset, scale: 1.25, offset: -32}
output:
  listen: 192.0.2.1:13341
  token_file: token
  memory: device
  require: zero-copy

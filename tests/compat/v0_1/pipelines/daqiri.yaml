# This file is only checked, so no NIC is opened.
source:
  type: daqiri
  config: ../inputs/daqiri.yaml
  interface: instrument
  queues: [0]
  port: 4096
  from: 10.0.0.1
  group: 239.1.2.3
  vlan: 5
  ring: 16MiB
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: dqri}
compute: {device: cpu}

# This file is only checked, since running it takes a privilege.
source:
  type: ethernet
  interface: lo
  port: [4096, 4097]
  from: 10.0.0.1
  group: 239.1.2.3
  vlan: [5, 6]
  threads: 2
  promiscuous: false
  ring: 16MiB
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: dqri}
compute: {device: cpu}

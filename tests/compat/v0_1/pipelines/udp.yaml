source:
  type: udp
  listen: [127.0.0.1:0, 127.0.0.1:0]
  from: 127.0.0.1
  socket_buffer: 1MiB
  offload: false
  ring: 16MiB
frame: {shape: [64, 128], dtype: uint16}
layout: {preset: dqri}
compute: {device: cpu}
stages:
  - {type: scale_offset, scale: 1.25, offset: -32}
output:
  listen: 127.0.0.1:0
  metrics: 127.0.0.1:0
  token_file: ../inputs/token
  devices: [lo]
  rails: 1
  max_consumers: 8
  memory: auto
  when_full: wait
  wait_for: 1
  pool: 32MiB
  close_timeout: 30s
placement: {cores: auto}

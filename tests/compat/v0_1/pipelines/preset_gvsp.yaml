# The capture holds what the release's `send` played for this file.
source: {type: capture, path: ../inputs/preset_gvsp.pcap.gz}
frame: {shape: [8, 16], dtype: uint8}
layout:
  preset: gvsp
  extended: true
  keep: [block, packet, status, offset]
compute: {device: cpu}
output: {pool: 16MiB}

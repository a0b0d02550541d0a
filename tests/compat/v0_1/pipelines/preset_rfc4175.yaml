# The capture holds what the release's `send` played for this file.
source: {type: capture, path: ../inputs/preset_rfc4175.pcap.gz}
frame: {shape: [8, 20], dtype: uint8}
layout:
  preset: rfc4175
  pgroup: [5, 2]
  frame_step: any
  keep: [timestamp, ssrc, payload_type, sequence, marker, field]
compute: {device: cpu}
output: {pool: 16MiB}

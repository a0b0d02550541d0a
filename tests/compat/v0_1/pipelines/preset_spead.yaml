# The capture holds what the release's `send` played for this file.
source: {type: capture, path: ../inputs/preset_spead.pcap.gz}
frame: {shape: [8, 16], dtype: uint8}
layout:
  preset: spead
  item: 0x3300
  fields: {timestamp: {spead_item: 0x1600}}
  frame_id: timestamp
  keep: [heap, heap_length, offset, timestamp]
compute: {device: cpu}
output: {pool: 16MiB}

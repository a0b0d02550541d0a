# The capture holds what the release's `send` played for this file.
source: {type: capture, path: ../inputs/preset_vita49.pcap.gz}
frame: {shape: [64, 2], dtype: int16, byte_order: big}
layout:
  preset: vita49
  streams: [1, 2]
  keep: [stream_id, type, count, class_id, seconds, fraction, sequence]
compute: {device: cpu}
output: {pool: 16MiB}

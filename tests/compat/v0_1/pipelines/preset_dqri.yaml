# The capture holds what the release's `send` played for this file.
source: {type: capture, path: ../inputs/preset_dqri.pcap.gz}
frame: {shape: [64, 64], dtype: uint16}
layout:
  preset: dqri
  keep: [epoch, slot, batch, sequence]
compute: {device: cpu}
output: {pool: 16MiB}

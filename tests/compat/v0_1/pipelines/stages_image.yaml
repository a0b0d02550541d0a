# The stages that change the shape of an image.
source: {type: capture, path: ../inputs/scan.pcap}
frame: {shape: [4, 8], dtype: uint16}
layout:
  fields: {frame: {at: 0, type: u32be}, packet: {at: 4, type: u16be}}
  frame_id: frame
  position: packet * 16
  payload: {at: 8}
compute: {device: cpu}
output: {pool: 16MiB}
stages:
  - {type: scale_offset, scale: 1.5, offset: -32}
  - {type: crop, start: [0, 2], shape: [4, 6]}
  - {type: bin, size: [2, 1]}
  - {type: reshape, shape: [2, 3, 2]}
  - {type: normalize, scale: 0.0009765625, mean: [0.5, 0.25], std: 2, dtype: float16}

# Each packing of samples. Each result is narrowed to bytes for the next.
source: {type: capture, path: ../inputs/scan.pcap}
frame: {shape: [64], dtype: uint8}
layout:
  fields: {frame: {at: 0, type: u32be}, packet: {at: 4, type: u16be}}
  frame_id: frame
  position: packet * 16
  payload: {at: 8}
compute: {device: cpu}
output: {pool: 16MiB}
stages:
  - {type: crop, shape: [60]}
  - {type: convert, dtype: uint16, from: uint12, packing: gige}
  - {type: scale_offset, scale: 0.0625}
  - {type: convert, dtype: uint8, invalid: zero}
  - {type: convert, dtype: int16, from: int10, packing: big}
  - {type: scale_offset, scale: 0.25, offset: 128}
  - {type: convert, dtype: uint8}
  - {type: convert, dtype: bfloat16, from: int4, packing: little}

# The stream that most tests use. Frame 9 lacks a packet, and frame 10 is missing.
version: 1
source: {type: capture, path: ../inputs/scan.pcap}
frame: {shape: [4, 8], dtype: uint16, byte_order: little}
layout:
  fields:
    frame: {at: 0, type: u32be}
    packet: {at: 4, type: u16be}
    shutter: {at: 6, type: u16le}
  frame_id: frame
  position: packet * 16
  payload: {at: 8}
  keep: [shutter]
assemble: {incomplete: deliver}
compute: {device: cpu}
output: {pool: 16MiB}

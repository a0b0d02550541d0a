# Spectra of big-endian samples.
source: {type: capture, path: ../inputs/scan.pcap}
frame: {shape: [32], dtype: int16, byte_order: big}
layout:
  fields: {frame: {at: 0, type: u32be}, packet: {at: 4, type: u16be}}
  frame_id: frame
  position: packet * 16
  payload: {at: 8}
compute: {device: cpu}
output: {pool: 16MiB}
stages:
  - {type: spectrum, size: 8, window: hamming, overlap: 4, average: 7}

# The stages that calibrate a detector and keep its hits.
source: {type: capture, path: ../inputs/scan.pcap}
frame: {shape: [4, 8], dtype: uint16}
layout:
  fields: {frame: {at: 0, type: u32be}, packet: {at: 4, type: u16be}}
  frame_id: frame
  position: packet * 16
  payload: {at: 8}
compute: {device: cpu}
output: {pool: 16MiB}
assemble: {incomplete: deliver}
stages:
  - type: jungfrau
    pedestal: [100, 15000, 15000]
    gain: ../inputs/constants.h5
    mask: ../inputs/constants.h5
    energy: 12.5keV
    dtype: int16
  - {type: veto, threshold: 25, min_pixels: 4}
  - {type: sparsify, threshold: 28}

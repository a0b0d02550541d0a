# Each way to name an array in a file.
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
  - {type: flat_field, dark: ../inputs/constants.h5, flat: ../inputs/constants.h5}
  - {type: flat_field, dark: "../inputs/constants.h5:/gains_of_one_plane", flat: 2}
  - {type: flat_field, dark: {path: ../inputs/constants.h5, dataset: /flat}}
  - {type: flat_field, dark: [../inputs/half.npy, ../inputs/half.npy]}
  - type: flat_field
    dark: {path: ../inputs/dark.raw, dtype: uint16, byte_order: big, offset: 4, shape: [4, 8]}
  - {type: flat_field, flat: ../inputs/flat.bin, mask: ../inputs/mask.bin}
  - {type: convert, dtype: int32, invalid: mark}

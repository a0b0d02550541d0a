source: {type: generator, frames: 1e2, rate: 10Gbit, threads: 1, ring: 16MiB}
frame: {shape: [16, 64], dtype: uint16}
layout:
  fields: {frame: {at: 0, type: u32be}, offset: {at: 4, type: u32be}}
  frame_id: frame
  position: offset
  payload: {at: 8}
compute: {device: cpu}
output: {pool: 16MiB}
test_pattern: {payload: 512}

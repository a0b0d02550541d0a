# Everything but the network: ready-made packets in memory, as fast as the consumer takes them.
#   headrace run examples/generator.yaml
#   headrace recv 127.0.0.1:13341 --verify
source: {type: generator, frames: 100000}
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: dqri}
stages:
  - {type: scale_offset, scale: 1.25, offset: -32}
output: {listen: 127.0.0.1:13341, wait_for: 1}

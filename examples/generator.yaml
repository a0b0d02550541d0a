# This pipeline runs everything but the network. The relay makes its own packets in memory, as fast
# as the consumer takes the frames. Run the relay and the consumer in two terminals:
#   headrace run examples/generator.yaml
#   headrace recv 127.0.0.1:13341 --verify
source: {type: generator, frames: 100000}
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: dqri}
stages:
  - {type: scale_offset, scale: 1.25, offset: -32}
output: {listen: 127.0.0.1:13341, wait_for: 1}

# A detector's 256 x 256 frames, rescaled and handed on. In three terminals:
#   headrace run examples/detector.yaml
#   headrace recv 127.0.0.1:13341 --verify
#   headrace send examples/detector.yaml --frames 10000
source:
  type: udp
  listen: 127.0.0.1:4096
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: dqri}
stages:
  - {type: scale_offset, scale: 1.25, offset: -32}
output:
  listen: 127.0.0.1:13341

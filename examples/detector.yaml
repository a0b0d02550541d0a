# The relay receives a detector's 256 x 256 frames over UDP, rescales them and offers them to
# consumers. Run the relay, a consumer and a stand-in for the detector in three terminals:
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

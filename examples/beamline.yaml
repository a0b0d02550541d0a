# The relay stays up for a whole shift, and records each acquisition to a file of its own in data/.
# Run the relay in one terminal, and the rest in another. `send` stands in for the detector.
#   headrace run examples/beamline.yaml
#   headrace ctl 127.0.0.1:9465 arm scan1.h5 --frames 100 --metadata sample=lysozyme
#   headrace send examples/beamline.yaml --frames 100
#   headrace ctl 127.0.0.1:9465 wait
#   headrace ctl 127.0.0.1:9465 set 0 offset=-30
source:
  type: udp
  listen: 127.0.0.1:4096
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: dqri}
stages:
  - {type: scale_offset, scale: 1.25, offset: -32}
control:
  listen: 127.0.0.1:9465
  folder: data

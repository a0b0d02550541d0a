# This pipeline simulates eight antennas that receive the same tone, and forms one beam from them
# with beamformer.py, on a GPU if there is one:
#   python -m headrace run examples/python/beamformer.yaml --save beam.npy
# Expect 100 frames of 1,024 complex samples, each with a magnitude of about 100.
source: {type: generator, frames: 100}   # For real antennas: {type: udp, listen: 0.0.0.0:7148}
frame: {shape: [8, 1024, 2], dtype: int8}   # Antennas, samples, and I and Q.
layout:   # Each antenna sends one packet for each frame.
  fields:
    frame: {at: 0, type: u32be}
    antenna: {at: 4, type: u16be}
  frame_id: frame
  position: antenna * 2048
  payload: {at: 8}
assemble: {incomplete: deliver}   # Otherwise a dead antenna would cost every frame.
stages:
  - {type: python, call: "beamformer:beamform", options: {angle: 0}}
test_pattern:
  signal: {type: tone, frequency: 0.125, amplitude: 100, noise: 3}

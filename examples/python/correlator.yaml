# This pipeline simulates eight antennas that receive the same tone, and correlates them with
# correlator.py, on a GPU if there is one:
#   python -m headrace run examples/python/correlator.yaml --save visibilities.npy
# Expect 10 frames of [8, 8, 64], in which every baseline peaks in channel 64 / 8 = 8.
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
  - {type: python, call: "correlator:Correlator", options: {channels: 64, frames: 10}}
test_pattern:
  signal: {type: tone, frequency: 0.125, amplitude: 100, noise: 3}

# This pipeline simulates a radio that sends I and Q samples in VITA 49 packets, with a tone at 1/8
# of the sample rate. The relay computes a power spectrum for each frame:
#   headrace run examples/radio.yaml --save spectra.npy
# Expect each of the 100 spectra to peak in bin 512 + 1024 / 8 = 640, at a height of
# (1000 x 1024 / 2)^2 = 2.62e11.
source: {type: generator, frames: 100}   # For a real radio: {type: udp, listen: 0.0.0.0:4991}
frame: {shape: [65536, 2], dtype: int16, byte_order: big}
layout: {preset: vita49}
stages:
  - {type: spectrum, size: 1024, window: hann}
test_pattern:
  signal: {type: tone, frequency: 0.125, amplitude: 1000, noise: 300}

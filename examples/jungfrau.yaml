# This pipeline simulates a Jungfrau module that sees a hit in every tenth frame. The relay converts
# the pixels to keV, drops the frames without a hit, and keeps only the bright pixels of the others:
#   headrace run examples/jungfrau.yaml --save hits.npy
# Expect 180 frames to be vetoed. Each of the other 20 has 50 pixels of 12.4 keV, give or take 1.
source: {type: generator, frames: 200}   # For a real detector: {type: udp, listen: 0.0.0.0:50001}
frame: {shape: [512, 1024], dtype: uint16}
layout: {preset: sls}
stages:
  # To use calibration files: pedestal: pedestal.h5, gain: gains.h5, mask: pedestal.h5
  - {type: jungfrau, pedestal: [3000, 15000, 15000], gain: [41.0, -1.439, -0.1145]}
  - {type: veto, threshold: 6, min_pixels: 10}
  - {type: sparsify, threshold: 6}
test_pattern:
  signal: {type: spots, background: 3000, noise: 40, every: 10, pixels: 50, height: 508.4}


# A Jungfrau module with rare hits, simulated. Only the hit pixels of the hit frames leave:
#   headrace run examples/jungfrau.yaml --save hits.npy
# 180 frames are vetoed. Each of the other 20 has 50 pixels of 12.4 keV, give or take 1.
source: {type: generator, frames: 200}   # for the detector: {type: udp, listen: 0.0.0.0:50001}
frame: {shape: [512, 1024], dtype: uint16}
layout: {preset: sls}
stages:
  # With your own files: pedestal: pedestal.h5, gain: gains.h5, mask: pedestal.h5
  - {type: jungfrau, pedestal: [3000, 15000, 15000], gain: [41.0, -1.439, -0.1145]}
  - {type: veto, threshold: 6, min_pixels: 10}
  - {type: sparsify, threshold: 6}
test_pattern:
  signal: {type: spots, background: 3000, noise: 40, every: 10, pixels: 50, height: 508.4}


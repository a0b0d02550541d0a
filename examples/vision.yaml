# This pipeline simulates a GigE Vision camera that looks at colour bars. The relay crops, bins and
# normalizes each image for ResNet-50:
#   headrace run examples/vision.yaml --save images.npy
# Expect 50 images of shape [3, 224, 224]. Their left edge is red, so the first channel there is
# (1 - 0.485) / 0.229 = 2.249, and the other two are -2.036 and -1.804.
source: {type: generator, frames: 50}    # For a real camera: {type: udp, listen: 0.0.0.0:50010}
frame: {shape: [480, 640, 3], dtype: uint8}
layout: {preset: gvsp}
stages:
  - {type: crop, start: [16, 96], shape: [448, 448]}
  - {type: bin, size: [2, 2]}
  # The scale is 1 / (4 x 255), since each bin is the sum of four pixels.
  - {type: normalize, scale: 0.000980392, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
test_pattern:
  signal: {type: bars, height: 255}

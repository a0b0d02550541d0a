# The relay receives photographs, one row in each packet, and normalizes them for ResNet-50.
# examples/resnet.py has both the sender of the photographs and the consumer that classifies them.
source: {type: udp, listen: 127.0.0.1:4096}
frame: {shape: [224, 224, 3], dtype: uint8}
layout:
  fields:
    image: {at: 0, type: u32be}
    row: {at: 4, type: u16be}
  frame_id: image
  position: row * 672
  payload: {at: 6}
stages:
  # The scale is 1 / 255, which brings the pixels into the range 0 to 1.
  - {type: normalize, scale: 0.003921569, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
output: {listen: 127.0.0.1:13341, wait_for: 1}

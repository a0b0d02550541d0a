# A layout declared field by field: a GigE Vision camera's data packets, with an 8-byte header.
# `headrace send` can play it, so it runs without the camera.
source:
  type: udp
  listen: 127.0.0.1:4096
frame: {shape: [480, 640], dtype: uint8}
layout:
  fields:
    block: {at: 2, type: u16be, skips_zero: true}  # counts frames; 65535 is followed by 1
    kind: {at: 4, type: u8, bits: 4}
    packet: {at: 5, type: u24be}                   # counts from 1 within a frame
  accept: {kind: 3}                                # leaders and trailers are filtered
  frame_id: block
  position: (packet - 1) * 1364
  payload: {at: 8}
assemble:
  incomplete: deliver                              # lost bytes are zero, and the frame says which
output:
  listen: 127.0.0.1:13341

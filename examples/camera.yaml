# This file declares a layout field by field, for the data packets of a GigE Vision camera, which
# have an 8-byte header. `headrace send` can stand in for the camera.
source:
  type: udp
  listen: 127.0.0.1:4096
frame: {shape: [480, 640], dtype: uint8}
layout:
  fields:
    block: {at: 2, type: u16be, skips_zero: true}  # The frame number, which wraps from 65535 to 1.
    kind: {at: 4, type: u8, bits: 4}
    packet: {at: 5, type: u24be}                   # The packet number, from 1 in each frame.
  accept: {kind: 3}                                # Take data packets, not leaders or trailers.
  frame_id: block
  position: (packet - 1) * 1364
  payload: {at: 8}
assemble:
  incomplete: deliver                              # Lost bytes are zero, and each frame lists them.
output:
  listen: 127.0.0.1:13341

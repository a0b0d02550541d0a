# Each width of field, and the keys that choose packets. The expressions give the ids and positions
# of scan.yaml by other means, so a field that is read wrongly changes the frames.
source:
  type: capture
  path: ../inputs/tagged.pcap.gz
  ring: 16MiB
  port: [5000, 5001]
  from: 10.0.0.1
  group: 239.1.2.3
  vlan: [5, 6]
frame: {shape: [4, 4], dtype: UINT16}
layout:
  fields:
    frame: {at: 1, type: u24be, skips_zero: true}
    packet: {at: 0, type: u48be, bits: 2}
    high: {at: 5, type: u8, shift: 1, bits: 1}
    a: {at: 3, type: u16le, bits: 8}
    b: {at: 3, type: u24le, bits: 8}
    c: {at: 3, type: u32le, bits: 8}
    d: {at: 3, type: u40le, bits: 8}
    e: {at: 3, type: u48le, bits: 8}
    f: {at: 3, type: u64le, bits: 8}
    g: {at: 0, type: u40be, shift: 8}
    h: {at: 0, type: u64be, shift: 32}
  accept: {length: 24, port: [5000, 5001], a: [7, 8, 11], b: [7, 8, 11], c: [7, 8, 11],
           d: [7, 8, 11], e: [7, 8, 11], f: [7, 8, 11], g: [7, 8, 11], h: [7, 8, 11]}
  frame_id: frame
  frame_step: 1
  position: (high * 2 + packet % 2) * 16 / 2
  payload: {at: 0x10 - 8, size: length - 16}
assemble: {incomplete: discard, window: "8", timeout: 0.2s}
compute: {device: CPU, batch: 2, batch_timeout: 500us}
output: {pool: 16_000_000, memory: host, when_full: wait, wait_for: 0, close_timeout: 1min}
placement: {cores: any}

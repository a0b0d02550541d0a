# A stream without frames, under an EtherType of its own.
source: {type: capture, path: ../inputs/tagged.pcap.gz, ethertype: 0xaefe, vlan: 5}
frame: {shape: [14], dtype: uint16}
layout:
  fields: {count: {at: 0, type: u16be}}
  sequence: count
  sequence_origin: 1
  payload: {at: 2, trailer: 44}
compute: {device: cpu}
output: {pool: 16MiB}

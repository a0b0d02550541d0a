# The capture holds what the release's `send` played for this file.
source: {type: capture, path: ../inputs/preset_sls.pcap.gz}
frame: {shape: [8, 16], dtype: uint16}
layout:
  preset: sls
  parts: [2, 1]
  first_packet: 3
  keep: [frame, exposure, packet, bunch_id, timestamp, module, row, column, daq_info,
         detector_type, version, offset]
compute: {device: cpu}
output: {pool: 16MiB}

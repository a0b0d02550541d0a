# Two DGX Sparks: DAQIRI receives raw Ethernet into pinned memory, where the GPU reads it, and frames
# go on to the second machine over RoCEv2. It has not run on such hardware: see docs/hardware.md.
#   relay:       openssl rand -hex 32 > token      # beside this file; copy it to the consumer
#                sudo headrace run spark.yaml
#   consumer:    headrace recv 192.0.2.1:13341 --token-file token --memory pinned --verify
#   instrument:  headrace send spark.yaml --set 'source={type: ethernet, interface: eth1, port: 4096}' \
#                  --set output=null --mac THE_RELAYS_MAC
source:
  type: daqiri
  config: spark_daqiri.yaml
  interface: instrument
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: dqri}
compute:
  device: cuda:0
stages:
  - {type: scale_offset, scale: 1.25, offset: -32}
output:
  listen: 192.0.2.1:13341
  token_file: token
  memory: pinned
  require: rdma

# This file is only checked, so no group is joined.
source: {type: udp, listen: 239.1.2.3:4096, interface: lo}
frame: {shape: [256, 256], dtype: uint16}
layout: {preset: dqri}
compute: {device: auto}
output: {listen: 127.0.0.1:0, require: zero-copy, when_full: drop}

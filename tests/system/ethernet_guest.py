"""ethernet_guest.py HEADRACE: an ethernet source on the guest's kernel, for test_roce.py to judge.

Plain datagrams first go round the ring, so that a stale entry would be a believable packet. Merged
ones follow, and then plain ones again. It imports little, since emulation is slow.
"""

import os
import signal
import socket
import struct
import subprocess
import sys
import time

UDP_SEGMENT = 103
PIPELINE = """
source: {type: ethernet, interface: lo, port: 6000, ring: 16MiB}
frame: {shape: [4, 256], dtype: uint8}
layout:
  fields: {frame: {at: 0, type: u32be}, packet: {at: 4, type: u16be}}
  frame_id: frame
  position: packet * 256
  payload: {at: 6}
assemble: {timeout: 3s}
compute: {device: cpu}
output: {pool: 16MiB, when_full: wait}
"""


def packets(frame):
    return [struct.pack(">IH", frame, row) + bytes([frame + row]) * 256 for row in range(4)]


def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        if relay.poll() is not None or time.monotonic() > deadline:
            relay.kill()
            sys.exit("the ethernet source made no progress")
        time.sleep(0.05)


def is_ready():
    with open("ethernet.log") as lines:
        return any(line.startswith("ready") for line in lines)


def send_plain(frames):
    for frame in frames:
        for packet in packets(frame):
            sender.send(packet)
        time.sleep(0.015)  # The kernel then starts a new block.


with open("ethernet.yaml", "w") as pipeline, open("ethernet.kernel", "w") as kernel:
    pipeline.write(PIPELINE)
    kernel.write(os.uname().release)
options = ["--report=ethernet.json", "--save=ethernet.npy"]
with open("ethernet.log", "w") as log:
    relay = subprocess.Popen(
        [sys.argv[1], "run", "ethernet.yaml", *options], stderr=log, stdout=log
    )
until(is_ready)

# A bound socket keeps the kernel from answering with ICMP errors.
sink, sender = (socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(2))
sink.bind(("127.0.0.1", 6000))
sender.connect(("127.0.0.1", 6000))
for first in range(0, 100, 20):
    send_plain(range(first, first + 20))
    until(lambda first=first: os.path.getsize("ethernet.npy") > (first + 10) * 1024)
sender.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, len(packets(0)[0]))
for merged in range(100, 120):
    sender.send(b"".join(packets(merged)))
    time.sleep(0.015)
sender.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 0)
send_plain(range(120, 140))
relay.send_signal(signal.SIGINT)
sys.exit(relay.wait(90))

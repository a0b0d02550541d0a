"""Operates Aravis's fake camera by its registers: `fake_camera.py PORT SETTINGS`.

SETTINGS is a JSON list. For each item, this writes its registers, and has the camera send one image
to PORT. Run it in the camera's network namespace.
"""

import itertools
import json
import socket
import struct
import sys
from pathlib import Path

from harness import DEADLINE, until

REGISTERS = {
    "width": 0x100,
    "height": 0x104,
    "acquire": 0x124,
    "format": 0x128,
    "x": 0x130,
    "trigger_mode": 0x300,
    "trigger_source": 0x304,
    "trigger": 0x30C,
    "heartbeat_ms": 0x938,
    "privilege": 0xA00,
    "port": 0xD00,
    "packet_size": 0xD04,
    "address": 0xD18,
}
PORT = 3956


class Control:
    """A client of GVCP, GigE Vision's control protocol."""

    def __init__(self):
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.settimeout(DEADLINE)
        self.requests = itertools.count(1)

    def ask(self, command, *words):
        request = next(self.requests)
        packet = struct.pack(
            f">BBHHH{len(words)}I", 0x42, 1, command, 4 * len(words), request, *words
        )
        self.socket.sendto(packet, ("127.0.0.1", PORT))
        status, _, _, answered, value = struct.unpack_from(">4HI", self.socket.recv(64))
        assert (status, answered) == (0, request)
        return value

    def read(self, name):
        return self.ask(0x80, REGISTERS[name])

    def write(self, **values):
        for name, value in values.items():
            self.ask(0x82, REGISTERS[name], value)


def main():
    sockets = Path("/proc/net/udp")
    until(lambda: f"0100007F:{PORT:04X}" in sockets.read_text(), "the camera")
    control = Control()
    control.write(privilege=2, heartbeat_ms=1000 * DEADLINE, trigger_mode=1, trigger_source=1)
    control.write(address=0x7F000001, port=int(sys.argv[1]), packet_size=1400)
    for setting in json.loads(sys.argv[2]):
        control.write(**setting, acquire=1, trigger=1)
        # The camera has one thread, so it has sent the image when it answers this.
        until(lambda: control.read("trigger") == 0, "the image")
        control.write(acquire=0)


if __name__ == "__main__":
    main()

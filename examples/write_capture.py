"""Writes what tcpdump would have captured of a made-up detector, whose header nobody documented."""

import struct
import sys
from pathlib import Path

import numpy as np


def record(number: int, payload: bytes) -> bytes:
    udp = struct.pack(">4H", 4000, 5000, 8 + len(payload), 0) + payload
    hosts = bytes([192, 0, 2, 7, 192, 0, 2, 1])
    ip = struct.pack(">BBHIBBH", 0x45, 0, 20 + len(udp), 0, 64, 17, 0) + hosts + udp
    frame = bytes(12) + b"\x08\x00" + ip
    return struct.pack("<4I", 1_700_000_000, number * 100, len(frame), len(frame)) + frame


def main(path: str) -> None:
    frames = np.random.default_rng(0).integers(0, 65536, (40, 16, 512), "<u2")
    capture = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
    for number, row in np.ndindex(40, 16):
        header = struct.pack(">HIH", 0xCAFE, 1000 + number, row)
        capture += record(number * 16 + row, header + frames[number, row].tobytes())
    Path(path).write_bytes(capture)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "scan.pcap")

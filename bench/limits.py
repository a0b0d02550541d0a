#!/usr/bin/env python3
"""Measure a relay's time and memory at a usual size and at ten times that, for docs/limits.md."""

import argparse
import json
import os
import statistics
import struct
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import Any

Sections = dict[str, Any]
BASE: Sections = {
    "source": {"type": "generator", "frames": 2000, "threads": 1},
    "frame": {"shape": [16, 8192], "dtype": "uint8"},
    "layout": {
        "fields": {"frame": {"at": 0, "type": "u32be"}, "packet": {"at": 4, "type": "u32be"}},
        "frame_id": "frame",
        "position": "packet * 8192",
        "payload": {"at": 8},
    },
    "compute": {"device": "cpu"},
}


def frames(count: int) -> Sections:
    return {"source": {**BASE["source"], "frames": count}}


def layout(**changes: Any) -> Sections:
    return {"layout": {**BASE["layout"], **changes}}


def capture(packets: list[bytes]) -> Sections:
    """Of raw IP, in the current folder."""
    with open("capture", "wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101))
        for packet in packets:
            file.write(struct.pack("<4I", 0, 0, len(packet), len(packet)) + packet)
    return {"source": {"type": "capture", "path": "capture"}}


def ip(payload: bytes, number: int = 0, piece: int = 0) -> bytes:
    size = 20 + len(payload)
    return struct.pack(">HHHHBB10x", 0x4500, size, number % 65536, piece, 64, 17) + payload


def udp(frame: int, packet: int, size: int) -> bytes:
    return ip(struct.pack(">4H2I", 1, 1, 16 + size, 0, frame, packet) + bytes(size))


def open_frames(window: int) -> Sections:
    """Each frame's first packet comes a window before its second."""
    halves = [
        (frame + half * (window - 2), half, frame) for frame in range(10**5) for half in (0, 1)
    ]
    return {
        **capture([udp(frame, half, 64) for _, half, frame in sorted(halves)]),
        **layout(position="packet * 64"),
        "frame": {"shape": [128], "dtype": "uint8"},
        "assemble": {"window": window},
        "output": {"pool": "256MiB"},  # A child's peak starts from this script's own.
    }


def lone_pieces(count: int) -> Sections:
    pieces = [ip(bytes(8), number, 1000) for number in range(count)]
    return capture(pieces + [udp(0, packet, 8192) for packet in range(16)])


def consumers(count: int) -> Sections:
    return {**frames(20000), "output": {"listen": "127.0.0.1:0", "wait_for": count}}


CASES: dict[str, tuple[int, Callable[[int], Sections]]] = {
    "Frames in a run": (20000, frames),
    "Values in the file": (1900, lambda n: {**frames(1), **layout(accept={"frame": [*range(n)]})}),
    "Terms in an expression": (8, lambda n: layout(position="packet * 8192" + "+frame%1" * n)),
    "MiB in a frame": (
        4,
        lambda n: {**frames(200), "frame": {"shape": [n << 20], "dtype": "uint8"}},
    ),
    "MiB in the pool": (256, lambda n: {"output": {"pool": n << 20}}),
    "Open frames": (3200, open_frames),
    "IP fragments that never join": (100000, lone_pieces),
    "Consumers": (4, consumers),
}


def measure(program: Path, sections: Sections) -> tuple[float, float]:
    """The relay's seconds of CPU and its peak in MiB, from start to end."""
    Path("pipeline.yaml").write_text(json.dumps({**BASE, **sections}))
    command = [str(program), "run", "pipeline.yaml"]
    with ExitStack() as stack:
        relay = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        )
        stack.callback(relay.kill)
        said = []
        for line in relay.stderr or ():
            said.append(line)
            for _ in range(sections["output"]["wait_for"] if line.startswith("listening") else 0):
                words = [str(program), "recv", line.split()[-1], "--memory=host", "--capacity=16"]
                quiet = subprocess.DEVNULL
                stack.callback(
                    stack.enter_context(subprocess.Popen(words, stdout=quiet, stderr=quiet)).kill
                )
        _, status, used = os.wait4(relay.pid, 0)
    if status != 0:
        raise SystemExit("".join(said))
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).resolve().parents[1] / "build/bin/headrace"
    parser.add_argument("--program", type=Path, default=built)
    program = parser.parse_args().program.resolve()
    print("| What grows | From, to | Seconds of CPU | Peak MiB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, (usual, make) in CASES.items():
            cells = []
            for size in usual, 10 * usual:
                sections = make(size)
                seconds, mib = map(
                    statistics.median,
                    zip(*(measure(program, sections) for _ in range(3)), strict=True),
                )
                cells.append((f"{size:,}", f"{seconds:.2f}", f"{mib:,.0f}"))
            print(
                "|",
                name,
                "|",
                " | ".join(map("; ".join, zip(*cells, strict=True))),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()

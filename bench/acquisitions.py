#!/usr/bin/env python3
"""Measure a scan point's dead time: from the last packet to `done`, and on to armed again.

The baseline is the same two requests to the same relay, asking only for a status.
"""

import argparse
import http.client
import itertools
import json
import os
import socket
import statistics
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

ROWS, ROW_BYTES = 16, 4096
PIPELINE = {
    "source": {"type": "udp", "listen": "127.0.0.1:0"},
    "frame": {"shape": [ROWS, ROW_BYTES // 2], "dtype": "uint16"},
    "layout": {
        "fields": {"frame": {"at": 0, "type": "u32be"}, "row": {"at": 4, "type": "u32be"}},
        "frame_id": "frame",
        "position": f"row * {ROW_BYTES}",
        "payload": {"at": 8},
    },
    "control": {"listen": "127.0.0.1:0", "folder": "."},
}


def ask(address: str, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
    connection = http.client.HTTPConnection(address, timeout=30)
    connection.request(
        method, path, json.dumps(body) if body else None, {"Content-Type": "application/json"}
    )
    answer = connection.getresponse()
    content = json.loads(answer.read())
    connection.close()
    if answer.status >= 300:
        raise SystemExit(f"{method} {path}: {content}")
    return content


def wait_until_ready(relay: subprocess.Popen[bytes], log: Path) -> tuple[str, str]:
    """Returns the addresses for control and for packets."""
    while "reading " not in (text := log.read_text()):
        if relay.poll() is not None:
            raise SystemExit(text)
        time.sleep(0.05)
    return text.split("control on http://")[1].split()[0], text.split("reading ")[1].split()[0]


def scan(control: str, port: int, points: int, extension: str) -> dict[str, list[float]]:
    def arm(point: int) -> int:
        keys = {"file": f"{point}.{extension}", "frames": point % 3 + 1}
        return int(ask(control, "POST", "/acquisitions", keys)["id"])

    times: dict[str, list[float]] = {"done": [], "armed again": [], "baseline": []}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        number = arm(0)
        for point in range(points):
            places = itertools.product(range(point % 3 + 1), range(ROWS))
            for packet in [struct.pack(">II", *place) + os.urandom(ROW_BYTES) for place in places]:
                sent = time.perf_counter()
                sender.sendto(packet, ("127.0.0.1", port))
            status = ask(control, "GET", f"/acquisitions/{number}?wait=10s")
            times["done"].append(time.perf_counter() - sent)
            number = arm(point + 1)
            times["armed again"].append(time.perf_counter() - sent)
            if status["frames"]["written"] != point % 3 + 1:
                raise SystemExit(f"frames were lost: {status}")
            began = time.perf_counter()
            for _ in range(2):
                ask(control, "GET", f"/acquisitions/{number}")
            times["baseline"].append(time.perf_counter() - began)
    ask(control, "DELETE", f"/acquisitions/{number}?wait=10s")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=str(Path(__file__).parents[1] / "build/bin/headrace"))
    parser.add_argument("--points", type=int, default=1000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", help="where the files go; by default the temporary folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        file, log = Path(folder, "pipeline.yaml"), Path(folder, "log")
        file.write_text(json.dumps({**PIPELINE, "compute": {"device": arguments.device}}))
        with log.open("w") as output:
            relay = subprocess.Popen([arguments.program, "run", file], stdout=output, stderr=output)
        try:
            control, source = wait_until_ready(relay, log)
            port = int(source.split(":")[1])
            for extension in "h5", "npy":
                for name, times in scan(control, port, arguments.points, extension).items():
                    ms = sorted(1000 * seconds for seconds in times)
                    print(
                        f".{extension:<4}{name:<12} median {statistics.median(ms):5.1f} ms,"
                        f" 99% {ms[len(ms) * 99 // 100]:5.1f} ms, longest {ms[-1]:5.1f} ms"
                    )
        finally:
            relay.terminate()
            relay.wait()


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measure live changes of a Jungfrau's pedestal while packets arrive over loopback.

The baseline is the same stream, for the same time, without changes.
"""

import argparse
import json
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from acquisitions import ask, wait_until_ready

PAYLOAD = 8192


def pipeline(modules: int, device: str) -> dict[str, object]:
    calibrate = {"pedestal": "0.npy", "gain": [41, -1.4, -0.11], "energy": 12.4, "dtype": "int16"}
    return {
        "source": {"type": "udp", "listen": "127.0.0.1:0"},
        "frame": {"shape": [512 * modules, 1024], "dtype": "uint16"},
        "layout": {
            "fields": {"frame": {"at": 0, "type": "u32be"}, "packet": {"at": 4, "type": "u32be"}},
            "frame_id": "frame",
            "position": f"packet * {PAYLOAD}",
            "payload": {"at": 8},
        },
        "assemble": {"window": 8},
        "compute": {"device": device},
        "stages": [{"type": "jungfrau", **calibrate}],
        "control": {"listen": "127.0.0.1:0", "folder": "."},
    }


def measure(arguments: argparse.Namespace, file: Path, changes: bool) -> str:
    log, report = file.with_name("log"), file.with_name("report.json")
    with log.open("w") as output:
        command = [arguments.program, "run", file, "--report", report]
        relay = subprocess.Popen(command, stdout=output, stderr=output)
    times: list[float] = []
    try:
        control, source = wait_until_ready(relay, log)
        frames = int(arguments.seconds * arguments.gbit * 1e9 / 8 / (arguments.modules << 20))
        options = [
            f"--set=source.listen={source}",
            f"--frames={frames}",
            f"--rate={arguments.gbit}Gbit",
        ]
        command = [arguments.program, "send", file, *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as sender:
            while changes and sender.poll() is None:
                began = time.perf_counter()
                ask(control, "PATCH", "/stages/0", {"pedestal": f"{(len(times) + 1) % 2}.npy"})
                times.append(time.perf_counter() - began)
    finally:
        relay.send_signal(signal.SIGINT)
        relay.wait()
    complete = json.loads(report.read_text())["frames"]["complete"]
    line = f"{len(times)} changes: {complete} of {frames} frames complete"
    return f"{line}; a change took {1000 * statistics.median(times):.0f} ms" if times else line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=str(Path(__file__).parents[1] / "build/bin/headrace"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--modules", type=int, default=1)
    parser.add_argument("--gbit", type=float, default=2)
    parser.add_argument("--seconds", type=float, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for number in range(2):
            pedestal = np.full((3, 512 * arguments.modules, 1024), 3000 + number, "float32")
            np.save(Path(folder, f"{number}.npy"), pedestal)
        file = Path(folder, "pipeline.yaml")
        file.write_text(json.dumps(pipeline(arguments.modules, arguments.device)))
        for changes in False, True:
            print(measure(arguments, file, changes))


if __name__ == "__main__":
    main()

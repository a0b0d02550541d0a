#!/usr/bin/env python3
"""Measure what `record.history` costs: a relay at full rate, in turns without it and with it.

The generator waits for the history, so each rate is one at which no frame is dropped. The rate at
which NumPy copies as much memory as the history has is given beside them.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

MEMORY_MIB = 512
SHAPES = {"8 KiB": [64, 64], "128 KiB": [256, 256], "8 MiB": [2048, 2048]}


def rate(arguments: argparse.Namespace, folder: Path, shape: list[int], history: bool) -> float:
    pipeline = {
        "source": {"type": "generator"},
        "frame": {"shape": shape, "dtype": "uint16"},
        "layout": {"preset": "dqri"},
        "compute": {"device": arguments.device},
        "control": {"listen": "127.0.0.1:0"},
        "record": {"history": {"span": "10s", "memory": f"{MEMORY_MIB}MiB"}} if history else {},
    }
    file, report = folder / "pipeline.yaml", folder / "report.json"
    file.write_text(json.dumps(pipeline))
    command = [arguments.program, "run", str(file), "--duration=2s", f"--report={report}"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    if run.returncode != 0 or "history drop" in run.stderr:
        raise SystemExit(run.stderr)
    return float(json.loads(report.read_text())["gbit_per_s"])


def copy_rate() -> float:
    batch, memory = np.ones(8 << 20, np.uint8), np.ones((MEMORY_MIB // 8, 8 << 20), np.uint8)
    start = time.perf_counter()
    for _ in range(4):
        memory[:] = batch
    return 4 * 8e-9 * memory.nbytes / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=str(Path(__file__).parents[1] / "build/bin/headrace"))
    parser.add_argument("--device", default="auto", help="as compute.device")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print(f"a copy on one core: {copy_rate():.1f} Gbit/s")
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in SHAPES.items():
            pairs = [
                [rate(arguments, Path(folder), shape, history) for history in (False, True)]
                for _ in range(arguments.runs)
            ]
            without, kept = (statistics.median(rates) for rates in zip(*pairs, strict=True))
            print(f"frames of {name}: {without:.1f} Gbit/s without history, {kept:.1f} with it")


if __name__ == "__main__":
    main()

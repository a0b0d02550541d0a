#!/usr/bin/env python3
"""Measure how fast a relay records, beside as many `dd` processes in the same folder.

Frames come from the generator. docs/recording.md has the results.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import h5py

MIB = 1 << 20
DEADLINE_S = 300


def dd_rate(parent: Path, writers: int, mebibytes: int) -> float:
    """Returns the Gbit/s of processes that each write a file of their own."""
    each = mebibytes // writers
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        start = time.perf_counter()
        processes = [
            subprocess.Popen(
                ["dd", "if=/dev/zero", f"of={folder}/{index}", "bs=1M", f"count={each}"],
                stderr=subprocess.DEVNULL,
            )
            for index in range(writers)
        ]
        if any([process.wait(DEADLINE_S) for process in processes]):
            raise RuntimeError(f"dd cannot write {mebibytes} MiB to {parent}")
        return 8e-9 * writers * each * MIB / (time.perf_counter() - start)


def relay_rate(options: argparse.Namespace, writers: int, memory: str) -> float:
    """Returns the Gbit/s from the first frame's arrival until the master file was closed."""
    frames = options.mebibytes // 2
    pipeline = {
        "source": {"type": "generator", "frames": frames},
        "frame": {"shape": [1024, 1024], "dtype": "uint16"},
        "layout": {"preset": "dqri"},
        "compute": {"device": "cpu" if memory == "host" else "cuda:0"},
        "output": {"memory": memory},
        "record": {"frames_per_file": options.frames_per_file, "writers": writers},
    }
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        file, master = Path(name, "pipeline.yaml"), Path(name, "scan.h5")
        file.write_text(json.dumps(pipeline))
        command = [options.program, "run", file, "--save", master, *options.set]
        done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_S)
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        closed = master.stat().st_mtime_ns
        with h5py.File(master) as recording:
            if len(recording["entry/data/data"]) != frames:
                raise RuntimeError("the recording lacks frames")
            began = int(recording["entry/frames/time"][0])
    return float(8 * frames * 2 * MIB / (closed - began))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="headrace")
    parser.add_argument("--folder", type=Path, default=Path("/dev/shm"))
    parser.add_argument("--writers", type=int, nargs="+", default=[1, 4, 8])
    parser.add_argument("--memory", nargs="+", choices=["host", "pinned", "device"])
    parser.add_argument("--frames-per-file", type=int, default=1000, help="a frame has 2 MiB")
    parser.add_argument("--mebibytes", type=int, default=8192, help="the size of each run")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], type="--set={}".format)
    options = parser.parse_args()
    memories = options.memory or ["host"]

    print("| Writers | Memory | Headrace, Gbit/s | `dd`, Gbit/s | Ratio |\n|---|---|---|---|---|")
    # In a virtual machine, the first use of each page costs more than the write.
    dd_rate(options.folder, max(options.writers), options.mebibytes)
    for writers in options.writers:
        rates: dict[str, list[float]] = {name: [] for name in ("dd", *memories)}
        for _ in range(options.runs):
            for memory in memories:
                rates[memory].append(relay_rate(options, writers, memory))
            rates["dd"].append(dd_rate(options.folder, writers, options.mebibytes))
        baseline = statistics.median(rates["dd"])
        for memory in memories:
            rate = statistics.median(rates[memory])
            row = writers, memory, f"{rate:.1f}", f"{baseline:.1f}", f"{rate / baseline:.2f}"
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()

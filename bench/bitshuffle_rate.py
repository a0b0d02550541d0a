"""The `compress` stage on one core, beside the bitshuffle library on the same core and frames.

Usage: python bench/bitshuffle_rate.py, with `headrace` on the PATH and bitshuffle installed.

Rates are in bytes of plain frames for each second of CPU time. Headrace's time is that of a whole
relay, less that of the same relay without the stage.
"""

import json
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

os.environ["OMP_NUM_THREADS"] = "1"
import bitshuffle  # type: ignore[import-not-found]

SHAPE = (16, 512, 1024)
ROUNDS = 40


def relay_seconds(folder: Path, frames: NDArray[Any], stages: list[dict[str, str]]) -> float:
    np.save(folder / "frames.npy", frames)
    pipeline = {
        "source": {"type": "generator", "frames": ROUNDS * len(frames), "threads": 1},
        "frame": {"shape": SHAPE[1:], "dtype": frames.dtype.name},
        "layout": {"preset": "dqri"},
        "compute": {"device": "cpu", "threads": 0},
        "stages": stages,
        "test_pattern": {"signal": {"type": "file", "path": "frames.npy"}},
    }
    (folder / "pipeline.yaml").write_text(json.dumps(pipeline))
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    subprocess.run(["headrace", "run", folder / "pipeline.yaml"], check=True, capture_output=True)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before


def library_seconds(frames: NDArray[Any]) -> float:
    before = time.process_time()
    for _ in range(ROUNDS):
        for frame in frames:
            bitshuffle.compress_lz4(frame)
    return time.process_time() - before


def main() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    random = np.random.default_rng(1)
    cases = {
        "0.1 photons, uint16": random.poisson(0.1, SHAPE).astype("uint16"),
        "0.1 photons, uint32": random.poisson(0.1, SHAPE).astype("uint32"),
        "10 photons, uint16": random.poisson(10, SHAPE).astype("uint16"),
        "noise, uint16": random.integers(0, 2**16, SHAPE, "uint16"),
    }
    print(f"{'GB/s':<22}{'Headrace':>10}{'library':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for name, frames in cases.items():
            ours = relay_seconds(Path(folder), frames, [{"type": "compress"}])
            ours -= relay_seconds(Path(folder), frames, [])
            gigabytes = ROUNDS * frames.nbytes / 1e9
            print(
                f"{name:<22}{gigabytes / ours:>10.2f}{gigabytes / library_seconds(frames):>10.2f}"
            )


if __name__ == "__main__":
    main()

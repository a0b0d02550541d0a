#!/usr/bin/env python3
"""Measure whole pipelines with `azimuthal` and `pfb`, beside a bare copy, pyFAI and CuPy.

Packets come from the generator, and a consumer in a second process takes the results. The first of
them are compared with the other library's. docs/performance.md explains the rows.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rates import DEADLINE_S, Trial

Array = Any  # Of NumPy or CuPy.
CHANNELS, TAPS, BINS = 4096, 16, 1000
SAMPLES = 1 << 20
PONI = (
    "PixelSize1: 75e-6\nPixelSize2: 75e-6\nDistance: 0.1\nPoni1: 0.07\nPoni2: 0.08\n"
    "Rot1: 0.05\nRot2: -0.02\nRot3: 0\nWavelength: 1e-10\n"
)
PIPELINES: dict[str, dict[str, Any]] = {
    "azimuthal": {
        "frame": {"shape": [2048, 2048], "dtype": "uint16"},
        "stages": [
            {"type": "azimuthal", "poni": "detector.poni", "bins": BINS, "polarization_factor": 1}
        ],
    },
    "pfb": {
        "frame": {"shape": [SAMPLES * 10 // 8], "dtype": "uint8"},
        "stages": [
            {"type": "convert", "from": "int10", "packing": "big", "dtype": "int16"},
            {"type": "pfb", "channels": CHANNELS, "taps": TAPS},
        ],
    },
}
NOISE = {"type": "spots", "background": 128, "noise": 100, "every": 3, "pixels": 9, "height": 20}


@dataclass
class Relay:
    """Runs the pipeline file in `folder`."""

    options: argparse.Namespace
    folder: Path
    launcher: list[str]
    changes: list[str]

    @classmethod
    def of(cls, name: str, folder: Path, options: argparse.Namespace) -> "Relay":
        content = PIPELINES[name] | {
            "source": {"type": "generator"},
            "layout": {"preset": "dqri"},
            "compute": {"device": options.device},
            "test_pattern": {"signal": NOISE},
        }
        (folder / "pipeline.yaml").write_text(json.dumps(content))
        (folder / "detector.poni").write_text(PONI)
        return cls(options, folder, [options.program], options.set)

    @property
    def file(self) -> Path:
        return self.folder / "pipeline.yaml"

    def first_frames(self, *changes: str) -> Array:
        saved = self.folder / "first.npy"
        command = [*self.launcher, "run", str(self.file), "--set=source.frames=3", *self.changes]
        subprocess.run(
            [*command, *changes, "--save", saved, "--force"],
            check=True,
            capture_output=True,
            timeout=DEADLINE_S,
        )
        return np.load(saved)

    def rate(self, frames: int) -> tuple[float, float]:
        """Returns the Gbit/s of its input, over the run and over the time of its stages alone."""
        with ExitStack() as stack:
            trial = Trial(self.options.program, self.folder, stack)
            output = "--set=output={listen: '127.0.0.1:0', wait_for: 1}"
            relay = trial.start(
                "run",
                self.file,
                output,
                f"--set=source.frames={frames}",
                *self.changes,
                launcher=self.launcher,
            )
            consumer = trial.start("recv", trial.relay_says(relay, "listening").split()[-1])
            if consumer.wait(DEADLINE_S) != 0 or relay.wait(DEADLINE_S) != 0:
                raise RuntimeError(trial.logs())
        report, received = (
            json.loads((self.folder / f"{end}.json").read_text()) for end in ("run", "recv")
        )
        if not report["frames"]["complete"] == received["frames"]["received"] == frames:
            raise RuntimeError(f"frames were lost:\n{trial.logs()}")
        busy = sum(stage["busy_seconds"] for stage in report["stages"])
        return report["gbit_per_s"], 8e-9 * report["bytes"]["processed"] / busy if busy else 0

    def rates(self, frame_bytes: int) -> list[tuple[float, ...]]:
        """Returns each of those two rates for every run."""
        frames = int(1e9 * self.options.gigabytes / frame_bytes)
        return list(zip(*(self.rate(frames) for _ in range(self.options.runs)), strict=True))


def rate_of(work: Callable[[], object], input_bytes: int) -> float:
    work()
    start, calls = time.perf_counter(), 0
    while time.perf_counter() < start + 1:
        work()
        calls += 1
    return 8e-9 * calls * input_bytes / (time.perf_counter() - start)


def copy_rate() -> float:
    import cupy
    from cupy import cuda

    size = 256 << 20
    pinned, device = cuda.alloc_pinned_memory(size), cupy.empty(size, "u1")
    return rate_of(partial(device.data.copy_from_host, pinned.ptr, size), size)


def beside_pyfai(relay: Relay, frames: Array, results: Array) -> dict[str, float]:
    import pyFAI

    geometry = pyFAI.load(str(relay.folder / "detector.poni"))

    def profiles() -> list[Array]:
        return [geometry.integrate1d(one, BINS, polarization_factor=1).intensity for one in frames]

    np.testing.assert_allclose(results, profiles(), rtol=1e-4)
    return {"pyFAI on the CPU, all cores": rate_of(profiles, frames.nbytes)}


def beside_cupy(relay: Relay, frames: Array, results: Array) -> dict[str, float]:
    import cupy
    import cupyx
    from cupy_pfb import FilterBank

    bank = FilterBank(CHANNELS, TAPS)
    batch = cupyx.empty_pinned((24, frames.shape[1]), "u1")
    batch[:] = np.tile(frames, (8, 1))
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
    packed = [cupy.asarray(batch) for _ in streams]

    def run(copies: bool) -> None:
        # One stream copies while another computes.
        for stream, samples in 8 * list(zip(streams, packed, strict=True)):
            with stream:
                if copies:
                    samples.set(batch, stream)
                bank.spectra(samples)
        cupy.cuda.Device().synchronize()

    stage = {
        "type": "python",
        "call": f"{Path(__file__).resolve().with_name('cupy_pfb.py')}:FilterBank",
        "options": {"channels": CHANNELS, "taps": TAPS},
    }
    hosted = replace(
        relay,
        launcher=[sys.executable, "-m", "headrace"],
        changes=[*relay.changes, f"--set=stages=[{json.dumps(stage)}]"],
    )
    # The first spectra lack earlier samples.
    ours, theirs = (
        one.reshape(-1, CHANNELS)[TAPS - 1 :] for one in (results, hosted.first_frames())
    )
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * abs(theirs).max())
    size = 8 * len(streams) * batch.nbytes
    return {
        "CuPy, as the relay's stage": statistics.median(hosted.rates(frames[0].nbytes)[0]),
        "CuPy, from pinned memory": rate_of(partial(run, True), size),
        "CuPy, already on the GPU": rate_of(partial(run, False), size),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", default=list(PIPELINES), help=", ".join(PIPELINES))
    parser.add_argument("--program", default="headrace")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--gigabytes", type=float, default=100, help="the input of each run")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], type="--set={}".format)
    options = parser.parse_args()

    for name in options.stages:
        with tempfile.TemporaryDirectory() as folder:
            relay = Relay.of(name, Path(folder), options)
            frames, results = relay.first_frames("--set=stages=[]"), relay.first_frames()
            runs, alone = relay.rates(frames[0].nbytes)
            rates = {f"Headrace ({min(runs):.1f} to {max(runs):.1f})": statistics.median(runs)}
            if all(alone):
                rates["Its stages, already on the GPU"] = statistics.median(alone)
            if options.device != "cpu":
                rates["A bare copy to the GPU"] = copy_rate()
            beside = beside_pyfai if name == "azimuthal" else beside_cupy
            rates |= beside(relay, frames, results)
        for what, rate in rates.items():
            print(f"{name:<11}{what:<34}{rate:>8.1f} Gbit/s", flush=True)


if __name__ == "__main__":
    main()

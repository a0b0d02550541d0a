"""Measures the rows of `headrace bench python`, and prints each as a line of JSON."""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from ._stream import subscribe

Measurement = dict[str, Any]
PEERS = {"UCXX": "ucxx", "NIXL": "nixl", "pyzmq": "zmq"}
HERE = Path(__file__).parent


class Bench:
    def __init__(self, only: str, repeats: int, seconds: float) -> None:
        self.only, self.repeats, self.seconds = only, repeats, seconds

    def report(
        self, ours: Measurement, baseline: Measurement, frame_bytes: int, transport: str
    ) -> None:
        row = {**ours, "baseline": baseline, "frame_bytes": frame_bytes, "transport": transport}
        print(json.dumps(row), flush=True)

    def host_arrays(self, library: str, size: int) -> Measurement:
        result: Measurement = {"name": library, "runs": [], "note": ""}
        if library in PEERS and importlib.util.find_spec(PEERS[library]) is None:
            return {**result, "note": "it is not installed"}
        each = max(int(self.seconds * 2e9 / size), 8)
        variables = {**os.environ, "UCX_NET_DEVICES": "lo"}
        if library in PEERS:
            variables.pop("LD_LIBRARY_PATH", None)  # It could make a peer load Headrace's UCX.
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            for role in "producer", "consumer":
                words = [library, role, folder, str(size), str(each * (self.repeats + 1))]
                end = subprocess.Popen(
                    [sys.executable, "-P", HERE / "_bench_ends.py", *words],
                    stdout=subprocess.PIPE if role == "consumer" else subprocess.DEVNULL,
                    stderr=subprocess.STDOUT,
                    text=True,
                    env=variables,
                )
                stack.enter_context(end)
                stack.callback(end.kill)
            said = end.communicate(timeout=120)[0].splitlines() or [""]
        if end.returncode != 0:
            if library not in PEERS:
                sys.exit(said[-1])
            return {**result, "note": f"it failed: {said[-1]}"}
        marks = json.loads(next(line for line in said if line[1:2].isdigit() and line[-1] == "]"))
        marks = marks[each - 1 :: each]
        result["runs"] = [8e-9 * each * size / (b - a) for a, b in pairwise(marks)]
        return result

    def beside_peers(self) -> None:
        for size, label in (128 << 10, "128 KiB"), (4 << 20, "4 MiB"):
            measured: dict[str, Measurement] = {}
            for ours, how in ("headrace", ""), ("in place", " in place"):
                for peer in PEERS:
                    name = f"python, host arrays of {label}{how}, against {peer}"
                    if self.only not in name:
                        continue
                    for library in {ours, peer} - measured.keys():
                        measured[library] = self.host_arrays(library, size)
                    self.report({**measured[ours], "name": name}, measured[peer], size, "shm")

    def on_gpu(self, name: str, step: Callable[[], int]) -> Measurement:
        """Measures the rate of `step`, which queues GPU work and returns its size in bytes."""
        import torch

        runs = []
        for _ in range(self.repeats + 1):
            began, done = time.perf_counter(), 0
            while time.perf_counter() - began < self.seconds:
                done += step()
            torch.cuda.synchronize()
            runs.append(8e-9 * done / (time.perf_counter() - began))
        return {"name": name, "runs": runs[1:], "note": ""}

    def reducing(self, in_place: bool) -> None:
        name = "python, PyTorch sums each batch" + " in place" * in_place
        if self.only not in name:
            return
        import torch

        pinned = torch.empty(256 << 20, dtype=torch.uint8, pin_memory=True)
        device = torch.empty_like(pinned, device="cuda")
        baseline = self.on_gpu("pinned-to-device copy", lambda: device.copy_(pinned).nbytes)
        pipeline = {
            "frame": {"shape": [256, 256], "dtype": "uint16"},
            "layout": {"preset": "dqri"},
            "stages": [{"type": "scale_offset", "scale": 1.25, "offset": -32}],
            "test_pattern": {"signal": {"type": "spots", "background": 1000, "height": 0}},
        }
        total = torch.zeros((), dtype=torch.int64, device="cuda")
        with (
            _relay(pipeline) as address,
            subscribe(address, in_place=in_place, timeout=20) as stream,
        ):

            def step() -> int:
                batch = next(stream)
                total.add_(torch.from_dlpack(batch).view(torch.int64).sum())
                return batch.nbytes

            step()
            ours = self.on_gpu(name, step)
        report = stream.report()
        word = int(1000 * 1.25 - 32) * 0x0001_0001_0001_0001
        if (int(total) - report["bytes"] // 8 * word) % 2**64:
            sys.exit("frames arrived with wrong bytes")
        self.report(ours, baseline, 128 << 10, report["path"]["transport"])

    def classifying(self, at_once: bool) -> None:
        """Measures ResNet-50. Unless `at_once`, each result is read after the next fetch."""
        name = "python, ResNet-50 on streamed images" + ", waiting for each result" * at_once
        if self.only not in name:
            return
        if importlib.util.find_spec("torchvision") is None:
            nothing = {"name": "", "runs": [], "note": ""}
            self.report({**nothing, "name": name, "note": "it needs torchvision"}, nothing, 1, "")
            return
        import torch
        import torchvision

        from .torch import FrameDataset

        model = torchvision.models.resnet50().eval().half().cuda()
        size = 3 * 224 * 224 * 2
        pipeline = {
            "frame": {"shape": [224, 224, 3], "dtype": "uint8"},
            "layout": {"preset": "gvsp"},
            "stages": [{"type": "normalize", "mean": 0.45, "std": 0.225, "dtype": "float16"}],
        }

        unread: list[Any] = []

        def classify(images: Any) -> int:
            while unread:
                unread.pop().cpu()
            with torch.inference_mode():
                classes = model(images).argmax(1)
            unread.append(classes.cpu() if at_once else classes)
            return len(classes) * size

        with _relay(pipeline) as address:
            dataset = FrameDataset(address, 256, timeout=20)
            batches = iter(dataset)
            resident = next(batches).data
            classify(resident)
            baseline = self.on_gpu("images already on the GPU", lambda: classify(resident))
            ours = self.on_gpu(name, lambda: classify(next(batches).data))
            batches.close()
        ours["note"] = f"{sorted(ours['runs'])[self.repeats // 2] / 8e-9 / size:,.0f} images/s"
        self.report(ours, baseline, size, dataset.report["path"]["transport"])


@contextmanager
def _relay(pipeline: dict[str, Any]) -> Iterator[str]:
    """Runs a relay with a generator source in another process, and yields its address."""
    ends = {"source": {"type": "generator"}, "output": {"listen": "127.0.0.1:0", "wait_for": 1}}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        print(json.dumps({**pipeline, **ends}), file=file, flush=True)
        command = [str(HERE / "bin/headrace"), "run", file.name, "--duration=120s"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as relay:
            try:
                line = ""
                for line in relay.stderr or ():
                    if line.startswith("listening"):
                        break
                else:
                    sys.exit(f"the relay did not start: {line.strip()}")
                yield line.split()[-1]
            except TimeoutError:
                relay.kill()
                sys.exit(f"the relay stalled: {relay.communicate()[1].splitlines()[-3:]}")
            finally:
                relay.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.7)
    parser.add_argument("--gpu", action="store_true")
    arguments = parser.parse_args()
    bench = Bench(arguments.only, arguments.repeats, arguments.seconds)
    if arguments.gpu and importlib.util.find_spec("torch"):
        bench.reducing(in_place=False)
        bench.reducing(in_place=True)
        bench.classifying(at_once=False)
        bench.classifying(at_once=True)
    bench.beside_peers()


if __name__ == "__main__":
    main()

"""The rows of `headrace bench python` in which PyTorch consumes frames on the GPU."""

import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ._bench_rows import HERE, Bench, Measurement
from ._stream import subscribe


class TorchBench(Bench):
    def run(self) -> None:
        self.reducing(in_place=False)
        self.reducing(in_place=True)
        self.classifying(at_once=False)
        self.classifying(at_once=True)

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

"""The rows of `headrace bench python` that consume a GPU relay's frames, and need PyTorch."""

import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._batch import Batch
from ._bench_rows import HERE, Bench, Measurement
from ._stream import subscribe

# The relay plays this many different frames in a loop. It is a prime, so that no buffer's size is a
# multiple of it, and a frame left over from the buffer's last use differs from the right one.
PLAYED = 251
SCALING = {
    "layout": {"preset": "dqri"},
    "stages": [{"type": "scale_offset", "scale": 1.25, "offset": -32}],
}


def _word_sums(frames: NDArray[Any]) -> NDArray[np.int64]:
    sums: NDArray[np.int64] = frames.reshape(len(frames), -1).view(np.int64).sum(1)
    return sums


def _scaled_frames() -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Returns frames to play, and the sum of each after SCALING."""
    # Multiples of 4 in this range come out of the stage without rounding or clamping.
    played = 4 * np.random.default_rng(1).integers(8, 13000, (PLAYED, 256, 256), np.uint16)
    return played, _word_sums(played // 4 * 5 - 32)


def _check(ids: Sequence[NDArray[Any]], sums: NDArray[Any], expected: NDArray[np.int64]) -> None:
    """Exits unless the frames were those of `expected`, over and over and in order."""
    if (np.diff(np.concatenate(ids)) != 1).any():
        sys.exit("frames were lost, repeated or out of order")
    if (sums != np.resize(expected, len(sums))).any():
        sys.exit("frames arrived with wrong bytes")


class FrameSums:
    """Sums the 64-bit words of each frame on the GPU, and checks the sums afterwards."""

    def __init__(self, repeats: int, seconds: float) -> None:
        import torch

        most = int(2e6 * (repeats + 2) * (seconds + 1))  # PCIe carries fewer frames than this.
        self.sums = torch.empty(most, dtype=torch.int64, device="cuda")
        self.sum, self.int64 = torch.sum, torch.int64
        self.ids: list[NDArray[Any]] = []
        self.count = 0

    def add(self, frames: Any, ids: NDArray[Any]) -> None:
        first, self.count = self.count, self.count + len(ids)
        self.sum(frames.view(len(ids), -1).view(self.int64), 1, out=self.sums[first : self.count])
        self.ids.append(ids)

    def check(self, expected: NDArray[np.int64]) -> None:
        _check(self.ids, self.sums[: self.count].cpu().numpy(), expected)


class TorchBench(Bench):
    def run(self) -> None:
        self.reducing(in_place=False)
        self.reducing(in_place=True)
        self.reducing_on_host()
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

    def copy_baseline(self, to_device: bool) -> Measurement:
        import torch

        pinned = torch.empty(256 << 20, dtype=torch.uint8, pin_memory=True)
        device = torch.empty_like(pinned, device="cuda")
        if to_device:
            return self.on_gpu("pinned-to-device copy", lambda: device.copy_(pinned).nbytes)
        return self.on_gpu("device-to-pinned copy", lambda: pinned.copy_(device).nbytes)

    def reducing(self, in_place: bool) -> None:
        name = "python, PyTorch sums each batch" + " in place" * in_place
        if self.only not in name:
            return
        import torch

        baseline = self.copy_baseline(to_device=True)
        played, expected = _scaled_frames()
        sums = FrameSums(self.repeats, self.seconds)
        with (
            _relay(SCALING, played) as address,
            subscribe(address, in_place=in_place, timeout=20) as stream,
        ):

            def step() -> int:
                batch = next(stream)
                sums.add(torch.from_dlpack(batch), batch.ids)
                return batch.nbytes

            step()
            ours = self.on_gpu(name, step)
        report = stream.report()
        sums.check(expected)
        self.report(ours, baseline, 128 << 10, report["path"]["transport"])

    def reducing_on_host(self) -> None:
        name = "python, NumPy sums a GPU relay's frames"
        if self.only not in name:
            return
        baseline = self.copy_baseline(to_device=False)
        played, expected = _scaled_frames()
        pending = []

        def summed(batch: Batch) -> tuple[NDArray[Any], NDArray[np.int64]]:
            return batch.ids, _word_sums(batch.numpy())

        with (
            _relay(SCALING, played) as address,
            subscribe(address, memory="host", timeout=20) as stream,
            ThreadPoolExecutor(6) as threads,  # One core sums far less than PCIe carries.
        ):

            def step() -> int:
                batch = next(stream)
                pending.append(threads.submit(summed, batch))
                return batch.nbytes

            step()
            ours = self.on_gpu(name, step)
        ids, sums = zip(*(future.result() for future in pending), strict=True)
        _check(ids, np.concatenate(sums), expected)
        self.report(ours, baseline, 128 << 10, stream.report()["path"]["transport"])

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
        played = np.random.default_rng(1).integers(0, 256, (PLAYED, 224, 224, 3), np.uint8)
        pipeline = {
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

        def classify_next() -> int:
            frames = next(batches)
            sums.add(frames.data, frames.ids.numpy())
            return classify(frames.data)

        sums = FrameSums(self.repeats, self.seconds)
        with _relay(pipeline, played) as address:
            dataset = FrameDataset(address, 256, timeout=20)
            batches = iter(dataset)
            first = next(batches)
            resident = first.data
            sums.add(resident, first.ids.numpy())
            classify(resident)
            baseline = self.on_gpu("images already on the GPU", lambda: classify(resident))
            ours = self.on_gpu(name, classify_next)
            batches.close()
        # Rounding may differ from NumPy's, so the first images are compared within a tolerance, and
        # then serve as the reference for all later ones.
        images = resident[:PLAYED].cpu().numpy()
        normalized = (played.transpose(0, 3, 1, 2) / np.float32(255) - 0.45) / 0.225
        if np.abs(images - normalized).max() > 0.004:
            sys.exit("images arrived with wrong values")
        sums.check(_word_sums(images))
        ours["note"] = f"{sorted(ours['runs'])[self.repeats // 2] / 8e-9 / size:,.0f} images/s"
        self.report(ours, baseline, size, dataset.report["path"]["transport"])


@contextmanager
def _relay(pipeline: dict[str, Any], played: NDArray[Any]) -> Iterator[str]:
    """Runs a relay in another process that plays frames from memory, and yields its address."""
    ends = {"source": {"type": "generator"}, "output": {"listen": "127.0.0.1:0", "wait_for": 1}}
    with tempfile.TemporaryDirectory() as folder:
        file, frames = Path(folder, "pipeline.yaml"), Path(folder, "frames.npy")
        np.save(frames, played)
        content = {
            "frame": {"shape": played.shape[1:], "dtype": played.dtype.name},
            "test_pattern": {"signal": {"type": "file", "path": str(frames)}},
        }
        file.write_text(json.dumps({**pipeline, **ends, **content}))
        command = [str(HERE / "bin/headrace"), "run", str(file), "--duration=120s"]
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

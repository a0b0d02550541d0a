"""Streams as a PyTorch dataset."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from ._arguments import count
from ._batch import Batch
from ._errors import Error
from ._stream import Stream


class Frames(NamedTuple):
    """`data` is `[n, *shape]`, on the stream's device. The others are `[n]`, on the CPU."""

    data: torch.Tensor
    ids: torch.Tensor
    complete: torch.Tensor
    epoch: torch.Tensor
    relay: torch.Tensor


def _frames_of(batch: Batch) -> Frames:
    return Frames(
        torch.from_dlpack(batch),
        torch.from_numpy(batch.ids.view("int64")),
        torch.from_numpy(batch.complete),
        torch.full((len(batch),), batch.epoch),
        torch.full((len(batch),), batch.relay),
    )


def _empty(size: int, like: Frames) -> Frames:
    return Frames(*(part.new_empty((size, *part.shape[1:])) for part in like))


class FrameDataset(IterableDataset[Frames]):  # type: ignore[misc,unused-ignore]
    """Batches of one size, in memory of their own. Use it as it is, without a DataLoader.

    Workers that name the same addresses and group share the frames. With `in_step`, all ranks take
    the same number of steps: one whose frames have run out gets empty batches until all have.
    Other options are those of `subscribe`.
    """

    def __init__(
        self,
        address: str | Sequence[str],
        batch_size: int,
        *,
        drop_last: bool = False,
        in_step: bool = False,
        **options: Any,
    ) -> None:
        self.address = address
        self.batch_size = count("batch_size", batch_size, 1)
        self.drop_last = drop_last
        self.in_step = in_step
        # Frames are only read, to be copied into the batch.
        self.options = {"in_place": True, **options}
        self.report: dict[str, Any] = {}
        """The stream's, after each pass."""

    def __iter__(self) -> Generator[Frames, None, None]:
        if get_worker_info() is not None:
            raise Error(
                "FrameDataset cannot run in a DataLoader's workers: UCX and CUDA do not survive a"
                " fork, and frames would be copied between processes. Use num_workers=0, or"
                " iterate the dataset itself; it receives on a thread of its own. For more"
                " workers, use torchrun"
            )
        return self._one_pass()

    def _one_pass(self) -> Generator[Frames, None, None]:
        with contextlib.ExitStack() as stack:
            # On the CPU, so that asking who has frames never waits for a GPU.
            group = torch.distributed.new_group(backend="gloo") if self.in_step else None
            stream = stack.enter_context(Stream(self.address, **self.options))
            stack.callback(lambda: self.report.update(stream.report()))
            batches = self._resized(stream)
            yield from self._stepped(batches, stream, group) if self.in_step else batches

    def _resized(self, stream: Stream) -> Iterator[Frames]:
        out, filled = None, 0
        for batch in stream:
            frames, taken = _frames_of(batch), 0
            while taken < len(batch):
                out = out or _empty(self.batch_size, frames)
                if (out.data.shape[1:], out.data.dtype) != (
                    frames.data.shape[1:],
                    frames.data.dtype,
                ):
                    raise Error(
                        f"frames of {out.data.dtype} {list(out.data.shape[1:])} and of"
                        f" {frames.data.dtype} {list(frames.data.shape[1:])} cannot share a batch;"
                        " use headrace.subscribe"
                    )
                more = min(self.batch_size - filled, len(batch) - taken)
                for to, source in zip(out, frames, strict=True):
                    to[filled : filled + more] = source[taken : taken + more]
                filled, taken = filled + more, taken + more
                if filled == self.batch_size:
                    yield out
                    out, filled = None, 0
        if out and not self.drop_last:
            yield Frames(*(part[:filled] for part in out))

    def _stepped(self, batches: Iterator[Frames], stream: Stream, group: Any) -> Iterator[Frames]:
        nothing = None
        while True:
            frames = next(batches, None)
            anyone = torch.tensor(int(frames is not None))
            torch.distributed.all_reduce(anyone, group=group)
            if not anyone:
                return
            nothing = nothing or (_empty(0, frames) if frames else self._nothing_from(stream))
            yield frames or nothing

    def _nothing_from(self, stream: Stream) -> Frames:
        dtype, shape = stream.frame() or ("uint8", ())
        memory = self.options.get("memory", "auto")
        on_gpu = memory == "device" or (memory == "auto" and torch.cuda.is_available())
        device = torch.device("cuda", self.options.get("gpu")) if on_gpu else "cpu"
        none = torch.empty(0, dtype=torch.int64)
        data = torch.empty((0, *shape), dtype=getattr(torch, dtype), device=device)
        return Frames(data, none, none.bool(), none, none)

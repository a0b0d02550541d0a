"""Presents a stream of frames as a PyTorch dataset."""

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
    """One item of a `FrameDataset`. `data` is on the stream's device, and the rest on the CPU.

    Args:
        data: The frames, as `[n, *shape]`.
        ids: The id of each frame.
        complete: Whether each frame arrived with all its bytes.
        epoch: For each frame, how many times the sender had restarted before it.
        relay: For each frame, the index of its relay among the dataset's addresses.
    """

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
    """An IterableDataset that yields `Frames` in batches of a fixed size.

    The frames are copies, so you may change and keep them. Iterate over the dataset directly; a
    DataLoader works only with `batch_size=None` and `num_workers=0`. Processes that name the same
    addresses and group share the frames between them.

    Args:
        address: The "host:port" of a relay or publisher, or a list of them.
        batch_size: How many frames each item has. The last item may have fewer.
        drop_last: Whether to leave out a last item that has fewer than `batch_size` frames.
        in_step: Whether all ranks of `torch.distributed` take the same number of steps. A rank
            that has run out of frames then gets empty batches until every rank has run out.
        **options: Options for `headrace.subscribe`. Here `in_place` defaults to True.

    Attributes:
        report: The stream's report, which is filled in at the end of each pass.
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
        # Reading in place is safe here, because the dataset only copies the frames out.
        self.options = {"in_place": True, **options}
        self.report: dict[str, Any] = {}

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
            # Gloo runs on the CPU, so the ranks can agree on who has frames without a GPU wait.
            group = torch.distributed.new_group(backend="gloo") if self.in_step else None
            stream = stack.enter_context(Stream(self.address, **self.options))
            stack.callback(lambda: self.report.update(stream.report()))
            batches = self._resized(stream)
            yield from _in_step(batches, group) if self.in_step else batches

    def _resized(self, stream: Stream) -> Iterator[Frames]:
        out, filled, failure = None, 0, None
        try:
            for batch in stream:
                frames, taken = _frames_of(batch), 0
                while taken < len(batch):
                    out = out or _empty(self.batch_size, frames)
                    _check_alike(out.data, frames.data)
                    more = min(self.batch_size - filled, len(batch) - taken)
                    for to, source in zip(out, frames, strict=True):
                        to[filled : filled + more] = source[taken : taken + more]
                    filled, taken = filled + more, taken + more
                    if filled == self.batch_size:
                        yield out
                        out, filled = None, 0
        except (Error, TimeoutError) as error:
            failure = error  # It is raised below, after the frames received so far are yielded.
        if out and not self.drop_last:
            yield Frames(*(part[:filled] for part in out))
        if failure:
            raise failure


def _check_alike(one: torch.Tensor, other: torch.Tensor) -> None:
    if (one.shape[1:], one.dtype) != (other.shape[1:], other.dtype):
        raise Error(
            f"frames of {one.dtype} {list(one.shape[1:])} and of {other.dtype}"
            f" {list(other.shape[1:])} cannot share a batch; use headrace.subscribe"
        )


def _no_frames(first: Frames | None, group: Any) -> Frames:
    """Returns an empty batch shaped like this rank's first, or another rank's if it has none."""
    kinds: list[Any] = [None] * torch.distributed.get_world_size(group)
    kind = (first.data.shape[1:], first.data.dtype, first.data.device.type) if first else None
    torch.distributed.all_gather_object(kinds, kind, group)
    if first:
        return _empty(0, first)
    shape, dtype, device = next(filter(None, kinds))
    none = torch.empty(0, dtype=torch.int64)
    return Frames(
        torch.empty((0, *shape), dtype=dtype, device=device), none, none.bool(), none, none
    )


def _in_step(batches: Iterator[Frames], group: Any) -> Iterator[Frames]:
    nothing = None
    while True:
        frames = next(batches, None)
        anyone = torch.tensor(int(frames is not None))
        torch.distributed.all_reduce(anyone, group=group)
        if not anyone:
            return
        nothing = nothing or _no_frames(frames, group)
        yield frames or nothing

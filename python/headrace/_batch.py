from __future__ import annotations

import json
import math
import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _meta, _native
from ._arguments import PinnedAs, count, item_size, wrong_type
from ._array import Array, locate
from ._captures import watch_torch
from ._compound import MaskedArray, SparseArray, join
from ._errors import Error, InputError
from ._event import Acquisition, Event
from ._identity import Selection
from ._message import Outgoing
from ._tasks import Tasks, written
from ._waiting import Attempt, wait

if TYPE_CHECKING:
    from ._stream import Stream

ROOM_FOR_A_REPLY = "the publisher to take earlier replies"


class Batch:
    """Frames that arrived together, as one array `[n, *shape]`. A reply is a batch too.

    Pass a batch to the `from_dlpack` of NumPy, PyTorch, CuPy or JAX for a zero-copy view.
    `len(batch)` is the number of frames.

    The batch counts against the stream's capacity until the batch and every view of it are gone,
    and the GPU work that the process had queued by then has finished. Copy any frames that you
    want to keep. `ids`, `complete`, `times`, `fields` and `meta` are copies already.

    Attributes:
        epoch: How many times the sender had restarted before these frames. C++ and the reports
            call this `restarts`. It is not the `epoch` field of a DQRI header.
        relay: The index, among the stream's addresses, of the relay that sent the batch.
        relay_id: A random number that differs each time a relay or a publisher starts. If it
            changes, the producer has been replaced, and `ids` and `epoch` may have begun again.
        nbytes: The size of the frames in bytes.
        memory: Where the frames are: "host", "pinned" or "device".
        allocated: The array that the stream's `allocate` returned for this batch, or None.
    """

    epoch: int
    relay: int
    relay_id: int
    nbytes: int
    memory: str
    allocated: Any = None
    _has_axis = True  # As in Selection.

    def __init__(
        self,
        held: _native.Held,
        writable: bool,
        pinned_as: PinnedAs,
        stream: weakref.ref[Stream] | None = None,
    ) -> None:
        facts = held.facts()
        self._count, self.nbytes, self.epoch, self.relay, self.memory = facts[:5]
        gpu, self._kind, self._dtype, shape = facts[5:]
        self.relay_id = held.relay_id()
        self._frame_shape = tuple(shape)
        self._location = locate(self.memory, gpu, pinned_as)
        self._stream = stream
        self._writable = writable
        self._kept: _native.Held | None = held
        if self.memory != "host":
            watch_torch()

    @property
    def _held(self) -> _native.Held:
        if self._kept is None:
            raise Error("this batch has been released")
        return self._kept

    def release(self) -> None:
        """Releases the batch, as `del` would. Existing views stay valid and keep its memory.

        The batch can still be given as `like`.
        """
        if self._kept is not None:
            _ = self._identity
        self._kept = None

    @cached_property
    def _identity(self) -> _native.Identity:
        return self._held.identity()

    def merged(self) -> Selection:
        """Returns the identity of one result that is made from all the frames, such as their sum.

        It is that of the first frame. If any frame is incomplete, or was lost between them, all of
        the result is missing.
        """
        return self.select(slice(None)).merged()

    def select(self, index: Any) -> Selection:
        """Returns the identity of some frames, for `send(result[index], like=batch.select(index))`.

        Args:
            index: A slice, rising indices, or a mask with a bool for each frame, of any framework.
                With a single index, the result is one frame, without a first axis.
        """
        return Selection(self._identity, index)

    def __len__(self) -> int:
        return self._count

    @cached_property
    def ids(self) -> NDArray[np.uint64]:
        """The id of each frame."""
        return np.frombuffer(bytearray(self._held.ids()), np.uint64)

    @cached_property
    def complete(self) -> NDArray[np.bool_]:
        """Whether each frame arrived with all its bytes."""
        return np.frombuffer(bytearray(self._held.complete()), np.bool_)

    @cached_property
    def times(self) -> NDArray[np.datetime64]:
        """When each frame's first packet was received."""
        return np.frombuffer(bytearray(self._held.times()), "datetime64[ns]")

    @cached_property
    def fields(self) -> dict[str, NDArray[np.uint64]]:
        """For each field that the pipeline keeps or a publisher gives, its value in each frame."""
        fields = self._held.fields().items()
        return {name: np.frombuffer(bytearray(values), np.uint64) for name, values in fields}

    @cached_property
    def meta(self) -> list[dict[str, Any] | None]:
        """For each frame, the dict that its publisher attached, or None."""
        return _meta.decode(self._held.meta(), self._count)

    @cached_property
    def missing(self) -> list[list[tuple[int, int]]]:
        """For each frame, the byte ranges that were lost, as `(offset, size)`."""
        return self._held.missing()

    @cached_property
    def acquisition(self) -> Acquisition | None:
        """The acquisition that the frames belong to, or None if they belong to none."""
        start = self._held.acquisition()
        return None if start is None else Event(start).acquisition

    @cached_property
    def stages(self) -> list[dict[str, Any]]:
        """The `type` of each of the relay's stages, and the `parameters` that these frames had."""
        stages: list[dict[str, Any]] = json.loads(self._held.stages())
        return stages

    @property
    def compressed(self) -> bool:
        """Whether the frames come from a `compress` stage. See `decompress` and `parts`."""
        return self._kind == "compressed"

    def decompress(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Returns the plain frames as a NumPy array `[n, *shape]`, which does not hold the batch.

        The work is done on the CPU, without the GIL, wherever the batch is. Frames that are not
        compressed are copied.

        Args:
            out: A contiguous array of the batch's shape and dtype to fill, instead of a new one.
        """
        if self.dtype == "bfloat16":
            raise Error("NumPy has no bfloat16; convert in the pipeline")
        if out is None:
            out = np.empty(self.shape, self.dtype)
        elif not isinstance(out, np.ndarray):
            wrong_type("out", "a NumPy array", out)
        elif out.shape != self.shape or out.dtype != np.dtype(self.dtype) or not out.flags.carray:
            raise InputError(
                f"out must be a writable, contiguous array of {self.dtype} {list(self.shape)}"
            )
        self._held.decompress(out)
        return out

    def _array(self, offset: int, dtype: str, shape: tuple[int, ...]) -> Array:
        return Array(self._held, (offset, dtype, shape), self._location, self._writable)

    @property
    def parts(self) -> list[Any]:
        """The arrays of a message as they were sent, or each sparse frame's indices and values.

        A compressed frame has one part, of uint8, which is a chunk of HDF5's filter 32008.
        Each is an `Array`, unless it was sent as a `SparseArray` or a `MaskedArray`.
        """
        parts = [self._array(at, dtype, tuple(shape)) for at, dtype, shape in self._held.parts()]
        descriptions = _meta.described_arrays(self._held.meta())
        return parts if descriptions is None else join(parts, descriptions)

    def _compound(self) -> SparseArray | MaskedArray | None:
        """Returns the only array of a message, if that is sparse or masked."""
        if self._kind != "message" or _meta.described_arrays(self._held.meta()) is None:
            return None
        parts = self.parts
        return parts[0] if len(parts) == 1 and not isinstance(parts[0], Array) else None

    @property
    def sparse(self) -> bool:
        """Whether the frames come from a `sparsify` stage, or the message is one sparse array.

        See `scipy_csr` and `torch_csr`.
        """
        if self._kind == "message" and self._kept is not None:
            return isinstance(self._compound(), SparseArray)
        return self._kind == "sparse"

    def _dense(self) -> Array:
        if self._kind == "frames":
            return self._array(0, self._dtype, (self._count, *self._frame_shape))
        if self.compressed:
            raise Error("this batch is compressed, so it has no view; use batch.decompress()")
        parts = self._held.parts()
        if self._kind == "message" and len(parts) == 1:
            offset, dtype, shape = parts[0]
            return self._array(offset, dtype, (1, *shape))
        if self.sparse:
            raise Error("this batch is sparse; use scipy_csr() or torch_csr()")
        if self._compound() is not None:
            raise Error("this batch has a mask, which a view would lose; use batch.numpy()")
        raise Error(f"this message has {len(self.parts)} arrays; use batch.parts")

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of frames, followed by the shape of one (dense) frame."""
        if self._kind != "message":
            return self._count, *self._frame_shape
        compound = self._compound()
        return self._dense().shape if compound is None else (1, *compound.shape)

    @property
    def dtype(self) -> str:
        """The name of the element type, such as "uint16"."""
        return self._dtype if self._kind != "message" else (self._compound() or self._dense()).dtype

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._location.device

    def __dlpack__(self, **options: Any) -> Any:
        return self._dense().__dlpack__(**options)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if not self.compressed:
            return self._dense().__array__(dtype, copy)
        if copy is False:
            raise ValueError("NumPy cannot view compressed frames; allow a copy")
        return np.asarray(self.decompress(), dtype)

    def numpy(self) -> NDArray[Any]:
        """Returns a NumPy view of host or pinned memory, or a copy of device memory.

        The result is a masked array if the message is one. Compressed frames are decompressed.
        """
        if self.compressed:
            return self.decompress()
        if isinstance(masked := self._compound(), MaskedArray):
            return masked.numpy().reshape(self.shape)
        return self._dense().numpy()

    def _reply(self, message: Outgoing, meta: _meta.OneMeta, frame: int) -> Attempt[bool]:
        text = _meta.encode_one(meta, message.descriptions)
        held, index = self._held, count("frame", frame)
        if (stream := self._owner()) is not None:
            stream._has_replied = True
        return lambda seconds: held.reply(message.native, text, index, seconds) or None

    def _owner(self) -> Stream | None:
        return None if self._stream is None else self._stream()

    def _patience(self, timeout: float | None) -> float | None:
        stream = self._owner()
        return stream._timeout if timeout is None and stream is not None else timeout

    def reply(
        self, *arrays: Any, meta: _meta.OneMeta = None, frame: int = 0, timeout: float | None = None
    ) -> None:
        """Sends a message back to the publisher of this batch, over the same connection.

        You may change the arrays as soon as the call returns.

        Args:
            *arrays: The arrays of the reply, if it has any, as in `Publisher.send`.
            meta: A dict to attach, as in `Publisher.send`.
            frame: The index in the batch of the frame that this answers, whose id the reply gets.
            timeout: How many seconds to wait while earlier replies take up the room. None uses the
                stream's `timeout`.

        Raises:
            TimeoutError: The time ran out, and nothing was sent.
            Error: The batch has been released, its sender expects no reply, or its connection has
                ended.
        """
        wait(self._reply(Outgoing(arrays), meta, frame), self._patience(timeout), ROOM_FOR_A_REPLY)

    async def reply_async(
        self, *arrays: Any, meta: _meta.OneMeta = None, frame: int = 0, timeout: float | None = None
    ) -> None:
        """Like `reply`, for asyncio. If it is cancelled, nothing is sent.

        Args:
            *arrays: As in `reply`.
            meta: As in `reply`.
            frame: As in `reply`.
            timeout: As in `reply`.
        """
        message, stream = Outgoing(arrays), self._owner()
        attempt = self._reply(message, meta, frame)
        await written(message.native)
        tasks = Tasks(lambda _: None) if stream is None else stream._tasks()
        await tasks.wait(attempt, self._patience(timeout), ROOM_FOR_A_REPLY)

    def _rows(self) -> tuple[list[slice], list[slice], NDArray[np.int64], tuple[int, int]]:
        """Returns each row's bytes of indices and of values, the row pointer, and the shape."""
        if self._kind != "sparse":
            raise Error("this batch is dense; add a `sparsify` stage, or use from_dlpack")
        parts = self._held.parts()
        size = item_size(self._dtype)
        return (
            [slice(at, at + 4 * count) for at, _, (count,) in parts[::2]],
            [slice(at, at + size * count) for at, _, (count,) in parts[1::2]],
            np.cumsum([0, *(count for _, _, (count,) in parts[::2])], dtype=np.int64),
            (self._count, math.prod(self._frame_shape)),
        )

    def scipy_csr(self) -> Any:
        """Copies a sparse batch into a SciPy `csr_array`, with one flattened frame in each row.

        A message that is one sparse matrix keeps its shape.
        """
        from scipy.sparse import csr_array

        if isinstance(sent := self._compound(), SparseArray):
            return csr_array(sent.scipy())
        indices, values, starts, shape = self._rows()
        if self._dtype in ("float16", "bfloat16"):
            raise Error(f"SciPy has no sparse {self._dtype}; use torch_csr()")
        raw = self._array(0, "uint8", (self.nbytes,)).numpy()
        columns = np.concatenate([raw[row] for row in indices]).view(np.int32)
        data = np.concatenate([raw[row] for row in values]).view(self._dtype)
        return csr_array((data, columns, starts), shape)

    def torch_csr(self) -> Any:
        """Copies a sparse batch into a CSR tensor on its device, one flattened frame per row.

        A message that is one sparse matrix keeps its shape.
        """
        import torch

        if isinstance(sent := self._compound(), SparseArray):
            return sent.torch().to_sparse_csr()
        indices, values, starts, shape = self._rows()
        raw = torch.from_dlpack(self._array(0, "uint8", (self.nbytes,)))

        def joined(rows: list[slice], dtype: Any) -> Any:
            all_rows = torch.cat([raw[row] for row in rows])
            return all_rows.view(dtype) if len(all_rows) else all_rows.to(dtype)

        return torch.sparse_csr_tensor(
            torch.from_numpy(starts).to(raw.device),
            joined(indices, torch.int32).long(),
            joined(values, getattr(torch, self._dtype)),
            shape,
            device=raw.device,
            check_invariants=False,
        )

    def __repr__(self) -> str:
        return f"<headrace.Batch of {self._count} frame(s), {self.nbytes} bytes in {self.memory}>"

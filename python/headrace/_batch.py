from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._errors import Error

CPU, CUDA = 1, 2  # DLPack's device types.


class Array:
    """One of the arrays in `Batch.parts`. Pass it to any framework's `from_dlpack` for a view.

    Only a batch creates these. Each view keeps the whole batch's memory in use.

    Attributes:
        dtype: The name of the element type, such as "uint16".
        shape: The length of each axis.
    """

    def __init__(
        self,
        held: _native.Held,
        place: tuple[int, str, tuple[int, ...]],
        device: tuple[int, int],
        writable: bool,
    ) -> None:
        self._held = held
        self._offset, self.dtype, self.shape = place
        self._device = device
        self._writable = writable

    def _view(self) -> Any:
        return self._held.view(self._offset, self.dtype, self.shape, self._writable)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        # A batch is handed out only after its data has arrived, so `stream` need not wait.
        wanted = self._device if dl_device is None else tuple(dl_device)
        if wanted == self._device and not copy:
            return self._view().__dlpack__(max_version=max_version)
        if copy is False or wanted not in (self._device, (CPU, 0)):
            raise BufferError(
                "a batch can be viewed only on its own device, and copied only there or to the CPU"
            )
        versioned = max_version is not None and max_version[0] >= 1
        try:
            return self._held.copy(
                self._offset, self.dtype, self.shape, wanted[0] == CPU, versioned
            )
        except Error as error:
            raise BufferError(f"cannot copy the batch: {error}") from error

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self.dtype == "bfloat16":
            raise Error("NumPy has no bfloat16; use PyTorch or JAX, or convert in the pipeline")
        if self._device[0] == CPU:
            view = np.from_dlpack(self._view())
            return np.array(view, dtype) if copy else np.asarray(view, dtype)
        if copy is False:
            raise ValueError(
                "NumPy cannot view frames on the GPU; allow a copy, or subscribe with memory='host'"
            )
        fetched = np.empty(self.shape, self.dtype)
        self._held.fetch(self._offset, fetched)
        return np.asarray(fetched, dtype)

    def numpy(self) -> NDArray[Any]:
        """Returns a NumPy view of host or pinned memory, or a copy of device memory."""
        return self.__array__()

    def __repr__(self) -> str:
        return f"<headrace.Array {self.dtype}{list(self.shape)}>"


class Batch:
    """Frames that arrived together, as one array `[n, *shape]`. Only a stream creates these.

    Pass a batch to the `from_dlpack` of NumPy, PyTorch, CuPy or JAX for a zero-copy view.
    `len(batch)` is the number of frames.

    The batch counts against the stream's capacity until the batch and every view of it are gone,
    and the GPU work that the process had queued by then has finished. Copy any frames that you
    want to keep. `ids`, `complete`, `times` and `fields` are copies already.

    Attributes:
        epoch: How many times the sender had restarted before these frames. C++ and the reports
            call this `restarts`. It is not the `epoch` field of a DQRI header.
        relay: The index, among the stream's addresses, of the relay that sent the batch.
        relay_id: A random number that differs each time a relay or a publisher starts. If it
            changes, the producer has been replaced, and `ids` and `epoch` may have begun again.
        nbytes: The size of the frames in bytes.
        memory: Where the frames are: "host", "pinned" or "device".
    """

    epoch: int
    relay: int
    relay_id: int
    nbytes: int
    memory: str

    def __init__(self, held: _native.Held, writable: bool) -> None:
        facts = held.facts()
        self._count, self.nbytes, self.epoch, self.relay, self.memory = facts[:5]
        gpu, self._kind, self._dtype, shape = facts[5:]
        self.relay_id = held.relay_id()
        self._frame_shape = tuple(shape)
        self._device = (CUDA, gpu) if self.memory == "device" else (CPU, 0)
        self._writable = writable
        self._kept: _native.Held | None = held

    @property
    def _held(self) -> _native.Held:
        if self._kept is None:
            raise Error("this batch has been released")
        return self._kept

    def release(self) -> None:
        """Releases the batch, as `del` would. Existing views stay valid and keep its memory."""
        self._kept = None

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
        """For each header field named in the pipeline's `layout.keep`, its value in each frame."""
        fields = self._held.fields().items()
        return {name: np.frombuffer(bytearray(values), np.uint64) for name, values in fields}

    @cached_property
    def missing(self) -> list[list[tuple[int, int]]]:
        """For each frame, the byte ranges that were lost, as `(offset, size)`."""
        return self._held.missing()

    @property
    def sparse(self) -> bool:
        """Whether the frames come from a `sparsify` stage. See `scipy_csr` and `torch_csr`."""
        return self._kind == "sparse"

    def _array(self, offset: int, dtype: str, shape: tuple[int, ...]) -> Array:
        return Array(self._held, (offset, dtype, shape), self._device, self._writable)

    @property
    def parts(self) -> list[Array]:
        """The arrays of a message as they were sent, or each sparse frame's indices and values."""
        return [self._array(at, dtype, tuple(shape)) for at, dtype, shape in self._held.parts()]

    def _dense(self) -> Array:
        if self._kind == "frames":
            return self._array(0, self._dtype, (self._count, *self._frame_shape))
        if self.sparse:
            raise Error("this batch is sparse; use scipy_csr() or torch_csr()")
        parts = self._held.parts()
        if len(parts) != 1:
            raise Error(f"this message has {len(parts)} arrays; use batch.parts")
        offset, dtype, shape = parts[0]
        return self._array(offset, dtype, (1, *shape))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of frames, followed by the shape of one (dense) frame."""
        return (self._count, *self._frame_shape) if self.sparse else self._dense().shape

    @property
    def dtype(self) -> str:
        """The name of the element type, such as "uint16"."""
        return self._dtype if self.sparse else self._dense().dtype

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(self, **options: Any) -> Any:
        return self._dense().__dlpack__(**options)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self._dense().__array__(dtype, copy)

    def numpy(self) -> NDArray[Any]:
        """Returns a NumPy view of host or pinned memory, or a copy of device memory."""
        return self._dense().numpy()

    def _rows(self) -> tuple[list[slice], list[slice], NDArray[np.int64], tuple[int, int]]:
        """Returns each row's bytes of indices and of values, the row pointer, and the shape."""
        if not self.sparse:
            raise Error("this batch is dense; add a `sparsify` stage, or use from_dlpack")
        parts = self._held.parts()
        size = 2 if self._dtype == "bfloat16" else np.dtype(self._dtype).itemsize
        return (
            [slice(at, at + 4 * count) for at, _, (count,) in parts[::2]],
            [slice(at, at + size * count) for at, _, (count,) in parts[1::2]],
            np.cumsum([0, *(count for _, _, (count,) in parts[::2])], dtype=np.int64),
            (self._count, math.prod(self._frame_shape)),
        )

    def scipy_csr(self) -> Any:
        """Copies a sparse batch into a SciPy `csr_array`, with one flattened frame in each row."""
        from scipy.sparse import csr_array

        indices, values, starts, shape = self._rows()
        if self._dtype in ("float16", "bfloat16"):
            raise Error(f"SciPy has no sparse {self._dtype}; use torch_csr()")
        raw = self._array(0, "uint8", (self.nbytes,)).numpy()
        columns = np.concatenate([raw[row] for row in indices]).view(np.int32)
        data = np.concatenate([raw[row] for row in values]).view(self._dtype)
        return csr_array((data, columns, starts), shape)

    def torch_csr(self) -> Any:
        """Copies a sparse batch into a CSR tensor on its device, one flattened frame per row."""
        import torch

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

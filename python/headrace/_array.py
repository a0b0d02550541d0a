from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._arguments import PinnedAs, item_size
from ._captures import watch_torch
from ._errors import Error

CPU, CUDA = 1, 2  # DLPack's device types.
HOST = (CPU, 0)


class Location(NamedTuple):
    """Where the memory of a batch or a slot is, and how frameworks see it."""

    memory: str
    gpu: int
    device: tuple[int, int]


@functools.cache
def locate(memory: str, gpu: int, pinned_as: PinnedAs) -> Location:
    on_gpu = memory == "device" or (
        memory == "pinned"
        and (pinned_as == "cuda" or (pinned_as == "auto" and _native.is_integrated(gpu)))
    )
    return Location(memory, gpu, (CUDA, gpu) if on_gpu else HOST)


class Array:
    """One of the arrays of a batch or a slot. Pass it to any framework's `from_dlpack` for a view.

    Only a batch, a slot or a Python stage creates these. Each view keeps the whole of that one's
    memory in use.

    Attributes:
        dtype: The name of the element type, such as "uint16".
        shape: The length of each axis.
    """

    def __init__(
        self,
        held: _native.Viewable,
        place: tuple[int, str, tuple[int, ...]],
        location: Location,
        writable: bool,
    ) -> None:
        self._held = held
        self._offset, self.dtype, self.shape = place
        self._location = location
        self._writable = writable

    @property
    def nbytes(self) -> int:
        """The size of the array in bytes."""
        return math.prod(self.shape) * item_size(self.dtype)

    def _view(self, on_gpu: bool) -> Any:
        return self._held.view(self._offset, self.dtype, self.shape, self._writable, on_gpu)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._location.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        # A batch is handed out only after its data has arrived, so `stream` need not wait.
        memory, gpu, own = self._location
        if memory != "host":
            watch_torch()
        if memory != "pinned" and dl_device is None and not copy:
            return self._view(memory == "device").__dlpack__(max_version=max_version)
        viewable = (HOST, (CUDA, gpu)) if memory == "pinned" else (own,)
        if dl_device is not None:
            wanted = tuple(dl_device)
        else:
            # NumPy does not ask for the device. Frameworks that do, and find CUDA, name a stream.
            wanted = HOST if memory == "pinned" and stream is None else own
        if wanted in viewable and not copy:
            return self._view(wanted != HOST).__dlpack__(max_version=max_version)
        if copy is False or wanted not in (*viewable, HOST):
            raise BufferError(
                "a batch can be viewed only on its own device, and copied only there or to the CPU"
            )
        versioned = max_version is not None and max_version[0] >= 1
        try:
            return self._held.copy(self._offset, self.dtype, self.shape, wanted != HOST, versioned)
        except Error as error:
            raise BufferError(f"cannot copy the batch: {error}") from error

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self.dtype == "bfloat16":
            raise Error("NumPy has no bfloat16; use PyTorch or JAX, or convert in the pipeline")
        if self._location.memory != "device":
            view = np.from_dlpack(self._view(False))
            return np.array(view, dtype) if copy else np.asarray(view, dtype)
        if isinstance(self._held, _native.Slot):
            raise Error("NumPy cannot fill a slot on the GPU; use PyTorch's or CuPy's from_dlpack")
        if copy is False:
            raise ValueError(
                "NumPy cannot view frames on the GPU; allow a copy, or subscribe with memory='host'"
            )
        fetched = np.empty(self.shape, self.dtype)
        self._held.fetch(self._offset, fetched)
        return np.asarray(fetched, dtype)

    def numpy(self) -> NDArray[Any]:
        """Returns a NumPy view of host or pinned memory, or a copy of a batch in device memory."""
        return self.__array__()

    def __repr__(self) -> str:
        return f"<headrace.Array {self.dtype}{list(self.shape)}>"

"""Shows a relay's memory to a Python stage, and takes its arrays back, on the CPU or on a GPU."""

from __future__ import annotations

import importlib
import math
import sys
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from . import _native_relay as native
from ._arguments import DTYPES, item_size
from ._array import CPU, CUDA, HOST, Array, Location
from ._errors import Error
from ._message import LEGACY_STREAM

CUDA_HOST, CUDA_MANAGED = 3, 13  # DLPack's device types.
NAMES = {np.dtype(name): name for name in DTYPES if name != "bfloat16"}
Shape = tuple[int, ...]


class Taken(NamedTuple):
    """A contiguous array of the user's, which `owner` keeps alive."""

    address: int
    dtype: str
    shape: Shape
    on_gpu: bool
    owner: object

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * item_size(self.dtype)


def to_numpy(values: Any) -> Any:
    """Returns values of any framework on the host. For an array on a GPU, this waits."""
    if hasattr(values, "detach"):  # PyTorch
        values = values.detach().cpu()
    elif hasattr(values, "__cuda_array_interface__") and hasattr(values, "get"):  # CuPy
        values = values.get()
    return np.asarray(values)


def _take_numpy(value: Any) -> Taken:
    if isinstance(value, np.ma.MaskedArray):
        raise Error("its mask would be lost; return headrace.Results(data, valid=~mask)")
    array = np.asarray(value)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in NAMES:
        raise Error(
            f"it returned a {type(value).__name__} of {array.dtype}; return an array of numbers,"
            " None or a headrace.Results"
        )
    array = np.asarray(array, order="C")
    return Taken(array.ctypes.data, NAMES[array.dtype], array.shape, False, array)


class Cpu:
    """The device of a stage. As a context, it makes the stage's stream current, if it has one."""

    gpu = -1
    stream: int | None = None
    xp: Any = np

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def follow(self, stream: int) -> None:
        """Makes the stage's later work wait for what another stream has queued."""

    def precede(self, stream: int) -> None:
        """Makes another stream's later work wait for what the stage has queued."""

    def wait(self) -> None:
        """Waits for what the stage has queued."""

    def close(self) -> None:
        pass

    def view(self, memory: native.StageMemory, dtype: str, shape: Shape, writable: bool) -> Any:
        if dtype == "bfloat16":
            return Array(memory, (0, dtype, shape), Location("host", 0, HOST), writable)
        return np.from_dlpack(memory.view(0, dtype, shape, writable, False))

    def copy(self, to: int, source: Taken) -> None:
        native.copy_on_host(to, source.address, source.nbytes)

    def take(self, array: Any) -> Taken:
        if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
            return _take_numpy(array)
        if hasattr(array, "detach"):  # PyTorch
            array = array.detach().resolve_conj().resolve_neg().contiguous()
        kind, index = array.__dlpack_device__()
        on_gpu = kind not in (CPU, CUDA_HOST)
        if on_gpu and (kind not in (CUDA, CUDA_MANAGED) or index != self.gpu):
            where = f"cuda:{index}" if kind == CUDA else f"a device of DLPack's type {int(kind)}"
            here = "the CPU" if self.gpu < 0 else f"cuda:{self.gpu}"
            raise Error(
                f"it returned an array on {where}, but the stages run on {here}; move the array,"
                " or change compute.device"
            )
        tensor = native.StageTensor(array.__dlpack__(stream=self.stream if on_gpu else None))
        address, dtype, shape, contiguous = tensor.facts()
        if contiguous:
            return Taken(address, dtype, tuple(shape), on_gpu, tensor)
        xp = self.xp if on_gpu else np
        if xp is None:
            raise Error("it returned an array that is not contiguous; copy it, or install CuPy")
        return self.take(xp.ascontiguousarray(xp.from_dlpack(array)))

    def rejections(self, keep: Any) -> Taken:
        """Turns booleans into a 32-bit word for each that is false. It does not wait for a GPU."""
        if self.gpu >= 0 and hasattr(keep, "detach"):  # PyTorch
            return self.take((keep == 0).int())
        if self.gpu >= 0 and hasattr(keep, "__cuda_array_interface__"):
            return self.take((keep == 0).astype("int32"))
        return _take_numpy(np.asarray(to_numpy(keep) == 0, np.int32))


class _StreamArray(Array):
    """An array whose values are ready only in the order of a stage's stream."""

    device: Gpu

    def __len__(self) -> int:
        return self.shape[0]

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if options.get("copy") or options.get("dl_device") == HOST:
            self.device.wait()
        elif stream not in (-1, self.device.stream):
            self.device.precede(stream or LEGACY_STREAM)
        return super().__dlpack__(stream=stream, **options)

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        self.device.wait()
        return super().__array__(*arguments, **options)


# Streams are reused and never destroyed, because the frameworks' allocators remember them.
_idle_streams: defaultdict[int, list[native.StageStream]] = defaultdict(list)


class Gpu(Cpu):
    """A stage has one stream from its trial to its end, so its state needs no other ordering."""

    stream: int

    def __init__(self, gpu: int) -> None:
        self.gpu = gpu
        try:
            self._native = _idle_streams[gpu].pop()
        except IndexError:
            self._native = native.StageStream()
        self.stream = self._native.handle()
        self._in_flight: deque[tuple[native.StageEvent, object]] = deque()
        self._torch: Any = None
        self._torch_stream: Any = None
        self._torch_before: Any = None
        self._cupy_stream: Any = None
        self.xp = None
        with suppress(ImportError):
            self.xp = importlib.import_module("cupy")
        if self.xp is not None:
            self._cupy_stream = (
                self.xp.cuda.Stream.from_external(self)
                if hasattr(self.xp.cuda.Stream, "from_external")
                else self.xp.cuda.ExternalStream(self.stream, gpu)
            )

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.stream

    def _finds_torch(self) -> bool:
        """Returns true on the first call after PyTorch has been imported."""
        # The module is there from the start of its import, but gets `compile` only near the end.
        if self._torch is not None or not hasattr(sys.modules.get("torch"), "compile"):
            return False
        self._torch = sys.modules["torch"]
        if self._torch.cuda.is_available():
            self._torch_stream = self._torch.cuda.ExternalStream(self.stream, self.gpu)
        return True

    def __enter__(self) -> None:
        self._finds_torch()
        if self._cupy_stream is not None:
            self._cupy_stream.__enter__()
        if self._torch_stream is not None:
            self._torch_before = self._torch.cuda.current_stream(self.gpu)
            self._torch.cuda.set_stream(self._torch_stream)

    def __exit__(self, *_: object) -> None:
        if self._torch_stream is not None:
            self._torch.cuda.set_stream(self._torch_before)
        if self._cupy_stream is not None:
            self._cupy_stream.__exit__(None, None, None)
        if self._finds_torch():  # The call itself imported it, and so used the default stream.
            self.follow(LEGACY_STREAM)

    def follow(self, stream: int) -> None:
        self._native.order(stream, self.stream)

    def precede(self, stream: int) -> None:
        self._native.order(self.stream, stream)

    def wait(self) -> None:
        self._native.wait()

    def close(self) -> None:
        self.wait()
        self._in_flight.clear()
        _idle_streams[self.gpu].append(self._native)

    def view(self, memory: native.StageMemory, dtype: str, shape: Shape, writable: bool) -> Any:
        if self.xp is None or dtype == "bfloat16":
            location = Location("device", self.gpu, (CUDA, self.gpu))
            array = _StreamArray(memory, (0, dtype, shape), location, writable)
            array.device = self
            return array
        size = math.prod(shape) * item_size(dtype)
        unowned = self.xp.cuda.UnownedMemory(memory.address(), size, memory, self.gpu)
        return self.xp.ndarray(shape, dtype, self.xp.cuda.MemoryPointer(unowned, 0))

    def take(self, array: Any) -> Taken:
        xp = self.xp
        if xp is None or not isinstance(array, xp.ndarray) or array.device.id != self.gpu:
            return super().take(array)
        # CuPy's arrays skip DLPack, which would cost about as much as the call of a kernel.
        if not array.flags.c_contiguous:
            array = array.copy(order="C")
        if (current := xp.cuda.get_current_stream().ptr) != self.stream:
            self.follow(current)
        return Taken(array.data.ptr, NAMES[array.dtype], array.shape, True, array)

    def copy(self, to: int, source: Taken) -> None:
        size = source.nbytes
        if abs(to - source.address) < size:
            raise Error("it returned a view from within info.out; return info.out, or a copy")
        self._native.copy(to, source.address, size)
        while self._in_flight and self._in_flight[0][0].done():
            self._in_flight.popleft()
        self._in_flight.append((self._native.record(), source.owner))

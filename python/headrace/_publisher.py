from __future__ import annotations

import atexit
import sys
import threading
import warnings
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._arguments import Memory, Path, Require, count, glances, gpu_of, token_of
from ._batch import CUDA
from ._errors import Error, InputError

LEGACY_STREAM = 1  # DLPack's name for CUDA's default stream.


def _dense(array: Any) -> tuple[object, int, bool]:
    """Something that the native half can read, its size, and whether it is on a GPU."""
    if not isinstance(array, np.ndarray):
        if hasattr(array, "detach"):  # PyTorch
            array = array.detach().resolve_conj().resolve_neg().contiguous()
        elif hasattr(array, "flags") and not getattr(array.flags, "c_contiguous", True):  # CuPy
            array = array.copy(order="C")
        if hasattr(array, "__dlpack__") and hasattr(array, "nbytes"):
            on_gpu = array.__dlpack_device__()[0] == CUDA
            return array.__dlpack__(stream=LEGACY_STREAM if on_gpu else None), array.nbytes, on_gpu
        array = np.frombuffer(array, np.uint8) if isinstance(array, bytes) else np.asarray(array)
    if array.dtype.kind not in "iufc" or array.dtype.char in "gG":
        raise InputError(
            f"arrays must hold integers, floats or complex numbers, not {array.dtype}; convert"
            " it, or view it as uint8"
        )
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    return array, array.nbytes, False


class Publisher:
    """Sends arrays to subscribers. `publish` makes one."""

    address: str
    """Where it listens, with the port that it got."""

    def __init__(
        self,
        address: str,
        *,
        wait_for: int = 0,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        memory: Memory = "host",
        gpu: int | None = None,
        pool: int | str = "256MiB",
        when_full: Literal["wait", "drop"] = "wait",
        require: Require | None = None,
        token: str = "",
        token_file: Path | None = None,
        timeout: float | None = None,
        close_timeout: float = 30,
        quiet: bool = False,
    ) -> None:
        """docs/python.md explains each option. Times are in seconds."""
        if (shape is None) != (dtype is None):
            raise InputError("give both shape and dtype, or neither for messages that vary")
        frame = None
        if shape is not None:
            name = "bfloat16" if dtype == "bfloat16" else np.dtype(dtype).name
            frame = name, [count("shape", length) for length in shape]
        self._awaited = count("wait_for", wait_for)
        self._timeout = timeout
        self._pool = _native.parse_size(str(pool))
        self._varies = frame is None
        self._loans: list[_native.Loan] = []
        self._last_report: dict[str, Any] | None = None
        self._publisher = _native.Publisher(
            address,
            frame,
            memory,
            self._pool,
            gpu_of(gpu, memory),
            when_full,
            close_timeout,
            token_of(token, token_file),
            require or "",
            quiet,
        )
        self.address = self._publisher.address()
        _open.add(self)
        self._pool_on_gpu = self._publisher.memory() == "device"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.close()
        else:
            self.abandon()

    def wait_for(self, consumers: int, timeout: float | None = None) -> None:
        """Until so many are connected."""
        for glance in glances(timeout, f"{consumers} consumer(s) at {self.address}"):
            if self._publisher.wait_for(count("consumers", consumers), glance):
                return

    def _await_first_consumers(self, timeout: float | None) -> None:
        if self._awaited:
            self.wait_for(self._awaited, timeout)
            self._awaited = 0

    def send(self, *arrays: Any, timeout: float | None = None) -> int:
        """Publishes one message of one or more arrays, or with `shape`, frames.

        Returns the id of the first, once the arrays may be changed again. After TimeoutError
        nothing was sent.
        """
        if not arrays:
            raise InputError("send takes at least one array")
        timeout = self._timeout if timeout is None else timeout
        parts, sizes, on_gpu = zip(*map(_dense, arrays), strict=True)
        self._await_first_consumers(timeout)
        if self._varies and sum(sizes) > self._pool // 4:
            return self._lend(parts, timeout)
        if sum(sizes) > self._pool:
            raise InputError(
                f"{sum(sizes)} bytes do not fit the pool; send fewer frames, or raise `pool`"
            )
        if any(on_gpu) and not self._pool_on_gpu:
            warnings.warn(
                "arrays on the GPU are copied through the host; publish with memory='device'",
                stacklevel=2,
            )
        waits = glances(timeout, "consumers to make room")
        while (sent := self._publisher.send(parts, next(waits))) is None:
            pass
        return sent

    def _lend(self, parts: Sequence[object], timeout: float | None) -> int:
        # Kept here, since after Ctrl-C it is still being read.
        self._loans = [loan for loan in self._loans if not loan.wait(0)]
        loan = self._publisher.lend(parts)
        self._loans.append(loan)
        try:
            for glance in glances(timeout, "consumers to take a message"):
                if loan.wait(glance):
                    break
        except TimeoutError as error:
            self.abandon()
            raise Error(
                f"{error} that is too large for the pool to keep, so the stream was cut off"
            ) from None
        self._loans = [other for other in self._loans if other is not loan]
        return loan.id

    def report(self) -> dict[str, Any]:
        """What became of the frames, for each group. It also works after closing."""
        return self._last_report or self._publisher.report()

    def close(self) -> None:
        """Delivers everything, and then ends the stream."""
        if self._last_report is not None:
            return
        failures: list[Error] = []

        def finish() -> None:
            try:
                self._publisher.finish()
            except Error as error:
                failures.append(error)

        try:
            self._await_first_consumers(self._timeout)
            closer = threading.Thread(target=finish)  # So that Ctrl-C reaches this thread.
            closer.start()
            closer.join()
        finally:
            self.abandon()
        if failures:
            raise failures[0]

    def abandon(self) -> None:
        """Cuts the stream off, so that subscribers do not take a failure for the end."""
        if self._last_report is None:
            with suppress(Error):
                self._publisher.abandon()
            self._last_report = self._publisher.report()
            self._publisher.close()
            self._loans.clear()

    def __del__(self) -> None:
        if any(not loan.wait(0) for loan in getattr(self, "_loans", ())):
            self.abandon()


publish = Publisher
_open: weakref.WeakSet[Publisher] = weakref.WeakSet()


@atexit.register
def _cut_off_after_a_crash() -> None:
    if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        for publisher in _open:
            with suppress(Error):
                publisher.abandon()

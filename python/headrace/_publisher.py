from __future__ import annotations

import atexit
import sys
import threading
import traceback
import warnings
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._arguments import (
    Latency,
    Memory,
    Path,
    Require,
    check_latency,
    count,
    glances,
    gpu_of,
    token_of,
)
from ._batch import CUDA
from ._errors import Error, InputError

LEGACY_STREAM = 1  # DLPack's name for CUDA's default stream.


def _dense(array: Any) -> tuple[object, int, bool]:
    """Returns a contiguous array for `_native`, its size in bytes, and whether it is on a GPU."""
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


def _describe(failure: object) -> str:
    """Returns the exception's type and message, even if its `__str__` is broken."""
    if not isinstance(failure, BaseException):
        return ""
    # A SyntaxError begins with indented lines that show the source.
    lines = traceback.format_exception_only(failure)
    return next((line for line in lines if not line.startswith(" ")), lines[0]).strip()


class Publisher:
    """Serves arrays to consumers, as a relay serves frames. `publish` is another name for it.

        with headrace.publish("127.0.0.1:13341", wait_for=1) as out:
            out.send(array)

    Leaving the `with` block calls `close`, or `abandon` if an exception was raised.

    Args:
        address: The "host:port" to listen on. Port 0 takes a free port.
        wait_for: How many consumers the first `send` waits for. Messages that are sent while no
            consumer is connected are dropped, and counted as `no_consumer`.
        shape: The shape of every frame, given together with `dtype`. `send` then takes one frame
            or an array `[n, *shape]`, which is much faster for small frames. Without `shape`,
            each message can have its own arrays of any type and shape.
        dtype: The element type of every frame, given together with `shape`.
        memory: Where the pool is: "host", "pinned", "device", or "auto" to choose as `subscribe`
            does. Use "device" for arrays on a GPU, which otherwise pass through the host.
        gpu: The CUDA device for pinned and device memory. The default is the current device.
        pool: The size of the memory in which messages wait for consumers, in bytes or as text
            such as "1GiB".
        when_full: What happens when a group of consumers falls behind. With "wait", `send`
            blocks. With "drop", that group loses its oldest waiting messages as `no_credit`.
        require: "rdma" or "zero-copy", to refuse consumers on any other kind of path.
        token: A shared secret that consumers must know. By default anyone may connect.
        token_file: A file that holds the token, as an alternative to `token`.
        timeout: The default for the `timeout` of `send`, in seconds. None waits without limit.
        close_timeout: How many seconds `close` waits while no consumer releases anything.
        latency: With "low", the publisher's thread and its consumers poll instead of sleeping.
            That keeps one core busy here, and two in each consumer.
        quiet: Whether to write only warnings to stderr.

    Attributes:
        address: The "host:port" that the publisher listens on, with the actual port.
    """

    address: str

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
        latency: Latency = "normal",
        quiet: bool = False,
    ) -> None:
        if (shape is None) != (dtype is None):
            raise InputError("give both shape and dtype, or neither if messages vary in shape")
        check_latency(latency)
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
        if latency == "low":
            self._publisher.set_latency(latency)
        self.address = self._publisher.address()
        _open.add(self)
        self._pool_on_gpu = self._publisher.memory() == "device"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: object = None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abandon(_describe(failure))

    def wait_for(self, consumers: int, timeout: float | None = None) -> None:
        """Waits until enough consumers are connected.

        Args:
            consumers: How many consumers to wait for.
            timeout: How many seconds to wait before raising TimeoutError. None sets no limit.
        """
        for glance in glances(timeout, f"{consumers} consumer(s) at {self.address}"):
            if self._publisher.wait_for(count("consumers", consumers), glance):
                return

    def _await_first_consumers(self, timeout: float | None) -> None:
        if self._awaited:
            self.wait_for(self._awaited, timeout)
            self._awaited = 0

    def send(self, *arrays: Any, timeout: float | None = None) -> int:
        """Publishes one message, or one or more frames if the publisher has a `shape`.

        The call waits for the GPU kernels that write the arrays, and for room in the pool. You may
        change the arrays as soon as it returns. Without `shape`, a message larger than a quarter
        of the pool is sent straight from your arrays, so the call also waits for that transfer.

        Args:
            *arrays: NumPy, PyTorch, CuPy or JAX arrays in any memory layout, which form one
                message. With `shape`, pass one array: a frame, or `[n, *shape]`.
            timeout: How many seconds to wait. None uses the publisher's `timeout`.

        Returns:
            The id of the message, or of the first frame.

        Raises:
            TimeoutError: The time ran out, and nothing was sent.
            Error: The time ran out on a message that was being sent straight from your arrays.
                The publisher has abandoned the stream.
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
        # `_loans` keeps the arrays alive, because UCX goes on reading them after a Ctrl-C.
        self._loans = [loan for loan in self._loans if not loan.wait(0)]
        loan = self._publisher.lend(parts)
        self._loans.append(loan)
        try:
            for glance in glances(timeout, "consumers to take a message"):
                if loan.wait(glance):
                    break
        except TimeoutError as error:
            self.abandon(str(error))
            raise Error(
                f"{error} that is too large for the pool, so the stream was abandoned; raise"
                " `pool` or `timeout`"
            ) from None
        self._loans = [other for other in self._loans if other is not loan]
        return loan.id

    def report(self) -> dict[str, Any]:
        """Returns how many frames were published, and each group's counts, also after `close`."""
        return self._last_report or self._publisher.report()

    def close(self) -> None:
        """Delivers everything that was sent, and then tells consumers that the stream has ended."""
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
            # `finish` blocks in native code. Another thread runs it, so that Ctrl-C works here.
            closer = threading.Thread(target=finish)
            try:
                closer.start()
            except RuntimeError:  # No thread can start, which must not cost the last frames.
                finish()
            else:
                closer.join()
        finally:
            self.abandon()
        if failures:
            raise failures[0]

    def abandon(self, reason: str = "") -> None:
        """Disconnects. Consumers are told of a failure, and wait for another publisher.

        Args:
            reason: The cause, of which consumers are told the first 1,024 bytes.
        """
        if self._last_report is None:
            with suppress(Error):
                self._publisher.abandon(reason.encode(errors="replace"))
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
                publisher.abandon(_describe(sys.last_value))

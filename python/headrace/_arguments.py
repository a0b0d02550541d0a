"""Types and checks for the arguments that several public functions share."""

import math
import operator
import os
import time
from collections.abc import Iterator
from typing import Literal

from . import _native
from ._errors import InputError

Memory = Literal["auto", "host", "pinned", "device"]
Latency = Literal["normal", "low"]
Require = Literal["rdma", "zero-copy"]
Path = str | os.PathLike[str]

GLANCE = 0.05


def glances(timeout: float | None, what: str) -> Iterator[float]:
    """Splits `timeout` into short waits, so that Python can handle signals between them.

    Yields the length of each wait. After the last, it raises a TimeoutError that names `what`.
    """
    if timeout is not None and not timeout >= 0:
        raise InputError(f"timeout must be 0 or more seconds, or None, not {timeout}")
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while True:
        yield max(min(GLANCE, deadline - time.monotonic()), 0)
        if time.monotonic() >= deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")


def count(name: str, value: int, least: int = 0) -> int:
    if not least <= operator.index(value) < 2**31:
        raise InputError(f"{name} must be from {least} to {2**31 - 1}, not {value}")
    return operator.index(value)


def check_latency(latency: Latency | None) -> None:
    if latency not in (None, "normal", "low"):
        raise InputError(f'latency must be "normal" or "low", not {latency!r}')


def token_of(token: str, token_file: Path | None) -> str:
    if token and token_file is not None:
        raise InputError("give token or token_file, not both")
    return token if token_file is None else _native.read_token(os.fspath(token_file))


def gpu_of(gpu: int | None, memory: Memory) -> int:
    if gpu is not None:
        return count("gpu", gpu)
    # Querying the current GPU initialises CUDA, after which a forked child cannot use CUDA.
    return 0 if memory == "host" else _native.current_gpu()

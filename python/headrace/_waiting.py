"""Waits for an attempt to succeed, by blocking. `_tasks` does the same for asyncio.

An attempt takes the most seconds that it may block, and returns None if it has had no effect.
"""

import gc
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from ._arguments import limit, seconds

T = TypeVar("T")
Attempt = Callable[[float], T | None]

GLANCE = 0.05


def glances(
    timeout: float | None, what: str, longest: float = GLANCE, spent: float = 0
) -> Iterator[float]:
    """Splits `timeout` into short waits, so that Python can handle signals between them.

    Yields the length of each wait. After the last, it raises a TimeoutError that names `what`.
    """
    timeout = limit("timeout", timeout)
    deadline = math.inf if timeout is None else time.monotonic() + timeout - spent
    while True:
        yield max(min(longest, deadline - time.monotonic()), 0)
        if time.monotonic() >= deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")


def wait(attempt: Attempt[T], timeout: float | None, what: str) -> T:
    # Most calls succeed at once, and are spared the cost of a deadline.
    first = GLANCE if timeout is None else min(seconds("timeout", timeout), GLANCE)
    if (result := attempt(first)) is None:
        waits = glances(timeout, what, spent=first)
        while (result := attempt(next(waits))) is None:
            pass
    return result


def interruptibly(call: Callable[[], None]) -> None:
    """Makes a call that blocks in native code on another thread, so that Ctrl-C works on this."""
    failures: list[Exception] = []

    def run() -> None:
        try:
            call()
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=run)
    try:
        thread.start()
    except RuntimeError:  # No thread can start, which must not cost the last frames.
        run()
    else:
        thread.join()
    if failures:
        raise failures[0]


class HeldUp:
    """Times how long one call has waited for room that the program itself holds."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._since: float | None = None
        self._collected = False

    def for_too_long(self, is_held_up: bool) -> bool:
        if not is_held_up or self._since is None:
            self._since = time.monotonic() if is_held_up else None
            return False
        waited = time.monotonic() - self._since
        if not self._collected and waited > min(GLANCE, self._patience):
            gc.collect()  # An unreachable reference cycle may still hold a batch.
            self._collected = True
            return False
        return waited > self._patience

"""The two ways to wait for an attempt to succeed: by blocking, and in an asyncio task.

An attempt takes the most seconds that it may block, and returns None if it has had no effect.
"""

import gc
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from . import _native
from ._arguments import limit, seconds

T = TypeVar("T")
Attempt = Callable[[float], T | None]
Wake = Callable[[_native.Wakeup], None]

GLANCE = 0.05
# A task also looks this often for what no descriptor announces, such as the passing of a limit.
LONGEST_SLEEP = 0.25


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


async def wait_async(
    attempt: Attempt[T],
    timeout: float | None,
    what: str,
    wake: Wake | None,
    longest: float = LONGEST_SLEEP,
) -> T:
    """Nothing is awaited after the attempt that succeeds, so a cancelled task has had no effect."""
    import asyncio  # Programs that do not use it are spared its import.

    waits = glances(timeout, what, longest)
    sleep = next(waits)
    # A stream that is always ready must still let other tasks, and cancellation, have their turn.
    await asyncio.sleep(0)
    if (result := attempt(0)) is not None:
        return result
    loop = asyncio.get_running_loop()
    woken = asyncio.Event()
    wakeup = _native.Wakeup()
    if wake is not None:
        wake(wakeup)
    loop.add_reader(wakeup.fd(), woken.set)
    try:
        result = attempt(0)
        while result is None:
            timer = loop.call_later(sleep, woken.set)
            try:
                await woken.wait()
            finally:
                timer.cancel()
            woken.clear()
            wakeup.clear()
            if (result := attempt(0)) is None:
                sleep = next(waits)
        return result
    finally:
        loop.remove_reader(wakeup.fd())


class Turns:
    """Lets the tasks of each event loop go ahead one at a time, in the order in which they came."""

    def __init__(self) -> None:
        self._locks: dict[Any, Any] = {}

    @asynccontextmanager
    async def take(self, timeout: float | None, what: str) -> AsyncIterator[None]:
        import asyncio

        loop = asyncio.get_running_loop()
        if loop not in self._locks:
            self._locks = {old: lock for old, lock in self._locks.items() if not old.is_closed()}
            self._locks[loop] = asyncio.Lock()
        lock = self._locks[loop]
        try:
            async with asyncio.timeout(limit("timeout", timeout)):
                await lock.acquire()
        except TimeoutError:
            raise TimeoutError(f"waited {timeout:g} s for {what}") from None
        try:
            yield
        finally:
            lock.release()


async def written(message: _native.Message) -> None:
    """Waits for the kernels that write a message's arrays. The GPU cannot wake a descriptor."""
    if not message.is_ready():
        await wait_async(lambda _: message.is_ready() or None, None, "", None, 0.001)

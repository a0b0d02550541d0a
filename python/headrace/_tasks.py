"""Lets asyncio tasks wait for the attempts of `_waiting` to succeed.

Nothing is awaited after the attempt that succeeds, so a task that is cancelled has had no effect.
asyncio is imported only where it is used, which spares other programs the time.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from . import _native
from ._arguments import limit
from ._errors import Error
from ._waiting import Attempt, T, glances

if TYPE_CHECKING:
    import asyncio

# A task also looks this often for what no descriptor announces, such as the passing of a limit.
LONGEST_SLEEP = 0.25
# Calls that never have to wait still give other tasks, and cancellation, a turn this often.
LONGEST_TURN = 0.0005
# With cores to spare, a task keeps trying for this long before it sleeps, if its last wait was as
# short. Sleeping and waking would double the time of a round trip.
SPIN = 0.0002 if len(os.sched_getaffinity(0)) >= 8 else 0


def _finish(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class Tasks:
    """The tasks of one event loop that wait for one stream or publisher. They share a descriptor.

    Attributes:
        sending: A fair lock, with which tasks send in the order in which they called.
    """

    def __init__(self, wake: Callable[[_native.Wakeup], None]) -> None:
        import asyncio

        self.sending = asyncio.Lock()
        self._wakeup = _native.Wakeup()
        with suppress(Error):  # If that end is closed, each attempt will say so.
            wake(self._wakeup)
        self._sleepers: set[asyncio.Future[None]] = set()
        self._turn_ends = 0.0
        self._spins = False

    def _on_readable(self) -> None:
        self._wakeup.clear()
        for sleeper in self._sleepers:
            _finish(sleeper)

    async def _sleep(self, seconds: float) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        if not self._sleepers:
            loop.add_reader(self._wakeup.fd(), self._on_readable)
        woken = loop.create_future()
        self._sleepers.add(woken)
        timer = loop.call_later(seconds, _finish, woken)
        try:
            await woken
        finally:
            timer.cancel()
            self._sleepers.remove(woken)
            if not self._sleepers:
                loop.remove_reader(self._wakeup.fd())

    async def wait(self, attempt: Attempt[T], timeout: float | None, what: str) -> T:
        import asyncio

        limit("timeout", timeout)
        began = time.monotonic()
        if began > self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = time.monotonic() + LONGEST_TURN
        if (result := attempt(0)) is not None:
            return result
        while result is None and self._spins and time.monotonic() - began < SPIN:
            await asyncio.sleep(0)
            result = attempt(0)
        if result is None:
            sleeps = glances(timeout, what, LONGEST_SLEEP, time.monotonic() - began)
            while result is None:
                await self._sleep(next(sleeps))
                result = attempt(0)
        ended = time.monotonic()
        self._spins = ended - began < 2 * SPIN and not self._sleepers
        self._turn_ends = ended + LONGEST_TURN
        return result


class TasksByLoop:
    """Gives each event loop its own `Tasks`."""

    def __init__(self, wake: Callable[[_native.Wakeup], None]) -> None:
        self._wake = wake
        self._tasks: dict[asyncio.AbstractEventLoop, Tasks] = {}

    def __call__(self) -> Tasks:
        import asyncio

        loop = asyncio.get_running_loop()
        if (tasks := self._tasks.get(loop)) is None:
            tasks = Tasks(self._wake)
            others = {old: its for old, its in self._tasks.copy().items() if not old.is_closed()}
            self._tasks = {**others, loop: tasks}
        return tasks

    def clear(self) -> None:
        """Closes the descriptors, each as soon as no task waits on it."""
        self._tasks = {}


async def acquire(lock: asyncio.Lock, timeout: float | None, what: str) -> None:
    import asyncio

    if timeout is None:
        await lock.acquire()
        return
    try:
        async with asyncio.timeout(timeout):
            await lock.acquire()
    except TimeoutError:
        raise TimeoutError(f"waited {timeout:g} s for {what}") from None


async def written(message: _native.Message) -> None:
    """Waits for the kernels that write a message's arrays. The GPU cannot wake a descriptor."""
    import asyncio

    began = time.monotonic()
    while not message.is_ready():
        await asyncio.sleep(0 if time.monotonic() - began < LONGEST_TURN else 0.001)

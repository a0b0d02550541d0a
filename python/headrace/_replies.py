from __future__ import annotations

import threading
from collections import deque
from typing import Literal

from . import _native
from ._errors import CapacityError
from ._waiting import Attempt, HeldUp, T

# Waiting for a reply gives up when the program has held all their room for this many seconds.
HOLD_TIMEOUT = 5


class Replies:
    """A publisher's replies, of which the unread ones outlast its native half."""

    def __init__(self, publisher: _native.Publisher, expected: bool) -> None:
        if expected:
            publisher.expect_replies()
        self._expected = expected
        self._publisher = publisher
        self._last: deque[_native.Held] | None = None
        self._reading = threading.Lock()

    def keep_the_last(self) -> None:
        with self._reading:
            self._last = deque(
                iter(lambda: self._publisher.next_reply(0), None) if self._expected else ()
            )

    def take(self, seconds: float) -> _native.Held | Literal[False] | None:
        """Returns False if the publisher is closed, and none is left."""
        with self._reading:
            if self._last is None:
                return self._publisher.next_reply(seconds)
            return self._last.popleft() if self._last else False

    def _are_held_up(self) -> bool:
        return self._last is None and self._publisher.replies_held_up()

    def unless_held_up(self, attempt: Attempt[T]) -> Attempt[T]:
        """Makes an attempt raise, instead of waiting for ever, while no reply has room."""
        held_up = HeldUp(HOLD_TIMEOUT)

        def guarded(seconds: float) -> T | None:
            result = attempt(seconds)
            if result is None and held_up.for_too_long(self._are_held_up()):
                raise CapacityError(
                    f"replies have waited {HOLD_TIMEOUT} s for room, which earlier ones take up."
                    " Read those, copy the ones that you keep, or raise the publisher's `pool`"
                )
            return result

        return guarded

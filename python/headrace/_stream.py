from __future__ import annotations

import gc
import time
from collections.abc import Sequence
from typing import Any, Self

from . import _native
from ._arguments import Memory, Path, Require, count, glances, gpu_of, token_of
from ._batch import Batch
from ._errors import CapacityError, InputError


class Stream:
    """Batches from relays or publishers, until all have ended. `subscribe` makes one."""

    def __init__(
        self,
        address: str | Sequence[str],
        *,
        group: str = "",
        capacity: int | None = None,
        memory: Memory = "auto",
        gpu: int | None = None,
        in_place: bool = False,
        by_id: tuple[int, int] | None = None,
        run: int = 1,
        latest: bool = False,
        require: Require | None = None,
        token: str = "",
        token_file: Path | None = None,
        timeout: float | None = None,
        connect_timeout: float | None = None,
        hold_timeout: float = 5,
        quiet: bool = False,
    ) -> None:
        """docs/python.md explains each option. Times are in seconds."""
        if by_id is not None and (latest or len(by_id) != 2):
            raise InputError("by_id is (index, count), and cannot go with latest")
        next(glances(timeout, ""))
        self._addresses = [address] if isinstance(address, str) else list(address)
        self._timeout = timeout
        self._hold_timeout = hold_timeout
        self._writable = not in_place
        self._last_report: dict[str, Any] | None = None
        self._subscriber = _native.Subscriber(
            self._addresses,
            group,
            latest,
            [] if by_id is None else [*(count("by_id", n) for n in by_id), count("run", run, 1)],
            # A loop holds one batch while it waits for the next.
            0 if capacity is None else max(count("capacity", capacity, 1), 2),
            memory,
            gpu_of(gpu, memory),
            in_place,
            require or "",
            token_of(token, token_file),
            connect_timeout,
            quiet,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        batch = self.next()
        if batch is None:
            raise StopIteration
        return batch

    def next(self, timeout: float | None = None) -> Batch | None:
        """The next batch, or None at the end. TimeoutError leaves the stream as it was."""
        held_up_since = None
        limit = self._timeout if timeout is None else timeout
        for glance in glances(limit, f"a batch from {', '.join(self._addresses)}"):
            if held := self._subscriber.next(glance):
                return Batch(held, self._writable)
            if self._has_ended():
                break
            if not self._subscriber.held_up():
                held_up_since = None
            elif held_up_since is None:
                gc.collect()  # A cycle of references may be all that holds a batch.
                held_up_since = time.monotonic()
            elif time.monotonic() - held_up_since > self._hold_timeout:
                raise CapacityError(
                    f"frames have waited {self._hold_timeout:g} s while this program holds all of"
                    f" the stream's capacity (at most {self.report()['capacity']} frames). Arrays"
                    " keep their batch: copy what you keep, or raise `capacity`. If other threads"
                    " or the GPU just take that long over a batch, raise `hold_timeout`"
                )
        return None

    def _has_ended(self) -> bool:
        return self._subscriber.ended()

    def frame(self, relay: int = 0) -> tuple[str, tuple[int, ...]] | None:
        """A frame's dtype and shape. None before connecting, and for messages that vary."""
        known = self._subscriber.frame(relay)
        return (known[0], tuple(known[1])) if known else None

    def leave(self) -> None:
        """Asks for no more frames. Iterating goes on through those on their way, and then ends."""
        self._subscriber.leave()

    def report(self) -> dict[str, Any]:
        """Frames received and lost, and the path that they took. It also works after closing."""
        return self._last_report or self._subscriber.report()

    def close(self) -> None:
        """Frames on their way count as unconfirmed. Batches that were handed out stay valid."""
        self._last_report = self.report()
        self._subscriber.close()


subscribe = Stream

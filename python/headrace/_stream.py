from __future__ import annotations

import gc
import time
from collections.abc import Sequence
from typing import Any, Self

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
from ._batch import Batch
from ._errors import CapacityError, InputError


class Stream:
    """A consumer of one or more relays or publishers. `subscribe` is another name for it.

    Iterating over a stream yields each `Batch`, and ends when every relay has ended. The stream
    waits for a relay that is not up yet, and reconnects to one that has died.

        with headrace.subscribe("127.0.0.1:13341") as stream:
            for batch in stream:
                frames = torch.from_dlpack(batch)

    Args:
        address: The "host:port" of a relay or publisher, or a list of them.
        group: The group to join. Every group gets every frame, and each frame goes to one member
            of the group. The default is the group "default", or "preview" with `latest`.
        capacity: How many frames from each relay may be in flight or held by the program. It is
            raised to 2 if it is 1, and one batch takes at most half of it. The default is as many
            as fit in 128 MiB of host memory or 512 MiB of device memory (with `in_place`, in a
            share of the relay's pool), up to 4,096.
        memory: Where the frames arrive: "host", "pinned" or "device". "auto" means "device" on a
            discrete GPU, "pinned" on an integrated GPU, and "host" without a GPU.
        gpu: The CUDA device for pinned and device memory. The default is the current device.
        in_place: Whether to read the pool of a relay on this machine directly, where that is
            possible, instead of receiving copies. Never write to such frames: a write changes
            them for other groups or, in host memory, kills the process.
        by_id: A shard `(index, count)`. The stream gets only the frames for which
            `id // run % count == index`, where ids that step count in steps. It cannot be
            combined with `latest`.
        run: With `by_id`, how many consecutive ids go to the same shard.
        latest: Whether to get only the newest frame each time that the program asks, as a
            viewer would. The relay never waits for such a consumer.
        require: "rdma" or "zero-copy", to raise Error instead of using any other kind of path.
        token: The shared secret, if the relay asks for one.
        token_file: A file that holds the token, as an alternative to `token`.
        timeout: How many seconds to wait for each batch before raising TimeoutError. The stream
            stays usable afterwards. None waits without limit.
        connect_timeout: How many seconds a relay may be unreachable, at first or later, before
            the stream raises Error. None keeps trying.
        hold_timeout: How many seconds frames may wait at the relay because the program holds the
            whole capacity, before the stream raises CapacityError.
        latency: With "low", the stream polls for frames instead of sleeping, which keeps two cores
            busy. With "normal" it sleeps. The default is what the relay's pipeline file says.
        quiet: Whether to write only warnings to stderr.
    """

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
        latency: Latency | None = None,
        quiet: bool = False,
    ) -> None:
        if by_id is not None and (latest or len(by_id) != 2):
            raise InputError("by_id must be (index, count), and cannot be combined with latest")
        next(glances(timeout, ""))
        check_latency(latency)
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
            # The minimum is 2, because a `for` loop holds one batch while it waits for the next.
            0 if capacity is None else max(count("capacity", capacity, 1), 2),
            memory,
            gpu_of(gpu, memory),
            in_place,
            require or "",
            token_of(token, token_file),
            connect_timeout,
            quiet,
        )
        if latency is not None:
            self._subscriber.set_latency(latency)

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
        """Returns the next batch, or None once every relay has ended.

        Args:
            timeout: How many seconds to wait. None uses the stream's `timeout`.

        Raises:
            TimeoutError: No batch arrived in time. The stream stays usable.
            CapacityError: The program has held the whole capacity for `hold_timeout`.
            Error: A relay refused this consumer, or was unreachable for `connect_timeout`. Or
                every relay has ended, and one did so on an error.
        """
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
                gc.collect()  # An unreachable reference cycle may still hold a batch.
                held_up_since = time.monotonic()
            elif time.monotonic() - held_up_since > self._hold_timeout:
                raise CapacityError(
                    f"frames have waited {self._hold_timeout:g} s while this program holds all of"
                    f" the stream's capacity (at most {self.report()['capacity']} frames). A view"
                    " holds its whole batch, so copy the frames that you keep, or raise `capacity`."
                    " If other threads or the GPU need that long for a batch, raise `hold_timeout`"
                )
        return None

    def _has_ended(self) -> bool:
        return self._subscriber.ended()

    def frame(self, relay: int = 0) -> tuple[str, tuple[int, ...]] | None:
        """Returns the dtype and shape of one frame.

        The result is None before the stream has connected, and for a publisher whose messages
        vary in shape.

        Args:
            relay: The index of the relay among the stream's addresses.
        """
        known = self._subscriber.frame(relay)
        return (known[0], tuple(known[1])) if known else None

    def leave(self) -> None:
        """Stops without loss: iteration yields the frames still in flight, and then ends."""
        self._subscriber.leave()

    def report(self) -> dict[str, Any]:
        """Returns the counts of frames received and lost, and their path, also after `close`."""
        return self._last_report or self._subscriber.report()

    def close(self) -> None:
        """Disconnects. Batches that the program already has stay valid.

        The relay counts frames still in flight as `unconfirmed`. To avoid that, call `leave` and
        iterate to the end first.
        """
        self._last_report = self.report()
        self._subscriber.close()


subscribe = Stream

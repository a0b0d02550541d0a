from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, Literal, Self, cast

from . import _arguments as check
from . import _native
from ._arguments import Latency, Memory, Path, PinnedAs, Require
from ._batch import Batch
from ._errors import CapacityError, InputError
from ._event import Event
from ._offer import Accept, Allocate, decider
from ._tasks import TasksByLoop
from ._waiting import GLANCE, Attempt, HeldUp, interruptibly, wait


def _place(by_id: tuple[int, int] | None, run: int, latest: bool) -> list[int]:
    if by_id is None:
        return []
    if not hasattr(by_id, "__len__"):
        check.wrong_type("by_id", "(index, count)", by_id)
    if latest or len(by_id) != 2:
        raise InputError("by_id must be (index, count), and cannot be combined with latest")
    return [*(check.count("by_id", number) for number in by_id), check.count("run", run, 1)]


class Stream:
    """A consumer of one or more relays or publishers. `subscribe` is another name for it.

    Iterating over a stream, with `for` or `async for`, yields each `Batch`, and ends when every
    relay has ended. The stream waits for a relay that is not up yet, and reconnects to one that has
    died.

        with headrace.subscribe("127.0.0.1:13341") as stream:
            for batch in stream:
                frames = torch.from_dlpack(batch)

    Args:
        address: The "host:port" of a relay or publisher, a publisher's invitation, or
            "etcd://host:port/name" for the relays that announce that name. Or a list of these.
        group: The group to join. Every group gets every frame, and each frame goes to one member
            of the group. The default is the group "default", or "preview" with `latest`.
        capacity: How many frames from each relay may be in flight or held by the program. It is
            raised to 2 if it is 1, and one batch takes at most half of it. The default is as many
            as fit in 128 MiB of host memory or 512 MiB of device memory (with `in_place`, in a
            share of the relay's pool), up to 65,536.
        capacity_bytes: The same limit in bytes, or as text such as "1GiB". A message that is larger
            is declined.
        memory: Where the frames arrive: "host", "pinned" or "device". "auto" means "device" on a
            discrete GPU, "pinned" on an integrated GPU, and "host" without a GPU.
        gpu: The CUDA device for pinned and device memory. The default is the current device.
        pinned_as: Whether frameworks see pinned memory as "cpu" or "cuda" arrays. "auto" means
            "cuda" on an integrated GPU. NumPy can view it either way.
        in_place: Whether to read the pool of a relay on this machine directly, where that is
            possible, instead of receiving copies. Never write to such frames: a write changes
            them for other groups or, in host memory, kills the process.
        by_id: A shard `(index, count)`. The stream gets only the frames for which
            `id // run % count == index`, where ids that step count in steps. It cannot be
            combined with `latest`.
        run: With `by_id`, how many consecutive ids go to the same shard.
        latest: Whether to get only the newest frame each time that the program asks, as a
            viewer would. The relay never waits for such a consumer.
        follow: Whether to connect again after a relay has ended, normally or on an error. The
            stream then ends only by `leave`, `close` or `connect_timeout`.
        join: Whether to make one frame of the relays' frames for each exposure, so that a batch is
            `[n, relays, *shape]`. A part that does not come is marked missing.
        join_timeout: With `join`, how many seconds a frame waits for a part. The default is 1.
        accept: A function that takes an `Offer`, and returns whether to receive that batch. It runs
            within `next`, as does `allocate`. If either raises, the offer is made again next time.
        allocate: A function that takes an `Offer`, and returns the array to receive that batch
            into, or None to decline it. The array must be contiguous and large enough, and of the
            batch's type or uint8. It must be on the CPU unless `memory` is "device".
        ahead: How many batches `allocate` may be asked about beyond the one that `next` waits for,
            so that they arrive while you compute. It then needs `ahead` + 1 arrays.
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
        capacity_bytes: int | str | None = None,
        memory: Memory = "auto",
        gpu: int | None = None,
        pinned_as: PinnedAs = "auto",
        in_place: bool = False,
        by_id: tuple[int, int] | None = None,
        run: int = 1,
        latest: bool = False,
        follow: bool = False,
        join: bool = False,
        join_timeout: float | None = None,
        accept: Accept | None = None,
        allocate: Allocate | None = None,
        ahead: int = 0,
        require: Require | None = None,
        token: str = "",
        token_file: Path | None = None,
        timeout: float | None = None,
        connect_timeout: float | None = None,
        hold_timeout: float = 5,
        latency: Latency | None = None,
        quiet: bool = False,
    ) -> None:
        check.latency(latency)
        check.choice("pinned_as", pinned_as, "auto", "cpu", "cuda")
        memory = check.text("memory", memory).lower()  # type: ignore[assignment]
        if memory == "auto" and allocate is not None:
            memory = "host"
        gpu = check.gpu_of(gpu, memory)
        addresses = check.texts("address", address, 'text such as "127.0.0.1:13341"')
        # An invitation is long, and a secret.
        names = ("a publisher" if one.startswith("invitation-") else one for one in addresses)
        self._awaited = f"a batch from {', '.join(names)}"
        self._timeout = check.limit("timeout", timeout)
        self._hold_timeout = check.seconds("hold_timeout", hold_timeout)
        if not check.flag("join", join) and join_timeout is not None:
            raise InputError("join_timeout needs join=True")
        self._writable = not check.flag("in_place", in_place) or allocate is not None or join
        self._pinned_as = pinned_as
        # A batch must not keep the stream open.
        self._self = weakref.ref(self)
        self._has_one_array = allocate is not None and ahead == 0
        self._kept: deque[Batch | Event] = deque()
        self._has_replied = False
        self._decide = None
        if accept is not None or allocate is not None:
            self._decide = decider(accept, allocate, gpu if memory == "device" else None)
        self._last_report: dict[str, Any] | None = None
        self._subscriber = _native.Subscriber(
            addresses,
            check.text("group", group),
            check.flag("latest", latest),
            _place(by_id, run, latest),
            # The minimum is 2, because a `for` loop holds one batch while it waits for the next.
            0 if capacity is None else max(check.count("capacity", capacity, 1), 2),
            0 if capacity_bytes is None else check.size("capacity_bytes", capacity_bytes),
            memory,
            gpu,
            bool(in_place),
            check.require_of(require),
            check.token_of(token, token_file),
            check.limit("connect_timeout", connect_timeout),
            check.flag("quiet", quiet),
            self._decide is not None,
            allocate is not None,
            check.count("ahead", ahead),
            check.flag("follow", follow),
            bool(join),
            None if join_timeout is None else check.seconds("join_timeout", join_timeout),
        )
        self._tasks = TasksByLoop(self._subscriber.wake)
        if latency is not None:
            self._subscriber.set_latency(latency)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close_async()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch:
        batch = await self.next_async()
        if batch is None:
            raise StopAsyncIteration
        return batch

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
        return cast("Batch | None", self._wait(timeout, with_events=False))

    async def next_async(self, timeout: float | None = None) -> Batch | None:
        """Like `next`, for asyncio. If it is cancelled, the batch stays for the next call.

        Args:
            timeout: As in `next`.
        """
        return cast("Batch | None", await self._wait_async(timeout, with_events=False))

    def receive(self, timeout: float | None = None) -> Batch | Event | None:
        """Like `next`, but it also returns each `Event` between the batches, which `next` skips.

        Args:
            timeout: As in `next`.
        """
        return self._wait(timeout, with_events=True)

    async def receive_async(self, timeout: float | None = None) -> Batch | Event | None:
        """Like `receive`, for asyncio. If it is cancelled, nothing is lost.

        Args:
            timeout: As in `next`.
        """
        return await self._wait_async(timeout, with_events=True)

    def with_events(self) -> WithEvents:
        """Returns an iterator, for `for` or `async for`, of each `Batch` and `Event` in order."""
        return WithEvents(self)

    def _wait(self, timeout: float | None, with_events: bool) -> Batch | Event | None:
        limit = self._timeout if timeout is None else timeout
        attempt = self._next_attempt(with_events)
        try:
            item: Batch | Event | Literal[False] = wait(attempt, limit, self._awaited)
        except TimeoutError:
            self._finish_receiving()
            if (kept := self._take_kept(with_events)) is None:
                raise
            return kept
        return None if item is False else item

    async def _wait_async(self, timeout: float | None, with_events: bool) -> Batch | Event | None:
        limit = self._timeout if timeout is None else timeout
        try:
            item: Batch | Event | Literal[False] = await self._tasks().wait(
                self._next_attempt(with_events), limit, self._awaited
            )
        except BaseException as interruption:
            self._finish_receiving()
            timed_out = isinstance(interruption, TimeoutError)
            if not timed_out or (kept := self._take_kept(with_events)) is None:
                raise
            return kept
        return None if item is False else item

    def _finish_receiving(self) -> None:
        """Waits for a batch that is on its way into the program's only array, and keeps it.

        The program must not get control back while that array is half written.
        """
        while (
            self._has_one_array
            and not (self._kept and isinstance(self._kept[-1], Batch))
            and self._subscriber.is_receiving()
        ):
            if (item := self._take(GLANCE)) is not None:
                self._kept.append(item)

    def _take_kept(self, with_events: bool) -> Batch | Event | None:
        while self._kept:
            if isinstance(item := self._kept.popleft(), Batch) or with_events:
                return item
        return None

    def _take(self, seconds: float) -> Batch | Event | None:
        if self._decide is None:
            held, allocated = self._subscriber.receive(seconds), None
        else:
            held, allocated = self._subscriber.receive_deciding(seconds, self._decide)
        if held is None:
            return None
        if isinstance(held, _native.Event):
            return Event(held)
        batch = Batch(held, self._writable, self._pinned_as, self._self)
        batch.allocated = allocated
        return batch

    def _next_attempt(self, with_events: bool) -> Attempt[Batch | Event | Literal[False]]:
        """The attempt returns False at the end of the stream."""
        held_up: HeldUp | None = None

        def attempt(seconds: float) -> Batch | Event | Literal[False] | None:
            nonlocal held_up
            if self._kept and (kept := self._take_kept(with_events)) is not None:
                return kept
            item = self._take(seconds)
            while isinstance(item, Event) and not with_events:
                item = self._take(0)
            if isinstance(item, Event):
                self._kept.append(item)
                self._finish_receiving()
                return self._take_kept(with_events)
            if item is not None:
                return item
            if self._has_ended():
                return False
            held_up = held_up or HeldUp(self._hold_timeout)
            if held_up.for_too_long(self._subscriber.held_up()):
                raise CapacityError(
                    f"frames have waited {self._hold_timeout:g} s while this program holds all of"
                    f" the stream's capacity (at most {self.report()['capacity']} frames). A view"
                    " holds its whole batch, so copy the frames that you keep, or raise `capacity`."
                    " If other threads or the GPU need that long for a batch, raise `hold_timeout`"
                )
            return None

        return attempt

    def _has_ended(self) -> bool:
        return self._subscriber.ended()

    def frame(self, relay: int = 0) -> tuple[str, tuple[int, ...]] | None:
        """Returns the dtype and shape of one frame.

        The result is None before the stream has connected, and for a publisher whose messages
        vary in shape. With `join`, it describes a joined frame.

        Args:
            relay: The index of the relay among the stream's addresses.
        """
        known = self._subscriber.frame(check.count("relay", relay))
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
        if self._has_replied:  # The last replies may have to wait for the publisher.
            interruptibly(self._subscriber.close)
        self._subscriber.close()
        self._tasks.clear()

    async def close_async(self) -> None:
        """Like `close`, for asyncio. Other tasks run while the stream says goodbye."""
        import asyncio

        await asyncio.to_thread(self.close)


class WithEvents:
    """Iterates over a stream's batches and events."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch | Event:
        if (item := self._stream.receive()) is None:
            raise StopIteration
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Batch | Event:
        if (item := await self._stream.receive_async()) is None:
            raise StopAsyncIteration
        return item


subscribe = Stream

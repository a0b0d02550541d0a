from __future__ import annotations

import atexit
import math
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, Self

from numpy.typing import ArrayLike, DTypeLike

from . import _arguments as check
from . import _meta, _native
from ._arguments import Latency, Memory, Path, PinnedAs, Require
from ._array import locate
from ._batch import Batch
from ._captures import watch_torch
from ._errors import CapacityError, Error, InputError
from ._identity import Fields, Given, Missing, Selection, given, identity_of
from ._message import Outgoing
from ._meta import Meta, OneMeta
from ._pieces import Piece, pieces_of
from ._replies import Replies
from ._slot import Shape, Slot, slot_types
from ._tasks import TasksByLoop, acquire, written
from ._waiting import Attempt, T, interruptibly, wait

ROOM = "consumers to make room"
# Borrowing gives up when views of earlier slots have kept the room for this many seconds.
VIEW_TIMEOUT = 5
NO_FRAME = -1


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
        address: The "host:port" to listen on. Port 0 takes a free port. With None there is no
            listener, and each consumer needs an invitation from `invite`.
        announce: "etcd://host:port/name", to keep the address under that name for consumers.
        advertise: The "host" or "host:port" to announce, if consumers know this machine by another.
        wait_for: How many consumers the first `send` waits for. Messages that are sent while no
            consumer is connected are dropped, and counted as `no_consumer`.
        shape: The shape of every frame, given together with `dtype`. `send` then takes one frame
            or an array `[n, *shape]`, which is much faster for small frames. Without `shape`,
            each message can have its own arrays of any type and shape.
        dtype: The element type of every frame, given together with `shape`.
        fields: The names of the fields that every frame has. Other fields of a batch that is passed
            on are left out. Without this or `like`, the first frames decide, which is too late for
            a relay that has connected by then.
        like: Any batch of the stream that will be passed on. It declares the fields, unless
            `fields` does, and how the ids step and wrap.
        memory: Where the pool is: "host", "pinned", "device", or "auto" to choose as `subscribe`
            does. Use "device" for arrays on a GPU, which otherwise pass through the host.
        gpu: The CUDA device for pinned and device memory. The default is the current device.
        pinned_as: How frameworks see slots and replies in pinned memory, as in `subscribe`.
        pool: The size of the memory in which messages wait for consumers, in bytes or as text
            such as "1GiB". Replies get as much again, once there are any.
        when_full: What happens when a group of consumers falls behind. With "wait", `send`
            blocks. With "drop", that group loses its oldest waiting messages as `no_credit`.
        replies: Whether consumers may reply to every message, and not only to a `request`.
        require: "rdma" or "zero-copy", to refuse consumers on any other kind of path.
        devices: The network devices for UCX to use, such as "mlx5_0:1". By default UCX chooses.
        rails: How many of the devices carry each message. With 0, UCX chooses.
        max_consumers: How many consumers the listener admits, and how many invitations may be
            unused.
        token: A shared secret that consumers must know. By default anyone may connect.
        token_file: A file that holds the token, as an alternative to `token`.
        timeout: How many seconds sending, borrowing and waiting for a reply may take, unless the
            call says otherwise. None waits without limit.
        close_timeout: How many seconds `close` waits while no consumer releases anything.
        latency: With "low", the publisher's thread and its consumers poll instead of sleeping.
            That keeps one core busy here, and two in each consumer.
        quiet: Whether to write only warnings to stderr.

    Attributes:
        address: The "host:port" that the publisher listens on, with the actual port. It is
            empty if there is no listener.
    """

    address: str

    def __init__(
        self,
        address: str | None = None,
        *,
        announce: str | None = None,
        advertise: str | None = None,
        wait_for: int = 0,
        shape: Shape | None = None,
        dtype: DTypeLike | None = None,
        fields: str | Sequence[str] | None = None,
        like: Batch | Selection | None = None,
        memory: Memory = "host",
        gpu: int | None = None,
        pinned_as: PinnedAs = "auto",
        pool: int | str = "256MiB",
        when_full: Literal["wait", "drop"] = "wait",
        replies: bool = False,
        require: Require | None = None,
        devices: str | Sequence[str] = (),
        rails: int = 0,
        max_consumers: int = 256,
        token: str = "",
        token_file: Path | None = None,
        timeout: float | None = None,
        close_timeout: float = 30,
        latency: Latency = "normal",
        quiet: bool = False,
    ) -> None:
        if (shape is None) != (dtype is None):
            raise InputError("give both shape and dtype, or neither if messages vary in shape")
        check.latency(latency)
        check.choice("pinned_as", pinned_as, "auto", "cpu", "cuda")
        if address is not None:
            check.text("address", address, 'text such as "127.0.0.1:13341", or None')
        if advertise is not None:
            check.text("advertise", advertise)
        if (announce is None and advertise) or (announce is not None and address is None):
            raise InputError("advertise needs announce, and announce needs an address to listen on")
        self._frame = None if shape is None else check.array_type(shape, dtype)
        self._awaited = check.count("wait_for", wait_for)
        self._timeout = check.limit("timeout", timeout)
        self._pool = check.size("pool", pool)
        self._pinned_as = pinned_as
        # These keep memory alive that UCX is reading: the user's arrays, and a copy of them.
        self._loans: list[_native.Loan] = []
        self._copy: _native.Loan | None = None
        self._slots: weakref.WeakKeyDictionary[_native.Slot, int] = weakref.WeakKeyDictionary()
        self._ending = threading.RLock()
        self._abandoned = False
        self._last_report: dict[str, Any] | None = None
        check.flag("replies", replies)
        gpu = check.gpu_of(gpu, memory)
        self._publisher = _native.Publisher(
            address,
            self._frame,
            check.text("memory", memory),
            self._pool,
            gpu,
            check.text("when_full", when_full),
            check.seconds("close_timeout", close_timeout),
            check.token_of(token, token_file),
            check.require_of(require),
            check.flag("quiet", quiet),
            check.texts("devices", devices, 'a name such as "mlx5_0:1"'),
            check.count("rails", rails),
            check.count("max_consumers", max_consumers, 1),
            None if fields is None else check.texts("fields", fields, "a name"),
            None if like is None else identity_of(like),
        )
        self._tasks = TasksByLoop(self._publisher.wake)
        self._replies = Replies(self._publisher, bool(replies))
        if latency == "low":
            self._publisher.set_latency(latency)
        if announce is not None:
            self._publisher.announce(check.text("announce", announce), advertise or "")
        self.address = "" if address is None else self._publisher.address()
        _open.add(self)
        self._location = locate(self._publisher.memory(), gpu, pinned_as)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: object = None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abandon(_describe(failure))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, failure: object = None, *_: object) -> None:
        if kind is None:
            await self.close_async()
        else:
            self.abandon(_describe(failure))

    def _limit(self, timeout: float | None) -> float | None:
        return self._timeout if timeout is None else timeout

    def _wait(self, attempt: Attempt[T], timeout: float | None, what: str) -> T:
        return wait(attempt, self._limit(timeout), what)

    async def _wait_async(self, attempt: Attempt[T], timeout: float | None, what: str) -> T:
        return await self._tasks().wait(attempt, self._limit(timeout), what)

    def invite(self) -> str:
        """Returns a line of text that one consumer can use, once, as its address.

        It admits whoever has it, without a token, so keep it secret.
        """
        return self._publisher.invite()

    def _joining(self, consumers: int) -> tuple[Attempt[bool], str]:
        number = check.count("consumers", consumers)
        what = f"{number} consumer(s) at {self.address or 'this publisher'}"
        return lambda seconds: self._publisher.wait_for(number, seconds) or None, what

    def wait_for(self, consumers: int, timeout: float | None = None) -> None:
        """Waits until enough consumers are connected.

        Args:
            consumers: How many consumers to wait for.
            timeout: How many seconds to wait before raising TimeoutError. None sets no limit.
        """
        attempt, what = self._joining(consumers)
        wait(attempt, timeout, what)

    async def wait_for_async(self, consumers: int, timeout: float | None = None) -> None:
        """Like `wait_for`, for asyncio.

        Args:
            consumers: As in `wait_for`.
            timeout: As in `wait_for`.
        """
        attempt, what = self._joining(consumers)
        await self._tasks().wait(attempt, timeout, what)

    def _await_first_consumers(self, timeout: float | None) -> None:
        if self._awaited:
            self.wait_for(self._awaited, self._limit(timeout))
            self._awaited = 0

    async def _await_first_consumers_async(self, timeout: float | None) -> None:
        if self._awaited:
            await self.wait_for_async(self._awaited, self._limit(timeout))
            self._awaited = 0

    def set_next_id(self, id: int) -> None:
        """Sets the id of the next frame. One that is not above the last counts as a restart.

        Args:
            id: The id. Without this call, ids count from 0.
        """
        self._publisher.set_next_id(check.count("id", id, bits=64))

    def set_id_step(self, step: int) -> None:
        """Makes ids rise by a step, and tells consumers that share by id. Call it before they join.

        Args:
            step: The step, or 0 to declare that you set ids which rise unevenly.
        """
        self._publisher.set_id_step(check.count("step", step, bits=64))

    def _prepare(
        self, arrays: Sequence[Any], meta: Meta, what: Given | None, copy: bool = True
    ) -> list[Piece]:
        if not arrays and (meta is None or self._frame is not None):
            raise InputError("send takes at least one array")
        message = Outgoing(arrays)
        if self._frame is not None and message.descriptions:
            raise InputError("sparse and masked arrays need a publisher without `shape`")
        if self._frame is not None and message.nbytes > self._pool:
            raise InputError(
                f"{message.nbytes} bytes do not fit the pool; send fewer frames, or raise `pool`"
            )
        largest = self._pool // 4
        if what is None:
            lent = not copy or (self._frame is None and message.nbytes > largest)
            pieces = [Piece(message.native, _meta.encode(meta, message.descriptions), None, lent)]
        else:
            pieces = pieces_of(message, meta, what, self._frame, copy, largest)
            # Those that join while the first frames wait for them then know the stream at once.
            if self._awaited and pieces and pieces[0].identity is not None:
                self._publisher.declare(pieces[0].identity)
        if message.on_gpu and self._location.memory != "device" and pieces and not pieces[0].lent:
            warnings.warn(
                "arrays on the GPU are copied through the host; publish with memory='device'",
                stacklevel=4,
            )
        return pieces

    def _send(
        self,
        arrays: Sequence[Any],
        meta: Meta,
        answer: _native.Answer | None,
        timeout: float | None,
        copy: bool = True,
        what: Given | None = None,
    ) -> int:
        pieces = self._prepare(arrays, meta, what, copy)
        self._await_first_consumers(timeout)
        first = NO_FRAME
        for piece in pieces:
            if piece.lent:
                check.limit("timeout", timeout)
                loan = self._publisher.lend(
                    piece.message, piece.text, piece.identity, answer, False
                )
                sent = self._await_loan(loan, timeout)
            else:
                sent = self._wait(partial(piece.copy_into, self._publisher, answer), timeout, ROOM)
            first = sent if first == NO_FRAME else first
        return first

    def _await_loan(self, loan: _native.Loan, timeout: float | None) -> int:
        # UCX goes on reading the arrays after a Ctrl-C.
        self._loans = [*(other for other in self._loans if not other.wait(0)), loan]
        try:
            self._wait(
                lambda seconds: loan.wait(seconds) or None, timeout, "consumers to take a message"
            )
        except TimeoutError as error:
            self.abandon(str(error))
            raise Error(
                f"{error} that is too large for the pool or has copy=False, so the stream was"
                " abandoned; raise `pool` or `timeout`"
            ) from None
        self._loans = [other for other in self._loans if other is not loan]
        if self._abandoned:
            raise Error("the stream was abandoned while this message was being sent")
        return loan.id

    async def _send_async(
        self,
        arrays: Sequence[Any],
        meta: Meta,
        answer: _native.Answer | None,
        timeout: float | None,
        what: Given | None = None,
    ) -> int:
        pieces = self._prepare(arrays, meta, what)

        def attempt(piece: Piece, seconds: float) -> int | None:
            if not piece.lent:
                return piece.copy_into(self._publisher, answer, seconds)
            # A send from the user's own arrays could not be cancelled, so this one is from a copy.
            if self._copy is not None and not self._copy.wait(seconds):
                return None
            self._copy = None
            self._copy = self._publisher.lend(
                piece.message, piece.text, piece.identity, answer, True
            )
            return self._copy.id

        limit = check.limit("timeout", self._limit(timeout))
        began = time.monotonic()

        def left() -> float | None:
            return None if limit is None else max(began + limit - time.monotonic(), 0)

        turn = self._tasks().sending
        await acquire(turn, limit, ROOM)
        try:
            await self._await_first_consumers_async(left())
            first = NO_FRAME
            for piece in pieces:
                await written(piece.message)
                sent = await self._wait_async(partial(attempt, piece), left(), ROOM)
                first = sent if first == NO_FRAME else first
            return first
        finally:
            turn.release()

    def send(
        self,
        *arrays: Any,
        meta: Meta = None,
        like: Batch | Selection | None = None,
        ids: ArrayLike | None = None,
        times: ArrayLike | None = None,
        fields: Fields | None = None,
        missing: Missing | None = None,
        gaps: ArrayLike | None = None,
        copy: bool = True,
        timeout: float | None = None,
    ) -> int:
        """Publishes one message, or one or more frames if the publisher has a `shape`.

        The call waits for the GPU kernels that write the arrays, and for room in the pool. You may
        change the arrays as soon as it returns. Without `shape`, a message larger than a quarter
        of the pool is sent straight from your arrays, so the call also waits for that transfer.

        With `like`, or with lists of `ids` and the like, each array is `[n, ...]`. Without `shape`,
        that makes n messages. If they together exceed a quarter of the pool, or with `copy=False`,
        they are sent one by one, so a timeout may come when some have been sent.

        Args:
            *arrays: NumPy, PyTorch, CuPy or JAX arrays in any memory layout, which form one
                message. They may be sparse or masked. With `shape`, pass one dense array: a frame,
                or `[n, *shape]`.
            meta: A dict of up to 64 KiB as JSON, which consumers find in `Batch.meta`. For several
                frames, it may also be a list with a dict or None for each.
            like: The batch, or `batch.select(...)`, that these are the results of. Its ids, times,
                fields, epoch and losses go on, and its meta too unless you give `meta`. The next
                five arguments add to that or replace it, and also work without it.
            ids: The id of each frame. One that is not above the last counts as a restart.
            times: A datetime64, or nanoseconds since 1970, for all frames or for each.
            fields: For each name, a whole number for all frames or for each.
            missing: What is missing of an incomplete frame's result, which stays incomplete: the
                "same" elements, "all" of it, or nothing as you have "handled" the loss. The default
                is "same" if it has exactly the frame's shape, and otherwise "all". Or a list of
                byte ranges for each frame, as in `Batch.missing`. Consumers get those ranges blank.
            gaps: For each frame, how many more were lost just before it.
            copy: With False, one message or frame of any size is sent straight from your arrays.
            timeout: How many seconds to wait. None uses the publisher's `timeout`.

        Returns:
            The id of the message, or of the first frame. It is -1 if no frame was selected.

        Raises:
            TimeoutError: The time ran out, and nothing was sent.
            Error: The time ran out on a message that was being sent straight from your arrays.
                The publisher has abandoned the stream.
        """
        what = given(like, ids, times, fields, missing, gaps)
        return self._send(
            arrays, meta, None, timeout, copy is True or check.flag("copy", copy), what
        )

    async def send_async(
        self,
        *arrays: Any,
        meta: Meta = None,
        like: Batch | Selection | None = None,
        ids: ArrayLike | None = None,
        times: ArrayLike | None = None,
        fields: Fields | None = None,
        missing: Missing | None = None,
        gaps: ArrayLike | None = None,
        timeout: float | None = None,
    ) -> int:
        """Like `send`, for asyncio. If it is cancelled or times out, nothing is sent.

        The exception is messages that `send` would send one by one.

        Args:
            *arrays: As in `send`. They are always copied.
            meta: As in `send`.
            like: As in `send`.
            ids: As in `send`.
            times: As in `send`.
            fields: As in `send`.
            missing: As in `send`.
            gaps: As in `send`.
            timeout: As in `send`.
        """
        what = given(like, ids, times, fields, missing, gaps)
        return await self._send_async(arrays, meta, None, timeout, what)

    def _reply_in(self, held: _native.Held) -> Batch:
        return Batch(held, True, self._pinned_as)

    def request(self, *arrays: Any, meta: OneMeta = None, timeout: float | None = None) -> Batch:
        """Sends one message or frame, and returns the first reply to it. See `Batch.reply`.

        Args:
            *arrays: As in `send`.
            meta: As in `send`.
            timeout: How many seconds to wait for room, and then for the reply. None uses the
                publisher's `timeout`.

        Raises:
            TimeoutError: The time ran out. A reply that comes later is dropped.
            Error: No reply can come, because no consumer took the request, or because its consumer
                released it, declined it or was lost.
            CapacityError: The program holds so many earlier replies that this one has no room.
        """
        answer = self._publisher.answer()
        sent = self._send(arrays, meta, answer, timeout)
        return self._reply_in(
            self._wait(
                self._replies.unless_held_up(answer.wait), timeout, f"the reply to request {sent}"
            )
        )

    async def request_async(
        self, *arrays: Any, meta: OneMeta = None, timeout: float | None = None
    ) -> Batch:
        """Like `request`, for asyncio. Any number of tasks may be waiting for their replies.

        Args:
            *arrays: As in `request`.
            meta: As in `request`.
            timeout: As in `request`.
        """
        answer = self._publisher.answer()
        sent = await self._send_async(arrays, meta, answer, timeout)
        what = f"the reply to request {sent}"
        return self._reply_in(
            await self._wait_async(self._replies.unless_held_up(answer.wait), timeout, what)
        )

    def next_reply(self, timeout: float | None = None) -> Batch | None:
        """Returns the next reply to anything but a `request`, or None once closed with none left.

        It needs `replies=True`. A reply is a batch of one message, whose `ids[0]` is the id of the
        frame that it answers.

        Args:
            timeout: How many seconds to wait before raising TimeoutError. None uses the publisher's
                `timeout`.
        """
        held: _native.Held | Literal[False] = self._wait(
            self._replies.unless_held_up(self._replies.take), timeout, "a reply"
        )
        return None if held is False else self._reply_in(held)

    async def next_reply_async(self, timeout: float | None = None) -> Batch | None:
        """Like `next_reply`, for asyncio. If it is cancelled, the reply stays for the next call.

        Args:
            timeout: As in `next_reply`.
        """
        held: _native.Held | Literal[False] = await self._wait_async(
            self._replies.unless_held_up(self._replies.take), timeout, "a reply"
        )
        return None if held is False else self._reply_in(held)

    def _borrowing(
        self,
        shape: Shape | None,
        dtype: DTypeLike | None,
        frames: int | None,
        parts: Iterable[tuple[Shape, DTypeLike]] | None,
        like: Batch | Selection | None,
    ) -> Attempt[Slot]:
        # The slot must not keep the batch's memory.
        selection = None if like is None else Selection(identity_of(like), slice(None))
        if selection is not None and self._frame is None and len(selection) != 1:
            raise InputError(
                f"this slot is one message, but `like` has {len(selection)} frames; give"
                " like=batch.select(i), or give the publisher a `shape`"
            )
        if like is not None and like._has_axis and self._frame is not None and frames is None:
            frames = len(like)
        types = slot_types(self._frame, shape, dtype, frames, parts)
        wanted = sum(check.item_size(name) * math.prod(lengths) for name, lengths in types)
        began = time.monotonic()
        if self._location.memory != "host":
            watch_torch()

        def attempt(seconds: float) -> Slot | None:
            held = self._publisher.borrow(1 if frames is None else frames, types, seconds)
            if held is not None:
                self._slots[held] = wanted
                return Slot(held, types, self._location, self._publish_slot, selection)
            viewed = sum(self._slots.values())
            if viewed + wanted > self._pool and time.monotonic() - began > VIEW_TIMEOUT:
                raise CapacityError(
                    f"this program's earlier slots, or views of them, keep {viewed} of the pool's"
                    f" {self._pool} bytes; delete each view when it is filled, or raise `pool`"
                )
            return None

        return attempt

    def _publish_slot(self, held: _native.Slot) -> int | None:
        """A slot holds this method, which keeps the publisher open for as long as the slot."""
        return self._publisher.publish(held)

    def borrow(
        self,
        shape: Shape | None = None,
        dtype: DTypeLike | None = None,
        *,
        frames: int | None = None,
        parts: Iterable[tuple[Shape, DTypeLike]] | None = None,
        like: Batch | Selection | None = None,
        timeout: float | None = None,
    ) -> Slot:
        """Borrows memory from the pool, to fill in place and so save the copy that `send` makes.

            with out.borrow((512, 512), "uint16") as slot:
                camera.read_into(slot.numpy())

        Args:
            shape: The shape of a message that is one array, given together with `dtype`.
            dtype: Its element type.
            frames: For a publisher that has a `shape`: makes the slot `[frames, *shape]` instead of
                one frame.
            parts: For a message of several arrays: the `(shape, dtype)` of each.
            like: As in `send`. With a `shape`, it makes the slot `[len(like), *shape]`. Without
                one, the slot is one message, so it must be of one frame. See also `Slot.publish`.
            timeout: How many seconds to wait for room before raising TimeoutError. None uses the
                publisher's `timeout`.
        """
        attempt = self._borrowing(shape, dtype, frames, parts, like)
        self._await_first_consumers(timeout)
        return self._wait(attempt, timeout, ROOM)

    async def borrow_async(
        self,
        shape: Shape | None = None,
        dtype: DTypeLike | None = None,
        *,
        frames: int | None = None,
        parts: Iterable[tuple[Shape, DTypeLike]] | None = None,
        like: Batch | Selection | None = None,
        timeout: float | None = None,
    ) -> Slot:
        """Like `borrow`, for asyncio.

        Args:
            shape: As in `borrow`.
            dtype: As in `borrow`.
            frames: As in `borrow`.
            parts: As in `borrow`.
            like: As in `borrow`.
            timeout: As in `borrow`.
        """
        attempt = self._borrowing(shape, dtype, frames, parts, like)
        await self._await_first_consumers_async(timeout)
        return await self._wait_async(attempt, timeout, ROOM)

    def report(self) -> dict[str, Any]:
        """Returns how many frames were published, and each group's counts, also after `close`."""
        return self._last_report or self._publisher.report()

    def close(self) -> None:
        """Delivers everything that was sent, and then tells consumers that the stream has ended."""
        if self._last_report is not None:
            return
        try:
            self._await_first_consumers(None)
            interruptibly(self._finish)
        finally:
            self._let_go("")

    def _finish(self) -> None:
        try:
            self._publisher.finish()
        except Error:
            if self._last_report is None:  # Otherwise another thread has just closed it.
                raise

    async def close_async(self) -> None:
        """Like `close`, for asyncio. If it is cancelled, the publisher abandons the stream."""
        import asyncio

        try:
            if self._last_report is None:
                await self._await_first_consumers_async(None)
                await asyncio.to_thread(self._finish)
        finally:
            self._let_go("")

    def abandon(self, reason: str = "") -> None:
        """Disconnects. Consumers are told of a failure, and wait for another publisher.

        Args:
            reason: The cause, of which consumers are told the first 1,024 bytes.
        """
        if not isinstance(reason, str):
            check.wrong_type("reason", "a str", reason)
        self._abandoned = True
        self._let_go(reason)

    def _let_go(self, reason: str) -> None:
        """Abandons the stream unless it has ended, and frees the native half."""
        with self._ending:
            if self._last_report is not None:
                return
            with suppress(Error):
                self._publisher.abandon(reason.encode(errors="replace"))
            self._replies.keep_the_last()
            self._last_report = self._publisher.report()
            self._publisher.close()
            self._tasks.clear()
            self._loans.clear()
            self._copy = None

    def __del__(self) -> None:
        if any(not loan.wait(0) for loan in getattr(self, "_loans", ())):
            self.abandon()
        elif getattr(self, "_copy", None) is not None:
            self._publisher.close()  # This delivers the copy, which must not be freed before.


publish = Publisher
_open: weakref.WeakSet[Publisher] = weakref.WeakSet()


@atexit.register
def _cut_off_after_a_crash() -> None:
    if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        for publisher in _open:
            with suppress(Error):
                publisher.abandon(_describe(sys.last_value))

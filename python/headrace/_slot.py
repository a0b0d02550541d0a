from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _arguments as check
from . import _meta, _native
from ._array import Array, Location
from ._captures import this_thread_captures
from ._errors import Error, InputError
from ._identity import Fields, Missing, Selection, given

if TYPE_CHECKING:
    from ._batch import Batch

Shape = Sequence[int] | int
ArrayType = tuple[str, list[int]]


def slot_types(
    frame: ArrayType | None,
    shape: Shape | None,
    dtype: DTypeLike | None,
    frames: int | None,
    parts: Iterable[tuple[Shape, DTypeLike]] | None,
) -> list[ArrayType]:
    """Returns the arrays of the slot that `borrow` is asked for. `frame` is the publisher's own."""
    if frame is not None:
        if shape is not None or dtype is not None or parts is not None:
            raise InputError("this publisher has a `shape`, so borrow takes only `frames`")
        return [
            frame if frames is None else (frame[0], [check.count("frames", frames, 1), *frame[1]])
        ]
    if frames is None and parts is None and shape is not None and dtype is not None:
        return [check.array_type(shape, dtype)]
    if frames is not None or parts is None or shape is not None or dtype is not None:
        raise InputError(
            "borrow takes a shape and a dtype, or `parts`, unless the publisher has a `shape`"
        )
    pairs = list(parts) if isinstance(parts, Iterable) else [parts]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        check.wrong_type("parts", "a list of (shape, dtype)", parts)
    return [check.array_type(*pair) for pair in pairs]


class Slot:
    """Memory in a publisher's pool, for you to fill in place. `Publisher.borrow` creates these.

    Pass a slot to any framework's `from_dlpack` for a writable view. Its memory is not cleared.
    Leaving the `with` block calls `publish`, or `discard` if an exception was raised.

    Do not write to a view after that, since consumers may be reading the same memory. The memory
    is not reused for as long as a view exists.

    Attributes:
        meta: What `publish` attaches, as in `Publisher.send`. You may set it until then.
        id: The id of the message or of the first frame, or None before it is published.
    """

    def __init__(
        self,
        held: _native.Slot,
        types: list[ArrayType],
        location: Location,
        publish: Callable[[_native.Slot], int | None],
        like: Selection | None = None,
    ) -> None:
        self.meta: _meta.Meta = None
        self.id: int | None = None
        self._held: _native.Slot | None = held
        self._parts = [
            Array(held, (held.offset(index), dtype, tuple(shape)), location, True)
            for index, (dtype, shape) in enumerate(types)
        ]
        self._publish = publish
        self._like = like

    def _require_held(self) -> _native.Slot:
        if self._held is None:
            raise Error("this slot has been published or discarded")
        return self._held

    @property
    def parts(self) -> list[Array]:
        """The arrays of the message."""
        self._require_held()
        return list(self._parts)

    def _dense(self) -> Array:
        if len(self.parts) != 1:
            raise Error(f"this slot has {len(self._parts)} arrays; use slot.parts")
        return self._parts[0]

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._dense().__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        return self._dense().__dlpack__(**options)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self._dense().__array__(dtype, copy)

    def numpy(self) -> NDArray[Any]:
        """Returns a writable NumPy view of a slot in host or pinned memory."""
        return self._dense().numpy()

    def publish(
        self,
        *,
        like: Batch | Selection | None = None,
        ids: ArrayLike | None = None,
        times: ArrayLike | None = None,
        fields: Fields | None = None,
        missing: Missing | None = None,
        gaps: ArrayLike | None = None,
    ) -> int:
        """Publishes the slot, and returns its id.

        The call does not wait for the GPU. The slot is sent when all the work that the process has
        queued on that GPU so far has finished.

        Args:
            like: As in `Publisher.send`. The default is what `borrow` was given.
            ids: As in `Publisher.send`.
            times: As in `Publisher.send`.
            fields: As in `Publisher.send`.
            missing: As in `Publisher.send`.
            gaps: As in `Publisher.send`.
        """
        held = self._require_held()
        if what := given(self._like if like is None else like, ids, times, fields, missing, gaps):
            held.set_identity(what.resolve(held.frames())[0])
        held.set_meta(_meta.encode(self.meta))
        while (published := self._publish(held)) is None:
            if this_thread_captures():
                raise Error("a slot cannot be published while its thread captures a CUDA graph")
            time.sleep(0.001)
        self.id = published
        self.discard()
        return published

    def discard(self) -> None:
        """Gives the slot back without sending it, unless it has been published already."""
        if self._held is not None:
            self._held.discard()
        self._held = None
        self._parts = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None and self._held is not None:
                self.publish()
        finally:
            self.discard()

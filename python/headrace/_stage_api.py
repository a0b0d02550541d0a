"""What a Python stage gets beside its frames, and what it may return beside an array."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._arguments import item_size
from ._errors import Error, InputError

if TYPE_CHECKING:
    from ._stage import Call, Stage

# The columns of src/python/stage_call.cpp. Those from 0 up are the fields.
IDS, TIMES, RESTARTS, LOST_BEFORE, MISSING_COUNTS = range(-1, -6, -1)


class BatchInfo:
    """Describes the frames of one call of a Python stage, which gets it as `info`.

    Its attributes are computed when they are first read, which must be during the call. They are
    NumPy arrays on a GPU too, and all but `out` are copies that you may keep.

    Attributes:
        trial: Whether this call only serves to find the type of the output. Its frames are zeros,
            and its result is thrown away.
    """

    def __init__(self, _stage: Stage, _call: Call, _count: int, _trial: bool) -> None:
        self._stage, self._call, self._count = _stage, _call, _count
        self.trial = _trial

    def __len__(self) -> int:
        return self._count

    def _column(self, column: int, dtype: Any = np.uint64) -> NDArray[Any]:
        return np.frombuffer(bytearray(self._call.column(column)), dtype)

    @cached_property
    def ids(self) -> NDArray[np.uint64]:
        """The id of each frame."""
        return self._column(IDS)

    @cached_property
    def times(self) -> NDArray[np.datetime64]:
        """When each frame's first packet was received."""
        return self._column(TIMES, "datetime64[ns]")

    @cached_property
    def epoch(self) -> int:
        """How many times the sender had restarted before these frames."""
        return int(self._column(RESTARTS)[0]) if self._count else self._stage.epoch

    @cached_property
    def lost_before(self) -> NDArray[np.uint64]:
        """For each frame, how many frames the stream had lost before it."""
        return self._column(LOST_BEFORE)

    @cached_property
    def fields(self) -> dict[str, NDArray[np.uint64]]:
        """For each kept field, and each that an earlier stage added, its value in each frame."""
        return {name: self._column(i) for i, name in enumerate(self._stage.input.fields)}

    @cached_property
    def complete(self) -> NDArray[np.bool_]:
        """Whether each frame arrived with all its bytes."""
        return np.logical_not(self._column(MISSING_COUNTS))

    @cached_property
    def missing(self) -> list[list[tuple[int, int]]]:
        """For each frame, the byte ranges that were lost, as `(offset, size)`."""
        ranges: list[list[tuple[int, int]]] = [[] for _ in range(self._count)]
        for frame, offset, size in self._ranges():
            ranges[frame].append((offset, size))
        return ranges

    def _ranges(self) -> Any:
        return np.frombuffer(self._call.missing(), np.uint64).reshape(-1, 3).tolist()

    def valid(self, axes: int = 1) -> NDArray[np.bool_]:
        """Returns which parts of each frame lost no byte, as booleans `[n, *shape[:axes]]`.

        Args:
            axes: How many of a frame's first axes index the parts. With 1 the parts are its rows,
                such as antennas, and with the frame's number of axes they are its elements.
        """
        dtype, shape, _ = self._stage.input
        if not 0 <= axes <= len(shape):
            raise InputError(f"axes must be from 0 to {len(shape)}, not {axes}")
        part = math.prod(shape[axes:]) * item_size(dtype)
        whole = np.ones((self._count, math.prod(shape[:axes])), np.bool_)
        for frame, offset, size in self._ranges():
            if size:
                whole[frame, offset // part : -(-(offset + size) // part)] = False
        return whole.reshape(self._count, *shape[:axes])

    @cached_property
    def out(self) -> Any:
        """A writable view of the output, `[n, *shape]`. Fill and return it to save a copy."""
        return self._stage.output_view(self._call)

    @property
    def invalid(self) -> int | float | None:
        """The value that marks masked and lost elements, or None if the frames have none."""
        self._stage.may_lose_marks = False
        return self._stage.invalid

    @property
    def stream(self) -> int | None:
        """The stage's CUDA stream, as the address of a `cudaStream_t`, or None on the CPU."""
        return self._stage.device.stream

    @property
    def xp(self) -> Any:
        """The array module for the stage's device: `numpy` on the CPU, and `cupy` on a GPU."""
        if self._stage.device.xp is None:
            raise Error("info.xp needs CuPy on a GPU; install it, or set compute.device: cpu")
        return self._stage.device.xp


@dataclass(frozen=True, eq=False)
class Results:
    """The output frames of one call of a Python stage, with all that a plain array cannot say.

    Each argument but `data` has one value for each result, or a single value for all.

    Args:
        data: The results, `[m, *shape]`. None means what it does when the stage returns it.
        keep: False vetoes a result.
        fields: Values of fields to set or add, by name. They are integers from 0 to 2**64 - 1.
        valid: Says that the stage has allowed for the losses in its input. It is True, or booleans
            over the first axes of `data`. Only the parts where it is False count as missing.
        complete: False makes a result incomplete, but blanks nothing. A result whose input was
            incomplete is never complete.
        counts: How many input frames each result is made from. Results take the oldest frames that
            none has taken yet, which may be from earlier calls.
        ids: The ids, which must rise. By default a result has that of its first input frame.
        times: The times, as `datetime64` or as nanoseconds since 1970, with the same default.
    """

    data: Any = None
    _: KW_ONLY
    keep: Any = None
    fields: Mapping[str, Any] | None = None
    valid: Any = None
    complete: Any = None
    counts: Any = None
    ids: Any = None
    times: Any = None

"""One Python stage: calls the user's function, checks its results and gives them to the relay."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._arguments import item_size
from ._errors import Error
from ._identity import checked_times
from ._native_relay import StageCall, StageMemory
from ._stage_api import IDS, RESTARTS, TIMES, BatchInfo, Results
from ._stage_copy import StageCopier
from ._stage_device import Cpu, Shape, Taken, to_numpy

PLAIN = Results()


class FrameType(NamedTuple):
    dtype: str
    shape: Shape
    fields: tuple[str, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * item_size(self.dtype)

    def __str__(self) -> str:
        return f"{list(self.shape)} {self.dtype}"


class TrialCall:
    """Takes the place of the relay's batch during a trial. Its frames are complete, and zero."""

    def __init__(self, count: int) -> None:
        self._count = count

    def facts(self) -> tuple[int, int, int, int, int, int]:
        return self._count, 0, 0, 0, 0, 0

    def column(self, _: int) -> bytes:
        return bytes(8 * self._count)

    def missing(self) -> bytes:
        return b""


Call = StageCall | TrialCall


def _each(name: str, values: Any, count: int, kinds: str, wanted: str) -> NDArray[Any]:
    """Returns one value for each result."""
    array = to_numpy(values)
    if array.size and (
        array.dtype.kind not in kinds or (array.dtype.kind == "i" and array.min() < 0)
    ):
        raise Error(f"{name} must hold {wanted}, not {array!r}")
    if array.shape not in ((), (count,)):
        raise Error(f"{name} has the shape {list(array.shape)}; give one value, or {count}")
    return np.broadcast_to(array, count)


def _words(name: str, values: Any, count: int) -> NDArray[np.uint64]:
    return _each(name, values, count, "biu", "integers from 0 to 2**64 - 1").astype(np.uint64)


def _invalid_ranges(valid: Any, count: int, output: FrameType) -> bytes:
    """Returns each run of False as the index of its result, its offset and its size."""
    mask = to_numpy(valid)
    if mask.dtype != np.bool_ or mask.shape != (count, *output.shape)[: mask.ndim]:
        raise Error(
            f"valid must be booleans over the first axes of {[count, *output.shape]}, not"
            f" {list(mask.shape)} {mask.dtype}"
        )
    if mask.all():
        return b""
    rows = mask.reshape(count, -1) if mask.ndim else np.zeros((count, 1), np.bool_)
    results, edges = np.diff(rows, prepend=True, append=True).nonzero()
    edges = edges * (output.nbytes // rows.shape[1])
    return np.stack([results[::2], edges[::2], edges[1::2] - edges[::2]], 1).tobytes()


def _type_of(data: Taken, fields: tuple[str, ...]) -> FrameType:
    """A frame has an axis at least, and no booleans, so those get the nearest thing."""
    return FrameType(
        "uint8" if data.dtype == "bool" else data.dtype, data.shape[1:] or (1,), fields
    )


class Stage:
    """The user's function, with the types of its frames.

    Attributes:
        output: The output's type, with only the fields that the stage adds.
        epoch: The epoch of the latest frames, for a flush, which has no frames.
        invalid: The value that marks invalid elements of the input, if it has one.
        may_lose_marks: Whether the user has yet to be warned of a stage that ignores that value.
    """

    def __init__(
        self,
        function: Callable[[Any, BatchInfo], Any],
        flush: Callable[[BatchInfo], Any] | None,
        device: Cpu,
        input: FrameType,
        output: FrameType | None,
        invalid: int | float | None,
    ) -> None:
        self._function, self._flush = function, flush
        self.device = device
        self.input = input
        self.output = output or input._replace(fields=())
        self.epoch = 0
        self.invalid = invalid
        # Arithmetic keeps a NaN, but turns the mark of an integer type into an ordinary number.
        self.may_lose_marks = isinstance(invalid, int)
        self._held = 0  # The input frames that no result has taken yet.
        self._spares: dict[str, tuple[int, StageMemory]] = {}

    def _spare(self, use: str, size: int) -> StageMemory:
        """Returns memory of the stage's own, for when that of the relay cannot be kept alive."""
        if use not in self._spares or self._spares[use][0] < size:
            self._spares[use] = size, StageMemory.zeros(size, self.device.gpu)
        return self._spares[use][1]

    def _input_view(self, address: int, count: int) -> Any:
        size, shape = count * self.input.nbytes, (count, *self.input.shape)
        memory = StageMemory.find(address, size, self.device.gpu)
        if memory is None:
            memory = self._spare("input", size)
            if address:
                self.device.copy(
                    memory.address(), Taken(address, self.input.dtype, shape, True, None)
                )
        return self.device.view(memory, self.input.dtype, shape, False)

    def output_view(self, call: Call) -> Any:
        count, _, _, address, *_ = call.facts()
        size = count * self.output.nbytes
        memory = StageMemory.find(address, size, self.device.gpu) or self._spare("output", size)
        return self.device.view(memory, self.output.dtype, (count, *self.output.shape), True)

    def _call(self, info: BatchInfo, address: int, flush: bool) -> tuple[Results, Any, bool]:
        """Returns the results, their array or None, and whether that is the input itself."""
        frames = None
        if flush:
            returned = self._flush(info) if self._flush else None
        else:
            frames = self._input_view(address, len(info))
            returned = self._function(frames, info)
        results = returned if isinstance(returned, Results) else PLAIN
        data = returned if results is PLAIN else results.data
        if data is None and not flush:
            data = vars(info).get("out", frames)
        elif isinstance(data, list) and not data:
            data = None
        return results, data, data is frames

    def _try(self, count: int, flush: bool = False) -> FrameType | None:
        """Returns the output's type, if a call with this many frames shows it."""
        with self.device, warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # Zeros are poor divisors.
            results, data, _ = self._call(BatchInfo(self, TrialCall(count), count, True), 0, flush)
            taken = None if data is None else self.device.take(data)
            self.device.wait()
        # An empty list of frames makes an array of one axis, whatever they would have been.
        if taken is None or (len(taken.shape) < 2 and not (count or flush)):
            return None
        if results.counts is None and not flush:
            self._check_one_each(taken.shape, count)
        names = results.fields or ()
        return _type_of(taken, tuple(name for name in names if name not in self.input.fields))

    def find_output(self) -> bool:
        """Finds the output's type by trial calls, and returns whether one showed it."""
        try:
            found = self._copy()._try(0)
        except Exception:  # Many functions fail on an empty batch.
            found = None
        if found is None:
            trial = self._copy()
            found = trial._try(1)
            flushed = trial._try(0, flush=True)  # This rids any shared state of the zeros.
            found = found or flushed
        self.output = found or self.output
        return found is not None

    def _copy(self) -> Stage:
        copied = StageCopier(self._function)
        with self.device:
            function, flush = copied(self._function), copied(self._flush)
        return Stage(function, flush, self.device, self.input, None, self.invalid)

    def process(self, call: StageCall, flush: bool) -> None:
        count, most, address, _, _, stream = call.facts()
        if count and self._flush:
            self.epoch = int.from_bytes(call.column(RESTARTS)[:8], "little")
        self.device.follow(stream)
        given = 0
        try:
            with self.device:
                results, data, unchanged = self._call(
                    BatchInfo(self, call, count, False), address, flush
                )
                if data is not None:
                    taken = self.device.take(data)
                    self._give(call, results, taken, unchanged, flush)
                    given = taken.shape[0]
                    if self.may_lose_marks and not unchanged:
                        self._warn_of_marks()
        finally:
            self.device.precede(stream)
        if flush and given < most:  # After a full flush, the relay asks for the rest.
            self._held = 0
        elif data is None:
            self._held += count

    def _warn_of_marks(self) -> None:
        self.may_lose_marks = False
        print(
            f"warning: a Python stage gets frames in which {self.invalid} marks masked and lost"
            " elements, and it computes with that as a number; leave out those that equal"
            " info.invalid, or put a convert stage to float32 first, which makes them NaN",
            file=sys.stderr,
        )

    def _check_one_each(self, shape: Shape, count: int) -> None:
        if shape[:1] != (count,):
            raise Error(
                f"it returned the shape {list(shape)} for {count} frame(s); return one result for"
                " each. To drop frames, return headrace.Results(frames, keep=mask). To sum several"
                " into one, give it counts=, which never skips a frame"
            )
        if self._held:
            raise Error(
                f"it gave no result for {self._held} earlier frame(s); return a headrace.Results"
                " with counts= to use them, or with keep= in order to veto frames"
            )

    def _counts(self, counts: Any, shape: Shape, count: int, flush: bool) -> bytes:
        """Returns how many frames each result takes, or nothing for one each."""
        if counts is None and not flush:
            self._check_one_each(shape, count)
            return b""
        available = self._held + count
        if counts is None:
            counts = available if shape[0] == 1 else 1
        words = _words("counts", counts, shape[0])
        if not words.all() or sum(words.tolist()) > available:
            raise Error(
                f"its results take {words} frames, but each needs 1 or more of the {available} that"
                " no result has taken yet"
            )
        self._held = available - int(words.sum())
        return words.tobytes()

    def _give(
        self, call: StageCall, results: Results, data: Taken, unchanged: bool, flush: bool
    ) -> None:
        count, most, _, output, reject, _ = call.facts()
        if not data.shape:
            raise Error("it returned a single number; return one result for each frame")
        if data.shape[0] and (found := _type_of(data, self.output.fields)) != self.output:
            raise Error(
                f"it returned frames of {found}, but its output is {self.output}; return the same"
                " type for every batch, and declare it with the keys dtype and shape if need be"
            )
        counts = self._counts(results.counts, data.shape, count, flush)
        if data.shape[0] > most:
            raise Error(f"it returned {data.shape[0]} results, but one call may give {most}")
        if data.shape[0] == 0:
            return
        # Frames that pass unchanged keep their losses where they are.
        same_losses = unchanged and results.valid is None and not counts
        call.add_results(data.shape[0], counts, same_losses or results.valid is not None)
        if same_losses:
            call.mark_missing(call.missing())
        if data.address != output:
            self.device.copy(output, data)
        if not data.on_gpu:
            self.device.wait()  # The next call could change a pinned array under its copy.
        if results is not PLAIN:
            self._describe(call, results, data.shape[0])
        if results.keep is not None:
            self._veto(reject, results.keep, data.shape[0])

    def _veto(self, reject: int, keep: Any, count: int) -> None:
        if not getattr(keep, "shape", ()):
            keep = _each("keep", keep, count, "b", "booleans")
        if tuple(keep.shape) != (count,) or "bool" not in str(keep.dtype):
            raise Error(f"keep must be {count} boolean(s), not {list(keep.shape)} {keep.dtype}")
        self.device.copy(reject, self.device.rejections(keep))

    def _describe(self, call: StageCall, results: Results, count: int) -> None:
        names = self.input.fields + self.output.fields
        for name, values in (results.fields or {}).items():
            if name not in names:
                raise Error(f"it set the unknown field {name!r}; list it under the key fields")
            call.set_column(names.index(name), _words(f"field {name}", values, count).tobytes())
        if results.ids is not None:
            call.set_column(IDS, _words("ids", results.ids, count).tobytes())
        if results.times is not None:
            times = _each("times", results.times, count, "Miu", "datetime64 or nanoseconds")
            call.set_column(TIMES, checked_times(times).tobytes())
        if results.valid is not None:
            call.mark_missing(_invalid_ranges(results.valid, count, self.output))
        if results.complete is not None:
            short = np.flatnonzero(~_each("complete", results.complete, count, "b", "booleans"))
            call.mark_missing(np.outer(short, [1, 0, 0]).tobytes())

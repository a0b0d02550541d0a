"""What published frames are, apart from their bytes. docs/publisher.md gives the rules."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _arguments as check
from . import _native
from ._errors import InputError

if TYPE_CHECKING:
    from ._batch import Batch

Fields = Mapping[str, ArrayLike]
Missing = Literal["same", "all", "handled"] | Sequence[Sequence[tuple[int, int]]]
# In the order of C++'s `Missing`, after `automatic`.
RULES = ("same", "all", "handled")


def _on_host(values: Any) -> Any:
    """NumPy cannot read an array on a GPU, but every framework can make a list of one."""
    return values.tolist() if hasattr(values, "tolist") and not _is_numpy(values) else values


def _is_numpy(values: object) -> bool:
    return isinstance(values, np.ndarray | np.generic)


def _numbers(name: str, values: Any) -> NDArray[np.uint64]:
    """Returns an array with one axis, or with none for a single number."""
    values = _on_host(values)
    if _is_numpy(values):
        if values.dtype.kind not in "iub" or values.ndim > 1:
            check.wrong_type(name, "a whole number, or one for each frame", values)
        if values.dtype.kind == "i" and (values < 0).any():
            raise InputError(f"{name} must not be negative")
        return np.asarray(values, np.uint64)
    if isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping):
        each = f"each value of {name}"
        return np.array([check.count(each, value, bits=64) for value in values], np.uint64)
    return np.array(check.count(name, values, bits=64), np.uint64)


def checked_times(values: Any) -> NDArray[np.int64]:
    wanted = "a datetime64 or whole nanoseconds since 1970, or one for each frame"
    try:
        times = np.asarray(_on_host(values))
    except ValueError:
        check.wrong_type("times", wanted, values)
    if (times.dtype.kind not in "Miu" and times.size) or times.ndim > 1:
        check.wrong_type("times", wanted, values)
    try:
        exact = times.astype("datetime64[ns]")
    except OverflowError:
        exact = np.array("NaT", "datetime64[ns]")
    # A time beyond the range of nanoseconds wraps around, and then does not convert back.
    wrapped = times.dtype.kind == "u" and (times >= 2**63).any()
    if times.dtype.kind == "M" and np.can_cast(times.dtype, exact.dtype, "safe"):
        wrapped = (exact.astype(times.dtype) != times).any()
    if wrapped or np.isnat(exact).any():
        raise InputError("times must lie between the years 1678 and 2262, and must not be NaT")
    return exact.view(np.int64)


def _ranges(missing: Any) -> list[bytes]:
    wanted = '"same", "all", "handled", or a list of (offset, size) for each frame'
    try:
        frames = [[(offset, size) for offset, size in frame] for frame in missing]
    except (TypeError, ValueError):
        check.wrong_type("missing", wanted, missing)
    return [_numbers("missing", [n for pair in frame for n in pair]).tobytes() for frame in frames]


class Selection:
    """The identity of some of a batch's frames, to give as `like`. `Batch.select` creates these.

    It does not hold the batch's memory. `len(selection)` is the number of frames.
    """

    def __init__(self, identity: _native.Identity, index: Any) -> None:
        wanted = "an index, a slice, a list of indices, or a mask with a bool for each frame"
        frames = np.arange(identity.size(), dtype=np.uint64)
        try:
            chosen = frames[_on_host(index)]
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(f"select takes {wanted}: {error}") from None
        if chosen.ndim > 1:
            check.wrong_type("index", wanted, index)
        self._identity = identity.select(chosen.tobytes())
        self._has_axis = chosen.ndim == 1

    def merged(self) -> Selection:
        """As `Batch.merged`, for the selected frames."""
        return Selection(self._identity.merged(), 0)

    def __len__(self) -> int:
        return self._identity.size()

    def __repr__(self) -> str:
        return f"<headrace.Selection of {len(self)} frame(s)>"


def identity_of(like: Batch | Selection) -> _native.Identity:
    identity = getattr(like, "_identity", None)
    if not isinstance(identity, _native.Identity):
        check.wrong_type("like", "a Batch, or what its `select` returns", like)
    return identity


class Given(NamedTuple):
    """The arguments of one call that say what its frames are."""

    like: Batch | Selection | None = None
    ids: ArrayLike | None = None
    times: ArrayLike | None = None
    fields: Fields | None = None
    missing: Missing | None = None
    gaps: ArrayLike | None = None

    def resolve(self, frames: int | None = None) -> tuple[_native.Identity, bool]:
        """Returns the identity, and whether it is for a list of frames and not for a single one.

        `frames` is how many are published, if that is known.
        """
        like = self.like
        if like is None:
            identity, has_axis = _native.Identity(), False
        else:
            identity, has_axis = identity_of(like), like._has_axis
            if all(argument is None for argument in self[1:]):
                return identity, has_axis
            identity, frames = identity.copy(), len(like)
        self._set_missing(identity)
        ids = None if self.ids is None else _numbers("ids", self.ids)
        gaps = None if self.gaps is None else _numbers("gaps", self.gaps)
        times = None if self.times is None else checked_times(self.times)
        fields = self._columns()
        lists = [
            one for one in (ids, gaps, times, *fields.values()) if one is not None and one.ndim
        ]
        if frames is None:
            frames = len(lists[0]) if lists else identity.size() or 1

        def for_each(values: NDArray[Any]) -> bytes:
            return values.tobytes() * (1 if values.ndim else frames)

        if ids is not None:
            identity.set_ids(ids.tobytes())
        if gaps is not None:
            identity.set_gaps(gaps.tobytes())
        if times is not None:
            identity.set_times(for_each(times))
        for name, values in fields.items():
            identity.set_field(name, for_each(values))
        return identity, has_axis if like is not None else bool(lists) or frames > 1

    def _columns(self) -> dict[str, NDArray[np.uint64]]:
        if not isinstance(self.fields, Mapping | None):
            check.wrong_type("fields", "a dict of each field's values", self.fields)
        return {
            check.text("each name in fields", name): _numbers(f"the field {name!r}", values)
            for name, values in (self.fields or {}).items()
        }

    def _set_missing(self, identity: _native.Identity) -> None:
        if isinstance(self.missing, str):
            check.choice("missing", self.missing, *RULES)
            identity.set_missing(RULES.index(self.missing) + 1)
        elif self.missing is not None:
            identity.set_missing_ranges(_ranges(self.missing))


def given(
    like: Batch | Selection | None,
    ids: ArrayLike | None,
    times: ArrayLike | None,
    fields: Fields | None,
    missing: Missing | None,
    gaps: ArrayLike | None,
) -> Given | None:
    """Returns None if nothing is given."""
    if fields is not None and isinstance(fields, Mapping) and not fields:
        fields = None
    if like is None and ids is None and times is None and fields is None and missing is None:
        return None if gaps is None else Given(gaps=gaps)
    return Given(like, ids, times, fields, missing, gaps)

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _meta, _native
from ._arguments import wrong_type
from ._array import CUDA
from ._errors import Error, InputError
from ._message import capsule_of


class Offer:
    """Describes a batch to `accept` and `allocate`, before its bytes move. A stream creates these.

    `len(offer)` is the number of frames.

    Attributes:
        ids: The id of each frame.
        nbytes: The size of the batch in bytes, with the padding between the parts of a message.
        relay: The index, among the stream's addresses, of the relay that offers the batch.
        parts: The element type's name and the shape of each dense array in a message.
    """

    def __init__(
        self,
        ids: bytes,
        nbytes: int,
        relay: int,
        kind: str,
        dtype: str,
        shape: list[int],
        parts: list[tuple[int, str, list[int]]],
        meta: list[bytes],
    ) -> None:
        self.ids: NDArray[np.uint64] = np.frombuffer(ids, np.uint64)
        self.nbytes = nbytes
        self.relay = relay
        self.parts = [(name, tuple(lengths)) for _, name, lengths in parts]
        self._meta = meta
        self._array: tuple[str, tuple[int, ...]] | None = None
        if kind == "frames":
            self._array = dtype, (len(self), *shape)
        elif kind == "message" and len(parts) == 1:
            self._array = self.parts[0][0], (1, *self.parts[0][1])

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def meta(self) -> list[dict[str, Any] | None]:
        """For each frame, the dict that its publisher attached, or None."""
        return _meta.decode(self._meta, len(self))

    def _one_array(self) -> tuple[str, tuple[int, ...]]:
        if self._array is None:
            raise Error(f"this batch has {len(self.parts)} arrays; use its parts and its nbytes")
        return self._array

    @property
    def dtype(self) -> str:
        """The name of the element type, if the batch is one array."""
        return self._one_array()[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of frames and then the shape of one, if the batch is one array."""
        return self._one_array()[1]

    def __repr__(self) -> str:
        return f"<headrace.Offer of {len(self)} frame(s), {self.nbytes} bytes>"


Accept = Callable[[Offer], object]
Allocate = Callable[[Offer], Any]


def _check_destination(array: Any, offer: Offer, gpu: int | None) -> _native.Message:
    if not (hasattr(array, "__dlpack__") and hasattr(array, "nbytes")):
        wrong_type("the result of `allocate`", "an array or None", array)
    kind, index = array.__dlpack_device__()
    if (index if kind == CUDA else None) != gpu:
        wanted = "the CPU" if gpu is None else f"GPU {gpu}"
        raise InputError(
            f"`allocate` must return an array on {wanted}, as `memory` and `gpu` have chosen"
        )
    dtype = str(array.dtype).removeprefix("torch.")
    expected = "uint8" if offer._array is None else offer.dtype
    if dtype not in ("uint8", expected):
        raise InputError(
            f"`allocate` returned an array of {dtype}, but this batch needs {expected}"
        )
    if array.nbytes < offer.nbytes:
        raise InputError(
            f"`allocate` returned {array.nbytes} bytes for a batch of {offer.nbytes}; return a"
            " larger array, or None to decline the batch"
        )
    if type(array).__module__.startswith("jax"):
        raise InputError(
            "JAX's arrays cannot be written to; leave out `allocate`, and view the batch"
        )
    return _native.Message([array if isinstance(array, np.ndarray) else capsule_of(array)[0]], True)


def decider(accept: Accept | None, allocate: Allocate | None, gpu: int | None) -> Any:
    """Returns the function that `_native` calls for each offer. Arrays must be on `gpu`, if any."""
    for name, callback in ("accept", accept), ("allocate", allocate):
        if callback is not None and not callable(callback):
            wrong_type(name, "a function that takes an Offer", callback)

    def decide(*facts: Any) -> bool | tuple[Any, _native.Message]:
        try:
            return decide_on(Offer(*facts))
        except (StopIteration, StopAsyncIteration) as error:  # It would pass for the stream's end.
            raise Error(f"`accept` or `allocate` raised {type(error).__name__}") from error

    def decide_on(offer: Offer) -> bool | tuple[Any, _native.Message]:
        if accept is not None:
            accepted = accept(offer)
            if accepted is None or hasattr(accepted, "__await__"):
                wrong_type("the result of `accept`", "True or False", accepted)
            if not accepted:
                return False
        if allocate is None or offer.nbytes == 0:
            return True
        array = allocate(offer)
        return False if array is None else (array, _check_destination(array, offer, gpu))

    return decide

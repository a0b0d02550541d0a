"""Takes the user's arrays, of any framework, for sending."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _native
from ._array import CUDA
from ._compound import Description, split
from ._errors import InputError, WrongTypeError

LEGACY_STREAM = 1  # DLPack's name for CUDA's default stream.


def capsule_of(array: Any) -> tuple[object, bool]:
    """Returns an array's DLPack capsule, and whether it is on a GPU."""
    try:
        on_gpu = array.__dlpack_device__()[0] == CUDA
        return array.__dlpack__(stream=LEGACY_STREAM if on_gpu else None), on_gpu
    except (BufferError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot take this {type(array).__name__}: {error}") from error


def _dense(array: Any) -> tuple[object, int, bool]:
    """Returns a contiguous array for `_native`, its size in bytes, and whether it is on a GPU."""
    if not isinstance(array, np.ndarray):
        if hasattr(array, "detach"):  # PyTorch
            array = array.detach().resolve_conj().resolve_neg().contiguous()
        elif hasattr(array, "flags") and not getattr(array.flags, "c_contiguous", True):  # CuPy
            array = array.copy(order="C")
        if hasattr(array, "__dlpack__") and hasattr(array, "nbytes"):
            capsule, on_gpu = capsule_of(array)
            return capsule, array.nbytes, on_gpu
        if isinstance(array, dict | str | None):
            raise WrongTypeError(
                f"expected an array of integers, floats or the like, not a {type(array).__name__};"
                " small values can go in `meta`"
            )
        try:
            array = np.frombuffer(array, "u1") if isinstance(array, bytes) else np.asarray(array)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"cannot make an array of this {type(array).__name__}: {error}"
            ) from None
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        raise InputError(
            f"arrays must hold booleans, integers, floats or complex numbers, not {array.dtype};"
            " convert it, or view it as uint8"
        )
    dtype = array.dtype
    array = np.asarray(array, dtype if dtype.isnative else dtype.newbyteorder("="), order="C")
    return array, array.nbytes, False


class Outgoing:
    """The dense parts of the arrays in one call, and the descriptions of those that were not dense.

    Attributes:
        descriptions: One for each array, or None if all are dense.
    """

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.descriptions: list[Description] | None = None
        self.nbytes = 0
        self.on_gpu = False
        parts: list[object] = []
        for index, array in enumerate(arrays):
            if not hasattr(array, "__dlpack__") and hasattr(array, "__array__"):
                array = np.asanyarray(array)  # This may have a mask, as netCDF's variables do.
            compound = None if type(array) is np.ndarray else split(array)
            if compound is not None:
                self.descriptions = self.descriptions or [{"kind": "dense"}] * len(arrays)
                self.descriptions[index] = compound[1]
            for dense in (array,) if compound is None else compound[0]:
                part, size, on_gpu = _dense(dense)
                parts.append(part)
                self.nbytes += size
                self.on_gpu |= on_gpu
        self.native = _native.Message(parts, False)

"""Sparse and masked arrays, which travel as several dense parts and a description in the meta.

docs/messages.md specifies the descriptions.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ._array import CUDA, Array
from ._errors import Error, InputError

Description = dict[str, Any]
COMPRESSED = ("csr", "csc", "bsr", "bsc")


def _split_scipy(array: Any) -> tuple[list[Any], Description]:
    description = {
        "kind": "sparse",
        "shape": array.shape,
        "scipy": array.format,
        "matrix": isinstance(array, sys.modules["scipy.sparse"].spmatrix),
    }
    if array.format in COMPRESSED:
        end = array.indptr[-1]
        parts = [array.indptr, array.indices[:end], array.data[:end]]
    else:
        array = array.tocoo()
        parts = [np.stack(getattr(array, "coords", None) or (array.row, array.col)), array.data]
    return parts, {**description, "format": array.format}


def _split_torch(tensor: Any) -> tuple[list[Any], Description]:
    tensor = tensor.detach()
    layout = str(tensor.layout).removeprefix("torch.sparse_")
    description = {"kind": "sparse", "shape": tuple(tensor.shape), "format": layout}
    if layout == "coo":
        description["coalesced"] = tensor.is_coalesced()
        return [tensor._indices(), tensor._values()], description
    if layout in ("csr", "bsr"):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()], description
    return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()], description


def _is_masked(array: Any) -> bool:
    # Astropy's masked arrays are not NumPy's, but they too derive from ndarray and have a mask.
    return isinstance(array, np.ndarray) and hasattr(array, "mask") and not array.dtype.names


def _holds_masked(items: Any) -> bool:
    if not isinstance(items, Sequence) or isinstance(items, str | bytes | bytearray | memoryview):
        return _is_masked(items)
    return any(_holds_masked(item) for item in items if not isinstance(item, int | float))


def split(array: Any) -> tuple[list[Any], Description] | None:
    """Returns the parts and the description of a sparse or masked array, or None for another."""
    if isinstance(array, SparseArray | MaskedArray):
        return array.parts, array._description
    if _is_masked(array):
        masked = np.ma.MaskedArray(np.asarray(array), array.mask)
        fill = np.asarray(getattr(array, "fill_value", masked.fill_value))
        return [masked.data, np.ma.getmaskarray(masked), fill], {"kind": "masked"}
    scipy, torch = sys.modules.get("scipy.sparse"), sys.modules.get("torch")
    if scipy is not None and scipy.issparse(array):
        return _split_scipy(array)
    is_tensor = torch is not None and isinstance(array, torch.Tensor)
    if _holds_masked(array) or (is_tensor and hasattr(array, "get_mask")):
        raise InputError(
            "this would lose a mask; send a NumPy masked array, or data and mask apart"
        )
    if is_tensor and str(array.layout).startswith("torch.sparse_"):
        return _split_torch(array)
    return None


class _Compound:
    _advice: str

    def __init__(self, parts: list[Array], description: Description) -> None:
        self.parts = parts
        self._description = description

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Error(self._advice)

    __dlpack__ = __dlpack_device__ = __array__ = _refuse


class MaskedArray(_Compound):
    """A masked array in a message. It refuses `from_dlpack`, which would drop the mask.

    Attributes:
        dtype: The name of the element type.
        shape: The length of each axis.
        parts: The data, the mask and the fill value, each an `Array`.
    """

    _advice = "this array has a mask; use its numpy(), or its parts for the data and the mask"

    def __init__(self, parts: list[Array], description: Description) -> None:
        super().__init__(parts, description)
        self.dtype, self.shape = parts[0].dtype, parts[0].shape

    def numpy(self) -> np.ma.MaskedArray[Any, Any]:
        """Returns a masked view of host or pinned memory, or a copy of device memory."""
        data, mask, fill = (part.numpy() for part in self.parts)
        masked: np.ma.MaskedArray[Any, Any] = np.ma.MaskedArray(data, mask)
        if fill != masked.fill_value:  # The default need not fit the type, and cannot be set.
            masked.fill_value = fill.item()
        return masked


class SparseArray(_Compound):
    """A sparse array in a message, from SciPy or PyTorch.

    Attributes:
        dtype: The name of the values' type.
        shape: The shape of the dense array.
        format: "coo", "csr", "csc", "bsr" or "bsc".
        parts: Each an `Array`: the coordinates and the values for "coo", and otherwise the index
            pointer, the indices and the values.
    """

    _advice = "this array is sparse; use its scipy() or torch(), or its parts"

    def __init__(self, parts: list[Array], description: Description) -> None:
        super().__init__(parts, description)
        self.dtype = parts[-1].dtype
        self.shape = tuple(description["shape"])
        self.format: str = description["format"]

    def scipy(self) -> Any:
        """Returns a copy in SciPy's type, which is the type that was sent if that was SciPy's."""
        import scipy.sparse

        if self.format == "bsc" or self.dtype in ("float16", "bfloat16"):
            raise Error(f"SciPy has no {self.format} arrays of {self.dtype}; use torch()")
        *indices, values = (np.array(part) for part in self.parts)
        content = (values, tuple(indices[0])) if self.format == "coo" else (values, *indices[::-1])
        kind = "matrix" if self._description.get("matrix") else "array"
        try:
            array = getattr(scipy.sparse, f"{self.format}_{kind}")(content, self.shape)
        except (ValueError, TypeError) as error:
            raise Error(f"SciPy cannot hold this array ({error}); use torch()") from None
        return array.asformat(self._description.get("scipy", self.format))

    def torch(self) -> Any:
        """Returns a copy as a sparse tensor of the same format, on the batch's device."""
        import torch

        if "scipy" in self._description and self.format != "coo":
            # SciPy allows indices that are unsorted or repeated, and PyTorch does not.
            array = self.scipy()
            array.sum_duplicates()
            kind, gpu = self.parts[0].__dlpack_device__()
            device = f"cuda:{gpu}" if kind == CUDA else "cpu"
            parts = [torch.from_numpy(part).to(device) for part in _split_scipy(array)[0]]
        else:
            parts = [torch.from_dlpack(part).clone() for part in self.parts]
        options = {"size": self.shape, "device": parts[0].device, "check_invariants": False}
        if self.format == "coo":
            coalesced = self._description.get("coalesced", False)
            return torch.sparse_coo_tensor(*parts, is_coalesced=coalesced, **options)
        layout = getattr(torch, f"sparse_{self.format}")
        return torch.sparse_compressed_tensor(*parts, layout=layout, **options)


def join(parts: list[Array], descriptions: Any) -> list[Array | SparseArray | MaskedArray]:
    """Groups a message's parts into the arrays that were sent."""
    arrays: list[Array | SparseArray | MaskedArray] = []
    rest = iter(parts)
    try:
        for description in descriptions:
            kind, layout = description["kind"], description.get("format")
            if kind == "dense":
                arrays.append(next(rest))
            elif kind == "masked":
                arrays.append(MaskedArray([next(rest) for _ in range(3)], description))
            else:
                number = {"coo": 2, **dict.fromkeys(COMPRESSED, 3)}[layout]
                arrays.append(SparseArray([next(rest) for _ in range(number)], description))
    except (KeyError, TypeError, StopIteration):
        raise Error("this message's meta describes its arrays wrongly; fix its sender") from None
    return [*arrays, *rest]

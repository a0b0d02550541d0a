"""Frames from instruments, as arrays: `subscribe`, `publish`, `run` and `read`."""

from . import _ucx

with _ucx.loading():
    from . import _native

from ._batch import Array, Batch
from ._errors import CapacityError, Error, InputError
from ._publisher import Publisher, publish
from ._relay import Relay, read, run, start
from ._stream import Stream, subscribe

__version__: str = _native.version
__all__ = [
    "Array",
    "Batch",
    "CapacityError",
    "Error",
    "InputError",
    "Publisher",
    "Relay",
    "Stream",
    "publish",
    "read",
    "run",
    "start",
    "subscribe",
]

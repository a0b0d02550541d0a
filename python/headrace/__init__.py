"""Receive frames from instruments as arrays, on the CPU or on a GPU.

A relay receives an instrument's packets, assembles them into frames, processes the frames and
serves them to consumers. This module can play either part:

- `subscribe` receives frames from relays or publishers.
- `publish` serves arrays of your own to consumers.
- `run` and `start` run a relay in this process.
- `read` runs a relay in this process and yields its frames.
- `control` takes acquisitions with a running relay, and changes its stages.

A relay in this process may have Python stages, which get a `BatchInfo` and may return `Results`.

`headrace.torch.FrameDataset` presents a stream as a PyTorch dataset. All times are in seconds.
Calls that wait release the GIL, and Ctrl-C interrupts them. Streams and publishers have a form of
each for asyncio, whose name ends in `_async`.
"""

from . import _ucx

with _ucx.loading():
    from . import _native

from ._array import Array
from ._batch import Batch
from ._captures import capturing
from ._compound import MaskedArray, SparseArray
from ._control import Control, control
from ._errors import CapacityError, Error, InputError
from ._event import Acquisition, Event
from ._identity import Selection
from ._offer import Offer
from ._publisher import Publisher, publish
from ._relay import Relay, read, run, start
from ._slot import Slot
from ._stage_api import BatchInfo, Results
from ._stream import Stream, subscribe

__version__: str = _native.version
__all__ = [
    "Acquisition",
    "Array",
    "Batch",
    "BatchInfo",
    "CapacityError",
    "Control",
    "Error",
    "Event",
    "InputError",
    "MaskedArray",
    "Offer",
    "Publisher",
    "Relay",
    "Results",
    "Selection",
    "Slot",
    "SparseArray",
    "Stream",
    "capturing",
    "control",
    "publish",
    "read",
    "run",
    "start",
    "subscribe",
]

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from . import _native


@dataclass(frozen=True)
class Acquisition:
    """What was asked of an acquisition when it was armed.

    Args:
        id: Its number at the relay that began it.
        frames: How many frames the sender is to send, or 0 if it lasts until it is ended.
        file: The name of the file that the relay writes, or "" if it writes none.
        metadata: The dict that it was armed with.
    """

    id: int
    frames: int
    file: str
    metadata: dict[str, Any]


class Event:
    """The start or end of an acquisition, or a change of values. `Stream.receive` returns these.

    An event lies between two frames, and holds none of the stream's capacity.

    Attributes:
        relay: The index, among the stream's addresses, of the relay that gave the event.
        missed: How many events were left out just before this one, because the program had fallen
            far behind.
    """

    def __init__(self, native: _native.Event) -> None:
        self._native = native
        self.relay = native.relay()
        self.missed = native.missed()

    @cached_property
    def _content(self) -> dict[str, Any]:
        content: dict[str, Any] = json.loads(self._native.json())
        return content

    @property
    def kind(self) -> Literal["start", "end", "change"]:
        """What has happened."""
        kind: Literal["start", "end", "change"] = self._content["kind"]
        return kind

    @property
    def acquisition(self) -> Acquisition | None:
        """The acquisition that starts or ends, or None for a change."""
        asked = self._content.get("acquisition")
        return None if asked is None else Acquisition(**asked)

    @property
    def frames(self) -> dict[str, int] | None:
        """For an end, the relay's counts of that acquisition, as under `frames` in its report."""
        return self._content.get("frames")

    @property
    def error(self) -> str | None:
        """For an end, why the acquisition failed or was cut short, or None if it was not."""
        return self._content.get("error") or None

    @property
    def stages(self) -> list[dict[str, Any]] | None:
        """For a change, what `Batch.stages` is from now on."""
        return self._content.get("stages")

    def __repr__(self) -> str:
        asked = self.acquisition
        return f"<headrace.Event {self.kind}{f' of acquisition {asked.id}' if asked else ''}>"

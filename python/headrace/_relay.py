from __future__ import annotations

import json
import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np

from ._arguments import Memory, Path, glances
from ._errors import Error, InputError
from ._stream import Stream

Pipeline = Path | Mapping[str, Any]
Changes = Mapping[str, Any] | None


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        if np.dtype(value).isnative:
            return np.dtype(value).name
    elif hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"a pipeline holds numbers, text, lists and dicts, not {value!r}")


def _yaml(value: Any) -> str:
    return json.dumps(value, default=_plain, ensure_ascii=False)


class Relay:
    """The relay of `headrace run`, on threads of this process. `start` makes one."""

    def __init__(
        self,
        pipeline: Pipeline,
        *,
        changes: Changes = None,
        save: Path = "",
        force: bool = False,
        duration: float | None = None,
        _private_token: str = "",
    ) -> None:
        """Returns once consumers can connect. `changes` maps `key.path` to a value."""
        # Only a process that hosts a relay loads HDF5 and the other libraries that it needs.
        from . import _native_relay

        self._relay = _native_relay.Relay(
            "pipeline" if isinstance(pipeline, Mapping) else os.fspath(pipeline),
            _yaml(pipeline) if isinstance(pipeline, Mapping) else None,
            [f"{key}={_yaml(value)}" for key, value in (changes or {}).items()],
            os.fspath(save),
            force,
            duration,
            _private_token,
        )
        while self._relay.address() is None:
            self._relay.wait(0.005)

    @property
    def address(self) -> str:
        if address := self._relay.address():
            return address
        raise Error("this pipeline has no listener; give it output.listen")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """Until it has ended. Returns its report."""
        waits = glances(timeout, "the relay to end")
        while (text := self._relay.wait(next(waits))) is None:
            pass
        report: dict[str, Any] = json.loads(text)
        return report

    def stop(self) -> dict[str, Any]:
        """Ends it as Ctrl-C ends the command. Returns its report."""
        self._relay.stop()
        return self.wait()


start = Relay


def run(
    pipeline: Pipeline,
    *,
    changes: Changes = None,
    save: Path = "",
    force: bool = False,
    duration: float | None = None,
) -> dict[str, Any]:
    """Runs a pipeline, a file or a dict, to its end. Returns its report."""
    with Relay(pipeline, changes=changes, save=save, force=force, duration=duration) as relay:
        return relay.wait()


class _OwnStream(Stream):
    def __init__(self, pipeline: Pipeline, changes: Changes, **options: Any) -> None:
        token = secrets.token_hex()
        output = {
            "listen": "127.0.0.1:0",
            "wait_for": 1,
            "close_timeout": "86400s",
            "memory": "host" if options["memory"] == "host" else "auto",
        }
        changes = {key: value for key, value in (changes or {}).items() if key != "output"}
        self._own = Relay(pipeline, changes={"output": output, **changes}, _private_token=token)
        self._ledger: dict[str, Any] = {}
        self._left = False
        super().__init__(self._own.address, token=token, quiet=True, **options)

    def leave(self) -> None:
        self._left = True
        super().leave()

    def _has_ended(self) -> bool:
        ended = super()._has_ended()
        if ended and self._left:
            self._own.stop()
        with suppress(TimeoutError):  # Raises what made the pipeline fail.
            self._ledger = {"ledger": self._own.wait(None if ended else 0)}
        return ended

    def report(self) -> dict[str, Any]:
        return {**super().report(), **self._ledger}

    def close(self) -> None:
        super().close()
        self._ledger = {"ledger": self._own.stop()}

    def __del__(self) -> None:
        if hasattr(self, "_subscriber"):
            self._subscriber.close()  # First, or the relay would wait for it.


def read(
    pipeline: Pipeline,
    capture: Path | None = None,
    *,
    changes: Changes = None,
    memory: Memory = "auto",
    capacity: int | None = None,
    timeout: float | None = None,
) -> Stream:
    """A pipeline's frames, made in this process. `capture` takes the place of its source.

    At the end, the stream's report has the pipeline's as `ledger`.
    """
    if capture is not None:
        changes = {
            "source": {"type": "capture", "path": os.path.abspath(capture)},
            **(changes or {}),
        }
    return _OwnStream(pipeline, changes, memory=memory, capacity=capacity, timeout=timeout)

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self
from weakref import WeakMethod

import numpy as np

from . import _arguments as check
from ._arguments import Memory, Path
from ._batch import Batch
from ._errors import Error, InputError
from ._event import Event
from ._stream import Stream
from ._waiting import wait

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
    raise InputError(f"a pipeline can hold only numbers, text, lists and dicts, not {value!r}")


def _yaml(value: Any) -> str:
    return json.dumps(value, default=_plain, ensure_ascii=False)


def _items(changes: Changes) -> Mapping[str, Any]:
    if changes and not isinstance(changes, Mapping):
        check.wrong_type("changes", 'a dict such as {"source.frames": 100}', changes)
    return changes or {}


class Relay:
    """A relay that runs on background threads of this process. `start` is another name for it.

    It is the same relay as `headrace run`. The constructor returns once consumers can connect, and
    leaving a `with` block calls `stop`.

    The pipeline may have Python stages, such as `{"type": "python", "call": function}`. If one
    raises an exception, the run ends, and `wait` raises an Error with that exception as its cause.

    Args:
        pipeline: The path of a pipeline file, or a dict with the same content.
        changes: Settings to override, such as `{"source.frames": 100}`. They work like `--set`
            on the command line, and a value of None removes the key.
        save: A .npy or .h5 file in which to record the frames.
        force: Whether `save` may overwrite an existing file.
        duration: Stops the relay this many seconds after it is ready. With None, the relay runs
            until its source ends or it is stopped.
    """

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
        # Only a process that hosts a relay loads HDF5 and the other libraries that it needs.
        from . import _native_relay
        from ._stage_host import Host

        self._host = Host()
        if isinstance(pipeline, Mapping):
            pipeline = self._host.with_names(pipeline)
        self._relay = _native_relay.Relay(
            "pipeline" if isinstance(pipeline, Mapping) else check.path("pipeline", pipeline),
            check.text("pipeline", _yaml(pipeline)) if isinstance(pipeline, Mapping) else None,
            [
                check.text("changes", f"{key}={_yaml(value)}")
                for key, value in self._host.with_names(_items(changes)).items()
            ],
            check.path("save", save),
            check.flag("force", force),
            check.limit("duration", duration),
            _private_token,
            self._host,
        )
        self._host.stop_relay = WeakMethod(self._ask_to_stop)
        try:
            while self._relay.address() is None:
                self._wait(0.005)
        except KeyboardInterrupt:  # Its traceback would keep the relay, and its stages, running.
            with suppress(Error):
                self.stop()
            raise

    def _ask_to_stop(self) -> None:
        self._relay.stop()

    def _wait(self, seconds: float) -> str | None:
        try:
            return self._relay.wait(seconds)
        except Error as error:
            if self._host.failure is None:
                raise
            raise error from self._host.failure

    @property
    def address(self) -> str:
        """The "host:port" that consumers connect to. Raises Error without `output.listen`."""
        if address := self._relay.address():
            return address
        raise Error("this pipeline has no listener; give it output.listen")

    @property
    def control_address(self) -> str:
        """The "host:port" for `headrace.control`. Raises Error without a `control` section."""
        if address := self._relay.control_address():
            return address
        raise Error("this pipeline takes no commands; give it a `control` section")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """Waits for the relay to end and returns its report, or raises the error that ended it.

        Args:
            timeout: How many seconds to wait before raising TimeoutError. None sets no limit.
        """
        if timeout is None and self._host.is_calling():
            raise Error("a stage cannot wait for its own relay to end; use another thread")
        report: dict[str, Any] = json.loads(wait(self._wait, timeout, "the relay to end"))
        return report

    def stop(self) -> dict[str, Any]:
        """Shuts the relay down in order, as Ctrl-C does the command, and returns its report."""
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
    """Runs a relay in this process until it ends.

    Args:
        pipeline: The path of a pipeline file, or a dict with the same content.
        changes: Settings to override, such as `{"source.frames": 100}`. They work like `--set`
            on the command line, and a value of None removes the key.
        save: A .npy or .h5 file in which to record the frames.
        force: Whether `save` may overwrite an existing file.
        duration: Stops the relay this many seconds after it is ready. With None, the relay runs
            until its source ends or it is stopped.

    Returns:
        The relay's report, with the keys that `headrace run --report` writes.
    """
    with Relay(pipeline, changes=changes, save=save, force=force, duration=duration) as relay:
        return relay.wait()


class _OwnStream(Stream):
    """The stream that `read` returns. It owns a relay that serves only this stream."""

    def __init__(self, pipeline: Pipeline, changes: Changes, **options: Any) -> None:
        token = secrets.token_hex()
        output = {
            "listen": "127.0.0.1:0",
            "wait_for": 1,
            "close_timeout": "86400s",
            "memory": "host" if options["memory"] == "host" else "auto",
        }
        changes = {key: value for key, value in _items(changes).items() if key != "output"}
        self._own = Relay(pipeline, changes={"output": output, **changes}, _private_token=token)
        self._ledger: dict[str, Any] = {}
        self._left = False
        super().__init__(self._own.address, token=token, quiet=True, **options)
        self._own._host.stop_relay = WeakMethod(self._ask_to_stop)

    def _ask_to_stop(self) -> None:
        self._subscriber.close()
        self._own._ask_to_stop()

    def leave(self) -> None:
        self._left = True
        super().leave()

    def _take(self, seconds: float) -> Batch | Event | None:
        try:
            return super()._take(seconds)
        except Error:
            if self.report()["relays"][0]["failure"]:
                self._own.wait()  # This raises the relay's own error, which keeps its type.
            raise

    def _has_ended(self) -> bool:
        ended = super()._has_ended()
        if ended and self._left:
            self._own.stop()
        with suppress(TimeoutError):  # If the relay failed, `wait` raises its error.
            self._ledger = {"ledger": self._own.wait(None if ended else 0)}
        return ended

    def report(self) -> dict[str, Any]:
        return {**super().report(), **self._ledger}

    def close(self) -> None:
        super().close()
        self._ledger = {"ledger": self._own.stop()}

    def __del__(self) -> None:
        if hasattr(self, "_subscriber"):
            # The subscriber must close before the relay does, or the relay would wait for it.
            self._subscriber.close()


def read(
    pipeline: Pipeline,
    capture: Path | None = None,
    *,
    changes: Changes = None,
    memory: Memory = "auto",
    capacity: int | None = None,
    timeout: float | None = None,
) -> Stream:
    """Runs a relay in this process, and returns a stream of its frames.

    The pipeline's `output` section is ignored. The relay listens on a loopback port with a random
    token, so that only this stream connects. Once the stream has ended, its `report()["ledger"]`
    is the relay's report.

    Args:
        pipeline: The path of a pipeline file, or a dict with the same content.
        capture: A pcap or pcapng file to read instead of the pipeline's source.
        changes: Settings to override, such as `{"source.frames": 100}`. They work like `--set`
            on the command line, and a value of None removes the key.
        memory: Where the frames arrive: "auto", "host", "pinned" or "device", as in `subscribe`.
        capacity: How many frames may be in flight or held by the program, as in `subscribe`.
        timeout: How many seconds to wait for each batch before raising TimeoutError. None waits
            without limit.
    """
    if capture is not None:
        changes = {
            "source": {"type": "capture", "path": os.path.abspath(check.path("capture", capture))},
            **_items(changes),
        }
    return _OwnStream(pipeline, changes, memory=memory, capacity=capacity, timeout=timeout)

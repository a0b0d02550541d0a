"""Hosts the Python stages of one relay. src/python/interpreter_host.cpp calls it."""

from __future__ import annotations

import atexit
import functools
import inspect
import json
import math
import os
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from weakref import WeakMethod

import numpy as np

from ._errors import Error
from ._message import LEGACY_STREAM
from ._native_relay import StageCall
from ._stage import FrameType, Stage
from ._stage_device import Cpu, Gpu
from ._stage_import import NotFoundError, find

PACKAGE = os.path.dirname(__file__)
_open_hosts: set[Host] = set()
os.register_at_fork(after_in_child=_open_hosts.clear)


def _end_relays() -> None:
    """Ends the relays that have Python stages, while the interpreter can still run them."""
    hosts = _open_hosts.copy()
    for host in hosts:
        if host.stop_relay and (stop := host.stop_relay()):
            stop()
    for host in hosts:
        host.closed.wait()


def _describe(error: BaseException) -> str:
    """Returns the exception's message, and then the part of its traceback that is the user's."""
    trace = error.__traceback__
    while trace and (
        os.path.dirname(file := trace.tb_frame.f_code.co_filename) == PACKAGE or "importlib" in file
    ):
        trace = trace.tb_next
    if trace is None and isinstance(error, Error):
        return str(error)
    lines = traceback.format_exception(type(error), error, trace)
    summary = "".join(traceback.format_exception_only(error)).strip()
    return f"{summary}\n{''.join(lines)}".strip() if trace else summary


def _encoded(text: str) -> bytes:
    return text.replace("\0", " ").encode(errors="backslashreplace")


def _frame_type(given: Mapping[str, Any]) -> FrameType:
    return FrameType(given["dtype"], tuple(given["shape"]), tuple(given["fields"]))


def _invalid_value(given: Mapping[str, Any]) -> int | float | None:
    if not given["marks"]:
        return None
    if "int" not in given["dtype"]:
        return math.nan
    limits = np.iinfo(given["dtype"])
    return int(limits.min or limits.max)


def _check_arguments(name: str, target: Any, options: Mapping[str, Any], *given: str) -> None:
    if not callable(target):
        raise NotFoundError(f"{name} cannot be called; name a function, or a class with __call__")
    try:
        signature = inspect.signature(target)
    except (TypeError, ValueError):  # Some built-in functions have none.
        return
    try:
        signature.bind(*given, **options)
    except TypeError as error:
        arguments = ", ".join([*given, *(f"{key}=..." for key in options)])
        raise NotFoundError(f"{name} cannot be called with ({arguments}): {error}") from None


class Host:
    """Its methods return their errors as bytes, since they are called through a C interface.

    Attributes:
        failure: The first exception of a stage.
        stop_relay: Asks the relay to end, if it is still there.
    """

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self.stop_relay: WeakMethod[Callable[[], None]] | None = None
        self.closed = threading.Event()
        self._given: dict[str, tuple[str, Any]] = {}
        self._options: dict[str, Any] = {}
        self._stages: list[tuple[str, Stage]] = []
        self._cleanup = ExitStack()
        self._thread = threading.local()

    def is_calling(self) -> bool:
        """Whether this thread runs one of the stages."""
        return hasattr(self._thread, "runs_a_stage")

    def _with_tokens(self, option: Any) -> Any:
        """Replaces what a pipeline's text cannot hold exactly, such as an array or a NaN."""
        if type(option) is dict and all(type(key) is str and key for key in option):
            return {key: self._with_tokens(item) for key, item in option.items()}
        if type(option) is list:
            return [self._with_tokens(item) for item in option]
        if type(option) in (bool, int, str) or (type(option) is float and math.isfinite(option)):
            return option
        token = f"<option {len(self._options)}>"
        self._options[token] = option
        return token

    def _without_tokens(self, option: Any) -> Any:
        if isinstance(option, dict):
            return {key: self._without_tokens(item) for key, item in option.items()}
        if isinstance(option, list):
            return [self._without_tokens(item) for item in option]
        return self._options.get(option, option)

    def with_names(self, value: Any, key: object = None) -> Any:
        """Returns a pipeline, or part of one, with a name in place of each callable `call`."""
        if isinstance(value, Mapping):
            if value.get("type") == "python" and isinstance(value.get("options"), Mapping):
                value = {**value, "options": self._with_tokens(dict(value["options"]))}
            return {inner: self.with_names(item, inner) for inner, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.with_names(item) for item in value]
        if not callable(value) or str(key).rpartition(".")[2] != "call":
            return value
        named = value.func if isinstance(value, functools.partial) else value
        named = named if hasattr(named, "__qualname__") else type(named)
        token = f"<callable {len(self._given)}>"
        self._given[token] = f"{getattr(named, '__module__', '')}:{named.__qualname__}", value
        return token

    def _load(self, request: Mapping[str, Any]) -> tuple[str, Stage]:
        call, options = request["call"], self._without_tokens(request["options"])
        name, target = self._given.get(call) or (
            call,
            find(call, Path(request["folder"]), self._cleanup),
        )
        device = Cpu() if request["gpu"] < 0 else Gpu(request["gpu"])
        self._cleanup.callback(device.close)
        device.follow(LEGACY_STREAM)  # The user's constants may still be on their way.
        if inspect.isclass(target):
            _check_arguments(name, target, options)
            with device:
                target, options = target(**options), {}
        _check_arguments(name, target, options, "frames", "info")
        flush = getattr(target.__self__ if inspect.ismethod(target) else target, "flush", None)
        if flush is not None:
            _check_arguments(f"the flush of {name}", flush, {}, "info")
        return name, Stage(
            functools.partial(target, **options) if options else target,
            flush,
            device,
            _frame_type(request["input"]),
            request["output"] and _frame_type(request["output"]),
            _invalid_value(request["input"]),
        )

    def _plan(self, request: Mapping[str, Any]) -> dict[str, Any]:
        doing = "loading the stage failed"
        try:
            name, stage = self._load(request)
            doing = f"{name} failed in its trial on zeros (the keys dtype and shape skip that)"
            if stage.device.gpu >= 0:
                doing += " (it runs on a GPU; NumPy needs compute.device: cpu)"
            if request["output"] is None and not stage.find_output():
                return {"refusal": f"{name} gave no result in its trial; add dtype and shape"}
        except NotFoundError as error:
            return {"refusal": str(error)}
        except BaseException as error:
            self.failure = error
            return {"failure": f"{doing}: {_describe(error)}"}
        if not all(isinstance(field, str) for field in stage.output.fields):
            return {"refusal": f"the names of fields must be text, unlike {stage.output.fields}"}
        self._stages.append((name, stage))
        return {"index": len(self._stages) - 1, "name": name, **stage.output._asdict()}

    def plan(self, request: str) -> bytes:
        _open_hosts.add(self)
        # JSON has no infinity, so src/stages/python/options.hpp gives it a form.
        answer = self._plan(
            json.loads(request, object_hook=lambda map: float(map[""]) if "" in map else map)
        )
        # The latest handler runs first, so the stages end before their frameworks do.
        atexit.unregister(_end_relays)
        atexit.register(_end_relays)
        return json.dumps(answer, ensure_ascii=False).encode(errors="replace")

    def process(self, index: int, call: StageCall, flush: bool) -> bytes:
        name, stage = self._stages[index]
        self._thread.runs_a_stage = True
        try:
            stage.process(call, flush)
        except BaseException as error:
            self.failure = self.failure or error
            return _encoded(f"{name}: {_describe(error)}")
        return b""

    def close(self) -> bytes:
        """Called once the relay is gone, if it had a Python stage."""
        try:
            self._stages.clear()
            self._given.clear()
            self._options.clear()
            self._cleanup.close()
        finally:
            _open_hosts.discard(self)
            self.closed.set()
        return b""

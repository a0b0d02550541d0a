"""Copies a stage for its trial, so that the trial's zeros never enter the stage's own state."""

from __future__ import annotations

import copy
import functools
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_array(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.flags.writeable and not isinstance(value, np.memmap)
    return type(value).__module__.partition(".")[0] in ("cupy", "torch") and hasattr(
        type(value), "__dlpack__"
    )


class StageCopier:
    """Copies arrays, containers, and the functions and objects of the stage's own module.

    `copy.deepcopy` would share a function's closure and globals, and would copy or fail on
    libraries' objects, such as files, queues and models. Here those objects stay shared.
    """

    def __init__(self, stage: Any) -> None:
        while isinstance(stage, functools.partial):
            stage = stage.func
        self._module = getattr(stage, "__module__", None)
        # The original is kept too, so that no other object gets its id.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._globals: dict[int, dict[str, Any]] = {}

    def __call__(self, value: Any) -> Any:
        if id(value) not in self._copies:
            self._note(value, value)
            with suppress(Exception):  # What cannot be copied is shared.
                self._note(value, self._copy(value))
        return self._copies[id(value)][1]

    def _note(self, value: Any, made: Any) -> Any:
        self._copies[id(value)] = value, made
        return made

    def _copy(self, value: Any) -> Any:
        if _is_array(value) or isinstance(value, set | bytearray):
            return copy.deepcopy(value)
        if isinstance(value, dict | list | deque):
            made = self._note(value, copy.copy(value))
            for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                made[key] = self(item)
            return made
        if type(value) is tuple:
            return tuple(map(self, value))
        if isinstance(value, CellType):
            made = self._note(value, CellType())
            made.cell_contents = self(value.cell_contents)
            return made
        if isinstance(value, functools.partial):
            return functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        if isinstance(value, MethodType):
            return MethodType(value.__func__, self(value.__self__))
        if isinstance(value, FunctionType):
            return self._function(value) if value.__module__ == self._module else value
        own = isinstance(value, SimpleNamespace) or type(value).__module__ == self._module
        # The finalizer of a copy would close what it shares with the original.
        if not own or hasattr(value, "__del__") or (made := copy.copy(value)) is value:
            return value
        vars(self._note(value, made)).update(self(vars(value)))
        return made

    def _function(self, function: FunctionType) -> FunctionType:
        theirs = function.__globals__
        ours = self._globals.setdefault(id(theirs), dict(theirs))
        made: FunctionType = FunctionType(
            function.__code__, ours, function.__name__, closure=self(function.__closure__)
        )
        self._note(function, made)
        made.__defaults__ = self(function.__defaults__)
        made.__kwdefaults__ = self(function.__kwdefaults__)
        vars(made).update(self(vars(function)))
        ours.update(
            {name: self(theirs[name]) for name in _names_in(made.__code__) if name in theirs}
        )
        return made

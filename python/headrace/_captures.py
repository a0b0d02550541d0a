"""Keeps Headrace from spoiling the capture of a CUDA graph. See src/python/captures.hpp."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from . import _native

_capturing_threads: list[int] = []
_torch_is_watched = False


@contextmanager
def capturing() -> Iterator[None]:
    """Tells Headrace that a CUDA graph is being captured within this `with` block.

    Batches that any thread releases meanwhile go back when the block ends, because following their
    GPU work would cancel the capture. PyTorch's captures are noticed without this.
    """
    thread = threading.get_ident()
    _capturing_threads.append(thread)
    _native.begin_capture()
    try:
        yield
    finally:
        _native.end_capture()
        _capturing_threads.remove(thread)


def this_thread_captures() -> bool:
    return threading.get_ident() in _capturing_threads


def watch_torch() -> None:
    """Wraps PyTorch's captures in `capturing`, if it has been imported.

    Neither PyTorch nor CUDA can be asked whether another thread is capturing, or tells when one
    begins to.
    """
    global _torch_is_watched
    if _torch_is_watched:
        return
    graph = getattr(sys.modules.get("torch.cuda"), "CUDAGraph", None)
    if graph is None:
        return
    _torch_is_watched = True
    begin, end = graph.capture_begin, graph.capture_end

    @functools.wraps(begin)
    def capture_begin(self: Any, *arguments: Any, **options: Any) -> None:
        with ExitStack() as scope:
            scope.enter_context(capturing())
            begin(self, *arguments, **options)
            self._headrace_scope = scope.pop_all()

    @functools.wraps(end)
    def capture_end(self: Any) -> None:
        with vars(self).pop("_headrace_scope", ExitStack()):
            end(self)

    graph.capture_begin, graph.capture_end = capture_begin, capture_end

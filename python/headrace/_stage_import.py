"""Finds the callable that a Python stage names, looking beside the pipeline file first."""

import functools
import importlib
import sys
import threading
from contextlib import ExitStack, suppress
from importlib.machinery import PathFinder
from inspect import getattr_static
from pathlib import Path
from types import ModuleType
from typing import Any

from ._errors import InputError

# A module's own code may start a relay, which imports on another thread, so waits are bounded.
_importing = threading.Lock()
PATIENCE = 60
# The folders that only running stages have put on the path.
_lent_folders: list[Path] = []


class NotFoundError(InputError):
    """The stage names something that does not exist, as opposed to code that fails."""


def _places(module: object) -> list[Path]:
    """Returns a module's file, or a package's folders."""
    # A plain getattr would make a lazy module load itself.
    places = getattr_static(module, "__path__", None) or [getattr_static(module, "__file__", None)]
    return [Path(place) for place in places if isinstance(place, str)]


def _modules_in(folder: Path) -> set[str]:
    """Returns the names of the modules that were found through `folder` as an entry of the path."""
    modules = sys.modules.copy()
    tops = {
        name
        for name, module in modules.items()
        if "." not in name
        and name != "__main__"
        and any(place.parent == folder for place in _places(module))
    }
    return {name for name in modules if name.partition(".")[0] in tops}


def _is_at(name: str, place: Path) -> bool:
    return any(known.resolve() == place.resolve() for known in _places(sys.modules.get(name)))


def _give_back(folder: Path) -> None:
    _lent_folders.remove(folder)
    if folder not in _lent_folders:
        for name in _modules_in(folder):
            sys.modules.pop(name, None)
    with suppress(ValueError):
        sys.path.remove(str(folder))


def _import_from(folder: Path, name: str, place: Path, cleanup: ExitStack) -> ModuleType:
    """Imports a module with `folder` first on the path, and any rivals of its name set aside.

    Until `cleanup` closes, the folder stays at the end of the path, and its modules stay known
    unless their names were taken. Late imports, pickle and compilers of kernels need that.
    """
    top = name.partition(".")[0]
    if folder in _lent_folders or folder not in (Path(entry).resolve() for entry in sys.path):
        _lent_folders.append(folder)
        sys.path.append(str(folder))
        cleanup.callback(_give_back, folder)
    rivals = set().union(*(_modules_in(other) for other in _lent_folders if other != folder))
    if not _is_at(top, place):
        rivals |= {known for known in sys.modules.copy() if known.partition(".")[0] == top}
    aside = {rival: sys.modules.pop(rival) for rival in rivals}
    sys.path.insert(0, str(folder))
    try:
        return sys.modules.get(name) or importlib.import_module(name)
    finally:
        sys.path.remove(str(folder))
        sys.modules.update(aside)


def _place_in(folder: Path, name: str) -> Path | None:
    """Returns the file or the folder that has the first part of a module's name, if it is there."""
    top, dot, _ = name.partition(".")
    spec = PathFinder.find_spec(top, [str(folder)])
    if spec is None:
        return None
    if spec.submodule_search_locations is None:
        return Path(spec.origin or "")
    # A mere folder of that name, which may hold data, hides no installed module.
    return folder / top if spec.origin or (dot and top not in sys.modules) else None


def _module(name: str, folder: Path, cleanup: ExitStack) -> ModuleType:
    importlib.invalidate_caches()
    if name.endswith(".py"):
        file = folder / name
        if not file.is_file() or "." in file.stem:
            raise NotFoundError(f"there is no file {file}, or its name has a second dot")
        folder, name = file.parent.resolve(), file.stem
    place = None if name == "__main__" else _place_in(folder, name)
    if place is not None and _is_at("__main__", place):  # A second import would rerun the script.
        return sys.modules["__main__"]
    try:
        if place is None or (name in sys.modules and _is_at(name, place) and not _lent_folders):
            return sys.modules.get(name) or importlib.import_module(name)
        with ExitStack() as lock:
            if _importing.acquire(timeout=PATIENCE):
                lock.callback(_importing.release)
            return _import_from(folder, name, place, cleanup)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise NotFoundError(
            f"there is no module {name} in {folder}, nor on the path of {sys.executable}"
        ) from None


def find(call: str, folder: Path, cleanup: ExitStack) -> Any:
    """Returns what `module:name` or `file.py:name` names. `cleanup` restores `sys`."""
    module, _, name = call.rpartition(":")
    if not name or not module or (module.startswith(".") and not module.endswith(".py")):
        raise NotFoundError(f"write call as module:function or file.py:function, not {call!r}")
    found = _module(module, folder.resolve(), cleanup)
    try:
        return functools.reduce(getattr, name.split("."), found)
    except AttributeError:
        raise NotFoundError(f"{getattr(found, '__file__', module)} has no {name}") from None

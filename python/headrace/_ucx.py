"""Chooses the UCX library for a wheel, and loads it without UCX's signal handlers."""

import ctypes
import importlib.util
import os
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LIBRARY = "libucp.so.0"
# UCX reads these once, as it is loaded.
NO_HANDLERS = {"UCX_ERROR_SIGNALS": "", "UCX_DEBUG_SIGNO": "0", "UCX_HANDLE_ERRORS": "none"}


def _system_folders() -> Iterator[Path]:
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    for prefix in sys.base_prefix, os.environ.get("CONDA_PREFIX"):
        if prefix and (Path(prefix) / "conda-meta").is_dir():
            yield Path(prefix) / "lib"
    for listing in sorted(Path("/etc/ld.so.conf.d").glob("*.conf")):
        with suppress(OSError):
            yield from (Path(line) for line in listing.read_text().split("\n") if line[:1] == "/")
    yield Path("/usr/lib") / (sysconfig.get_config_var("MULTIARCH") or "")
    yield from map(Path, ("/usr/lib64", "/usr/local/lib"))


def _minor_version(folder: Path) -> int:
    """Returns the minor version of the UCX in `folder`, or 0 if there is none.

    It searches the file's bytes. Calling UCX would mean loading it, which cannot be undone.
    """
    try:
        text = (folder / LIBRARY).read_bytes()
    except OSError:
        return 0
    # The version string can follow any byte, so the pattern has no anchor. It also matches the
    # versions of compilers and ABIs, but those are lower than UCX's.
    return max(map(int, re.findall(rb"1\.(\d+)\.\d+\x00", text)), default=0)


def _warn_if_rdma_is_unused(folder: Path) -> None:
    devices = sorted(path.name for path in Path("/sys/class/infiniband").glob("*"))
    if devices and not any(folder.glob("ucx/libuct_ib.so*")):
        warnings.warn(
            f"headrace uses the UCX of the libucx wheel, which has no verbs, so {devices[0]} stays"
            " unused and frames between hosts go over TCP; install UCX 1.18 or later from"
            " conda-forge or your distribution",
            stacklevel=2,
        )


def folder() -> Path | None:
    """Returns the folder of the UCX to load, or None if this build finds its UCX by itself."""
    built_with = Path(__file__).with_name("ucx_version")
    if not built_with.exists():
        return None
    oldest = min(int(built_with.read_text().split(".")[1]), 18)
    for candidate in _system_folders():
        if _minor_version(candidate) >= oldest:
            return candidate
    wheel = importlib.util.find_spec("libucx")
    if wheel is None or wheel.origin is None:
        raise ImportError(f"headrace needs UCX 1.{oldest} or later: pip install libucx-cu13")
    chosen = Path(wheel.origin).with_name("lib")
    _warn_if_rdma_is_unused(chosen)
    return chosen


def _is_loaded() -> bool:
    try:
        ctypes.CDLL(LIBRARY, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


@contextmanager
def loading() -> Iterator[None]:
    added = {name: value for name, value in NO_HANDLERS.items() if name not in os.environ}
    os.environ.update(added)
    try:
        if not _is_loaded() and (chosen := folder()):
            for name in "ucp", "uct", "ucs":
                ctypes.CDLL(str(chosen / f"lib{name}.so.0"))
        yield
    finally:
        for name in added:
            del os.environ[name]

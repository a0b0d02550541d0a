"""Checks that includes under src/ go one way, and that the build lists every source file.

`./dev lint` runs it. docs/architecture.md draws these layers.
"""

import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each layer may include itself, the layers that it names, and whatever those may include. A layer
# names only layers above it in this table, so there can be no cycle.
LAYERS: dict[str, list[str]] = {
    "core": [],
    "codec": ["core"],
    "machine": ["core"],
    "memory": ["core"],
    "transport/wire": ["core"],
    "transport/batch": ["transport/wire", "memory", "codec"],
    "transport/join": ["transport/batch"],
    "transport/tcp": ["transport/wire", "machine", "memory"],
    "transport/ucx": ["transport/tcp"],
    "transport/path": ["transport/ucx"],
    "discovery": ["transport/ucx"],
    "transport/probe/server": ["transport/path"],
    "transport/publish": ["transport/probe/server", "transport/batch", "discovery"],
    "transport/subscribe": ["transport/path", "transport/join", "discovery"],
    "transport/probe/client": ["transport/subscribe"],
    "c": ["core"],
    "yaml": ["core"],
    "layout": ["core"],
    "presets": ["layout", "yaml"],
    "assemble": ["core"],
    "compute": ["memory", "codec"],
    "arrays": ["compute", "yaml"],
    "stages": ["arrays"],
    "pattern": ["compute", "layout"],
    "record": ["arrays", "transport/wire"],
    "source": ["pattern", "machine", "yaml", "record", "transport/probe/client"],
    "engine": ["source", "assemble", "stages"],
    "report": ["assemble"],
    "monitor": ["report", "compute", "transport/wire"],
    "control": ["monitor", "record"],
    "history": ["control"],
    "stream2": ["source"],
    "config": ["stream2", "history", "presets", "stages", "transport/path", "discovery"],
    "relay": ["config", "engine", "monitor", "record", "transport/publish"],
    "tools": ["relay", "transport/probe/client"],
    "python": ["tools"],
}
# The only layers that may include each library's headers, by how their paths begin.
LIBRARIES: dict[tuple[str, ...], list[str]] = {
    ("ucp/", "uct/", "ucs/"): ["transport/ucx", "tools"],
    ("cuda", "cufft", "nvtx"): ["memory", "compute", "stages", "pattern"],
    ("hdf5", "H5"): ["arrays", "record"],
    ("tiff",): ["arrays"],
    ("lz4",): ["codec"],
    ("zmq", "cbor"): ["stream2"],
    ("hwloc",): ["machine"],
    ("yaml-cpp/",): ["yaml"],
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')


@functools.cache
def allowed_includes() -> dict[str, set[str]]:
    allowed: dict[str, set[str]] = {}
    for layer, below in LAYERS.items():
        allowed[layer] = {layer}.union(*(allowed[other] for other in below))
    return allowed


def layer_of(path: Path) -> str | None:
    return next((layer for layer in LAYERS if path.is_relative_to(layer)), None)


def may_include(layer: str, header: str) -> bool:
    if ".." in header:
        return False
    if (other := layer_of(Path(header))) and "/" in header:
        return other in allowed_includes()[layer]
    return all(layer in users for starts, users in LIBRARIES.items() if header.startswith(starts))


def wrong_includes(root: Path, file: Path) -> Iterator[str]:
    layer = layer_of(file)
    if layer is None:
        yield f"src/{file}: its folder is in no layer; add the folder to tools/check_layers.py"
        return
    for number, line in enumerate((root / file).read_text().splitlines(), 1):
        if (include := INCLUDE.match(line)) and not may_include(layer, include[1]):
            yield f"src/{file}:{number}: {layer}/ may not include {include[1]}"


def listing_of(root: Path, file: Path) -> Path:
    """Returns the nearest CMakeLists.txt above a file, within its top folder."""
    listings = [folder / "CMakeLists.txt" for folder in file.parents[:-1]]
    return next((one for one in listings if (root / one).exists()), listings[-1])


def is_listed(root: Path, file: Path) -> bool:
    listing = listing_of(root, file)
    text = re.sub(r"#.*", "", (root / listing).read_text()) if (root / listing).exists() else ""
    return str(file.relative_to(listing.parent)) in re.split(r"[\s()]+", text)


def faults(root: Path) -> Iterator[str]:
    for file in sorted(path.relative_to(root) for path in root.rglob("*")):
        if file.suffix in (".cpp", ".cu", ".hpp", ".cuh"):
            yield from wrong_includes(root, file)
        if file.suffix in (".cpp", ".cu") and not is_listed(root, file):
            yield f"src/{file}: it is not built; list it in src/{listing_of(root, file)}"


if __name__ == "__main__":
    source = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "src"
    sys.exit("\n".join(faults(source)) or None)

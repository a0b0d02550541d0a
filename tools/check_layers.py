"""Checks that includes under src/ go one way, and that the build lists every source file.

`./dev lint` runs it. docs/architecture.md draws these layers.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each layer may include itself, the layers that it names, and whatever those may include. A layer
# names only layers above it in this table, so there can be no cycle.
LAYERS: dict[str, list[str]] = {
    "core": [],
    "machine": ["core"],
    "memory": ["core"],
    "transport/wire": ["core"],
    "transport/ucx": ["transport/wire", "machine", "memory"],
    "transport/path": ["transport/ucx"],
    "transport/probe/server": ["transport/path"],
    "transport/publish": ["transport/probe/server"],
    "transport/subscribe": ["transport/path"],
    "transport/probe/client": ["transport/subscribe"],
    "yaml": ["core"],
    "layout": ["core"],
    "presets": ["layout", "yaml"],
    "assemble": ["core"],
    "compute": ["memory"],
    "arrays": ["compute", "yaml"],
    "stages": ["arrays"],
    "pattern": ["compute", "layout"],
    "record": ["arrays"],
    "source": ["pattern", "machine", "yaml"],
    "engine": ["source", "assemble", "stages"],
    "report": ["assemble"],
    "monitor": ["report", "compute", "transport/wire"],
    "config": ["source", "presets", "stages", "assemble", "transport/path"],
    "relay": ["config", "engine", "monitor", "record", "transport/publish"],
    "tools": ["relay", "transport/probe/client"],
    "python": ["relay", "transport/subscribe"],
}
INCLUDE = re.compile(r'#include "(?!headrace/)(.+)"')


def allowed_includes() -> dict[str, set[str]]:
    allowed: dict[str, set[str]] = {}
    for layer, below in LAYERS.items():
        allowed[layer] = {layer}.union(*(allowed[other] for other in below))
    return allowed


def layer_of(path: Path) -> str | None:
    return next((layer for layer in LAYERS if path.is_relative_to(layer)), None)


def wrong_includes(root: Path, file: Path) -> Iterator[str]:
    layer = layer_of(file)
    if layer is None:
        yield f"src/{file}: its folder is in no layer; add the folder to tools/check_layers.py"
        return
    allowed = allowed_includes()[layer]
    for number, line in enumerate((root / file).read_text().splitlines(), 1):
        if (include := INCLUDE.match(line)) and layer_of(Path(include[1])) not in allowed:
            yield f"src/{file}:{number}: {layer}/ may not include {include[1]}"


def is_listed(root: Path, file: Path) -> bool:
    folder = file.parts[0]
    listing = root / folder / "CMakeLists.txt"
    words = re.split(r"[\s()]+", listing.read_text()) if listing.exists() else []
    return str(file.relative_to(folder)) in words


def faults(root: Path) -> Iterator[str]:
    for file in sorted(path.relative_to(root) for path in root.rglob("*")):
        if file.suffix in (".cpp", ".cu", ".hpp", ".cuh"):
            yield from wrong_includes(root, file)
        if file.suffix in (".cpp", ".cu") and not is_listed(root, file):
            yield f"src/{file}: it is not built; list it in src/{file.parts[0]}/CMakeLists.txt"


if __name__ == "__main__":
    source = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "src"
    sys.exit("\n".join(faults(source)) or None)

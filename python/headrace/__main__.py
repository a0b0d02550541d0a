"""Runs the `headrace` command with the same UCX library that the module has loaded."""

import os
import sys
from pathlib import Path

from . import _native


def main() -> None:
    program = Path(__file__).with_name("bin") / "headrace"
    if not program.parent.is_dir():  # With conda, the command is a package of its own.
        program = Path(sys.base_prefix, "bin", "headrace")
    folders = [str(Path(_native.ucx_library()).parent), os.environ.get("LD_LIBRARY_PATH")]
    variables = {
        "HEADRACE_PYTHON": sys.executable,
        **os.environ,
        "LD_LIBRARY_PATH": ":".join(filter(None, folders)),
    }
    os.execve(program, ["headrace", *sys.argv[1:]], variables)


if __name__ == "__main__":
    main()

"""Runs the `headrace` command with the same UCX library that the module has loaded.

A pipeline with a Python stage runs in this process instead; see src/tools/cli/hosted_run.hpp.
"""

import os
import subprocess
import sys
from pathlib import Path

from . import _native


def _run_to_host(program: Path, variables: dict[str, str]) -> bytes:
    """Returns the parsed arguments of `run` if its pipeline has a Python stage, or else nothing."""
    if next((word for word in sys.argv[1:] if not word.startswith("-")), None) != "run":
        return b""
    asked = subprocess.run(
        [program, *sys.argv[1:]],
        # UCX would spend a fifth of a second on hooks that the answer does not need.
        env={**variables, "HEADRACE_PYTHON_ASKS": "1", "UCX_MEM_EVENTS": "no"},
        capture_output=True,
        close_fds=False,  # The pipeline file may be one of them.
    )
    # The binary itself reports any error, and prints any help, when it runs in earnest.
    return asked.stdout if asked.returncode == 0 and asked.stdout.endswith(b"\0") else b""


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
    if arguments := _run_to_host(program, variables):
        from . import _native_relay
        from ._stage_host import Host

        sys.exit(_native_relay.run_command(arguments, Host()))
    os.execve(program, ["headrace", *sys.argv[1:]], variables)


if __name__ == "__main__":
    main()

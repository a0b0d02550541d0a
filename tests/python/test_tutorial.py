"""Runs each step's `sh` blocks, on free ports, and looks for the lines of its `text` blocks."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from harness import BIN, ROOT, free_address, needs_rig

STEPS = re.split(r"^## (?=\d)", (ROOT / "docs/tutorial.md").read_text(), flags=re.MULTILINE)[1:]


def blocks(step, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", step, re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.splitlines()[0])
def test_step(step, tmp_path):
    script = blocks(step, "sh")
    if "resnet.py" in script:
        pytest.importorskip("timm")
    if "ethernet" in script:
        needs_rig(os.geteuid() == 0, "raw Ethernet needs root")
    script = script.replace("127.0.0.1:13341", free_address())
    script = re.sub(r"\b4096\b", free_address(socket.SOCK_DGRAM).split(":")[1], script)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    with subprocess.Popen(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=tmp_path,
        env={**os.environ, "PATH": path},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            said = shell.communicate(timeout=300)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, said
    expected = blocks(step, "text").splitlines()
    assert expected
    for line in expected:
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
        assert re.search(pattern, said), f"{line}\nis not in:\n{said}"

"""Follows docs/tutorial.md, and the pages in HOW_TOS, as a reader would, on free ports.

- A `python` or `yaml` block whose first line is a comment with a file name is saved as that file.
- An `sh` block runs to its end. If the paragraph before it names the second, third or fourth
  terminal, it keeps running there instead, and must succeed by the end of the step.
- "Press Ctrl-C in the second terminal" interrupts that terminal, and waits for all to finish.
- Each line of a `text` block must be on stdout, and each line of a `log` block must begin a line
  on stderr. They are from the terminal that the paragraph before names, or else the last one used.
- Other blocks are not run.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from harness import BIN, ROOT, free_address, needs_rig

STEPS = re.split(r"^## (?=\d)", (ROOT / "docs/tutorial.md").read_text(), flags=re.MULTILINE)[1:]
HOW_TOS = ["shift.md", "powder.md", "spectrometer.md"]
STEPS += [(ROOT / "docs" / page).read_text().removeprefix("# ") for page in HOW_TOS]
BLOCK_OR_PARAGRAPH = re.compile(r"^```(\w+)\n(.*?)^```$|^(\S.*?)(?=\n\n|\Z)", re.M | re.S)
STEP_SECONDS = 300


class Command:
    """The commands of one `sh` block, in a process group of their own as in a terminal."""

    def __init__(self, script, stem, deadline):
        self.script, self.deadline = script, deadline
        self.stdout, self.stderr = stem.with_suffix(".out"), stem.with_suffix(".err")
        path = f"{BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        with self.stdout.open("w") as stdout, self.stderr.open("w") as stderr:
            self.shell = subprocess.Popen(
                ["bash", "-e", "-o", "pipefail", "-c", script],
                cwd=stem.parent,
                env={**os.environ, "PATH": path, "LC_ALL": "C.UTF-8"},
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    def transcript(self):
        return f"$ {self.script}{self.stdout.read_text()}{self.stderr.read_text()}"

    def expect(self, line, on_stderr, others):
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
        output, start = (self.stderr, "^") if on_stderr else (self.stdout, "")
        while True:
            too_late = self.shell.poll() is not None or time.monotonic() > self.deadline
            if re.search(start + pattern, output.read_text(), re.MULTILINE):
                return
            assert not too_late, f"{line}\nis not in:\n{self.transcript()}"
            for other in others:
                assert not other.shell.poll(), other.transcript()
            time.sleep(0.02)

    def finish(self):
        with suppress(subprocess.TimeoutExpired):
            self.shell.wait(self.deadline - time.monotonic())
        assert self.shell.returncode == 0, self.transcript()

    def press_ctrl_c(self):
        os.killpg(self.shell.pid, signal.SIGINT)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.shell.pid, signal.SIGKILL)
        self.shell.wait()


def on_free_ports(step, folder):
    """Copies the examples into `folder`, and changes the ports in them and in the step alike."""
    output, port = free_address(), free_address(socket.SOCK_DGRAM).split(":")[1]
    others = {f"127.0.0.1:{usual}": free_address() for usual in (13342, 9464, 9465)}

    def changed(text):
        text = re.sub(r"(?:(?<=127\.0\.0\.1:)|(?<=port: ))4096\b|\b7148\b", port, text)
        for usual, free in {"127.0.0.1:13341": output, **others}.items():
            text = text.replace(usual, free)
        return text

    for file in Path(shutil.copytree(ROOT / "examples", folder / "examples")).glob("*.yaml"):
        file.write_text(changed(file.read_text()))
    return changed(step)


def follow(step, folder, cleanup):
    """Returns how many lines of `text` blocks it has found in the output."""
    deadline = time.monotonic() + STEP_SECONDS
    terminals, named, last_used, found = {}, None, None, 0
    for number, (language, block, paragraph) in enumerate(BLOCK_OR_PARAGRAPH.findall(step)):
        if paragraph:
            mention = re.search(
                r"(Press Ctrl-C in the\s)?(second|third|fourth)\sterminal", paragraph
            )
            named = mention and mention[2]
            if mention and mention[1]:
                terminals[named].press_ctrl_c()
                for command in terminals.values():
                    command.finish()
        elif language == "sh":
            assert named not in terminals, f"the {named} terminal is in use"
            last_used = Command(block, folder / f"block-{number}", deadline)
            cleanup.callback(last_used.kill)
            if named:
                terminals[named] = last_used
            else:
                last_used.finish()
        elif language in ("text", "log"):
            for line in block.splitlines():
                command = terminals[named] if named else last_used
                command.expect(line, language == "log", terminals.values())
                found += language == "text"
        elif file := re.match(r"# (\w+\.(?:py|yaml))\n", block):
            (folder / file[1]).write_text(block)
    for command in terminals.values():
        command.finish()
    return found


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.splitlines()[0])
def test_step(step, tmp_path):
    if "resnet.py" in step:
        pytest.importorskip("timm")
    for package in ("hdf5plugin", "matplotlib", "spead2"):
        if package in step:
            pytest.importorskip(package)
    if "type: ethernet" in step:
        needs_rig(os.geteuid() == 0, "raw Ethernet needs root")
    with ExitStack() as cleanup:
        found = follow(on_free_ports(step, tmp_path), tmp_path, cleanup)
    expected = "".join(re.findall(r"^```text\n(.*?)^```", step, re.MULTILINE | re.DOTALL))
    assert found == len(expected.splitlines()) > 0

"""The Rust crate's own tests and linters, and its example between two `headrace` commands."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from harness import (
    BIN,
    ROOT,
    SERVED,
    SMALL,
    Process,
    pcap_of,
    quick_start,
    small_frame,
    small_packets,
)
from steered import COMPRESS, UNCHANGED, Steered, assert_prints_shift

LIB = BIN.parent / "lib"
TARGET = BIN.parent / "rust"

pytestmark = [
    pytest.mark.skipif(not shutil.which("cargo"), reason="cargo is absent"),
    pytest.mark.skipif(not (ROOT / "rust").exists(), reason="the bundle has no Rust crate"),
    pytest.mark.skipif(
        not (LIB / "libheadrace_client.so").exists(), reason="this build's libraries are static"
    ),
    pytest.mark.xdist_group("cargo"),  # Its runs would only wait for each other's lock.
]


def cargo(*arguments):
    folders = {"CARGO_TARGET_DIR": str(TARGET), "HEADRACE_LIB_DIR": str(LIB.resolve())}
    return subprocess.run(
        ["cargo", *arguments],
        cwd=ROOT / "rust",
        env={**os.environ, **quick_start(), **folders},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )


def test_the_rust_crate_passes_its_tests():
    run = cargo("test", "--offline", "--locked")
    assert run.returncode == 0, run.stdout


@pytest.mark.slow
@pytest.mark.parametrize("line", ["fmt --check", "clippy --offline --all-targets -- -D warnings"])
def test_the_rust_crate_passes_its_linters(line):
    tool = line.split()[0]
    if cargo(tool, "--version").returncode != 0:
        pytest.skip(f"cargo {tool} is absent")
    run = cargo(*line.split())
    assert run.returncode == 0, run.stdout


def test_rust_passes_a_relays_frames_on_to_recv(lab):
    build = cargo("build", "--offline", "--locked", "--examples")
    assert build.returncode == 0, build.stdout
    (lab.folder / "capture").write_bytes(pcap_of(small_packets(range(100, 150))[:-1]))
    source = {"type": "capture", "path": "capture"}
    relay = lab.relay(SMALL, source=source, assemble={"incomplete": "deliver"}, output=SERVED)
    command = [TARGET / "debug/examples/histograms", relay.address, "127.0.0.1:0"]
    example = Process(lab.folder / "histograms", command, quick_start())
    lab.processes.append(example)
    lab.recv(example.address, "--save=out.npy", "--metadata=frames.jsonl").finish()
    example.finish()

    frames = np.array([small_frame(frame).ravel() for frame in range(100, 150)])
    frames[-1, -256:] = 0
    expected = np.array([np.bincount(frame, minlength=256) for frame in frames], np.uint32)
    np.testing.assert_array_equal(np.load(lab.folder / "out.npy"), expected, strict=True)
    lines = (lab.folder / "frames.jsonl").read_text().splitlines()
    assert [json.loads(line)["id"] for line in lines] == list(range(100, 150))
    assert example.out == "frame 149 lacks 256 bytes at 768\n"
    assert relay.finish()["groups"]["default"]["delivered"] == 50


def test_rust_hears_events_and_decompresses(lab):
    build = cargo("build", "--offline", "--locked", "--examples")
    assert build.returncode == 0, build.stdout
    relay = Steered(lab, stages=[UNCHANGED, COMPRESS])
    command = [TARGET / "debug/examples/acquisitions", relay.address]
    example = Process(lab.folder / "acquisitions", command, quick_start())
    lab.processes.append(example)
    relay.play_shift()
    relay.process.stop()
    example.finish()
    assert_prints_shift(example.out, compressed=True)

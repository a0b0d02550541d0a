"""SigMF recordings against the `sigmf` package and GNU tar, in both directions."""

import os
import random
import signal
import subprocess
import time

import numpy as np
import pytest
import sigmf
import test_vdif
from harness import DEADLINE, DQRI, ROOT, SMALL, generator, until
from recordings import replay
from sigmf_files import NAMES, RADIO, radio_packets, radio_samples, save, write
from test_presets import noise

pytestmark = pytest.mark.filterwarnings("error")


def opened(path):
    recording = sigmf.fromfile(str(path), autoscale=False)
    recording.validate()
    if path.suffix == ".sigmf":
        listing = subprocess.run(["tar", "-tf", path], capture_output=True, check=True, timeout=60)
        assert not listing.stderr
    return recording


@pytest.mark.parametrize("name", [*NAMES, "x.sigmf-data", "länge" * 40 + ".sigmf"])
def test_the_package_reads_each_segment(lab, name):
    save(lab, name, radio_packets(), RADIO, record={"metadata": {"hw": "a radio", "gain": 3}})
    recording = opened(lab.folder / name)
    expected = radio_samples() @ [1, 1j]
    assert np.array_equal(recording.read_samples(), expected)
    for index, part in enumerate(np.split(expected, [128, 384])):
        assert np.array_equal(recording.read_samples_in_capture(index), part)
    time = sigmf.utils.parse_iso8601_datetime(recording.get_captures()[1]["core:datetime"])
    assert (recording.sample_rate, time.microsecond) == (1e6, 256)


def test_the_package_reads_threads_as_channels(lab):
    samples = noise(12, 3, 64)
    packets = test_vdif.packets_of(samples, threads=(0, 1, 2), bits=8)
    save(lab, "x.sigmf", packets, test_vdif.vdif(2, threads=(0, 1, 2)))
    expected = samples.transpose(0, 2, 1).reshape(-1, 3)
    assert np.array_equal(opened(lab.folder / "x.sigmf").read_samples(), expected)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8", "c8", "c16"])
def test_the_package_reads_every_type(lab, dtype):
    frames = (noise(3, 100) // 2).astype(dtype)
    np.save(lab.folder / "in.npy", frames)
    lab.relay(source={"type": "recording", "path": "in.npy"}, options=["--save=x.sigmf"]).finish()
    assert np.array_equal(opened(lab.folder / "x.sigmf")[:], frames.ravel())


def test_an_archive_without_frames_opens(lab):
    save(lab, "x.sigmf", [], SMALL)
    assert opened(lab.folder / "x.sigmf").sample_count == 0


@pytest.mark.parametrize("name", NAMES)
def test_the_package_s_own_files_are_replayed(lab, name):
    samples = (noise(3000, 2) @ [1, 1j]).astype(np.complex64)
    recording = sigmf.fromarray(samples)
    recording.sample_rate = 48000
    recording.tofile(str(lab.folder / name))
    found = replay(lab, name)[1]
    assert np.array_equal(found["data/data"].ravel(), samples)
    assert found["fields/sample_rate"].tolist() == [48000]


@pytest.mark.filterwarnings("ignore:Data source ends before")
@pytest.mark.parametrize("name", NAMES)
def test_it_opens_after_a_kill_at_any_moment(lab, name):
    """Three channels make samples that do not end at a page."""
    sections = {**DQRI, "frame": {"shape": [4096, 3], "dtype": "uint16"}}
    lab.relay(sections, source=generator(50), options=["--save=first.npy"]).finish()
    first = np.load(lab.folder / "first.npy").reshape(-1, 3)
    chance = random.Random(1)
    for _ in range(12):
        relay = lab.relay(sections, source=generator(20000), options=[f"--save={name}"])
        (lines,) = until(lambda: list(lab.folder.glob("x.*.jsonl")), "the file")
        until(lambda: lines.stat().st_size > 10_000, "some frames")  # noqa: B023
        time.sleep(chance.uniform(0, 0.03))
        relay.kill(signal.SIGKILL)
        relay.popen.wait()
        recording = opened(lab.folder / name)
        assert np.array_equal(recording[: len(first)], first)
        # The replay compares every confirmed frame with its checksum.
        report = lab.relay(source={"type": "recording", "path": name}).finish()
        assert 50 <= report["frames"]["complete"] <= recording.sample_count // 4096
        for path in lab.folder.glob("x.*"):
            path.unlink()


@pytest.mark.filterwarnings("ignore:Data source ends before")
@pytest.mark.parametrize("name", NAMES)
def test_it_opens_after_every_single_write(lab, name):
    library, source = lab.folder / "stop.so", ROOT / "tests/system/stop_at_writes.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True, timeout=DEADLINE)
    # Each frame is a segment, so the metadata outgrows its room several times.
    samples = noise(60, 700, 3)
    captures = [{"sample_start": 700 * n, "global_index": 1400 * n} for n in range(60)]
    write(lab.folder / "in.sigmf", samples.tobytes(), captures, datatype="ru8", num_channels=3)
    relay = lab.relay(
        source={"type": "recording", "path": "in.sigmf"},
        compute={"device": "cpu", "batch": 3},
        options=[f"--save={name}"],
        env={"LD_PRELOAD": str(library)},
    )
    stops = 0
    while os.WIFSTOPPED(status := os.waitpid(relay.popen.pid, os.WUNTRACED)[1]):
        confirmed = sum(lines.read_text().count("\n") for lines in lab.folder.glob("x.*.jsonl"))
        if confirmed:
            recording = opened(lab.folder / name)
            assert np.array_equal(recording[: 700 * confirmed], samples[:confirmed].reshape(-1, 3))
            indices = [one["core:global_index"] for one in recording.get_captures()]
            assert indices[:confirmed] == [1400 * n for n in range(confirmed)]
            stops += 1
        os.kill(relay.popen.pid, signal.SIGCONT)
    assert status == 0 and stops > 80
    assert np.array_equal(opened(lab.folder / name)[:], samples.reshape(-1, 3))

"""The C++ program and the C plugin."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, DEADLINE, Process
from pins import assert_keeps

from .released import IDS, MISSING, SHUTTERS, TCP_PATH, TIMES, scan_frames, scan_report

# against_releases.py names the build in which it has compiled these two against the release.
BUILD = Path(os.environ.get("HEADRACE_PINNED_BUILD", BIN.parent))
TCP = {"UCX_TLS": "tcp"}


def start(lab, scenario, env=None):
    lab.processes.append(Process(lab.folder / scenario, [BUILD / "bin/compat_v0_1", scenario], env))
    return lab.processes[-1]


@pytest.mark.parametrize("scenario", ["types", "frames", "messages", "sharing", "abandon"])
def test_the_program_finds_what_it_expects(lab, scenario):
    program = start(lab, scenario, TCP if scenario == "sharing" else None)
    assert program.popen.wait(2 * DEADLINE) == 0, program.err


def test_the_program_follows_gpu_streams(lab):
    check = lab.start("run", "pipelines/scan.yaml", "--check", "--set=compute.device=cuda:0")
    if check.popen.wait(DEADLINE) != 0:
        assert not os.environ.get("HEADRACE_REQUIRE_GPU"), check.err
        pytest.skip(check.err.split("compute.device: ")[-1].split(";")[0])
    program = start(lab, "gpu")
    assert program.popen.wait(2 * DEADLINE) == 0, program.err


def test_the_program_runs_a_relay_with_a_stage_of_its_own(lab):
    program = start(lab, "pipeline", TCP)
    program.finish()
    connection = {"consumer": str, "group": "default", **TCP_PATH}
    assert_keeps(json.loads(program.out), scan_report({"default": 4, "file": 4}, [connection]))
    frames = scan_frames()
    assert np.array_equal(np.load(lab.folder / "saved.npy"), np.where(frames > 1128, frames, 0))


def test_the_plugin_sees_and_changes_frames(lab):
    shutil.copy(BUILD / "lib/libcompat_v0_1_plugin.so", lab.folder / "pipelines/libplugin.so")
    report = lab.start("run", "pipelines/plugin.yaml", "--save=out.npy").finish()
    # The stage before the plugin vetoes frame 7, and the plugin vetoes frame 8.
    assert report["frames"]["vetoed"] == 2
    expected = -3 * scan_frames()[2:].reshape(2, 32).astype(np.int32)
    expected[0, 16:24] = np.iinfo(np.int32).min
    np.testing.assert_array_equal(np.load(lab.folder / "out.npy"), expected, strict=True)

    lines = (lab.folder / "pipelines/seen.jsonl").read_text().splitlines()
    setup, *frames, end = map(json.loads, lines)
    kind = {"dtype": "uint16", "axes": 2, "shape": [4, 8], "marks_invalid": 0}
    assert setup == {**kind, "list": "a,2", "gpu": -1, "most_frames": 3}
    assert frames == [
        {"id": i, "received_ns": t, "restarts": 0, "kept": i != 7, "missing": m, "shutter": s}
        for i, t, m, s in zip(IDS, TIMES, MISSING, SHUTTERS, strict=True)
    ]
    assert end == "closed"

    refused = lab.start("run", "pipelines/plugin.yaml", "--set=stages.1.options.factor=null")
    refused.finish(2)
    assert "the plugin needs its factor" in refused.err

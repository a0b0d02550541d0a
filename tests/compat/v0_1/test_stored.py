"""Pipeline files and recordings."""

import json
import os
import shutil

import numpy as np
import pytest
from harness import BIN, clean
from pins import assert_has_all, assert_keeps

from .released import RECORDINGS, SPARSIFY, open_hdf5, scan_frames, unpacked

# The other stages are documented to equal their formula.
TOLERANCES = {"stages_spectrum": 1e-4, "stages_image": 1e-3}
RECORDED = ["scan", "layout_arrival", "layout_fields", "layout_sequence"]
RECORDED += [f"preset_{name}" for name in ("dqri", "gvsp", "rfc4175", "sls", "spead", "vita49")]
RECORDED += [f"stages_{name}" for name in ("files", "hits", "image", "packed", "spectrum")]


def run(lab, name, *changes, options=()):
    return lab.start("run", f"pipelines/{name}.yaml", *(f"--set={c}" for c in changes), *options)


def assert_checks(lab, name, *changes):
    check = run(lab, name, *changes, options=["--check"])
    check.finish()
    assert check.out


def assert_same_tree(today, released, tolerance):
    assert_has_all(today.attrs, released.attrs, f"the attributes of {released.name}")
    for name, value in released.attrs.items():
        if name == "stages":
            assert_keeps(json.loads(today.attrs[name]), json.loads(value), "the stages")
        else:
            np.testing.assert_array_equal(today.attrs[name], value, name, strict=True)
    if hasattr(released, "keys"):
        assert_has_all(today, released, released.name)
        for name in released:
            assert_same_tree(today[name], released[name], tolerance)
        return
    for fact in "dtype", "shape", "maxshape", "compression":
        assert getattr(today, fact) == getattr(released, fact), f"the {fact} of {released.name}"
    if released.dtype.kind == "f":
        floor = tolerance / 100 * np.nanmax(released)
        np.testing.assert_allclose(today[:], released[:], tolerance, floor, err_msg=released.name)
    else:
        np.testing.assert_array_equal(today[:], released[:], released.name)


@pytest.mark.parametrize("name", RECORDED)
def test_a_pipeline_file_still_gives_the_release_s_recording(lab, name):
    with open_hdf5(unpacked(name)) as released:
        assert len(released["entry/frames/id"]) >= 2
        run(lab, name, options=["--save=out.h5"]).finish()
        with open_hdf5((lab.folder / "out.h5").read_bytes()) as today:
            assert_same_tree(today, released, TOLERANCES.get(name, 0))


@pytest.mark.parametrize("ending", ["hdf5", "nxs"])
def test_the_other_endings_are_hdf5_too(lab, ending):
    run(lab, "scan", options=[f"--save=out.{ending}"]).finish()
    with open_hdf5((lab.folder / f"out.{ending}").read_bytes()) as today:
        assert np.array_equal(today["entry/data/data"], scan_frames())


@pytest.mark.parametrize(("name", "changes"), [("dense", []), ("sparse", [SPARSIFY])])
def test_a_consumer_still_writes_the_release_s_array_and_metadata(lab, name, changes):
    relay = run(lab, "scan", "output.listen=127.0.0.1:0", options=changes)
    lab.recv(relay.address, "--save=out.npy", "--metadata=out.jsonl").finish()
    relay.finish()
    today, released = lab.folder / "out.npy", RECORDINGS / f"{name}.npy"
    np.testing.assert_array_equal(np.load(today), np.load(released), strict=True)
    today, released = (
        [json.loads(line) for line in path.with_suffix(".jsonl").read_text().splitlines()]
        for path in (today, released)
    )
    assert len(released) == 4
    assert_keeps(today, released)


@pytest.mark.parametrize("name", ["dense.npy", "scan.h5:/entry/data/data"])
def test_a_recording_opens_as_a_signal_and_as_constants(lab, name):
    shutil.copy(RECORDINGS / "dense.npy", lab.folder / "pipelines")
    (lab.folder / "pipelines/scan.h5").write_bytes(unpacked("scan"))
    # Every frame is played, and the first is taken off each as its pedestal.
    changes = [
        "source={type: generator, frames: 4}",
        f"test_pattern.signal={{type: file, path: '{name}'}}",
        f"stages=[{{type: jungfrau, pedestal: '{name}', gain: [1, 1, 1]}}]",
    ]
    run(lab, "scan", *changes, options=["--save=out.npy"]).finish()
    frames = scan_frames().astype(np.float32)
    np.testing.assert_array_equal(np.load(lab.folder / "out.npy"), frames - frames[0], strict=True)


def test_the_generator_plays_the_pattern(lab):
    relay = run(lab, "generator", "output.listen=127.0.0.1:0", "output.wait_for=1")
    assert_keeps(lab.recv(relay.address, "--verify").finish()["frames"], clean(100))
    assert relay.finish()["packets"]["placed"] == 400


def signal(lab, keys):
    changes = "source.frames=4", f"test_pattern.signal={{{keys}}}", "frame.dtype=int16"
    run(lab, "generator", *changes, options=["--save=out.npy"]).finish()
    return np.load(lab.folder / "out.npy")


def test_spots(lab):
    frames = signal(lab, "type: spots, background: 100, noise: 3, every: 2, pixels: 5, height: 50")
    spots = frames > 125
    assert spots.sum((1, 2)).tolist() == [5, 0, 5, 0]
    assert 0 < abs(frames - 100 - 50 * spots).max() <= 3


def test_a_tone(lab):
    frames = signal(lab, "type: tone, frequency: 0.125, amplitude: 1000, noise: 3")
    assert 1 < abs(frames - 1000 * np.cos(np.pi / 4 * np.arange(64))).max() <= 4


def test_bars(lab):
    frames = signal(lab, "type: bars, height: 9")
    assert (frames == np.repeat([0, 9] * 4, 8)).all()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("multicast", []),
        ("multicast", ["output.require=rdma", f"placement.cores={min(os.sched_getaffinity(0))}"]),
        ("multicast", ["source.offload=yes", "source.socket_buffer=500kB", "output.pool=1GB"]),
        ("multicast", ["source.offload=off", "source.socket_buffer=64KiB", "output.pool=1GiB"]),
        ("ethernet", []),
        ("ethernet", ["source.promiscuous=on", "source.ring=20MB", "assemble.timeout=1h"]),
        ("ethernet", ["source.promiscuous=no", "output.pool=9e7B", "assemble.timeout=1e6ns"]),
        ("ethernet", ["source={type: ethernet, interface: lo, ethertype: 0xaefe}"]),
    ],
)
def test_a_file_for_a_network_is_accepted(lab, name, changes):
    assert_checks(lab, name, *changes)


def test_a_file_for_daqiri_is_accepted(lab):
    if not (BIN.parent / "lib/libheadrace_daqiri.so").exists():
        assert not os.environ.get("HEADRACE_REQUIRE_DAQIRI")
        pytest.skip("this build has no DAQIRI")
    assert_checks(lab, "daqiri")
    by_type = "source={type: daqiri, config: ../inputs/daqiri.yaml, ethertype: 0xaefe}"
    assert_checks(lab, "daqiri", by_type)


def test_every_other_value_of_a_key_is_accepted(lab):
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    stages = [f"{{type: convert, dtype: {dtype}}}" for dtype in (*integers, "float16")]
    for packed in "uint4", "uint10", "int12":
        stages += ["{type: convert, dtype: uint8}"]
        stages += [f"{{type: convert, dtype: int16, from: {packed}, packing: big}}"]
    stages += [f"{{type: spectrum, window: {w}}}" for w in ("hann", "blackman", "rectangular")]
    stages += ["{type: convert, dtype: float32}", "{type: normalize, mean: 0, std: 1}"]
    assert_checks(lab, "generator", "frame.shape=[16, 120]", f"stages=[{', '.join(stages)}]")
    for dtype in "float64", "complex64", "complex128":
        assert_checks(lab, "generator", f"frame.dtype={dtype}", "source.rate=max")

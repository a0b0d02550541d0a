"""The compress stage, as h5py with hdf5plugin and later relays see it."""

import json

import numpy as np
import pytest
from harness import SMALL, needs_rig, send_to, small_frame, small_packets
from recordings import h5py, record, replay
from reference import capture_of
from test_monitoring import UDP, WATCHED, picture

hdf5plugin = pytest.importorskip("hdf5plugin")

COMPRESS = {"type": "compress", "codec": "bslz4"}
CROP = {"type": "crop", "start": [1, 2], "shape": [30, 100]}


def photons(dtype, shape, mean=0.05):
    return np.random.default_rng(1).poisson(mean, shape).astype(dtype)


def save_compressed(lab, compute, frames, *stages, lose=(), **sections):
    capture, pipeline = capture_of(frames, lose=lose)
    stages = [*stages, COMPRESS]
    record(lab, "scan.h5", capture, pipeline, stages=stages, compute=compute, **sections)
    return lab.folder / "scan.h5"


@pytest.mark.parametrize(
    ("dtype", "shape"), [("uint8", (131, 67)), ("uint16", (64, 512)), ("int32", (1, 40963))]
)
def test_hdf5plugin_reads_the_chunks_and_makes_none_much_smaller(lab, compute, dtype, shape):
    frames = photons(dtype, (3, *shape))
    frames[1] = np.random.default_rng(2).integers(0, np.iinfo(dtype).max, shape)
    with h5py.File(save_compressed(lab, compute, frames), "r+") as file:
        ours = file["entry/data/data"]
        assert np.array_equal(ours, frames)
        filtered = {"chunks": (1, *shape), **hdf5plugin.Bitshuffle()}
        theirs = file.create_dataset("theirs", data=frames, **filtered)
        for index in range(len(frames)):
            sizes = [len(one.id.read_direct_chunk((index, 0, 0))[1]) for one in (ours, theirs)]
            assert sizes[0] <= 1.05 * sizes[1]


def test_lost_pixels_are_invalid_in_the_chunk(lab, compute):
    frames = photons("uint8", (2, 10, 100), 5)
    convert = {"type": "convert", "dtype": "float32"}
    more = {"lose": [(1, 1)], "assemble": {"incomplete": "deliver"}}
    expected = frames.astype("float32")
    expected[1].flat[333:666] = np.nan
    with h5py.File(save_compressed(lab, compute, frames, convert, **more)) as file:
        assert np.array_equal(file["entry/data/data"], expected, equal_nan=True)


def test_stages_can_follow_a_compressed_recording(lab, compute):
    frames = photons("uint16", (5, 40, 150), 3)
    path = save_compressed(lab, compute, frames)
    for stages in [CROP], [CROP, COMPRESS]:
        found = replay(lab, path, stages=stages, compute=compute)[1]
        assert np.array_equal(found["data/data"], frames[:, 1:31, 2:102])
        types = [stage["type"] for stage in found["description"]["stages"]]
        assert types == [stage["type"] for stage in stages]


@pytest.mark.parametrize("stages", [[], [CROP]])
def test_a_relay_passes_chunks_on_or_decompresses_them(lab, compute, stages):
    frames = photons("uint16", (5, 40, 150), 3)
    source = {"type": "recording", "path": str(save_compressed(lab, compute, frames))}
    first = lab.relay(source=source, output={"listen": "127.0.0.1:0"}, compute=compute)
    source = {"type": "relay", "connect": first.address}
    lab.relay(source=source, stages=stages, compute=compute, options=["--save=next.h5"]).finish()
    first.finish()
    with h5py.File(lab.folder / "next.h5") as after, h5py.File(lab.folder / "scan.h5") as before:
        found, sent = after["entry/data/data"], before["entry/data/data"]
        assert np.array_equal(found, frames[:, 1:31, 2:102] if stages else frames)
        if not stages:
            assert found.id.read_direct_chunk((4, 0, 0)) == sent.id.read_direct_chunk((4, 0, 0))


def test_the_live_page_shows_a_compressed_frame(lab, compute):
    relay = lab.relay(SMALL, source=UDP, stages=[COMPRESS], output=WATCHED, compute=compute)
    send_to(relay.ports[0], small_packets([5]))
    assert np.array_equal(picture(relay)[1], small_frame(5))


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([COMPRESS, COMPRESS], "no stage takes compressed frames; put compress last"),
        ([{"type": "sparsify", "threshold": 5}, COMPRESS], "no stage takes sparse frames"),
        ([{**COMPRESS, "codec": "zstd"}], "bslz4"),
    ],
)
def test_a_wrong_chain_is_refused(lab, stages, message):
    relay = lab.relay(SMALL, source={"type": "generator", "frames": 1}, stages=stages)
    relay.finish(2)
    assert message in relay.err


def bench(lab, *options):
    return lab.start("bench", "compress", "--cpu", "--quick", *options, report=False)


def test_the_benchmark_notices_a_wrong_frame(lab):
    wrong = bench(lab, "--set=stages=[{type: scale_offset, offset: 1}, {type: compress}]")
    wrong.finish(1)
    assert "is wrong once it is decompressed" in wrong.err


def test_the_benchmark_reads_back_the_counts_that_it_wrote(lab):
    run = bench(lab, "--json", "--only=Jungfrau")
    run.finish()
    (row,) = json.loads(run.out)["results"]
    needs_rig("/dev/shm" not in row["note"], row["note"])
    assert "times smaller" in row["note"] and row["baseline"]["gbit_per_s"] > 0

"""Vetoed and sparse frames on their way to consumers."""

import json

import numpy as np
import pytest
from harness import DQRI, SERVED, generator
from reference import assert_same, delivered

SPARSIFY = {"type": "sparsify", "threshold": 100}
VETO = {"type": "veto", "threshold": 100}


def spots(every, pixels):
    signal = {"type": "spots", "noise": 50, "every": every, "pixels": pixels, "height": 1000}
    return {"test_pattern": {"signal": signal}}


def uneven_frames(dtype):
    """Empty, odd-sized and full ones."""
    random = np.random.default_rng(6)
    share = np.array([0, 0, 0, 0.001, 1, 0, 0.3, 0.01, 0.02, 1, 0.5])[:, None]
    return (random.integers(101, 200, (11, 5001)) * (random.random((11, 5001)) < share)).astype(
        dtype
    )


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float32", []),
        ("uint8", ["--copy"]),
        ("float64", ["--copy", "--capacity=2"]),
        ("uint16", ["--capacity=1"]),
    ],
)
def test_only_the_real_bytes_of_sparse_frames_travel(lab, compute, dtype, options):
    frames = uneven_frames(dtype)
    result, metadata, report = delivered(lab, compute, frames, SPARSIFY, options=options)
    assert_same(result, frames)
    assert [line["values"] for line in metadata] == list(np.count_nonzero(frames, axis=1))
    real = np.count_nonzero(frames) * (4 + frames.itemsize)
    assert real <= report["bytes"]["published"] <= real + 4 * len(frames)
    assert report["bytes"]["processed"] == frames.nbytes


@pytest.mark.parametrize("options", [[], ["--copy"]])
def test_sparse_frames_reach_device_memory(lab, gpu, options):
    relay = lab.relay(
        DQRI,
        spots(3, 7),
        source=generator(300),
        stages=[SPARSIFY],
        compute={"device": "cuda:0"},
        output=SERVED,
    )
    report = lab.recv(relay.address, "--memory", "device", "--save=got.npy", *options).finish()
    assert report["path"]["transport"] == "cuda_ipc"
    assert list(np.count_nonzero(np.load(lab.folder / "got.npy"), axis=(1, 2))) == [7, 0, 0] * 100


def test_members_share_sparse_frames_by_id_and_vetoes_are_no_gaps(lab, compute):
    output = SERVED | {"wait_for": 2}
    stages = [VETO, SPARSIFY]
    relay = lab.relay(
        DQRI, spots(3, 7), source=generator(600), stages=stages, compute=compute, output=output
    )
    members = [lab.recv(relay.address, f"--by-id={k}/2", f"--metadata={k}.jsonl") for k in (0, 1)]
    for k, member in enumerate(members):
        assert member.finish()["frames"] == {"received": 100, "gaps": 0, "invalid": 0}
        lines = map(json.loads, (lab.folder / f"{k}.jsonl").read_text().splitlines())
        assert [(x["id"], x["values"]) for x in lines] == [(i, 7) for i in range(3 * k, 600, 6)]
    assert relay.finish()["frames"]["vetoed"] == 400


@pytest.mark.parametrize("last", [VETO, SPARSIFY, {"type": "convert", "dtype": "float32"}])
@pytest.mark.parametrize("when_full", ["wait", "drop"])
def test_a_slow_consumer_and_a_small_pool_lose_nothing_unaccounted(lab, compute, last, when_full):
    output = SERVED | {"pool": "12MiB", "when_full": when_full, "memory": "host"}
    relay = lab.relay(
        DQRI, spots(1, 30000), source=generator(400), stages=[last], compute=compute, output=output
    )
    received = lab.recv(relay.address, "--delay=1ms").finish()["frames"]
    report = relay.finish()
    assert report["frames"]["published"] == received["received"] + received["gaps"] == 400
    assert received["gaps"] == report["groups"]["default"]["no_credit"]
    assert when_full == "drop" or received["gaps"] == 0
    assert report["pool"]["in_use"] == 0


def test_a_stream_that_is_all_vetoed_says_so(lab):
    stages = [VETO | {"min_pixels": 8}]
    relay = lab.relay(DQRI, spots(1, 7), source=generator(40), stages=stages, output=SERVED)
    assert lab.recv(relay.address).finish()["frames"]["received"] == 0
    assert relay.finish()["frames"]["vetoed"] == 40
    assert "No frame was lost. All that were processed were vetoed." in relay.out


def test_verify_refuses_stages_that_it_cannot_follow(lab):
    relay = lab.relay(DQRI, source=generator(4), stages=[VETO], output=SERVED)
    consumer = lab.recv(relay.address, "--verify")
    consumer.finish(1)
    assert "`scale_offset` stages, and no others" in consumer.err

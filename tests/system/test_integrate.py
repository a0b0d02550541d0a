"""`integrate`: which frames go into a sum, and what a loss does to it."""

import json

import numpy as np
import pytest
from control_client import CONTROL, Control
from harness import DQRI, generator, pcap_of, send_to, until
from reference import LAYOUT, assert_same, capture_of, delivered, sample, through
from test_monitoring import WATCHED, metrics
from test_stage_losses import LOST, frames_and_losses, marked_in

SUMS = {
    "uint8": "uint32",
    "int8": "int32",
    "uint16": "uint32",
    "int16": "int32",
    "uint32": "uint64",
    "int32": "int64",
}
NUMBERED = {"frame": {"shape": [4], "dtype": "uint16"}, "layout": LAYOUT}


def integrate(frames, **more):
    return {"type": "integrate", "frames": frames, **more}


def numbered(ids):
    """Frames of one packet, whose elements are their id."""
    return [
        number.to_bytes(2, "big") + bytes(3) + number.to_bytes(2, "little") * 4 for number in ids
    ]


def saved(lab, name="out.npy"):
    """For each frame its id, count, completeness and first element."""
    lines = map(json.loads, (lab.folder / f"{name}.jsonl").read_text().splitlines())
    return [
        (line["id"], line["fields"]["count"], not line.get("missing"), frame[0])
        for line, frame in zip(lines, np.load(lab.folder / name), strict=True)
    ]


def summed(lab, compute, ids, *stages, **layout):
    (lab.folder / "capture").write_bytes(pcap_of(numbered(ids)))
    relay = lab.relay(
        NUMBERED,
        layout=LAYOUT | layout,
        source={"type": "capture", "path": "capture"},
        compute=compute | {"batch": 3},
        stages=stages,
        output={"listen": "127.0.0.1:0"},
    )
    lab.recv(relay.address, "--save=out.npy", "--metadata=out.npy.jsonl").finish()
    return saved(lab), relay.finish()["frames"]


@pytest.mark.parametrize("batch", [2, 7, 64])
@pytest.mark.parametrize(
    ("dtype", "size"), [*zip(SUMS, [4096, 4099, 4099, 2056, 1024, 77], strict=True)]
)
def test_sums_of_integers_are_exact(lab, compute, dtype, size, batch):
    frames = sample(np.random.default_rng(1), dtype, (15, size))
    result = through(lab, compute | {"batch": batch}, frames, integrate(3))
    assert_same(result, frames.reshape(5, 3, size).sum(1, dtype=SUMS[dtype]))


@pytest.mark.parametrize("mean", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_floats_are_added_in_double_precision(lab, compute, dtype, mean):
    parts = np.random.default_rng(1).normal(100, 30, (2, 600, 3, 8))
    frames = (parts[0] + 1j * parts[1] if dtype == "complex64" else parts[0]).astype(dtype)
    result = through(lab, compute | {"batch": 64}, frames, integrate(300, mean=mean))
    exact = frames.astype(np.result_type(dtype, np.float64)).reshape(2, 300, 3, 8).sum(1)
    assert result.dtype == (
        dtype if dtype == "complex64" or (dtype == "float64" and not mean) else "float32"
    )
    np.testing.assert_allclose(result, exact / (300 if mean else 1), rtol=1e-7)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_an_invalid_value_spoils_a_sum_and_is_left_out_of_a_mean(lab, compute, dtype):
    frames = np.arange(24, dtype=np.float32).reshape(4, 6)
    frames[1, 0] = frames[:, 2] = frames[3, 4] = np.nan
    first = {"type": "convert", "dtype": dtype} | ({"invalid": "mark"} if dtype == "int16" else {})
    compute = compute | {"batch": 3}
    sums = through(
        lab, compute, frames, first, integrate(4), {"type": "convert", "dtype": "float32"}
    )
    assert_same(sums[0], frames.sum(0))
    means = through(lab, compute, frames, first, integrate(4, mean=True))
    assert_same(means[0], np.array([10, 10, np.nan, 12, 10, 14], np.float32))


def test_a_loss_spoils_only_its_own_elements_of_a_sum(lab, compute):
    frames, holed = frames_and_losses((40, 64))
    result, metadata, _ = delivered(lab, compute, frames, integrate(5), lose=LOST)
    assert_same(result[0], np.nan_to_num(holed.sum(0)).astype(np.uint32))
    assert_same(marked_in(metadata, result.shape, 4)[0], np.isnan(holed.sum(0)))


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_a_mean_leaves_out_what_was_lost_and_is_incomplete(lab, compute, dtype):
    frames, holed = frames_and_losses((40, 64), dtype)
    result, metadata, _ = delivered(lab, compute, frames, integrate(5, mean=True), lose=LOST)
    np.testing.assert_allclose(result[0], np.nanmean(holed, 0), rtol=1e-6)
    assert metadata[0]["missing"] == [[0, 0]]


def test_what_every_frame_lacks_is_missing_from_the_mean(lab, compute):
    frames = np.full((4, 999), 7, np.uint8)
    lost = [(0, 1), (1, 1), (1, 2), (2, 1)]
    result, metadata, _ = delivered(lab, compute, frames, integrate(2, mean=True), lose=lost)
    assert [line["missing"] for line in metadata] == [[[4 * 333, 4 * 333]], [[0, 0]]]
    assert_same(result, np.where(marked_in(metadata, result.shape, 4), np.nan, 7).astype("f4"))


def test_groups_follow_the_ids_across_gaps(lab, compute):
    sums, frames = summed(lab, compute, [2, 3, 4, 5, 6, 7, 8, 10, 17, 18, 19, 20], integrate(4))
    assert sums == [
        (0, 2, False, 5),
        (1, 4, True, 22),
        (2, 2, False, 18),
        (4, 3, False, 54),
        (5, 1, False, 20),
    ]
    assert (frames["complete"], frames["merged"], frames["published"]) == (12, 7, 5)


def test_ids_are_divided_by_their_step_and_sums_can_be_summed(lab, compute):
    stages = integrate(2, count_field="inner"), integrate(3)
    sums, _ = summed(lab, compute, range(63, 183, 10), *stages, frame_step=10)
    assert sums == [(1, 3, True, sum(range(63, 123, 10))), (2, 3, True, sum(range(123, 183, 10)))]


def test_intervals_may_begin_at_another_id(lab, compute):
    sums, _ = summed(lab, compute, range(9), integrate(4, first_id=1))
    assert sums == [(0, 1, False, 0), (1, 4, True, 10), (2, 4, True, 26)]


def test_the_losses_of_many_frames_take_no_more_memory_than_those_of_one(lab):
    frames = np.ones((300, 2, 66600), np.uint8)
    lost = {(frame, packet) for frame in range(300) for packet in range(200)}
    result, metadata, _ = delivered(
        lab, {"device": "cpu"}, frames, {"type": "transpose"}, integrate(300), lose=lost
    )
    assert_same(result[0], np.tile(np.array([0, 300], np.uint32), (66600, 1)))
    assert len(metadata[0]["missing"]) == 66600


def test_vetoed_frames_are_not_counted(lab, compute):
    sums, _ = summed(lab, compute, range(8), {"type": "veto", "threshold": 1}, integrate(4))
    assert sums == [(0, 2, False, 5), (1, 4, True, 22)]


def test_a_restart_begins_another_sum_even_with_the_same_id(lab, compute):
    sums, _ = summed(lab, compute, [*range(600), *range(500)], integrate(1000))
    assert sums == [(0, 600, False, sum(range(600))), (0, 500, False, sum(range(500)))]


def controlled(lab, compute, *stages):
    source = {"type": "udp", "listen": "127.0.0.1:0"}
    relay = lab.relay(
        NUMBERED, source=source, compute=compute, stages=stages, control=CONTROL, output=WATCHED
    )
    consumer = lab.recv(relay.address, "--save=out.npy", "--metadata=out.npy.jsonl")
    relay.line("consumer ")
    return relay, consumer, Control(relay)


def test_no_sum_spans_two_acquisitions(lab, compute):
    relay, consumer, control = controlled(lab, compute, integrate(4))
    for first in (0, 6):
        number = control.arm(frames=6, file=f"{first}.npy")
        send_to(relay.ports[0], numbered(range(first, first + 6)))
        assert control.wait(number)["state"] == "done"
    relay.stop()
    consumer.finish()
    assert saved(lab) == [(0, 4, True, 6), (1, 2, False, 9), (1, 2, False, 13), (2, 4, True, 38)]
    assert list(np.load(lab.folder / "data/6.npy")[:, 0]) == [13, 38]


def assembled(relay):
    return metrics(relay)["headrace_frames_complete_total"]


def test_no_sum_spans_a_live_change(lab, compute):
    relay, consumer, control = controlled(lab, compute, {"type": "scale_offset"}, integrate(4))
    send_to(relay.ports[0], numbered(range(6)))
    until(lambda: assembled(relay) == 6, "the frames")
    control.change(0, scale=10)
    send_to(relay.ports[0], numbered(range(6, 12)))
    until(lambda: assembled(relay) == 12, "the frames")
    assert relay.stop()["frames"]["vetoed"] == 2
    consumer.finish()
    assert saved(lab) == [(0, 4, True, 6), (1, 2, False, 9), (2, 4, True, 380)]
    assert "its sum had been given already" in relay.err


def test_a_later_relay_takes_the_sums_as_consecutive(lab):
    layout = DQRI["layout"] | {"frame_step": 8}
    output = {"listen": "127.0.0.1:0", "wait_for": 1}
    first = lab.relay(
        DQRI, layout=layout, source=generator(40), stages=[integrate(4)], output=output
    )
    source = {"type": "relay", "connect": first.address}
    stages = [integrate(5, count_field="sums", mean=True)]
    frames = lab.relay(source=source, stages=stages, options=["--save=out.npy"]).finish()["frames"]
    assert (frames["missing"], frames["merged"], frames["published"]) == (0, 8, 2)


@pytest.mark.parametrize(
    ("dtype", "stages", "layout", "words"),
    [
        ("uint16", [integrate(65536)], {}, "could overflow"),
        ("uint8", [integrate(10**6 + 1)], {}, "to 1000000"),
        ("int64", [integrate(2)], {}, "integers of up to 32 bits"),
        ("uint8", [integrate(2)], {"frame_step": "any"}, "no fixed step"),
        ("uint8", [integrate(2), integrate(2)], {}, "add `count_field: NAME`"),
        ("uint8", [integrate(2, count_field="a/b")], {}, "letters, digits"),
    ],
)
def test_what_cannot_be_summed_is_refused(lab, dtype, stages, layout, words):
    capture = capture_of(np.zeros((1, 4), dtype))
    assert words in lab.replay(*capture, stages=stages, layout=LAYOUT | layout, status=2)[0].err

"""Built-in stages on what only a publisher can send."""

import headrace
import numpy as np
import pytest
from harness import DEADLINE
from reference import assert_same
from staged import python


def through(lab, frames, *stages, meta=None):
    described = {"shape": frames.shape[1:], "dtype": frames.dtype.name}
    with headrace.publish("127.0.0.1:0", wait_for=1, timeout=DEADLINE, **described) as out:
        source = {"type": "relay", "connect": out.address}
        relay = lab.relay(source=source, stages=stages, options=["--save=out.npy"])
        for frame in frames:
            out.send(frame, meta=meta)
    relay.finish()
    return np.load(lab.folder / "out.npy")


@pytest.mark.parametrize(
    ("stage", "formula"),
    [
        ({"type": "integrate", "frames": 4}, lambda x: x.sum(0, "u4", keepdims=True)),
        ({"type": "convert", "dtype": "float32"}, lambda x: x.astype("f4")),
        ({"type": "scale_offset", "scale": 9}, lambda x: x.astype("u1") * 9),
        ({"type": "bin", "size": [1, 512]}, lambda x: x.sum(2, "u4", keepdims=True)),
        ({"type": "transpose"}, lambda x: x.swapaxes(1, 2)),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_booleans_count_as_bytes(lab, stage, formula):
    hits = np.random.default_rng(1).random((4, 512, 512)) < 0.3
    assert_same(through(lab, hits, stage), formula(hits))


def test_a_python_stage_gets_booleans_as_bytes():
    hits = np.array([[True, False, True]])
    with headrace.publish(
        "127.0.0.1:0", wait_for=1, timeout=DEADLINE, shape=[3], dtype="bool"
    ) as out:
        described = {
            "source": {"type": "relay", "connect": out.address},
            "compute": {"device": "cpu"},
            "stages": [python(lambda frames, _: frames + frames)],
        }
        with headrace.read(described, memory="host", timeout=DEADLINE) as stream:
            out.send(hits[0])
            assert_same(next(stream).numpy(), 2 * hits.astype("u1"))


def test_a_sum_holds_only_its_first_frames_meta(lab):
    stage = {"type": "integrate", "frames": 5000}
    sums = through(lab, np.ones((5000, 2), "u1"), stage, meta={"text": 60000 * "x"})
    assert sums.tolist() == [[5000, 5000]]

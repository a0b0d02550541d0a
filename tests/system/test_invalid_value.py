"""A recording names the value that stands in its lost elements."""

import json

import numpy as np
import pytest
from harness import SERVED, SMALL, pcap_of, small_packets


def convert(dtype, **more):
    return [{"type": "convert", "dtype": dtype, **more}]


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ([], None),
        ([{"type": "scale_offset", "scale": 2}], None),
        (convert("int16"), None),
        (convert("int16", invalid="mark"), -(2**15)),
        (convert("uint16", invalid="mark"), 2**16 - 1),
        (convert("int32", invalid="mark"), -(2**31)),
        (convert("uint64", invalid="mark"), 2**64 - 1),
        (convert("float16"), "NaN"),
        (convert("bfloat16"), "NaN"),
        (convert("float32"), "NaN"),
    ],
    ids=json.dumps,
)
def test_the_named_value_is_what_lost_elements_hold(lab, stages, expected):
    check_recordings(lab, SMALL, stages, expected)


@pytest.mark.parametrize(
    ("dtype", "steps", "expected"),
    [
        ("float16", 0, None),
        ("float16", 1, "NaN"),
        ("bfloat16", 1, "NaN"),
        ("float32", 8, None),
        ("float32", 9, "NaN"),
    ],
)
def test_floats_that_are_only_scaled(lab, dtype, steps, expected):
    frame = {"shape": [4, 64 if dtype == "float32" else 128], "dtype": dtype}
    stages = [{"type": "scale_offset", "scale": 1}] * steps
    check_recordings(lab, {**SMALL, "frame": frame}, stages, expected)


def check_recordings(lab, pipeline, stages, expected):
    h5py = pytest.importorskip("h5py")
    # These bytes are a positive number in every type.
    packets = [packet[:6] + b"\x3c" * 256 for packet in small_packets(range(3))]
    del packets[6]
    (lab.folder / "capture").write_bytes(pcap_of(packets))
    relay = lab.relay(
        pipeline,
        source={"type": "capture", "path": "capture"},
        assemble={"incomplete": "deliver"},
        stages=stages,
        output=SERVED,
        options=["--save=out.h5"],
    )
    lab.recv(relay.address, "--save=out.npy", "--metadata=out.jsonl").finish()
    relay.finish()

    lines = [json.loads(line) for line in (lab.folder / "out.jsonl").read_text().splitlines()]
    assert [line.get("invalid_value") for line in lines] == [expected] * 3
    with h5py.File(lab.folder / "out.h5") as file:
        data = file["entry/data/data"]
        assert ("invalid_value" in data.attrs) == (expected is not None)
        named = data.attrs.get("invalid_value", data.dtype.type(0))
        np.testing.assert_array_equal(named, data.dtype.type(expected or 0), strict=True)
        for frames in data, np.load(lab.folder / "out.npy"):
            np.testing.assert_array_equal(frames[1, 2], named)
            assert np.all(frames[1, 3] > 0)

"""Stages and byte order, against NumPy."""

import numpy as np
import pytest
from harness import pcap_of

INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
ELEMENTS = 1021


def run(lab, compute, frames, order, stages):
    # Payloads of 333 bytes after a 3-byte header: nothing is aligned, and elements are split.
    packets = []
    for number, frame in enumerate(frames):
        data = frame.astype(frame.dtype.newbyteorder(">" if order == "big" else "<")).tobytes()
        for at in range(0, len(data), 333):
            packets.append(bytes([number, at // 333, 0]) + data[at : at + 333])
    layout = {
        "fields": {"frame": {"at": 0, "type": "u8"}, "packet": {"at": 1, "type": "u8"}},
        "frame_id": "frame",
        "position": "packet * 333",
        "payload": {"at": 3},
    }
    frame = {"shape": [ELEMENTS], "dtype": frames.dtype.name, "byte_order": order}
    return lab.replay(pcap_of(packets), frame=frame, layout=layout, stages=stages, compute=compute)[
        2
    ]


def scale_offset(values, scale, offset):
    # Long double holds these products and sums exactly, so this rounds once, as an fma does.
    exact = values.astype(np.float32).astype(np.longdouble) * np.float32(scale) + np.float32(offset)
    result = exact.astype(np.float32)
    if values.dtype.kind == "f":
        return result.astype(values.dtype)
    limits = np.iinfo(values.dtype)
    clamped = [min(max(int(value), limits.min), limits.max) for value in np.rint(result).flat]
    return np.array(clamped, values.dtype).reshape(values.shape)


@pytest.mark.parametrize("dtype", [*INTEGERS, "float32", "float64"])
def test_scale_offset_matches_numpy(lab, compute, dtype):
    random = np.random.default_rng(1)
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        frames = random.integers(limits.min, limits.max, (3, ELEMENTS), dtype, endpoint=True)
        frames[0, :100] = np.arange(100)  # Small values, whose results fall on halves.
    else:
        frames = random.normal(0, 1000, (3, ELEMENTS)).astype(dtype)
    steps = [(1.25, -32), (0.7, 0.5)]
    stages = [{"type": "scale_offset", "scale": scale, "offset": offset} for scale, offset in steps]
    expected = scale_offset(scale_offset(frames, *steps[0]), *steps[1])
    assert np.array_equal(run(lab, compute, frames, "big", stages), expected)


@pytest.mark.parametrize("dtype", ["float16", "complex64", "complex128"])
def test_big_endian_elements_are_swapped_by_component(lab, compute, dtype):
    component = np.zeros(1, dtype).real.dtype
    count = 2 * ELEMENTS * np.dtype(dtype).itemsize // component.itemsize
    frames = (
        np.random.default_rng(2).normal(size=count).astype(component).view(dtype).reshape(2, -1)
    )
    result = run(lab, compute, frames, "big", [])
    assert result.dtype == dtype
    assert np.array_equal(result, frames)

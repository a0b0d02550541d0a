"""Stages on frames that are large enough for the CPU's threads to share, against NumPy."""

import numpy as np
import pytest
import reference
from reference import assert_same, delivered, save, through

THREADS = {"device": "cpu", "threads": 4, "batch": 2}


@pytest.fixture
def random():
    return np.random.default_rng(5)


@pytest.mark.parametrize("threads", [0, 4])
def test_calibrated_cropped_and_binned(lab, random, threads):
    raw = random.integers(0, 65536, (11, 301, 333), np.uint16)
    raw[raw >> 14 == 2] &= 0x3FFF
    planes = (3, *raw.shape[1:])
    files = {
        "pedestal": random.uniform(2000, 15000, planes),
        "gain": random.uniform(1, 40, planes),
        "mask": random.random(raw.shape[1:]) < 0.02,
    }
    stages = [
        {"type": "jungfrau", **save(lab, **files)},
        {"type": "crop", "start": [1, 2], "shape": [300, 330]},
        {"type": "bin", "size": [1, 2]},
    ]
    energies = reference.jungfrau(raw, **files)[:, 1:, 2:332]
    result = through(lab, THREADS | {"threads": threads}, raw, *stages)
    assert_same(result, energies[..., ::2] + energies[..., 1::2])


def test_unpacked_and_normalized(lab, random):
    samples = random.integers(0, 4096, (3, 250, 334, 3))
    first, second = samples.reshape(3, -1, 2).transpose(2, 0, 1)
    packed = np.stack([first >> 4, first << 4 | second >> 8, second], -1).astype(np.uint8)
    stages = [
        {"type": "convert", "from": "uint12", "packing": "big", "dtype": "uint16"},
        {"type": "reshape", "shape": samples.shape[1:]},
        {"type": "normalize", "mean": [1, 2, 3], "std": 4, "scale": 1},
    ]
    expected = ((samples - [1, 2, 3]) / 4).astype(np.float32).transpose(0, 3, 1, 2)
    assert_same(through(lab, THREADS, packed.reshape(3, -1), *stages), expected)


def test_vetoed_frames_do_not_overtake_the_copies_of_kept_ones(lab, random):
    frames = random.integers(0, 1000, (40, 50_000), np.uint16)
    hits = np.flatnonzero(random.random(len(frames)) < 0.6)
    frames[hits, ::9000] = 2000
    veto = {"type": "veto", "threshold": 1500, "min_pixels": 6}
    result, kept, _ = delivered(lab, THREADS, frames, veto)
    assert [frame["id"] for frame in kept] == hits.tolist()
    assert_same(result, frames[hits])


@pytest.mark.parametrize(
    "keys",
    [
        {"size": 256},  # Several threads add to one spectrum.
        {"size": 96, "average": 4},
        {"size": 16384, "average": 3},  # Four transforms at a time, and not eight.
        {"size": 98304},  # One at a time.
    ],
)
def test_spectra_do_not_depend_on_the_threads(lab, random, keys):
    frames = random.integers(-100, 100, (3, 98304, 2), np.int8)
    stage = {"type": "spectrum", **keys}
    result = through(lab, THREADS, frames, stage)
    expected = reference.spectrum(frames[..., 0] + 1j * frames[..., 1], **keys)
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-6 * expected.max())
    assert_same(result, through(lab, THREADS | {"threads": 0}, frames, stage))

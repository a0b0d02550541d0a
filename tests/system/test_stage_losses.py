"""Lost packets stay visible through every stage."""

import numpy as np
import pytest
import reference
from harness import BIN
from reference import PAYLOAD, assert_same, delivered

LOST = [(1, 0), (1, 7), (1, 8), (4, 13)]
JUNGFRAU = {"type": "jungfrau", "pedestal": [0, 0, 0], "gain": [1, 1, 1]}
FLOAT = {"type": "convert", "dtype": "float32"}
COMMON_MODE = {"type": "plugin", "path": str(BIN.parent / "lib/libcommon_mode.so")}


def frames_and_losses(shape, dtype="uint16"):
    """Frames, and the same as floats with NaN wherever a byte is lost."""
    frames = np.random.default_rng(3).integers(1, 250, (5, *shape)).astype(dtype)
    lost = np.zeros((5, frames[0].nbytes), bool)
    for frame, packet in LOST:
        lost[frame, packet * PAYLOAD : (packet + 1) * PAYLOAD] = True
    lost = lost.reshape(*frames.shape, -1).any(axis=-1)
    return frames, np.where(lost, np.nan, frames)


def marked_in(metadata, shape, width):
    marked = np.zeros((len(metadata), np.prod(shape[1:]) * width), bool)
    for frame, line in zip(marked, metadata, strict=True):
        for offset, size in line.get("missing", []):
            frame[offset : offset + size] = True
    return marked.reshape(*shape, width).all(axis=-1)


def unpacked(values):
    triples = values.reshape(5, -1, 3)
    first = triples[..., 0] * 16 + triples[..., 1] // 16
    return np.stack([first, triples[..., 1] % 16 * 256 + triples[..., 2]], -1).reshape(5, -1)


def unpacked_little(values, bits):
    stream = values[..., None] // 2 ** np.arange(8) % 2
    return (stream.reshape(5, -1, bits) * 2.0 ** np.arange(bits)).sum(-1)


def unpacked_gige10(values):
    first, between, second = np.moveaxis(values.reshape(5, -1, 3), -1, 0)
    return np.stack([first * 4 + between % 4, second * 4 + between // 16 % 4], -1).reshape(5, -1)


CASES = {
    "convert": ((40, 64), [FLOAT], lambda x: x, np.nan),
    "to integers": ((40, 64), [{"type": "convert", "dtype": "int32"}], lambda x: x, 0),
    "flat_field": ((40, 64), [{"type": "flat_field", "dark": 9}], lambda x: x - 9, np.nan),
    "jungfrau": ((40, 64), [JUNGFRAU], lambda x: x, np.nan),
    "photons": ((40, 64), [JUNGFRAU | {"energy": 1}], lambda x: x, -(2**31)),
    "crop": (
        (40, 64),
        [{"type": "crop", "start": [1, 9], "shape": [30, 20]}],
        lambda x: x[:, 1:31, 9:29],
        0,
    ),
    "bin": ((40, 64), [{"type": "bin", "size": [4, 2]}], lambda x: reference.binned(x, [4, 2]), 0),
    "bin of layers": (
        (4, 10, 64),
        [{"type": "bin", "size": [4, 1, 1]}],
        lambda x: reference.binned(x, [4]),
        0,
    ),
    "bin of colours": (
        (20, 24, 5),
        [{"type": "bin", "size": [2, 3]}],
        lambda x: reference.binned(x, [2, 3]),
        0,
    ),
    "reshape": (
        (2560,),
        [{"type": "reshape", "shape": [1280, 2]}, {"type": "spectrum", "size": 128, "average": 1}],
        lambda x: reference.spectrum(x[:, ::2] + 1j * x[:, 1::2], 128, average=1),
        np.nan,
    ),
    "normalize": (
        (20, 40, 3),
        [{"type": "normalize", "mean": 0, "std": 1}],
        lambda x: x.transpose(0, 3, 1, 2),
        np.nan,
    ),
    "spectrum": (
        (2, 1280),
        [{"type": "spectrum", "size": 128, "overlap": 32 * 2, "average": 1}],
        lambda x: reference.spectrum(x, 128, overlap=64, average=1),
        np.nan,
    ),
    "unpack": (
        (4800,),
        [{"type": "convert", "from": "uint12", "packing": "big", "dtype": "float32"}],
        unpacked,
        np.nan,
    ),
    "unpack to levels": (
        (4800,),
        [FLOAT | {"from": "uint2", "packing": "little", "levels": [-3, -1, 1, 3]}],
        lambda x: 2 * unpacked_little(x, 2) - 3,
        np.nan,
    ),
    "unpack across packets": (
        (4807,),
        [FLOAT | {"from": "uint19", "packing": "little"}],
        lambda x: unpacked_little(x, 19),
        np.nan,
    ),
    "unpack with spare bits": (
        (4800,),
        [FLOAT | {"from": "uint10", "packing": "gige"}],
        unpacked_gige10,
        np.nan,
    ),
    "plugin": (
        (40, 64),
        [FLOAT, COMMON_MODE | {"options": {"below": 100}}],
        lambda x: (
            x - np.where(x < 100, x, 0).sum(-1)[..., None] / (x < 100).sum(-1).clip(1)[..., None]
        ),
        np.nan,
    ),
    "several": (
        (40, 64),
        [
            {"type": "veto", "threshold": 0},
            {"type": "crop", "shape": [38, 60]},
            JUNGFRAU,
            {"type": "bin", "size": [2, 3]},
        ],
        lambda x: reference.binned(x[:, :38, :60], [2, 3]),
        np.nan,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_what_a_loss_touches_is_marked_and_blank_and_the_rest_is_right(lab, compute, name):
    shape, stages, formula, blank = CASES[name]
    frames, with_losses = frames_and_losses(shape, "uint8" if "unpack" in name else "uint16")
    result, metadata, report = delivered(lab, compute, frames, *stages, lose=LOST)
    expected = formula(with_losses)
    assert [line["complete"] for line in metadata] == [True, False, True, True, False]
    assert report["frames"]["incomplete"] == 2
    assert_same(marked_in(metadata, result.shape, result.itemsize), np.isnan(expected))
    tolerance = 1e-6 * np.nanmax(expected)
    np.testing.assert_allclose(result, np.nan_to_num(expected, nan=blank), 1e-4, tolerance)


def test_a_frame_stays_marked_when_its_losses_are_cropped_away(lab, compute):
    frames, _ = frames_and_losses((40, 64))
    crop = {"type": "crop", "start": [5], "shape": [8]}
    result, metadata, _ = delivered(lab, compute, frames, crop, FLOAT, lose=LOST)
    assert [line["complete"] for line in metadata] == [True, False, True, True, False]
    assert_same(result, frames[:, 5:13].astype(np.float32))


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_lost_pixels_are_above_no_threshold(lab, compute, dtype):
    frames, with_losses = frames_and_losses((40, 64), dtype)
    veto = {"type": "veto", "threshold": -5, "min_pixels": 40 * 64 - 200}
    sparsify = {"type": "sparsify", "threshold": -5}
    result, metadata, _ = delivered(lab, compute, frames, veto, sparsify, lose=LOST)
    kept = with_losses[[0, 2, 3, 4]]
    assert [line["values"] for line in metadata] == list(np.isfinite(kept).sum(axis=(1, 2)))
    assert_same(marked_in(metadata, result.shape, result.itemsize), np.isnan(kept))
    assert_same(result, (kept if dtype == "float32" else np.nan_to_num(kept)).astype(dtype))


def test_saved_sparse_counts_mark_what_is_missing(lab, compute):
    frames, with_losses = frames_and_losses((40, 64))
    stages = [JUNGFRAU | {"energy": 1}, {"type": "sparsify", "threshold": 0}]
    result, _, _ = delivered(lab, compute, frames, *stages, lose=LOST)
    assert_same(result, reference.convert(with_losses, "int32", mark=True))

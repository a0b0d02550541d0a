"""Each stage on random data, against NumPy. Results are equal unless a tolerance is given."""

import math
from itertools import product

import numpy as np
import pytest
import reference
from harness import BIN
from reference import INTEGERS, PAYLOAD, assert_same, delivered, pack, sample, save, through

REALS = [*INTEGERS, "float16", "float32", "float64"]
TARGETS = [*INTEGERS, "float16", "bfloat16", "float32"]
# Kernels load vectors where frames are made of them, and single elements elsewhere.
SHAPES = [(3, 40, 112), (3, 37, 115)]


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.mark.parametrize("dtype", REALS)
def test_scale_offset(lab, compute, random, dtype):
    frames = sample(random, dtype, (3, 1021))
    if dtype not in INTEGERS:
        frames = random.normal(0, 1000, frames.shape).astype(dtype)
    frames[0, 20:120] = np.arange(100)  # Small values, whose results fall on halves.
    steps = [(1.25, -32), (0.7, 0.5)]
    stages = [{"type": "scale_offset", "scale": scale, "offset": offset} for scale, offset in steps]
    expected = reference.scale_offset(reference.scale_offset(frames, *steps[0]), *steps[1])
    assert_same(through(lab, compute, frames, *stages, order="big"), expected)
    # Beside other stages it takes another way through the code.
    crop = {"type": "crop", "shape": [1020]}
    assert_same(through(lab, compute, frames, crop, *stages, order="big"), expected[:, :1020])


@pytest.mark.parametrize("dtype", ["float16", "complex64", "complex128"])
def test_big_endian_elements_are_swapped_by_component(lab, compute, random, dtype):
    component = np.zeros(1, dtype).real.dtype
    count = 2 * 1021 * np.dtype(dtype).itemsize // component.itemsize
    frames = random.normal(size=count).astype(component).view(dtype).reshape(2, -1)
    assert_same(through(lab, compute, frames, order="big"), frames)


# Every type is read and written, by way of a float32 and as a whole number.
PAIRS = {
    *zip(REALS, TARGETS[3:] + TARGETS[:3], strict=True),
    *zip(REALS, TARGETS[7:] + TARGETS[:7], strict=True),
    *(("float32", target) for target in TARGETS),
    *(("int64", target) for target in INTEGERS),
    ("uint64", "int64"),
    ("uint32", "int32"),
}


@pytest.mark.parametrize(("source", "target"), sorted(PAIRS))
def test_convert(lab, compute, random, source, target):
    frames = sample(random, source, SHAPES[len(source + target) % 2])
    result = through(lab, compute, frames, {"type": "convert", "dtype": target})
    assert_same(result, reference.convert(frames, target))


def test_every_float16_goes_there_and_back_and_ties_go_to_even(lab, compute):
    halves = np.arange(65536, dtype=np.uint16).view(np.float16).reshape(1, -1)
    wide = through(lab, compute, halves, {"type": "convert", "dtype": "float32"})
    assert_same(wide, halves.astype(np.float32))
    between = np.concatenate([wide[:, :0x7C00], (wide[:, :0x7C00] + wide[:, 1:0x7C01]) / 2])
    result = through(lab, compute, between, {"type": "convert", "dtype": "float16"})
    assert_same(result, reference.convert(between, "float16"))


@pytest.mark.parametrize("target", ["uint8", "int16", "uint32", "int64"])
def test_convert_can_mark_invalid_values_and_later_stages_know_them(lab, compute, random, target):
    frames = sample(random, "float32", SHAPES[0])
    mark = {"type": "convert", "dtype": target, "invalid": "mark"}
    marked = reference.convert(frames, target, mark=True)
    assert_same(through(lab, compute, frames, mark), marked)
    back = np.where(np.isnan(frames), np.float32("nan"), marked.astype(np.float32))
    assert_same(through(lab, compute, frames, mark, {"type": "convert", "dtype": "float32"}), back)
    narrow = through(lab, compute, frames, mark, {"type": "convert", "dtype": "int8"})
    assert_same(narrow, reference.convert(back, "int8", mark=True))


def unpacking(bits, packing, dtype, signed=False):
    source = f"{'' if signed else 'u'}int{bits}"
    return {"type": "convert", "from": source, "packing": packing, "dtype": dtype}


def codes_of(random, bits, signed, shape):
    least = -(2 ** (bits - 1)) if signed else 0
    codes = random.integers(least, least + 2**bits, shape)
    codes.flat[:2] = least, least + 2**bits - 1
    return codes


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    ("bits", "packing"),
    [*product((4, 10, 12), ("big", "little")), (10, "gige"), (12, "gige")],
)
def test_convert_unpacks(lab, compute, random, bits, packing, signed):
    width = 1002 if signed and (bits != 10 or packing == "gige") else 1004
    samples = codes_of(random, bits, signed, (3, 5, width)).astype(np.int16)
    stage = unpacking(bits, packing, "int16", signed)
    assert_same(through(lab, compute, pack(samples, bits, packing), stage), samples)


@pytest.mark.parametrize(("bits", "packing"), list(product(range(1, 33), ("big", "little"))))
def test_convert_unpacks_every_depth(lab, compute, random, bits, packing):
    # An odd number of the shortest runs that end on a byte leaves frames and their ends unaligned.
    signed = (bits + (packing == "big")) % 2 == 1
    samples = codes_of(random, bits, signed, (5, 8 // math.gcd(bits, 8) * 1031))
    dtype = f"{'' if signed else 'u'}int{8 if bits <= 8 else 16 if bits <= 16 else 32}"
    stage = unpacking(bits, packing, dtype, signed)
    assert_same(through(lab, compute, pack(samples, bits, packing), stage), samples.astype(dtype))


@pytest.mark.parametrize(
    ("bits", "signed", "dtype"),
    [
        (32, False, "float32"),
        (32, False, "int32"),
        (31, True, "float32"),
        (29, True, "int64"),
        (27, True, "uint32"),
        (25, False, "int16"),
    ],
)
def test_wide_samples_are_rounded_and_clamped_like_others(
    lab, compute, random, bits, signed, dtype
):
    samples = codes_of(random, bits, signed, (3, 1048)) >> random.integers(0, bits, (3, 1048))
    stage = unpacking(bits, "little", dtype, signed)
    result = through(lab, compute, pack(samples, bits, "little"), stage)
    assert_same(result, reference.convert(samples, dtype))


@pytest.mark.parametrize(
    ("bits", "signed", "dtype", "width"),
    [
        (1, False, "int8", 1032),
        (2, False, "float32", 1028),
        (3, True, "float16", 1032),
        (4, False, "float32", 1028),
        (8, False, "float32", 1031),
    ],
)
def test_levels_give_each_code_its_value(lab, compute, random, bits, signed, dtype, width):
    levels = random.normal(0, 30, 2**bits).astype(np.float32)
    codes = codes_of(random, bits, signed, (3, width))
    stage = unpacking(bits, "little", dtype, signed) | {"levels": levels.tolist()}
    result = through(lab, compute, pack(codes, bits, "little"), stage)
    assert_same(result, reference.convert(levels[codes], dtype))


@pytest.mark.parametrize(("bits", "levels"), [(2, [-3, -1, 1, 3]), (12, None), (14, None)])
def test_unpacking_is_fused_with_a_calibration(lab, compute, random, bits, levels):
    codes = codes_of(random, bits, False, (7, 1028))
    dark = random.normal(0, 5, 1028).astype(np.float32)
    stages = [
        unpacking(bits, "big", "int16") | ({"levels": levels} if levels else {}),
        {"type": "flat_field", "flat": 2, **save(lab, dark=dark)},
    ]
    values = (np.array(levels)[codes] if levels else codes).astype(np.float32)
    assert_same(through(lab, compute, pack(codes, bits, "big"), *stages), (values - dark) / 2)


@pytest.mark.parametrize(("dtype", "shape"), [("uint16", SHAPES[0]), ("int32", SHAPES[1])])
def test_flat_field(lab, compute, random, dtype, shape):
    frames = sample(random, dtype, shape)
    dark, flat = random.normal(100, 5, shape[1:]), random.uniform(0.5, 2, shape[1:])
    mask = random.choice([0, 0, 0, 0, 1, -3], shape[1:])
    flat[5, 5], dark[6, 6], mask[5:7] = 0, np.inf, 0
    stage = {"type": "flat_field", **save(lab, dark=dark, flat=flat, mask=mask)}
    with np.errstate(all="ignore"):
        expected = (frames.astype("f4") - dark.astype("f4")) / flat.astype("f4")
    expected[np.isinf(expected) | (mask != 0)] = np.nan
    assert_same(through(lab, compute, frames, stage), expected)
    assert "2 constant(s)" in lab.processes[-1].err


def jungfrau_data(random, shape):
    raw = random.integers(0, 65536, shape, np.uint16)
    raw[1] &= 0x3FFF
    raw[0, 0, :4] = 0xFFFF, 0x4000, 0xC000, 0x3FFF
    planes = (4, *shape[1:])
    gain = random.uniform(0.9, 1.1, planes) * np.array([41, -1.439, -0.1145, 100])[:, None, None]
    mask = random.random(shape[1:]) < 0.02
    return raw, {"pedestal": random.uniform(2000, 15000, planes), "gain": gain, "mask": mask}


@pytest.mark.parametrize("shape", SHAPES)
def test_jungfrau_gives_kev(lab, compute, random, shape):
    raw, files = jungfrau_data(random, shape)
    result = through(lab, compute, raw, {"type": "jungfrau", **save(lab, **files)})
    assert_same(result, reference.jungfrau(raw, **files))


@pytest.mark.parametrize(("energy", "dtype"), [("12.4keV", None), ("12400 eV", "uint8")])
def test_jungfrau_counts_photons(lab, compute, random, energy, dtype):
    raw, files = jungfrau_data(random, SHAPES[0])
    stage = {"type": "jungfrau", "energy": energy, **save(lab, **files)}
    result = through(lab, compute, raw, stage | ({"dtype": dtype} if dtype else {}))
    photons = reference.jungfrau(raw, **(files | {"gain": files["gain"] * 12.4}))
    assert_same(result, reference.convert(np.maximum(photons, 0), dtype or "int32", mark=True))


@pytest.mark.parametrize(
    ("dtype", "shape", "start", "size"),
    [
        ("uint16", (40, 700), [3, 5], [30, 691]),
        ("uint8", (20, 30, 3), [19, 1], [1, 7]),
        ("uint8", (20, 30, 4), [0, 0, 1], [20, 30, 3]),
        ("float32", (4, 20, 32), [1, 4, 0], [2, 8, 32]),
        ("complex128", (3000,), [1], [2500]),
        ("int64", (3, 4, 5, 6, 7), [1, 0, 2, 3, 0], [2, 4, 1, 2, 6]),
    ],
)
def test_crop(lab, compute, random, dtype, shape, start, size):
    frames = random.integers(0, 250, (3, *shape)).astype(dtype)
    box = [slice(first, first + length) for first, length in zip(start, size, strict=True)]
    result = through(lab, compute, frames, {"type": "crop", "start": start, "shape": size})
    assert_same(result, frames[(slice(None), *box)])


@pytest.mark.parametrize(
    ("dtype", "shape", "size", "sums"),
    [
        ("uint16", (24, 64), [2, 2], "uint32"),
        ("uint16", (24, 64), [3, 8], "uint32"),
        ("int8", (24, 64), [4, 4], "int32"),
        ("uint8", (24, 16, 3), [2, 2], "uint32"),
        ("int16", (3, 10, 15), [1, 5, 3], "int32"),
        ("uint32", (24, 64), [8, 1], "uint64"),
        ("int32", (1001,), [7], "int64"),
        ("float16", (24, 64), [1, 4], "float32"),
        ("float32", (24, 63), [3, 3], "float32"),
        ("float64", (24, 64), [2, 2], "float64"),
    ],
)
def test_bin(lab, compute, random, dtype, shape, size, sums):
    frames = sample(random, dtype, (5, *shape))
    if dtype not in INTEGERS:
        frames = random.uniform(0, 1000, frames.shape).astype(dtype)
    result = through(lab, compute, frames, {"type": "bin", "size": size})
    expected = reference.binned(frames, size).astype(sums)
    if dtype in INTEGERS:
        assert_same(result, expected)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_a_bin_with_an_invalid_pixel_is_invalid(lab, compute, random):
    frames = random.integers(0, 1000, SHAPES[0], np.uint16)
    mask = random.random(frames.shape[1:]) < 0.05
    stages = [{"type": "flat_field", **save(lab, mask=mask)}, {"type": "convert", "dtype": "int16"}]
    result = through(lab, compute, frames, *stages, {"type": "bin", "size": [2, 2]})
    expected = reference.binned(np.where(mask, np.nan, frames), [2, 2])
    assert_same(result, reference.convert(expected, "int32", mark=True))


@pytest.mark.parametrize(
    ("dtype", "shape", "more", "tolerance"),
    [
        ("uint8", (32, 48, 3), {}, 1e-6),
        ("uint8", (31, 47, 3), {"dtype": "float16"}, 2**-11),
        ("uint16", (32, 48, 4), {"scale": 1 / 4095, "dtype": "bfloat16"}, 2**-8),
        ("float32", (32, 48, 6), {}, 1e-6),
        ("uint8", (32, 48), {}, 1e-6),
    ],
)
def test_normalize(lab, compute, random, dtype, shape, more, tolerance):
    frames = random.integers(0, 256, (3, *shape)).astype(dtype)
    images = frames.reshape(3, *shape[:2], -1)
    mean, std = random.uniform(0.2, 0.5, (2, images.shape[-1]))
    stage = {"type": "normalize", "mean": list(mean), "std": list(std), **more}
    scale = more.get("scale", 1 / 255 if dtype == "uint8" else 1)
    expected = ((images.astype(float) * scale - mean) / std).transpose(0, 3, 1, 2)
    result = through(lab, compute, frames, stage)
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=1e-6)


def test_normalize_keeps_its_precision_beside_a_large_mean(lab, compute, random):
    frames = random.integers(29980, 30020, (2, 16, 16, 3), np.uint16)
    result = through(lab, compute, frames, {"type": "normalize", "mean": 30000, "std": 7})
    np.testing.assert_allclose(result, (frames.transpose(0, 3, 1, 2) - 30000.0) / 7, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "shape", "threshold"),
    [
        ("uint8", (9000,), 200.5),
        ("int16", (9001,), -3),
        ("uint16", (70, 128), -1),
        ("int32", (70, 128), 2**24 + 1),
        ("uint64", (9001,), 2**40),
        ("float16", (70, 128), 0.5),
        ("float32", (9001,), 0.1),
        ("float64", (70, 128), 0.1),
    ],
)
def test_veto_and_sparsify(lab, compute, random, dtype, shape, threshold):
    frames = sample(random, dtype, (7, *shape))
    frames[:, -1] = max(threshold, 0)  # Not above itself.
    above = frames.astype(object if dtype in INTEGERS else dtype) > threshold
    counts = above.reshape(7, -1).sum(axis=1)
    least = int(np.median(counts))
    veto = {"type": "veto", "threshold": threshold, "min_pixels": least}
    capture, sections = reference.capture_of(frames)
    _, report, kept = lab.replay(capture, sections, stages=[veto], compute=compute)
    assert_same(kept, frames[counts >= least])
    assert report["frames"]["vetoed"] == (counts < least).sum()

    sparse = through(lab, compute, frames, veto, {"type": "sparsify", "threshold": threshold})
    assert_same(sparse, np.where(above, frames, 0)[counts >= least])


def test_invalid_values_are_above_no_threshold(lab, compute):
    raw = np.full((3, 8, 16), 3000, np.uint16)
    raw[0, :4], raw[1, 0, :5], raw[2, 0, :4] = 0xFFFF, 3410, 3410
    calibrate = {"type": "jungfrau", "pedestal": [3000, 0, 0], "gain": [41, -1, -1]}
    for more in ({}, {"energy": 1, "dtype": "uint16"}):
        veto = {"type": "veto", "threshold": 5, "min_pixels": 5}
        _, frames, report = delivered(lab, compute, raw, calibrate | more, veto)
        assert [frame["id"] for frame in frames] == [1]
        assert report["frames"]["vetoed"] == 2


@pytest.mark.parametrize(
    ("dtype", "shape", "keys"),
    [
        ("int16", (8192, 2), {"size": 256}),
        ("complex64", (2, 3000), {"size": 375, "window": "hamming", "average": 2}),
        ("complex128", (1021,), {"window": "rectangular"}),
        ("int8", (3, 4096), {"size": 512, "overlap": 256, "window": "blackman"}),
        ("float32", (12600,), {"size": 63, "average": 1}),
        ("uint16", (16384,), {"size": 16}),
    ],
)
def test_spectrum(lab, compute, random, dtype, shape, keys):
    frames = random.uniform(0 if dtype[0] == "u" else -100, 100, (3, *shape)).astype(dtype)
    if dtype.startswith("complex"):
        frames += 1j * random.uniform(-100, 100, frames.shape)
    samples = frames[..., 0] + 1j * frames[..., 1] if shape[-1] == 2 else frames
    expected = reference.spectrum(samples, **({"size": samples.shape[-1]} | keys))
    result = through(lab, compute, frames, {"type": "spectrum", **keys})
    assert (result.dtype, result.shape) == (np.float32, expected.shape)
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-6 * expected.max())


@pytest.mark.parametrize("seed", range(6))
def test_fused_stages_round_as_they_would_one_by_one(lab, compute, seed):
    random = np.random.default_rng(seed)
    expected = frames = random.integers(0, 4096, SHAPES[seed % 2], np.uint16)
    stages = []
    for _ in range(5):
        dtype = str(random.choice(["uint8", "int16", "int32", "uint64", "float16", "float32"]))
        scale, offset = random.uniform(0.3, 1.5), random.uniform(-30, 30)
        stages.append({"type": "convert", "dtype": dtype, "invalid": "zero"})
        if dtype not in INTEGERS:
            del stages[-1]["invalid"]
        stages.append({"type": "scale_offset", "scale": scale, "offset": offset})
        expected = reference.scale_offset(reference.convert(expected, dtype), scale, offset)
        if random.random() < 0.4:
            stages.append({"type": "flat_field", "dark": 7.5, "flat": 3})
            expected = (expected.astype("f4") - np.float32(7.5)) / np.float32(3)
    assert_same(through(lab, compute, frames, *stages), expected)


def test_a_plugin_sums_frames_across_batches_and_knows_their_losses(lab, random):
    frames = sample(random, "uint8", (11, 64, 256))
    path = str(BIN.parent / "lib/libslow_sum.so")
    plugin = {"type": "plugin", "path": path, "options": {"frames": 4}}
    to_float = {"type": "convert", "dtype": "float32"}
    got, metadata, report = delivered(
        lab, {"device": "cpu"}, frames, plugin, to_float, lose=[(5, 1)]
    )
    expected = np.add.reduceat(frames, [0, 4, 8], dtype="uint32").astype("float32")
    assert metadata[1]["missing"] == [[4 * PAYLOAD, 4 * PAYLOAD]]
    expected[1].reshape(-1)[PAYLOAD : 2 * PAYLOAD] = np.nan
    np.testing.assert_array_equal(got, expected)
    assert [(line["id"], line["fields"]["count"]) for line in metadata] == [(0, 4), (4, 4), (8, 3)]
    assert [line["complete"] for line in metadata] == [True, False, True]
    assert (report["frames"]["merged"], report["frames"]["published"]) == (8, 3)

"""`azimuthal` against geometry that is worked out here. tests/peers compares it with pyFAI."""

import json

import numpy as np
import pytest
from reference import assert_same, capture_of, delivered, save, through
from test_stage_losses import LOST, frames_and_losses, marked_in

PONI = {
    "poni_version": 2.1,
    "Detector": "Detector",
    "Detector_config": json.dumps({"pixel1": 1e-3, "pixel2": 1e-3, "orientation": 3}),
    "Distance": 0.05,
    "Poni1": 0.002137,
    "Poni2": 0.0303,
    "Rot1": 0,
    "Rot2": 0,
    "Rot3": 0,
    "Wavelength": 1e-10,
}
RINGS = {"unit": "r_mm", "radial_range": [0, 100], "method": "no", "correct_solid_angle": False}


def azimuthal(lab, bins=50, poni=None, **keys):
    lines = [f"{key}: {value}\n" for key, value in (PONI | (poni or {})).items()]
    (lab.folder / "detector.poni").write_text("# A remark: of no account\n" + "".join(lines))
    return {"type": "azimuthal", "poni": "detector.poni", "bins": bins, **keys}


def offsets(shape):
    """Of each pixel's centre from the beam, in mm."""
    rows, columns = np.indices(shape)
    return rows + 0.5 - 2.137, columns + 0.5 - 30.3


def ring_means(frames, empty=0.0):
    rings = (np.hypot(*offsets(frames.shape[1:])) / 2).astype(int)
    means = np.full((len(frames), 50), empty)
    for frame, mean in zip(frames.astype(float), means, strict=True):
        used = ~np.isnan(frame) & (rings < 50)
        counts = np.bincount(rings[used], minlength=50)
        np.divide(np.bincount(rings[used], frame[used], 50), counts, mean, where=counts > 0)
    return means


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("uint8", (33, 65)), ("int16", (70, 131)), ("uint32", (64, 128)), ("float64", (5, 7))],
)
def test_each_bin_is_the_mean_of_its_ring(lab, compute, dtype, shape):
    frames = np.random.default_rng(1).integers(1, 250, (7, *shape)).astype(dtype)
    result = through(lab, compute, frames, azimuthal(lab, **RINGS))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, ring_means(frames), rtol=1e-6)


def test_masked_invalid_and_dummy_pixels_are_left_out(lab, compute):
    random = np.random.default_rng(2)
    frames = random.choice([np.nan, np.inf, -9.5, 1, 2, 3, 4], (2, 40, 64)).astype(np.float32)
    mask = random.random((40, 64)) < 0.2
    keys = RINGS | save(lab, mask=mask) | {"dummy": -10, "delta_dummy": 1, "empty": "nan"}
    usable = np.where((frames > 0) & (frames < 9) & ~mask, frames, np.nan)
    result = through(lab, compute, frames, azimuthal(lab, **keys))
    np.testing.assert_allclose(result, ring_means(usable, np.nan), rtol=1e-6)


@pytest.mark.parametrize("dark", [None, 3])
def test_a_detectors_dummy_applies_only_to_raw_values(lab, dark):
    frames = np.random.default_rng(2).integers(-2, 9, (1, 40, 64), np.int32)
    first = {"type": "flat_field", "dark": dark} if dark else {"type": "flip", "axis": 0}
    stages = [first, azimuthal(lab, poni={"Detector": "Pilatus100k"}, **RINGS)]
    relay, _, result = lab.replay(*capture_of(frames), stages=stages)
    seen = frames - dark if dark else np.where(frames < 0, np.nan, frames)[:, ::-1]
    np.testing.assert_allclose(result, ring_means(seen), atol=1e-5)
    assert ("are not left out" in relay.err) == bool(dark)


@pytest.mark.parametrize("factor", [0, 0.95, -1])
def test_the_corrections_make_even_scattering_flat(lab, compute, factor):
    y, x = offsets((70, 100))
    two_theta, azimuth = np.arctan2(np.hypot(x, y), 50), np.arctan2(y, x)
    polarised = 1 + np.cos(two_theta) ** 2 - factor * np.cos(2 * azimuth) * np.sin(two_theta) ** 2
    image = 1000 * np.cos(two_theta) ** 3 * polarised / 2
    stage = azimuthal(lab, 300, polarization_factor=factor)
    np.testing.assert_allclose(through(lab, compute, image[None].astype("f4"), stage), 1000, 1e-6)


def test_a_ring_on_a_tilted_detector_is_at_its_q(lab, compute):
    y, x = offsets((100, 100))
    along_beam = 50 * np.cos(0.3) - x * np.sin(0.3)
    two_theta = np.arccos(along_beam / np.sqrt(x**2 + y**2 + 50**2))
    image = np.exp(-((40 * np.pi * np.sin(two_theta / 2) - 30.25) ** 2))
    stage = azimuthal(lab, 100, {"Rot1": 0.3}, radial_range=[0, 50])
    assert through(lab, compute, image[None].astype("f4"), stage).argmax() == 60


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_lost_pixels_are_left_out_and_the_frame_stays_incomplete(lab, compute, dtype):
    frames, holed = frames_and_losses((40, 64), dtype)
    result, metadata, _ = delivered(lab, compute, frames, azimuthal(lab, **RINGS), lose=LOST)
    expected = np.where(ring_means(frames) > 0, ring_means(holed, np.nan), 0)
    np.testing.assert_allclose(result, expected, rtol=1e-6)
    assert [bool(line.get("missing")) for line in metadata] == [False, True, False, False, True]
    assert_same(marked_in(metadata, result.shape, 4), np.isnan(expected))


def test_a_ring_that_was_lost_whole_is_missing(lab, compute):
    frames = np.full((2, 40, 64), 9, np.uint8)
    result, metadata, _ = delivered(lab, compute, frames, azimuthal(lab, **RINGS), lose=[(0, 0)])
    assert metadata[0]["missing"] == [[0, 4]]
    assert_same(result[:, :3], np.array([[np.nan, 9, 9], [9, 9, 9]], np.float32))


@pytest.mark.parametrize(
    ("poni", "keys", "words"),
    [
        ({"Wavelength": "None"}, {}, "q needs a `Wavelength`"),
        ({"Wavelength": 1.54}, {}, "is in metres"),
        ({"Distance": "far"}, {}, "must be a number"),
        ({"Rot2": ""}, {}, "`rot2` is missing"),
        ({"Detector": "Aarhus"}, {}, "write `Detector: Detector`"),
        ({"Detector": "Pilatus1M"}, {}, "put a `remap` before this stage"),
        ({"Detector_config": "[1]"}, {}, "not as pyFAI writes it"),
        ({"Detector_config": "{}"}, {}, "needs `pixel1` and `pixel2`"),
        ({"Detector_config": '{"splineFile": "a.spline"}'}, {}, "distortion"),
        ({"Detector_config": '{"pixel1": 1, "pixel2": 1, "max_shape": [9, 9]}'}, {}, "of [9, 9]"),
        ({"poni_version": 3, "Parallax": True}, {}, "parallax"),
        ({"poni_version": 4}, {}, "versions up to 3"),
        ({}, {"bins": 65536}, "to 65535"),
        ({}, {"mask": 1}, "every pixel is masked"),
        ({}, {"radial_range": [900, 901]}, "no pixel falls into the bins"),
        ({}, {"radial_range": [2, 1]}, "it must rise"),
        ({}, {"azimuth_range": [0, 270]}, "from -180 to 180"),
        ({}, {"polarization_factor": 2}, "from -1"),
        ({}, {"poni": "absent.poni"}, "cannot read"),
    ],
)
def test_what_pyfai_would_compute_otherwise_is_refused(lab, poni, keys, words):
    capture = capture_of(np.zeros((1, 200, 8), np.uint8))
    assert words in lab.replay(*capture, stages=[azimuthal(lab, 9, poni) | keys], status=2)[0].err

"""`azimuthal` gives what pyFAI's integrate1d gives, from files that pyFAI has written."""

import numpy as np
import pytest
from pyFAI import detectors, load
from pyFAI.integrator.azimuthal import AzimuthalIntegrator
from reference import save


def calibrate(lab, detector, shape):
    middle = 0.4 * shape[0] * detector.pixel1, 0.55 * shape[1] * detector.pixel2
    distance = shape[1] * detector.pixel2
    AzimuthalIntegrator(
        distance, *middle, 0.05, -0.11, 0.3, detector=detector, wavelength=1e-10
    ).save(str(lab.folder / "detector.poni"))
    return load(str(lab.folder / "detector.poni"))


def powder(geometry, shape):
    """Photon counts of sharp rings over a background that differs around them."""
    q = geometry.center_array(shape, "q_nm^-1")
    rings = sum(2000 * np.exp(-(((q - at) / 0.08) ** 2)) for at in (7, 15.1, 21.4, 30.2))
    background = 50 + 40 * np.cos(geometry.center_array(shape, "chi_rad") - 1)
    return np.random.default_rng(1).poisson(rings + background).astype(np.int32)


def profile(lab, compute, image, bins, status=0, **keys):
    np.save(lab.folder / "image.npy", image[None])
    stage = {"type": "azimuthal", "poni": "detector.poni", "bins": bins, **keys}
    source = {"type": "recording", "path": "image.npy"}
    relay = lab.relay(source=source, compute=compute, stages=[stage], options=["--save=out.npy"])
    relay.finish(status)
    return np.load(lab.folder / "out.npy")[0] if status == 0 else relay.err


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"polarization_factor": 0.99, "mask": True},
        {"unit": "2th_deg", "correct_solid_angle": False},
        {"unit": "q_A^-1", "radial_range": [0.5, 2.9], "polarization_factor": -0.5},
        {"unit": "2th_rad", "azimuth_range": [-30, 100], "mask": True},
        {"unit": "r_mm", "method": "no"},
        {"method": "no", "radial_range": [5, 25], "azimuth_range": [10, 80]},
        {"dummy": 60, "delta_dummy": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize("orientation", [1, 2, 3, 4])
def test_options(lab, compute, keys, orientation):
    shape = (515, 700)
    detector = detectors.Detector(75e-6, 80e-6, max_shape=shape, orientation=orientation)
    geometry = calibrate(lab, detector, shape)
    image = powder(geometry, shape)
    theirs = {key: value for key, value in keys.items() if key != "correct_solid_angle"}
    theirs["correctSolidAngle"] = keys.get("correct_solid_angle", True)
    theirs["method"] = (keys.get("method", "bbox"), "csr", "cython")
    if "mask" in keys:
        theirs["mask"] = np.random.default_rng(2).random(shape) < 0.05
        theirs["mask"][190:230, :400] = True
        keys = keys | save(lab, mask=theirs["mask"])
    expected = geometry.integrate1d(image, 1000, **theirs).intensity
    np.testing.assert_allclose(profile(lab, compute, image, 1000, **keys), expected, rtol=1e-4)


KNOWN = (
    "Eiger1M Eiger2_250k Eiger2_1M Eiger2CdTe_1MW Pilatus300k PilatusCdTe1M Pilatus4_1M "
    "Pilatus4_CdTe_260k Maxipix2x2 Maxipix5x1 Jungfrau Jungfrau1M Jungfrau4M ADSC_Q4 HF_262k "
    "Basler Perkin Apex2 Titan RayonixLx170"
)


@pytest.mark.parametrize("dtype", ["int32", "uint16"])
@pytest.mark.parametrize("name", KNOWN.split())
def test_a_named_detector_has_its_gaps_dummies_and_wide_pixels(lab, compute, name, dtype):
    detector = detectors.detector_factory(name)
    geometry = calibrate(lab, detector, detector.shape)
    image = powder(geometry, detector.shape)
    image[::7, ::5] = -1
    image = image.astype(dtype) if detector.dummy else abs(image).astype(dtype)
    expected = geometry.integrate1d(image, 500).intensity
    np.testing.assert_allclose(profile(lab, compute, image, 500), expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["Mar345", "Rayonix133", "Lambda250k", "ImXPadS70", "Jungfrau8M"])
def test_a_detector_with_other_masks_or_pixels_is_refused(lab, name):
    calibrate(lab, detectors.detector_factory(name), (9, 9))
    assert "are not known" in profile(lab, {"device": "cpu"}, np.zeros((9, 9), "u1"), 5, status=2)

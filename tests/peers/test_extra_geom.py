"""`remap` assembles the image that EXtra-geom does, from geometry files that it has written."""

import extra_geom
import numpy as np
import pytest
from reference import assert_same

DETECTORS = {
    "jungfrau": lambda: extra_geom.JUNGFRAUGeometry.from_module_positions(
        offsets=[(0, 20), (-1100.3, 31), (12, -560.8)], orientations=[(1, 1), (-1, -1), (1, -1)]
    ),
    "agipd": lambda: extra_geom.AGIPD_1MGeometry.from_quad_positions(
        [(-525, 625), (-550, -10), (520, -160), (542.2, 475)]
    ),
    "lpd": lambda: extra_geom.LPD_1MGeometry.from_quad_positions(
        [(11.4, 299), (-11.5, 8), (254.6, -16), (278.6, 275)]
    ),
    "epix100": lambda: extra_geom.Epix100Geometry.from_origin((0.2, 0.2), asic_gap=3),
}


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("name", DETECTORS)
def test_the_image_is_the_same(lab, compute, name, stacked):
    made = DETECTORS[name]()
    dims = {"dims": ("frame", "ss", "fs")} if stacked else {}
    path = lab.folder / "detector.geom"
    made.write_crystfel_geom(path, adu_per_ev=1, clen=0.1, photon_energy=9000, **dims)
    shape = made.expected_data_shape
    frames = np.arange(2 * np.prod(shape), dtype=np.float32).reshape(2, *shape)
    np.save(lab.folder / "in.npy", frames.reshape(2, -1, shape[-1]) if stacked else frames)
    lab.relay(
        source={"type": "recording", "path": "in.npy"},
        compute=compute,
        stages=[{"type": "remap", "geometry": path.name}],
        options=["--save=out.npy"],
    ).finish()
    expected, _ = type(made).from_crystfel_geom(str(path)).position_modules(frames)
    assert_same(np.load(lab.folder / "out.npy"), expected)

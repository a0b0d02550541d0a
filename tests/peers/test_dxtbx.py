"""`nexus: NXmx`, imported by dxtbx, which is how DIALS gets an experiment from a file."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from harness import ROOT
from test_data_files import COMPRESS, start_saving

IMPORT = """
import json, sys
from dxtbx.model.experiment_list import ExperimentListFactory

experiment = ExperimentListFactory.from_filenames([sys.argv[1]])[0]
(panel,), images = experiment.detector, experiment.imageset
indices = range(len(images))
found = {
    "wavelength": experiment.beam.get_wavelength(),
    "distance": panel.get_distance(),
    "centre": panel.get_beam_centre_px(experiment.beam.get_s0()),
    "pixel": panel.get_pixel_size(),
    "oscillation": experiment.scan.get_oscillation(),
    "frames": [images.get_raw_data(i)[0].as_numpy_array().tolist() for i in indices],
    "valid": images.get_mask(0)[0].as_numpy_array().tolist(),
}
print(json.dumps(found))
"""
METADATA = {
    "instrument": "MX2",
    "sample": "lysozyme",
    "distance": "150 mm",
    "beam_center": [20, 10.5],
    "sensor_material": "Si",
    "sensor_thickness": "320um",
    "rotation_axis": [-1, 0, 0],
    "omega_start": 10,
    "omega_increment": 0.25,
}


@pytest.fixture(scope="module")
def dxtbx_python():
    prefix = ROOT / "build/dxtbx"
    if not prefix.exists():
        if not shutil.which("micromamba"):
            pytest.skip("it needs micromamba")
        channel = ["--override-channels", "--channel=conda-forge"]
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, "dxtbx"]
        subprocess.run(create, check=True, timeout=1200)
    return prefix / "bin/python"


@pytest.mark.parametrize("dtype", ["int16", "int32", "uint16", "uint32"])
@pytest.mark.parametrize("more", [{}, {"frames_per_file": 2}], ids=["one file", "data files"])
def test_a_rotation_is_imported(lab, dxtbx_python, more, dtype):
    photons = np.random.default_rng(1).integers(0, 9, (5, 32, 48))
    mask = np.zeros((32, 48), "uint8")
    mask[3, 4] = mask[20:22, 7:30] = 1
    np.save(lab.folder / "mask.npy", mask)
    constants = {"pedestal": [1000] * 3, "gain": [40, -1.5, -0.1], "mask": "mask.npy"}
    stages = [{"type": "jungfrau", **constants, "energy": "12.4keV", "dtype": dtype}, *COMPRESS]
    raw = (1000 + 496 * photons).astype("uint16")
    options = {"nexus": "NXmx", "metadata": METADATA, **more}
    start_saving(lab, raw, "scan.nxs", stages=stages, record=options).finish()

    command = [dxtbx_python, "-c", IMPORT, lab.folder / "scan.nxs"]
    found = json.loads(subprocess.check_output(command, env={}, timeout=300))
    assert found["wavelength"] == pytest.approx(0.99987, abs=1e-5)
    assert found["distance"] == pytest.approx(150)
    assert found["centre"] == pytest.approx([20, 10.5])
    assert found["pixel"] == pytest.approx([0.075, 0.075])
    assert found["oscillation"] == pytest.approx([10, 0.25])
    assert np.array_equal(found["valid"], mask == 0)
    assert np.array_equal(np.array(found["frames"])[:, mask == 0], photons[:, mask == 0])

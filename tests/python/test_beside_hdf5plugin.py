"""A relay inside Python may share its HDF5 library, and so the table of filters, with h5py."""

import numpy as np
import pytest

h5py = pytest.importorskip("h5py")
hdf5plugin = pytest.importorskip("hdf5plugin")

PROGRAM = """
import h5py, headrace, numpy as np

def relay(name):
    pipeline = {
        "source": {"type": "generator", "frames": 1},
        "frame": {"shape": [256, 256], "dtype": "uint16"},
        "layout": {"preset": "dqri"},
        "test_pattern": {"signal": {"type": "file", "path": "frame.h5"}},
        "stages": [{"type": "compress"}],
        "compute": {"device": "cpu"},
    }
    headrace.run(pipeline, save=name)

relay("before.h5")
assert not h5py.h5z.filter_avail(32008)
import hdf5plugin
relay("after.h5")
with h5py.File("zstd.h5", "w") as file:
    file.create_dataset("a", data=np.zeros(9999), **hdf5plugin.Bitshuffle(cname="zstd"))
    assert file["a"].id.get_storage_size() < 9999
"""


def test_bitshuffle_is_read_before_and_after_hdf5plugin_is_imported(lab):
    frame = np.random.default_rng(0).integers(0, 99, (256, 256), np.uint16)
    with h5py.File(lab.folder / "frame.h5", "w") as file:
        file.create_dataset("frame", data=frame, **hdf5plugin.Bitshuffle())
    lab.python("-c", PROGRAM, env={"HDF5_PLUGIN_PRELOAD": "::"}).finish()
    for name in "before.h5", "after.h5":
        with h5py.File(lab.folder / name) as file:
            assert np.array_equal(file["entry/data/data"], [frame])

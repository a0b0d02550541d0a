"""HDF5 arrays whose values lie in other files: virtual datasets, links and external storage."""

import os

import h5py
import numpy as np
import pytest
from reference import capture_of

FRAMES = np.full((1, 6, 10), 100, np.uint16)
DARK = np.arange(1, 61, dtype="f4").reshape(6, 10)
UNLIMITED = h5py.h5s.UNLIMITED


@pytest.fixture
def folder(lab):
    """It is not the relay's working folder, so relative names must be found from their file."""
    (lab.folder / "calibration/deeper").mkdir(parents=True)
    return lab.folder / "calibration"


def store(path, **datasets):
    with h5py.File(path, "a") as file:
        file.update(datasets)


def virtual(path, *sources, name="dark", shape=DARK.shape, sliced=False):
    """Each source is a pair of a file and a dataset, and fills an equal share of the lines."""
    layout = h5py.VirtualLayout(shape, "f4")
    lines = shape[0] // len(sources)
    for index, source in enumerate(sources):
        taken = h5py.VirtualSource(*map(str, source), shape=(lines, shape[1]))
        layout[index * lines : (index + 1) * lines] = taken[:lines, :] if sliced else taken
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset(name, layout)


def run(lab, status):
    stages = [{"type": "flat_field", "dark": "calibration/dark.h5"}]
    return lab.replay(*capture_of(FRAMES), stages=stages, status=status)


def assert_read(lab):
    assert np.array_equal(run(lab, 0)[2], FRAMES - DARK)


def error(lab):
    return run(lab, 2)[0].err


@pytest.mark.parametrize("second", ["b.h5", "deeper/b.h5", "100%%.h5", "/moved/since/b.h5"])
def test_a_missing_source_is_named(lab, folder, second):
    named = second.replace("%%", "%")
    stored = folder / named.removeprefix("/moved/since/")
    store(folder / "a.h5", data=DARK[:3])
    store(stored, data=DARK[3:])
    virtual(folder / "dark.h5", ("a.h5", "data"), (second, "data"))
    assert_read(lab)
    stored.write_text("not HDF5")
    assert named in error(lab)
    stored.unlink()
    assert named in error(lab)


def test_a_source_is_found_through_hdf5s_own_variable(lab, folder, monkeypatch):
    store(folder / "deeper/a.h5", data=DARK)
    virtual(folder / "dark.h5", ("a.h5", "data"))
    assert "HDF5_VDS_PREFIX" in error(lab)
    for prefix in f"/nowhere:{folder / 'deeper'}", "${ORIGIN}/deeper":
        monkeypatch.setenv("HDF5_VDS_PREFIX", prefix)
        assert_read(lab)


@pytest.mark.parametrize("sliced", [False, True])
def test_a_source_dataset_must_exist_and_be_large_enough(lab, folder, sliced):
    store(folder / "a.h5", other=DARK)
    virtual(folder / "dark.h5", ("a.h5", "data"), sliced=sliced)
    assert "a.h5:data does not exist" in error(lab)
    store(folder / "a.h5", data=DARK[:5])
    assert "a.h5:data is smaller" in error(lab)


def test_sources_of_sources_are_followed(lab, folder):
    store(folder / "deeper/leaf.h5", data=DARK)
    virtual(folder / "deeper/middle.h5", ("leaf.h5", "data"), name="data")
    virtual(folder / "dark.h5", ("deeper/middle.h5", "data"), name="inner")
    virtual(folder / "dark.h5", (".", "inner"))
    assert_read(lab)
    (folder / "deeper/leaf.h5").unlink()
    assert "leaf.h5 is missing" in error(lab)
    virtual(folder / "deeper/leaf.h5", ("middle.h5", "data"), name="data")
    assert "form a loop" in error(lab)


def test_a_series_of_sources_needs_its_first(lab, folder):
    space = h5py.h5s.create_simple((0, 10), (h5py.h5s.UNLIMITED, 10))
    space.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (3, 1), (3, 10))
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_virtual(space, b"part%b.h5", b"data", h5py.h5s.create_simple((3, 10)))
    with h5py.File(folder / "dark.h5", "w") as file:
        h5py.h5d.create(file.id, b"dark", h5py.h5t.NATIVE_FLOAT, space, dcpl=properties)
    assert "part0.h5" in error(lab)
    store(folder / "part0.h5", data=DARK[:3])
    store(folder / "part1.h5", data=DARK[3:])
    assert_read(lab)


def interleave(path, sources, lines, taken):
    """The sources take turns, without end, to fill that many lines."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    space = h5py.h5s.create_simple((0, 10), (UNLIMITED, 10))
    for index, source in enumerate(sources):
        stride = lines * len(sources)
        space.select_hyperslab((index * lines, 0), (UNLIMITED, 1), (stride, 1), (lines, 10))
        properties.set_virtual(space, source.encode(), b"data", taken)
    with h5py.File(path, "w") as file:
        h5py.h5d.create(file.id, b"dark", h5py.h5t.NATIVE_FLOAT, space, dcpl=properties)


@pytest.mark.parametrize(("lines", "lost"), [(1, "x1"), (1, "x2"), (1, "y1"), (2, "y0")])
def test_interleaved_series_need_every_source(lab, folder, lines, lost):
    taken = h5py.h5s.create_simple((lines, 10))
    interleave(folder / "dark.h5", ["x%b.h5", "y%b.h5"], lines, taken)
    for index, block in enumerate(DARK.reshape(-1, lines, 10)):
        store(folder / f"{'xy'[index % 2]}{index // 2}.h5", data=block)
    assert_read(lab)
    (folder / f"{lost}.h5").unlink()
    assert f"{lost}.h5 is missing" in error(lab)
    store(folder / f"{lost}.h5", data=DARK[:lines, :9])
    assert f"{lost}.h5:data is smaller" in error(lab)


@pytest.mark.parametrize("lines", [1, 2, 4])
@pytest.mark.parametrize(("count", "block"), [(UNLIMITED, 1), (1, UNLIMITED)])
def test_unlimited_sources_must_keep_up_with_each_other(lab, folder, lines, count, block):
    taken = h5py.h5s.create_simple((0, 10), (UNLIMITED, 10))
    taken.select_hyperslab((0, 0), (count, 1), (1, 1), (block, 10))
    interleave(folder / "dark.h5", ["a.h5", "b.h5"], lines, taken)
    in_a = np.arange(6) // lines % 2 == 0
    store(folder / "a.h5", data=DARK[in_a])
    store(folder / "b.h5", data=DARK[~in_a])
    assert_read(lab)
    name, rows = ("b.h5", ~in_a) if in_a[-1] else ("a.h5", in_a)
    (folder / name).unlink()
    store(folder / name, data=DARK[rows][:-1])
    assert f"{name}:data is smaller" in error(lab)


@pytest.mark.parametrize(
    "links",
    [
        {"dark": h5py.ExternalLink("a.h5", "/data")},
        {"dark": h5py.SoftLink("/entry/data"), "entry": h5py.ExternalLink("a.h5", "/")},
    ],
)
def test_a_broken_link_is_not_replaced_by_another_dataset(lab, folder, links):
    store(folder / "dark.h5", errors=DARK + 1, **links)
    assert "link to a.h5" in error(lab)
    store(folder / "a.h5", data=DARK)
    assert_read(lab)


def test_a_source_behind_a_broken_link_is_named(lab, folder):
    store(folder / "dark.h5", link=h5py.ExternalLink("a.h5", "/data"))
    assert "link to a.h5" in error(lab)
    virtual(folder / "dark.h5", (".", "link"))
    assert "link to a.h5" in error(lab)
    store(folder / "a.h5", data=DARK)
    assert_read(lab)


def test_external_storage_must_be_there_and_whole(lab, folder):
    raw = folder / "dark.raw"
    raw.touch()
    with h5py.File(folder / "dark.h5", "w") as file:
        file.create_dataset("dark", data=DARK, external=[(str(raw), 16, h5py.h5f.UNLIMITED)])
    assert_read(lab)
    os.truncate(raw, 16 + DARK.nbytes - 1)
    assert "dark.raw, which has 255 bytes instead of 256" in error(lab)
    raw.unlink()
    assert "dark.raw, which cannot be read" in error(lab)

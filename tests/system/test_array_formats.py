"""Calibration and masks from TIFF, EDF, and HDF5 with bitshuffle."""

from pathlib import Path

import h5py
import image_files as files
import numpy as np
import pytest
import reference
from harness import ROOT, UDP
from image_files import edf, edf_header, tiff
from reference import INTEGERS, LAYOUT, assert_same, sample, through

CPU = {"device": "cpu"}
SHAPE = (21, 37)
RANDOM = np.random.default_rng(8)
DARK = RANDOM.integers(0, 4000, SHAPE, np.uint16)
PLANES = RANDOM.uniform(1, 3000, (3, *SHAPE)).astype("f4")
WORDS = RANDOM.integers(0, 0x10000, (2, *SHAPE), np.uint16)


@pytest.fixture(autouse=True)
def no_plugins(monkeypatch):
    monkeypatch.setenv("HDF5_PLUGIN_PATH", "")
    monkeypatch.setenv("HDF5_PLUGIN_PRELOAD", "::")


@pytest.fixture
def plugin():
    return pytest.importorskip("hdf5plugin")


def playing(name, shape, dtype):
    """A generator plays a file's values as they are, so their type and every bit can be checked."""
    return {
        "source": {"type": "generator", "frames": 1},
        "test_pattern": {"signal": {"type": "file", "path": name}},
        "frame": {"shape": shape, "dtype": np.dtype(dtype).name},
        "layout": LAYOUT,
    }


def assert_holds(lab, name, values, content=None):
    if content is not None:
        (lab.folder / name).write_bytes(content)
    options = ["--save=out.npy", "--force", "--quiet"]
    relay = lab.relay(playing(name, values.shape, values.dtype), options=options)
    relay.finish()
    assert relay.err == ""
    assert np.load(lab.folder / "out.npy")[0].tobytes() == values.tobytes()


def refusal(lab, name, content=None, shape=SHAPE):
    if content is not None:
        (lab.folder / name).write_bytes(content)
    frame = {"shape": shape, "dtype": "uint16"}
    stages = [{"type": "flat_field", "dark": name}]
    run = lab.relay(source=UDP, frame=frame, layout=LAYOUT, stages=stages, options=["--check"])
    run.finish(2)
    assert run.err.count("\n") == 1 and name in run.err
    return run.err


@pytest.mark.parametrize("dtype", [*INTEGERS, "float16", "float32", "float64"])
def test_every_type_in_both_byte_orders(lab, dtype):
    values = sample(RANDOM, dtype, SHAPE)
    for order in "<>":
        assert_holds(lab, "a.tif", values, tiff([values], order))
        if dtype != "float16":
            assert_holds(lab, "a.edf", values, edf(values, order))


@pytest.mark.parametrize(
    "options",
    [
        {"rows": 1},
        {"rows": 2**32 - 1},
        {"tile": 16},
        {"tile": 64, "order": ">"},
        {"big": True},
        {"big": True, "order": ">", "tile": 16, "deflate": True},
        {"tags": {0: {65000: 1, files.PHOTOMETRIC: 0}}},
    ],
    ids=str,
)
def test_tiff_pages_are_planes_however_they_are_stored(lab, options):
    assert_holds(lab, "a.TIFF", PLANES, tiff(PLANES, **options))


@pytest.mark.parametrize("bits", [1, 4, 12])
def test_packed_tiff_samples(lab, bits):
    values = (DARK % (1 << bits)).astype("u1" if bits <= 8 else "u2")
    for tile in 0, 16:
        assert_holds(lab, "a.tif", values, tiff([values], bits=bits, tile=tile))


def test_a_thumbnail_is_not_a_plane(lab):
    thumbnail = {0: {files.SUBFILE: 1, files.PHOTOMETRIC: 5}}
    assert_holds(lab, "a.tif", DARK, tiff([DARK[:4, :4], DARK], tags=thumbnail))


def test_edf_frames_are_planes_however_their_headers_are_written(lab):
    assert_holds(lab, "a.edf", PLANES, b"".join(map(edf, PLANES, "<><")) + b"\n")
    assert_holds(lab, "a.edf", PLANES, edf(PLANES))
    odd = {"DataType": None, "DATATYPE": "FLOAT", "Size": None, "Title": "a{b}=c " * 200}
    assert_holds(lab, "a.edf", PLANES[0], b"\n" + edf(PLANES[0], newline="\r\n", **odd))
    padded = [edf(plane, Size=4096, Compression="None").ljust(4608, b"x") for plane in PLANES]
    assert_holds(lab, "a.edf", PLANES, b"".join(padded))
    general = edf_header({"EDF_DataFormatVersion": "2.40", "ByteOrder": "HighByteFirst"})
    assert_holds(lab, "a.edf", DARK, general + edf(DARK, ">", ByteOrder=None))


def test_jungfrau_reads_all_three_formats(lab, plugin):
    mask = (DARK % 5 == 0).astype("u1")
    (lab.folder / "gain.edf").write_bytes(b"".join(map(edf, PLANES[::-1])))
    (lab.folder / "mask.tif").write_bytes(tiff([mask], bits=1))
    with h5py.File(lab.folder / "pedestal.h5", "w") as file:
        file.create_dataset("gains", data=PLANES, **plugin.Bitshuffle())
    stage = {"type": "jungfrau", "pedestal": "pedestal.h5", "gain": "gain.edf", "mask": "mask.tif"}
    expected = reference.jungfrau(WORDS, PLANES, PLANES[::-1], mask)
    assert_same(through(lab, CPU, WORDS, stage), expected)


@pytest.mark.parametrize("start", [b"II*\0", b"{\n  "])
def test_raw_values_may_begin_as_an_image_file_does(lab, start):
    content = start + DARK.tobytes()[4:]
    (lab.folder / "dark.bin").write_bytes(content)
    stage = {"type": "flat_field", "dark": {"path": "dark.bin", "dtype": "uint16"}}
    dark = np.frombuffer(content, "u2").reshape(SHAPE)
    assert_same(through(lab, CPU, WORDS, stage), WORDS.astype("f4") - dark)


def changed(**more):
    return tiff([DARK], tags={0: {getattr(files, tag): value for tag, value in more.items()}})


def scrambled(content, at):
    return content[:at] + bytes(range(40)) + content[at + 40 :]


BAD_TIFFS = {
    "empty": (b"", "not a TIFF file"),
    "another format": (edf(DARK), "not a TIFF file"),
    "cut": (tiff([DARK])[:900], "damaged"),
    "cut in a later page": (tiff([DARK, DARK])[:-60], "damaged"),
    "strips outside": (tiff([DARK], tags={0: {273: [1 << 30] * 6}}), "damaged"),
    "bad deflate": (scrambled(tiff([DARK], deflate=True), 30), "damaged"),
    "rgb": (changed(SAMPLES=3, PHOTOMETRIC=2), "colour image"),
    "alpha": (changed(SAMPLES=2), "several samples"),
    "complex": (tiff([DARK.astype("c8")]), "is complex"),
    "24 bits": (changed(BITS=24), "samples of 24 bits"),
    "unknown codec": (changed(COMPRESSION=12345), "compression 12345, which the libtiff"),
    "two shapes": (tiff([DARK, DARK.T]), "[37, 21] 16-bit uint16 after one of [21, 37]"),
    "only a thumbnail": (changed(SUBFILE=1), "only thumbnails"),
    "huge": (changed(WIDTH=1 << 30, LENGTH=1 << 20, ROWS_PER_STRIP=1 << 20), "4 GiB at most"),
    "huge tiles": (
        tiff([DARK], tile=64, deflate=True, tags={0: {322: 1 << 15, 323: 1 << 15}}),
        "to 256 MiB",
    ),
    "turned": (tiff([DARK.T]), "is [37, 21], but the frames here need [21, 37]"),
}
BAD_EDFS = {
    "empty": (b"", "has no frames"),
    "another format": (tiff([DARK]), "not an EDF file"),
    "cut": (edf(DARK)[:-1], "cut short"),
    "cut header": (edf(DARK)[:100], "cut short in the header"),
    "endless header": (b"{" + b" " * (2 << 20), "more than 1 MiB"),
    "more behind": (edf(DARK) + b"more", "no header begins at byte 2066"),
    "two types": (edf(DARK) + edf(PLANES[0]), "[21, 37] float32 after one of [21, 37] uint16"),
    "no type": (edf(DARK, DataType=None), "without `DataType`"),
    "no order": (edf(DARK, ByteOrder=None), "without `ByteOrder`"),
    "no shape": (edf(DARK, Dim_1=None), "without `Dim_1`"),
    "quadruple": (edf(DARK, DataType="QuadrupleValue"), "save it as float64"),
    "longs of 64 bits": (edf(DARK.astype("i8"), DataType="SignedLong"), "int32 takes 3108"),
    "negative": (edf(DARK, Dim_1=-3), "not a count"),
    "huge": (edf(DARK, Dim_1=2**63, Dim_2=2**63), "4 GiB at most"),
    "compressed": (edf(DARK, Compression="Gzip"), "`Compression = Gzip`"),
    "elsewhere": (edf(DARK, EDF_BinaryFileName="b.raw"), "EDF_BinaryFileName"),
    "offset": (edf(DARK, DataValueOffset=100), "DataValueOffset"),
    "flipped": (edf(DARK, DataRasterConfiguration=3), "DataRasterConfiguration"),
}


@pytest.mark.parametrize("fault", BAD_TIFFS)
def test_a_bad_tiff_is_refused_in_one_line(lab, fault):
    content, cause = BAD_TIFFS[fault]
    assert cause in refusal(lab, "dark.tif", content)


@pytest.mark.parametrize("fault", BAD_EDFS)
def test_a_bad_edf_is_refused_in_one_line(lab, fault):
    content, cause = BAD_EDFS[fault]
    assert cause in refusal(lab, "dark.edf", content)


def test_tiff_pages_that_form_a_loop_are_refused(lab):
    content = tiff([DARK])
    assert "damaged" in refusal(lab, "dark.tif", content[:-4] + content[4:8])


@pytest.mark.parametrize("code", ["u1", "<i2", ">u2", "<u4", ">f4", "<f8"])
def test_bitshuffle_needs_no_plugin(lab, plugin, code):
    values = PLANES.astype("u2").astype(code)
    ways = {
        "whole": {"chunks": values.shape, **plugin.Bitshuffle()},
        "edges": {"chunks": (2, 5, 11), **plugin.Bitshuffle(nelems=16)},
        "shuffled": {"chunks": (1, 7, 37), "shuffle": True, **plugin.Bitshuffle()},
        "bare": {"chunks": (2, 21, 13), **plugin.Bitshuffle(nelems=64, cname="none")},
    }
    with h5py.File(lab.folder / "a.h5", "w", libver="latest" if ">" in code else None) as file:
        for name, way in ways.items():
            file.create_dataset(name, data=values, **way)
    for name in ways:
        assert_holds(lab, f"a.h5:/{name}", values.astype(values.dtype.name))


def test_bitshuffle_with_absent_and_unfiltered_chunks(lab, plugin):
    with h5py.File(lab.folder / "a.h5", "w") as file:
        storage = {"chunks": (1, *SHAPE), "maxshape": (None, *SHAPE), **plugin.Bitshuffle()}
        data = file.create_dataset("a", PLANES.shape, "f4", fillvalue=7, **storage)
        data[0] = PLANES[0]
        data.id.write_direct_chunk((2, 0, 0), PLANES[2].tobytes(), filter_mask=1)
    assert_holds(lab, "a.h5", np.stack([PLANES[0], np.full(SHAPE, 7, "f4"), PLANES[2]]))


def test_bitshuffle_behind_links_and_virtual_datasets(lab, plugin):
    with h5py.File(lab.folder / "parts.h5", "w") as file:
        file.create_dataset("all", data=PLANES, **plugin.Bitshuffle())
        file.create_dataset("one", data=PLANES[1], **plugin.Bitshuffle())
        file["plain"] = DARK
    layout = h5py.VirtualLayout((5, *SHAPE), "f4")
    layout[0] = h5py.VirtualSource("parts.h5", "all", PLANES.shape)[2]
    layout[1] = h5py.VirtualSource("parts.h5", "all", PLANES.shape)[0]
    layout[2] = h5py.VirtualSource("parts.h5", "one", SHAPE)
    layout[4] = h5py.VirtualSource("parts.h5", "plain", SHAPE)
    with h5py.File(lab.folder / "a.h5", "w") as file:
        file["linked"] = h5py.ExternalLink("parts.h5", "all")
        file.create_virtual_dataset("virtual", layout, fillvalue=-1)
    assert_holds(lab, "a.h5:/linked", PLANES)
    expected = np.stack([PLANES[2], PLANES[0], PLANES[1], np.full(SHAPE, -1), DARK])
    assert_holds(lab, "a.h5:/virtual", expected.astype("f4"))


def test_a_damaged_bitshuffle_chunk_is_refused(lab, plugin):
    with h5py.File(lab.folder / "dark.h5", "w") as file:
        data = file.create_dataset("dark", data=DARK, chunks=SHAPE, **plugin.Bitshuffle())
        data.id.write_direct_chunk((0, 0), data.id.read_direct_chunk((0, 0))[1][:-30])
    assert "cannot decompress" in refusal(lab, "dark.h5")


def test_other_filters_still_come_from_their_plugins(lab, plugin, monkeypatch):
    with h5py.File(lab.folder / "dark.h5", "w") as file:
        file.create_dataset("dark", data=DARK, **plugin.Bitshuffle(cname="zstd"))
    assert "set HDF5_PLUGIN_PATH" in refusal(lab, "dark.h5")
    if not Path(plugin.PLUGIN_PATH).is_relative_to(ROOT / ".env"):
        return  # The plugins of a wheel work only inside Python.
    monkeypatch.setenv("HDF5_PLUGIN_PATH", plugin.PLUGIN_PATH)
    monkeypatch.delenv("HDF5_PLUGIN_PRELOAD")
    assert_holds(lab, "dark.h5", DARK)


def test_reading_bitshuffle_leaves_a_compressed_recording_as_it_was(lab, plugin):
    with h5py.File(lab.folder / "dark.h5", "w") as file:
        file.create_dataset("dark", data=DARK, **plugin.Bitshuffle())
    capture, sections = reference.capture_of(WORDS)
    (lab.folder / "capture").write_bytes(capture)
    stages = [{"type": "flat_field", "dark": "dark.h5"}, {"type": "compress"}]
    source = {"type": "capture", "path": "capture"}
    lab.relay(sections, source=source, stages=stages, options=["--save=out.h5"]).finish()
    with h5py.File(lab.folder / "out.h5") as file:
        data = file["entry/data/data"]
        assert data.id.get_create_plist().get_filter(0)[2] == (0, 4, 4, 0, 2)
        assert_same(data[:], WORDS.astype("f4") - DARK)
    assert_holds(lab, "out.h5:/entry/data/data", WORDS.astype("f4") - DARK)

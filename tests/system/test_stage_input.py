"""The files that stages read, and chains that cannot work."""

import h5py
import numpy as np
import pytest
import reference
from harness import BIN, UDP
from reference import LAYOUT, assert_same, save, through

CPU = {"device": "cpu"}
FRAMES = np.random.default_rng(4).integers(0, 0x10000, (2, 6, 10), np.uint16)
DARK = np.arange(60).reshape(6, 10)
PLUGIN = {"type": "plugin", "path": str(BIN.parent / "lib/libcommon_mode.so")}
FLOAT = {"type": "convert", "dtype": "float32"}
BYTES = {"type": "convert", "dtype": "uint8"}


def assert_dark_is_read(lab, dark, values=DARK):
    result = through(lab, CPU, FRAMES, {"type": "flat_field", "dark": dark})
    assert_same(result, FRAMES.astype("f4") - values.astype("f4"))


def check(lab, *stages, shape=(6, 10), dtype="uint16", status=2, **sections):
    frame = {"shape": shape, "dtype": dtype}
    run = lab.relay(
        source=UDP, frame=frame, layout=LAYOUT, stages=stages, options=["--check"], **sections
    )
    run.finish(status)
    return run.err if status else run.out


@pytest.mark.parametrize("code", ["?", "i1", ">u2", "<i4", ">i8", "<u8", ">f2", ">f4", "<f8"])
def test_arrays_of_any_type_and_order_load_from_npy_and_hdf5(lab, code):
    values = DARK.astype(code)
    np.save(lab.folder / "dark.npy", np.asfortranarray(values) if ">" in code else values)
    assert_dark_is_read(lab, "dark.npy", values)
    with h5py.File(lab.folder / "dark.h5", "w") as file:
        file.create_dataset("entry/data", data=values, compression="gzip", shuffle=True)
    assert_dark_is_read(lab, "dark.h5", values)


def test_other_ways_to_name_an_array(lab):
    with (lab.folder / "new.npy").open("wb") as file:
        np.lib.format.write_array(file, DARK[None], version=(3, 0))
    assert_dark_is_read(lab, "new.npy")
    DARK.astype("f8").tofile(lab.folder / "dark.bin")
    assert_dark_is_read(lab, "dark.bin")
    (lab.folder / "dark.raw").write_bytes(b"head:" + DARK.astype(">u2").tobytes())
    raw = {"path": "dark.raw", "dtype": "uint16", "byte_order": "big", "offset": 5}
    assert_dark_is_read(lab, raw)
    with h5py.File(lab.folder / "two.nxs", "w", userblock_size=512) as file:
        file["a"], file["b/c"] = DARK + 1, DARK
    for name in (
        "two.nxs:/b/c",
        "two.nxs::/b/c",
        "two.nxs:b/c",
        {"path": "two.nxs", "dataset": "b/c"},
    ):
        assert_dark_is_read(lab, name)
    assert "has /a, /b/c; name one" in check(lab, {"type": "flat_field", "dark": "two.nxs"})


def test_jungfrau_files_as_users_have_them(lab):
    random = np.random.default_rng(5)
    pedestal, gain = random.uniform(1, 3000, (2, 6, 6, 10))
    mask = random.integers(0, 2, (6, 10), np.uint32)
    with h5py.File(lab.folder / "pedestal.h5", "w") as file:
        file["gains"], file["gainsRMS"], file["pixel_mask"] = pedestal[:4], gain[:4], mask
    gain[:, :3].tofile(lab.folder / "top.bin")
    np.save(lab.folder / "bottom.npy", np.asfortranarray(gain[:3, 3:]))
    files = {"pedestal": "pedestal.h5", "mask": "pedestal.h5", "gain": ["top.bin", "bottom.npy"]}
    result = through(lab, CPU, FRAMES, {"type": "jungfrau", **files})
    assert_same(result, reference.jungfrau(FRAMES, pedestal, gain, mask))


def test_a_file_of_the_wrong_shape_is_refused_naming_both(lab):
    files = save(lab, turned=DARK.T, planes=np.ones((2, 6, 10)))
    error = check(lab, {"type": "flat_field", "dark": files["turned"]})
    assert "stages.0.dark" in error and "is [10, 6], but the frames here need [6, 10]" in error
    error = check(lab, {"type": "jungfrau", "pedestal": files["planes"], "gain": [1, 1, 1]})
    assert "is [2, 6, 10], but the frames here need [3 to 16, 6, 10]" in error
    DARK.astype("f4").tofile(lab.folder / "dark.bin")
    error = check(lab, {"type": "flat_field", "dark": "dark.bin"})
    assert "[30] values if read as raw float64, but the frames here need [6, 10]" in error


def test_a_file_for_another_use_or_another_detector_is_refused(lab):
    with h5py.File(lab.folder / "dark.h5", "w") as file:
        file["dark"] = DARK
    assert "has /dark; name one" in check(lab, {"type": "flat_field", "flat": "dark.h5"})
    np.ones((3, 512, 1024)).tofile(lab.folder / "module.bin")
    stage = {"type": "jungfrau", "pedestal": [0, 0, 0], "gain": "module.bin"}
    assert "may be 6 planes of [256, 1024]" in check(lab, stage, shape=(256, 1024))
    stage["gain"] = {"path": "module.bin", "shape": [6, 256, 1024]}
    check(lab, stage, shape=(256, 1024), status=0)


def test_damaged_files_are_refused_in_one_line(lab):
    save(lab, good=DARK, complex=DARK * 1j, words=DARK.astype(str))
    with h5py.File(lab.folder / "good.h5", "w") as file:
        file["dark"] = DARK
    good = (lab.folder / "good.npy").read_bytes()
    damaged = {
        "cut.npy": good[:-8],
        "header.npy": good[:40],
        "huge.npy": good.replace(b"(6, 10), }" + b" " * 20, b"(6, 1" + b"0" * 18 + b"), }   "),
        "empty.npy": b"",
        "cut.h5": (lab.folder / "good.h5").read_bytes()[:-100],
        "dark.tif": bytes(480),
    }
    for name, content in damaged.items():
        (lab.folder / name).write_bytes(content)
    for name in [*damaged, "complex.npy", "words.npy", "absent.npy", "good.h5:/other", "."]:
        error = check(lab, {"type": "flat_field", "dark": name})
        assert name.split(":")[0] in error and error.count("\n") == 1


@pytest.mark.parametrize(
    ("stages", "cause"),
    [
        ([{"type": "flatfield"}], "flat_field"),
        ([{"type": "convert"}], "`dtype` is missing"),
        ([FLOAT | {"from": "uint12"}], "`packing` is missing"),
        ([FLOAT | {"from": "uint12", "packing": "big"}], "gets [6, 10] uint16, but takes uint8"),
        ([FLOAT | {"from": "uint33", "packing": "big"}], "with N from 1 to 32"),
        ([FLOAT | {"from": "int0", "packing": "big"}], "with N from 1 to 32"),
        ([FLOAT | {"from": "uint14", "packing": "gige"}], "is for 10 or 12 bits"),
        ([FLOAT | {"levels": [0, 1]}], "it needs `from`"),
        ([BYTES, FLOAT | {"from": "uint3", "packing": "big"}], "whole number of 3-bit samples"),
        ([BYTES, FLOAT | {"from": "uint10", "packing": "gige"}], "3 bytes for every 2 samples"),
        ([BYTES, FLOAT | {"from": "uint2", "packing": "big", "levels": [0, 1]}], "the 4 codes"),
        ([BYTES, FLOAT | {"from": "uint10", "packing": "big", "levels": [0]}], "up to 8 bits"),
        ([FLOAT, {"type": "jungfrau"}], "stages.1: jungfrau gets [6, 10] float32"),
        ([{"type": "flat_field", "flat": 0}], "no pixel would be valid"),
        ([{"type": "jungfrau", "pedestal": 1, "gain": 1}], "give 3 number(s)"),
        (
            [{"type": "crop", "start": [1, 0], "shape": [6, 10]}],
            "does not fit in frames of [6, 10]",
        ),
        ([{"type": "bin", "size": [4, 2]}], "crop them first"),
        ([{"type": "bin", "size": 2}], "write [2, 2]"),
        ([{"type": "normalize", "mean": [1, 2], "std": 1}], "the frames have 1 channel"),
        ([{"type": "normalize", "mean": 2, "std": 0}], "above zero"),
        ([FLOAT, {"type": "normalize", "mean": 0.5, "std": 0.2}], "give `scale`"),
        ([{"type": "reshape", "shape": [7, 9]}], "whose product is 60"),
        ([{"type": "veto", "threshold": 1, "min_pixels": 61}], "not from 0 to 60"),
        ([{"type": "veto", "threshold": 65535}], "no uint16 is above it"),
        ([{"type": "veto", "threshold": -1}], "so would lost pixels be"),
        ([{"type": "sparsify", "threshold": 1}, FLOAT], "put sparsify last"),
        ([{"type": "spectrum", "size": 4}], "leave 2 of the 10 samples unused"),
        ([{"type": "plugin", "path": "absent.so"}], "cannot load it"),
        ([{"type": "plugin", "name": "mine"}], "no such stage"),
        ([PLUGIN], "common_mode takes [rows, columns] float32"),
        ([FLOAT, PLUGIN | {"options": {"belw": 1}}], "did you mean 'below'"),
        ([FLOAT] * 33, "may have 32 stages"),
    ],
)
def test_a_chain_that_cannot_work_is_refused(lab, stages, cause):
    assert cause in check(lab, *stages, assemble={"incomplete": "deliver"})


def test_check_prints_the_type_after_each_stage(lab):
    stages = [
        {"type": "jungfrau", "pedestal": [1, 2, 3], "gain": [4, 5, 6], "energy": 8},
        {"type": "bin", "size": [2, 5]},
        FLOAT,
        {"type": "sparsify", "threshold": 1},
    ]
    lines = [line for line in check(lab, *stages, status=0).splitlines() if "->" in line]
    assert [line.split("-> ")[1] for line in lines] == [
        "[6, 10] int32, invalid is -2147483648",
        f"[3, 2] int64, invalid is {-(2**63)}",
        "[3, 2] float32",
        "sparse [3, 2] float32",
    ]


def test_a_sender_needs_no_calibration_and_plays_frames_from_a_file(lab):
    sections = {"frame": {"shape": [6, 10], "dtype": "uint16", "byte_order": "big"}}
    sections["layout"] = {"preset": "spead"}
    sections["test_pattern"] = {"signal": {"type": "file", "path": "frames.npy"}}
    stages = [{"type": "flat_field", **save(lab, dark=DARK)}]
    relay = lab.relay(sections, source=UDP, stages=stages, options=["--save=out.npy"])
    relay.line("ready")
    (lab.folder / "dark.npy").unlink()
    save(lab, frames=FRAMES)
    lab.send(relay, "--frames=5").finish()
    relay.stop()
    assert_same(np.load(lab.folder / "out.npy"), (FRAMES[[0, 1, 0, 1, 0]] - DARK).astype("f4"))

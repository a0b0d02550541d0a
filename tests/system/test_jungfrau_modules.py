"""The jungfrau stage with a file for each module, and with modules in high gain."""

import json

import numpy as np
import pytest
from harness import UDP
from sls_packets import EIGER, JUNGFRAU, capture_of, datagrams, pipeline_for, stacked

SHAPE = (16, 2048)  # Two rows and two columns of modules, each with 8 lines.
RANDOM = np.random.default_rng(9)
RAW = RANDOM.integers(1, 0x3FFF, (7, *SHAPE), np.uint16)
RAW |= RANDOM.choice([0, 0, 0x4000, 0xC000], RAW.shape).astype(np.uint16)
PEDESTAL, GAIN = RANDOM.uniform(1, 3000, (2, 4, *SHAPE)).astype("f4")
# Which modules are in high gain, for each frame.
HIGH = np.array([0b0000, 0b1111, 0b1111, 0b0010, 0b1001, 0b0000, 0b0110])
HIGH = (HIGH[:, None] >> np.arange(4) & 1).reshape(-1, 2, 2)


def energies(high=0 * HIGH, pedestal=PEDESTAL, gain=GAIN):
    first = 3 * high.repeat(8, axis=1).repeat(1024, axis=2)
    plane = np.where(RAW >> 14 == 0, first, np.minimum(RAW >> 14, 2))
    return ((RAW & 0x3FFF).astype("f4") - plane.choose(pedestal)) / plane.choose(gain)


def module(array, number):
    """The detector numbers its modules down its columns."""
    column, row = divmod(number, 2)
    return array[..., 8 * row : 8 * row + 8, 1024 * column : 1024 * column + 1024]


def files_for_modules(lab, name, array):
    for number in range(4):
        np.save(lab.folder / f"{name}{number}.npy", module(array, number))
    return [f"{name}{number}.npy" for number in range(4)]


def whole_files(lab, pedestal=PEDESTAL, gain=GAIN):
    np.save(lab.folder / "pedestal.npy", pedestal)
    np.save(lab.folder / "gain.npy", gain)
    return {"type": "jungfrau", "pedestal": "pedestal.npy", "gain": "gain.npy"}


def by_id(files):
    return dict(reversed(list(enumerate(files))))


def calibrated(lab, *stages, parts=(2, 2), tiled=True, high=0 * HIGH, **sections):
    # The other bits of daq_info must not matter.
    daq_info = high.repeat(parts[0] // 2, axis=1) | 0x10120
    capture = capture_of(datagrams(RAW, parts, JUNGFRAU, 8192, daq_info=daq_info))
    pipeline = pipeline_for(RAW if tiled else stacked(RAW, parts), parts)
    relay, _, frames = lab.replay(capture, pipeline, stages=stages, **sections)
    return frames, relay.err


@pytest.mark.parametrize("parts", [(2, 2), (4, 2)], ids=["one port", "two ports"])
@pytest.mark.parametrize("tiled", [True, False], ids=["tiled", "stacked"])
def test_each_module_gets_the_files_of_its_id(lab, compute, parts, tiled):
    pedestal = files_for_modules(lab, "pedestal", PEDESTAL)
    gain = [f"gain{number}.bin" for number in range(4)]
    for number, name in enumerate(gain):
        module(GAIN[:3], number).astype("f8").tofile(lab.folder / name)
    stage = {
        "type": "jungfrau",
        "pedestal": by_id(pedestal),
        "gain": gain if tiled else by_id(gain),
    }
    frames, err = calibrated(lab, stage, parts=parts, tiled=tiled, compute=compute)
    assert np.array_equal(frames, energies() if tiled else stacked(energies(), parts))
    assert "warning" not in err


def test_a_list_for_stacked_modules_is_in_the_frames_order_and_warns(lab):
    files = files_for_modules(lab, "pedestal", PEDESTAL)
    stage = whole_files(lab, gain=stacked(GAIN, (2, 2)))
    stage["pedestal"] = [files[number] for number in (0, 2, 1, 3)]
    frames, err = calibrated(lab, stage, tiled=False)
    assert np.array_equal(frames, stacked(energies(), (2, 2))) and "down its columns" in err


def test_an_eigers_files_are_for_its_half_modules(lab):
    dark = RANDOM.integers(0, 100, SHAPE)
    capture = capture_of(datagrams(RAW, (2, 4), EIGER, 4096))
    stages = [{"type": "flat_field", "dark": files_for_modules(lab, "dark", dark)}]
    frames = lab.replay(capture, pipeline_for(RAW, (2, 4)), stages=stages)[2]
    assert np.array_equal(frames, RAW - dark)


@pytest.mark.parametrize(
    ("ids", "before", "says"),
    [
        ([1, 2, 3, 4], [], "module 0 has no file"),
        ([0, 1, 2], [], "does not make 3 equal modules"),
        ([0, 1], [], "each module here needs [16, 1024]"),
        ([0, 1, 2, 3], [{"type": "crop", "shape": [8]}], "before any that changes the shape"),
    ],
)
def test_module_ids_that_do_not_fit_are_refused(lab, ids, before, says):
    dark = dict(zip(ids, files_for_modules(lab, "dark", PEDESTAL[0]), strict=False))
    stages = [*before, {"type": "flat_field", "dark": dark}]
    check = lab.relay(pipeline_for(RAW, (2, 2)), source=UDP, stages=stages, options=["--check"])
    check.finish(2)
    assert says in check.err


@pytest.mark.parametrize("tiled", [True, False], ids=["tiled", "stacked"])
def test_high_gain_follows_each_module_from_frame_to_frame(lab, compute, tiled):
    arrange = (lambda array: array) if tiled else (lambda array: stacked(array, (2, 2)))
    stage = whole_files(lab, arrange(PEDESTAL), arrange(GAIN))
    frames, err = calibrated(lab, stage, tiled=tiled, high=HIGH, compute={**compute, "batch": 4})
    assert np.array_equal(frames, arrange(energies(HIGH))) and "warning" not in err


def test_high_gain_passes_through_a_crop_and_into_fused_stages(lab, compute):
    region = np.s_[..., 5:12, 1001:1050]
    stages = [
        {"type": "crop", "start": [5, 1001], "shape": [7, 49]},
        {"type": "scale_offset"},
        whole_files(lab, PEDESTAL[region], GAIN[region]),
        {"type": "scale_offset", "scale": 2},
        {"type": "veto", "threshold": 0},
    ]
    frames, _ = calibrated(lab, *stages, high=HIGH, compute=compute)
    assert np.array_equal(frames, 2 * energies(HIGH)[region])


@pytest.mark.parametrize("planes", [PEDESTAL[:3], PEDESTAL * [[[1]], [[1]], [[1]], [[0]]]])
def test_high_gain_without_its_plane_is_invalid_and_warns(lab, compute, planes):
    stage = whole_files(lab, planes)
    frames, err = calibrated(lab, stage, high=HIGH, compute=compute)
    lacking = [*PEDESTAL[:3], np.float32("nan")]
    assert np.array_equal(frames, energies(HIGH, lacking), equal_nan=True)
    assert err.count("fourth plane of `pedestal`,") == 1
    frames, err = calibrated(lab, {**stage, "high_gain": "first_plane"}, high=HIGH, compute=compute)
    assert np.array_equal(frames, energies(HIGH, PEDESTAL[[0, 1, 2, 0]])) and "warning" not in err


@pytest.mark.parametrize("stages", [0, 1])
def test_consumers_get_only_the_kept_fields_of_frames_in_high_gain(lab, stages):
    sent = list(datagrams(RAW, (2, 2), JUNGFRAU, 8192, daq_info=HIGH))
    del sent[8 + 3]
    (lab.folder / "capture").write_bytes(capture_of(sent))
    numbers = {"type": "jungfrau", "pedestal": [1, 2, 3, 4], "gain": [5, 6, 7, 8]}
    relay = lab.relay(
        pipeline_for(RAW, (2, 2), keep=["daq_info"]),
        source={"type": "capture", "path": "capture"},
        assemble={"incomplete": "deliver"},
        stages=[numbers] * stages,
        output={"listen": "127.0.0.1:0"},
    )
    lab.recv(relay.address, "--metadata=frames.jsonl", "--save=out.npy").finish()
    lines = map(json.loads, (lab.folder / "frames.jsonl").read_text().splitlines())
    assert [line["fields"] for line in lines] == [{"daq_info": high} for high in HIGH[:, 0, 0]]
    expected = energies(HIGH, *np.arange(1, 9, dtype="f4").reshape(2, 4)) if stages else RAW.copy()
    expected[1, 8:12, 1024:] = np.nan if stages else 0
    assert np.array_equal(np.load(lab.folder / "out.npy"), expected, equal_nan=True)

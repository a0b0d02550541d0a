"""The curve of `/page/frame`: its points, and an axis that is either right or a plain index."""

import json
import struct

import numpy as np
import pytest
import test_vdif
import test_vita49
from harness import SERVED, UDP, pcap_of, send_to, until
from recordings import h5py, record
from reference import LAYOUT
from test_monitoring import WATCHED, ask

RATE = 48e6
CLOCK = {"ticks": "frame", "rate": 1000, "sample_rate": RATE}
CYCLES = "cycles/sample"
SPECTRUM = {"type": "spectrum", "size": 256}
PFB = {"type": "pfb", "channels": 256, "taps": 4}
PONI = """poni_version: 2
Detector: Detector
Detector_config: {"pixel1": 0.001, "pixel2": 0.001, "max_shape": [64, 64]}
Distance: 0.1
Poni1: 0.032
Poni2: 0.032
Rot1: 0
Rot2: 0
Rot3: 0
Wavelength: 1e-10
"""


def crop(start, shape):
    return {"type": "crop", "start": start, "shape": shape}


def stage(kind, **keys):
    return {"type": kind, **keys}


def tone(frequency, *, real=False, rows=()):
    """4,096 samples in each row, as float32 or as pairs of I and Q."""
    turns = 2 * np.pi * frequency * np.arange(4096)
    samples = np.cos(turns) if real else np.stack([np.cos(turns), np.sin(turns)], -1)
    return np.broadcast_to(100 * samples, (*rows, *samples.shape)).astype(np.float32)


def playing(lab, frame, stages, clock=None, output=WATCHED):
    """A relay that makes this frame over and over."""
    name = f"signal-{len(lab.processes)}.npy"
    np.save(lab.folder / name, frame[None])
    return lab.relay(
        source={"type": "generator", "rate": f"{frame.nbytes * 8 * 50}bit"},
        frame={"shape": frame.shape, "dtype": frame.dtype.name},
        layout={**LAYOUT, "clock": clock} if clock else LAYOUT,
        test_pattern={"signal": {"type": "file", "path": name}},
        stages=stages,
        output=output,
    )


def behind(lab, connect, stages):
    source = {"type": "relay", "connect": connect}
    return lab.relay(source=source, stages=stages, output=WATCHED)


def latest(relay):
    return json.loads(ask(relay, "/page/frame")[1])


def curve_of(relay):
    return until(lambda: latest(relay), "a picture")["curve"]


def assert_peak(curve, unit, expected, within=0.0):
    """`within` is a share of the distance between two points."""
    axis, points = curve["axis"], np.array(curve["points"], float)
    assert axis["unit"] == unit
    assert axis["high"] == pytest.approx(axis["low"] + len(points) * axis["step"])
    peak = axis["low"] + (np.nanargmax(points) + 0.5) * axis["step"]
    assert peak == pytest.approx(expected, abs=(within + 1e-6) * axis["step"])


def assert_index(curve, length):
    assert curve["axis"] == {
        "name": "Index",
        "unit": "",
        "low": -0.5,
        "high": length - 0.5,
        "step": 1,
    }


@pytest.mark.parametrize(
    ("frequency", "real", "stages"),
    [
        (-0.25, False, [SPECTRUM]),
        (0.375, True, [{**SPECTRUM, "overlap": 128}]),
        (-1 / 3, False, [crop([0], [4095]), {**SPECTRUM, "size": 15}]),
        (0.125, False, [SPECTRUM, stage("scale_offset", scale=2), stage("integrate", frames=2)]),
        (0.125, False, [SPECTRUM, stage("veto", threshold=1), stage("compress")]),
        (0.125, False, [SPECTRUM, stage("sparsify", threshold=1)]),
        (0.125, False, [SPECTRUM, stage("reshape", shape=[1, 256]), crop([0, 150], [1, 50])]),
        (0.125, False, [SPECTRUM, stage("flip", axis=[0]), crop([90], [50])]),
        (0.125, False, [{**SPECTRUM, "average": 4}, stage("transpose"), crop([100], [99])]),
        (-0.125, False, [PFB]),
        (0.125, False, [{**PFB, "power": True}]),
        (-0.4, False, [crop([0], [4095]), {**PFB, "channels": 15}]),
        (0.375, True, [PFB]),
        (-0.125, False, [PFB, crop([0, 200], [16, 40])]),
        (0.125, False, [PFB, stage("flip", axis=[1]), crop([0, 200], [16, 40])]),
        (-0.125, False, [PFB, stage("transpose"), stage("flip", axis=[0, 1])]),
    ],
)
def test_a_tone_lies_at_its_frequency(lab, frequency, real, stages):
    curve = curve_of(playing(lab, tone(frequency, real=real), stages, CLOCK))
    assert (curve["axis"]["name"], curve["quantity"]) == ("Frequency", "Power")
    assert_peak(curve, "Hz", frequency * RATE)


@pytest.mark.parametrize("stages", [[SPECTRUM | {"average": 16}], [PFB | {"power": True}]])
def test_a_bin_lies_at_the_centre_of_what_it_sums(lab, stages):
    relay = playing(lab, tone(-31 / 256), [*stages, stage("bin", size=[1, 4])])
    assert_peak(curve_of(relay), CYCLES, -30.5 / 256)


@pytest.mark.parametrize(
    ("stages", "length"),
    [
        ([SPECTRUM, stage("reshape", shape=[16, 16])], 16),
        (
            [
                SPECTRUM,
                stage("reshape", shape=[16, 16]),
                stage("transpose"),
                stage("reshape", shape=[256]),
            ],
            256,
        ),
        ([PFB, crop([15, 100], [1, 60])], 60),
        ([PFB | {"power": True}, crop([15], [1]), stage("bin", size=[1, 256])], 1),
    ],
)
def test_an_axis_that_may_not_hold_is_an_index(lab, stages, length):
    assert_index(curve_of(playing(lab, tone(0.125), stages, CLOCK)), length)


def test_an_offset_keeps_the_axis_and_leaves_no_power(lab):
    curve = curve_of(playing(lab, tone(0.125), [SPECTRUM, stage("scale_offset", offset=-5)]))
    assert_peak(curve, CYCLES, 0.125)
    assert curve["quantity"] == "Value"


INTERLEAVED = np.moveaxis(tone(0.125, rows=[3]), 0, 1).copy()


@pytest.mark.parametrize(
    ("frame", "clock", "before", "unit", "peak"),
    [
        (tone(0.125, rows=[3]), {"axis": 1}, [], "Hz", RATE / 8),
        (INTERLEAVED, {}, [stage("transpose", axes=[1, 0, 2])], "Hz", RATE / 8),
        (
            tone(0.125).ravel(),
            {"sample_bits": 64},
            [stage("reshape", shape=[4096, 2])],
            "Hz",
            RATE / 8,
        ),
        (tone(0.125, real=True), {}, [stage("reshape", shape=[16, 256])], "Hz", RATE / 8),
        (tone(0.125, real=True).reshape(16, 256), {}, [], CYCLES, 0.125),
        (tone(0.125), {}, [stage("bin", size=[2, 1])], CYCLES, 0.25),
    ],
    ids=["rows", "transposed", "paired", "cut up", "across channels", "decimated"],
)
def test_hertz_need_a_transform_along_time(lab, frame, clock, before, unit, peak):
    assert_peak(curve_of(playing(lab, frame, [*before, SPECTRUM], CLOCK | clock)), unit, peak)


def test_the_rate_of_a_vita_context_counts_from_when_it_arrives(lab):
    frame = {"shape": [256, 2], "dtype": "int16", "byte_order": "big"}
    layout = {"preset": "vita49"}
    relay = lab.relay(source=UDP, frame=frame, layout=layout, stages=[SPECTRUM], output=WATCHED)
    payload = tone(0.125)[:256].astype(">i2").tobytes()
    numbers = iter(range(10**6))

    def shows(unit):
        number = next(numbers)
        send_to(relay.ports[0], [test_vita49.packet(number, payload, fraction=256 * number)])
        curve = (latest(relay) or {}).get("curve")
        return curve and curve["axis"]["unit"] == unit and curve

    assert_peak(until(lambda: shows(CYCLES), "cycles"), CYCLES, 0.125)
    send_to(relay.ports[0], [test_vita49.context({test_vita49.RATE: 2e6})])
    assert_peak(until(lambda: shows("Hz"), "hertz"), "Hz", 250e3)


def test_the_times_of_vdif_frames_give_the_rate(lab):
    unpack = {"type": "convert", "from": "uint2", "packing": "little", "dtype": "float32"}
    stages = [unpack | {"levels": [-3, -1, 1, 3]}, SPECTRUM]
    relay = lab.relay(test_vdif.vdif(), source=UDP, stages=stages, output=WATCHED)
    # Each byte has four samples, which are one period of a square wave.
    samples = np.full((1, 2, test_vdif.PAYLOAD), 0x0F, np.uint8)
    counts = iter(range(10**6))

    def in_hertz():
        send_to(relay.ports[0], test_vdif.packets_of(samples, next(counts)))
        curve = (latest(relay) or {}).get("curve")
        return curve and curve["axis"]["unit"] == "Hz" and curve

    assert_peak(until(in_hertz, "hertz"), "Hz", test_vdif.PAYLOAD * test_vdif.RATE)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([], [SPECTRUM]),
        ([SPECTRUM | {"overlap": 128, "average": 1}], []),
        ([SPECTRUM], [crop([140], [40])]),
        ([PFB], [stage("integrate", frames=2)]),
    ],
)
def test_an_axis_holds_across_relays(lab, first, second):
    relay = behind(lab, playing(lab, tone(0.125), first, CLOCK, SERVED).address, second)
    assert_peak(curve_of(relay), "Hz", RATE / 8)


def test_another_relays_transform_across_channels_has_no_hertz(lab):
    frame = tone(0.125, real=True).reshape(16, 256)
    relay = behind(lab, playing(lab, frame, [SPECTRUM], CLOCK, SERVED).address, [])
    assert_peak(curve_of(relay), CYCLES, 0.125)


@pytest.mark.parametrize(
    ("before", "after", "length"),
    [
        ([], [], None),
        ([stage("flip", axis=[0])], [], 256),
        ([crop([100], [100])], [crop([0, 40], [2, 50])], 50),
    ],
)
def test_a_join_does_not_hide_what_came_before_it(lab, before, after, length):
    modules = [playing(lab, tone(0.125), [SPECTRUM, *before], CLOCK, SERVED) for _ in range(2)]
    curve = curve_of(behind(lab, [module.address for module in modules], after))
    if length:
        assert_index(curve, length)
    else:
        assert_peak(curve, "Hz", RATE / 8)


@pytest.mark.parametrize(
    ("key", "name", "unit", "of_angle"),
    [
        ("q_nm^-1", "q", "nm⁻¹", lambda angle: 40 * np.pi * np.sin(angle / 2)),
        ("q_A^-1", "q", "Å⁻¹", lambda angle: 4 * np.pi * np.sin(angle / 2)),
        ("2th_deg", "2θ", "°", np.degrees),
        ("2th_rad", "2θ", "rad", float),
        ("r_mm", "r", "mm", lambda angle: 100 * np.tan(angle)),
    ],
)
def test_a_ring_lies_at_its_angle(lab, key, name, unit, of_angle):
    (lab.folder / "detector.poni").write_text(PONI)
    radius = np.hypot(*(np.mgrid[:64, :64] - 31.5))
    ring = (1000 * np.exp(-((radius - 20) ** 2) / 4)).astype(np.float32)
    stages = [stage("azimuthal", poni="detector.poni", bins=60, unit=key), crop([10], [40])]
    curve = curve_of(playing(lab, ring, stages))
    assert (curve["axis"]["name"], curve["quantity"]) == (name, "Intensity")
    assert_peak(curve, unit, of_angle(np.arctan(0.2)), within=0.6)


def described_as(lab, frame, stages):
    """A relay that replays this frame, from a recording that claims to come from those stages."""
    # The replay waits an hour for the second frame, and serves the first until then.
    packets = [struct.pack(">HHx", number, 0) + frame.tobytes() for number in range(2)]
    pipeline = {"frame": {"shape": frame.shape, "dtype": frame.dtype.name}, "layout": LAYOUT}
    record(lab, "claimed.h5", pcap_of(packets, times=[0, 3600 * 10**6]), pipeline)
    with h5py.File(lab.folder / "claimed.h5", "r+") as file:
        attributes = file["entry/stream"].attrs
        listed = [{"type": kind, "parameters": parameters} for kind, parameters in stages]
        description = json.loads(attributes["description"]) | {"stages": listed}
        attributes["description"] = json.dumps(description)
    source = {"type": "recording", "path": "claimed.h5", "pace": "recorded"}
    return lab.relay(source=source, output={**WATCHED, "wait_for": 0})


RADIAL = {"unit": "r_mm", "bins": 8, "radial_range": [0, 4]}
REAL = ("spectrum", {"samples": "real", "size": 14})


@pytest.mark.parametrize(
    "stages",
    [
        [("spectrum", [1, 2])],
        [("spectrum", {"samples": "complex", "size": "8"})],
        [("spectrum", {"samples": "complex", "size": 16})],
        [("pfb", {"samples": 3, "channels": 8})],
        [("pfb", {"samples": "real", "channels": -8})],
        [("azimuthal", RADIAL | {"unit": "<img src=x>"})],
        [("azimuthal", RADIAL | {"radial_range": [4, 0]})],
        [("azimuthal", RADIAL | {"radial_range": [-1e308, 1e308]})],
        [("azimuthal", RADIAL | {"radial_range": [0, None]})],
        [REAL, ("crop", {"start": [2**64 - 1], "shape": [8]})],
        [REAL, ("bin", {"size": [0]})],
        [REAL, ("transpose", {"axes": [5]})],
        [REAL, ("flip", {"axis": 0})],
        [REAL, ("plugin", {})],
    ],
)
def test_parameters_that_make_no_sense_give_an_index(lab, stages):
    curve = curve_of(described_as(lab, np.arange(8, dtype=np.float32), stages))
    assert_index(curve, 8)
    assert curve["points"] == list(range(8))


def test_voltages_give_the_mean_power_of_valid_spectra_and_the_picture_stays(lab):
    frame = np.array([[np.nan] * 4, [1j, 2, np.nan, 3 + 4j], [3, 2j, np.nan, 5]], np.complex64)
    relay = described_as(lab, frame, [("pfb", {"samples": "complex", "channels": 4})])
    curve = curve_of(relay)
    assert curve["points"] == [None, 25, 5, 4]
    assert (curve["rows"], curve["averaged"]) == (3, True)
    picture = latest(relay)
    assert picture["points"] == [None] * 4 + [1, 2, None, 5, 3, 2, None, 5]


def test_a_long_curve_keeps_a_single_high_value(lab):
    frame = np.zeros(10_000, np.float32)
    frame[7777] = 9
    curve = curve_of(playing(lab, frame, []))
    assert (curve["axis"]["high"], curve["axis"]["step"], len(curve["points"])) == (9999.5, 3, 3334)
    assert curve["points"][7777 // 3] == sum(curve["points"]) == 9


def test_an_image_has_no_curve(lab):
    relay = playing(lab, np.ones((8, 8), np.float32), [])
    assert "curve" not in until(lambda: latest(relay), "a picture")

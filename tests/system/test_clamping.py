"""The warning about a stage that must clamp much of its input's range."""

import re

import numpy as np
import pytest
from harness import DQRI, SCALE, UDP, generator
from reference import LAYOUT


def to(dtype, **keys):
    return {"type": "convert", "dtype": dtype, **keys}


def scale(factor, offset=0):
    return {"type": "scale_offset", "scale": factor, "offset": offset}


TWELVE_BITS = to("uint16", **{"from": "uint12"}, packing="big")
CROP = {"type": "crop", "shape": [4]}
BIN = {"type": "bin", "size": [2, 2]}


@pytest.mark.parametrize(
    ("dtype", "stages", "says"),
    [
        ("uint16", SCALE, None),
        ("uint16", [scale(2)], "scale_offset clamps 50%"),
        ("uint16", [scale(1, -32768)], "scale_offset clamps 50%"),
        ("uint8", [scale(-1)], "scale_offset clamps 99%"),
        ("uint8", [scale(-1, 255)], None),
        ("uint8", [scale(0, 300)], "scale_offset clamps 100%"),
        ("uint16", [to("uint8")], "convert clamps 99%"),
        ("int16", [CROP, to("uint16")], "convert clamps 50%"),
        ("uint16", [scale(1 / 257), to("uint8")], None),
        ("uint16", [to("float32"), scale(4)], None),
        ("uint16", [to("float32"), scale(4), to("uint16")], "convert clamps 75%"),
        ("uint8", [TWELVE_BITS, scale(16)], None),
        ("uint8", [TWELVE_BITS, scale(32)], "scale_offset clamps 49%"),
        ("uint8", [BIN, to("uint16")], None),
        ("uint16", [BIN, to("uint16")], "convert clamps 75%"),
        ("float32", [to("uint8")], None),
        ("uint16", [{"type": "flat_field", "flat": 300}, to("uint8")], None),
        ("uint16", [{"type": "flat_field", "dark": 1}, to("uint8")], "convert clamps 99%"),
        ("uint16", [{"type": "flat_field", "flat": -1}, to("uint16")], "convert clamps 100%"),
        ("uint16", [{"type": "flat_field", "dark": 3000, "flat": 0.9}, to("uint16")], None),
        ("uint16", [to("float16")], None),
        ("uint32", [to("bfloat16")], None),
        ("uint32", [to("float16")], "convert overflows to infinity for 100%"),
        ("uint16", [BIN, to("float16")], "convert overflows to infinity for 75%"),
        ("uint16", [to("float16"), scale(100)], "scale_offset overflows to infinity for 99%"),
        ("uint8", [to("float16"), scale(-100)], None),
    ],
)
def test_check_warns_of_a_stage_that_clamps_much(lab, dtype, stages, says):
    frame = {"shape": [6, 12], "dtype": dtype}
    check = lab.relay(source=UDP, frame=frame, layout=LAYOUT, stages=stages, options=["--check"])
    check.finish()
    assert len(re.findall("clamps|overflows", check.err)) == (says is not None)
    assert (says or "") in check.err


@pytest.mark.parametrize(("usual", "warns"), [(300, False), (2, True)])
def test_a_flat_field_is_judged_by_its_typical_valid_pixel(lab, usual, warns):
    flat = np.full((6, 12), usual, "f4")
    flat[:4] = 0
    flat[5, :2] = 1e-6, 1e6
    np.save(lab.folder / "flat.npy", flat)
    stages = [{"type": "flat_field", "flat": "flat.npy"}, to("uint8")]
    frame = {"shape": [6, 12], "dtype": "uint16"}
    check = lab.relay(source=UDP, frame=frame, layout=LAYOUT, stages=stages, options=["--check"])
    check.finish()
    assert ("clamps" in check.err) == warns


def test_a_run_warns_too_and_goes_on(lab):
    relay = lab.relay(DQRI, source=generator(3), stages=[scale(3)])
    assert relay.finish()["frames"]["published"] == 3
    assert "stages" in relay.err and "uint16 holds only 0 to 65535" in relay.err

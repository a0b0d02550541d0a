"""The warning about a stage that must clamp much of its input's range."""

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
    ],
)
def test_check_warns_of_a_stage_that_clamps_much(lab, dtype, stages, says):
    frame = {"shape": [6, 12], "dtype": dtype}
    check = lab.relay(source=UDP, frame=frame, layout=LAYOUT, stages=stages, options=["--check"])
    check.finish()
    assert check.err.count("clamps") == (says is not None) and (says or "") in check.err


def test_a_run_warns_too_and_goes_on(lab):
    relay = lab.relay(DQRI, source=generator(3), stages=[scale(3)])
    assert relay.finish()["frames"]["published"] == 3
    assert "stages" in relay.err and "uint16 holds only 0 to 65535" in relay.err

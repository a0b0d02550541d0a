"""Kept fields that depend on all of a frame's packets, and the time of its first sample."""

import random
import struct
from fractions import Fraction
from functools import reduce
from operator import or_

import pytest
from declared import noise, play, refusal

FIELDS = {"count": {"at": 0, "type": "u32be"}, "ticks": {"at": 4, "type": "u64be"}}
COUNTED = {"fields": FIELDS, "sequence": "count", "sequence_origin": 0, "payload": {"at": 12}}
FRAMED = {
    "fields": FIELDS,
    "frame_id": "count / 4",
    "position": "count % 4 * 60",
    "payload": {"at": 12},
}
DELIVER = {"incomplete": "deliver"}


def packet(count, ticks):
    return struct.pack(">IQ", count, ticks) + noise(60, count)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(("layout", "size"), [(FRAMED, 240), (COUNTED, 240), (COUNTED, 200)])
def test_a_field_may_be_kept_over_all_packets(lab, layout, size, live):
    chance = random.Random(size)
    values = [1 << chance.randrange(40) for _ in range(120)]
    rules = {"first": lambda v: v[0], "last": lambda v: v[-1], "min": min, "max": max}
    rules["or"] = lambda v: reduce(or_, v)
    fields = {**FIELDS, **{f"its_{rule}": FIELDS["ticks"] for rule in rules}}
    layout = {**layout, "fields": fields, "keep": [{rule: f"its_{rule}"} for rule in rules]}
    packets = [packet(count, value) for count, value in enumerate(values)]
    packets[40:44] = reversed(packets[40:44])
    got = play(lab, packets, [size], layout, live)
    frames = [values[at // 60 : (at + size + 59) // 60] for at in range(0, 7200, size)]
    for rule, combine in rules.items():
        assert got.field(f"its_{rule}") == [combine(frame) for frame in frames], rule


def times(got):
    pairs = zip(got.field("time_seconds"), got.field("time_picoseconds"), strict=True)
    return [seconds * 10**12 + picoseconds for seconds, picoseconds in pairs]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(("layout", "size"), [(FRAMED, 240), (COUNTED, 240), (COUNTED, 200)])
def test_a_frame_has_the_time_of_its_first_sample(lab, layout, size, live):
    # A sample of 4 bytes takes 8,192 ticks of a 1,712 MHz clock.
    start = 2**61
    clock = {"seconds": 1000, "ticks": "ticks", "rate": "1712e6", "sample_rate": 208984.375}
    packets = [packet(count, start + count * 15 * 8192) for count in range(120) if count % 20 != 0]
    layout = {**layout, "clock": clock}
    got = play(lab, packets, [size // 4, 2], layout, live, dtype="int16", assemble=DELIVER)
    ticks = [start + at // 4 * 8192 for at in range(0, 7200, size)]
    assert times(got) == [round((1000 + Fraction(tick, 1712 * 10**6)) * 10**12) for tick in ticks]


def test_time_may_run_along_a_later_axis_with_packed_samples(lab):
    clock = {
        "ticks": "ticks",
        "rate": 1e6,
        "sample_rate": "30000/1001",
        "axis": 1,
        "sample_bits": 2,
    }
    step = 240 * 1001 * 10**6 // 30000
    # Only the second antenna's second packet of each frame arrives.
    packets = [packet(4 * frame + 3, (2 * frame + 1) * step) for frame in range(6)]
    got = play(lab, packets, [2, 120], {**FRAMED, "clock": clock}, assemble=DELIVER)
    assert times(got) == [2 * frame * step * 10**6 for frame in range(6)]


@pytest.mark.parametrize("zero", [0, 1_700_000_000])
def test_a_frame_that_began_before_the_ticks_wrapped_has_its_time(lab, zero):
    fields = {**FIELDS, "ticks": {"at": 10, "type": "u16be"}}
    clock = {"seconds": zero, "ticks": "ticks", "rate": 1, "sample_rate": 1}
    layout = {**FRAMED, "fields": fields, "clock": clock}
    packets = [packet(count, (65500 + 60 * count) % 65536) for count in range(1, 8)]
    got = play(lab, packets, [240], layout, assemble=DELIVER)
    assert got.field("time_seconds") == [zero + 65500, zero + 204]


def test_without_a_sample_rate_every_packet_has_the_frames_time(lab):
    layout = {
        **FRAMED,
        "clock": {"ticks": "ticks", "rate": 90000},
        "keep": ["time_picoseconds", "count"],
    }
    packets = [packet(count, count // 4 * 45000) for count in range(1, 12)]
    got = play(lab, packets, [240], layout, assemble=DELIVER)
    assert times(got) == [0, 5 * 10**11, 10**12] and got.field("count") == [1, 4, 8]


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"clock": {"rate": 1}}, "a field that tells the time"),
        ({"clock": {"ticks": "ticks"}}, "it needs `rate`"),
        ({"clock": {"ticks": "ticks", "rate": 1}}, "needs `sample_rate`"),
        ({"clock": {"ticks": "ticks", "rate": 0, "sample_rate": 1}}, "a number above 0"),
        ({"clock": {"ticks": "ticks", "rate": "1/0", "sample_rate": 1}}, "a number above 0"),
        ({"clock": {"ticks": "ticks", "rate": 1, "sample_rate": 1, "axis": 1}}, "axis"),
        ({"keep": [{"min": "ticks"}, {"max": "ticks"}]}, "under two names"),
        ({"keep": [{"sum": "ticks"}]}, "sum"),
    ],
)
def test_a_wrong_clock_or_rule_is_refused(lab, change, says):
    assert says in refusal(lab, {**COUNTED, **change})

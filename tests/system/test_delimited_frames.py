"""Frames that vary in length, and end on a marker or on a turn of an angle."""

import random
import struct

import numpy as np
import pytest
from declared import noise, play, refusal
from harness import SCALE, ethernet, ipv4_udp, pcap, pcap_of

FIELDS = {
    "count": {"at": 0, "type": "u16be"},
    "marker": {"at": 2, "type": "u8", "bits": 1},
    "first": {"at": 2, "type": "u8", "shift": 1, "bits": 1},
    "picture": {"at": 3, "type": "u8"},
}
UNKNOWN_ORIGIN = {"fields": FIELDS, "sequence": "count", "payload": {"at": 4}}
BARE = {**UNKNOWN_ORIGIN, "sequence_origin": 0}
MARKED = {**BARE, "ends_frame": {"marker": 1}}
LENGTHS = [250, 100, 1, 400, 333, 200, 400, 7]
DELIVER = {"incomplete": "deliver"}


def pictures(lengths=LENGTHS, seed=0):
    return [noise(length, seed + number) for number, length in enumerate(lengths)]


def marked(frames, first=0, size=100):
    packets = []
    for number, frame in enumerate(frames):
        for at in range(0, len(frame), size):
            flags = (at + size >= len(frame)) | (at == 0) << 1
            header = struct.pack(">HBB", (first + len(packets)) % 65536, flags, number % 256)
            packets.append(header + frame[at : at + size])
    return packets


def contents(got):
    lengths = got.field("bytes")
    assert not any(frame[length:].any() for frame, length in zip(got.frames, lengths, strict=True))
    return [frame[:length].tobytes() for frame, length in zip(got.frames, lengths, strict=True)]


@pytest.mark.parametrize("live", [False, True])
def test_a_short_frame_is_complete_and_padded_with_zeros(lab, compute, live):
    # Slots are reused, so that the padding would show an earlier frame's bytes.
    sent = pictures(LENGTHS * 4)
    got = play(lab, marked(sent), [400], MARKED, live, compute={**compute, "batch": 2})
    assert contents(got) == sent
    assert [info["id"] for info in got.infos] == list(range(len(sent)))
    assert got.counts("complete", "incomplete", "restarts") == (len(sent), 0, 0)


def test_stages_see_the_padding_as_zeros(lab, compute):
    stages = [{**SCALE[0], "scale": 1, "offset": 1}]
    got = play(lab, marked([b"\5" * 150]), [400], MARKED, stages=stages, compute=compute)
    assert got.frames[0].tolist() == [6] * 150 + [1] * 250


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        ({"ends_frame": {"marker": 1}}, slice(1, None)),
        ({"ends_frame": {"marker": 1}, "sequence_origin": 65530}, slice(None)),
        ({"starts_frame": {"first": 1}}, slice(-1)),
        ({"starts_frame": {"changes": "picture"}}, slice(1, -1)),
        ({"starts_frame": {"first": 1}, "ends_frame": {"marker": 1}}, slice(None)),
        ({"ends_frame": {"marker": 1}, "sequence": "arrival"}, slice(1, None)),
    ],
)
def test_a_frame_is_complete_only_if_its_start_and_end_are_known(lab, keys, kept):
    sent = pictures()
    got = play(lab, marked(sent, first=65530), [400], {**UNKNOWN_ORIGIN, **keys})
    assert contents(got) == sent[kept]
    assert got.report["frames"]["incomplete"] == len(sent) - len(sent[kept])


def test_a_narrow_counter_at_0_may_only_have_wrapped(lab):
    sent = pictures([300, 50])
    packets = marked(sent, first=65535)[1:]
    layout = {**UNKNOWN_ORIGIN, "ends_frame": {"marker": 1}}
    assert contents(play(lab, packets, [400], layout)) == sent[1:]


def test_a_frame_whose_start_is_unknown_has_no_time(lab):
    layout = {**MARKED, "clock": {"ticks": "count * 100", "rate": 1, "sample_rate": 1}}
    got = play(lab, marked(pictures([300, 50]))[1:], [400], layout, assemble=DELIVER)
    assert got.field("time_seconds") == [2**64 - 1, 300]


@pytest.mark.parametrize("live", [False, True])
def test_a_marker_needs_no_payload(lab, compute, live):
    sent = [noise(100), b"", b"", noise(50, 1)]
    parts = [(marker, part) for frame in sent for marker, part in enumerate([frame, b""])]
    packets = [struct.pack(">HBB", at, marker, 0) + part for at, (marker, part) in enumerate(parts)]
    packets[1:3] = packets[2], packets[1]
    got = play(lab, packets, [400], MARKED, live, compute=compute)
    assert contents(got) == sent and got.counts("placed") == (8,)


def test_a_frame_that_fills_its_shape_needs_no_known_start(lab):
    sent = pictures([400, 50])
    assert contents(play(lab, marked(sent, first=77), [400], MARKED)) == sent


@pytest.mark.parametrize("live", [False, True])
def test_reordered_and_repeated_packets_change_nothing(lab, live):
    sent = pictures(LENGTHS * 3)
    packets = marked(sent)
    chance = random.Random(1)
    packets[1:] = sorted(packets[1:], key=lambda packet: packet[1] + chance.uniform(0, 9))
    for at in range(len(packets) - 1, 5, -7):
        packets.insert(at, packets[at - 2])
    got = play(lab, packets, [400], MARKED, live)
    assert contents(got) == sent
    assert got.counts("duplicate", "restarts") == (len(packets) - len(marked(sent)), 0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "keys",
    [
        {"ends_frame": {"marker": 1}},
        {"starts_frame": {"changes": "picture"}},
        {"starts_frame": {"first": 1}, "ends_frame": {"marker": 1}},
    ],
)
def test_no_loss_or_wrong_counter_gives_a_wrong_frame(lab, keys, seed):
    chance = random.Random(seed)
    sent = pictures([chance.randint(1, 600) for _ in range(250)])
    packets = []
    for packet in marked(sent):
        wrong = struct.pack(">H", struct.unpack_from(">H", packet)[0] + chance.choice([9, 30000]))
        packets += chance.choices(
            [[packet], [], [packet] * 2, [wrong + packet[2:]]], [94, 3, 2, 1]
        )[0]
    layout = {**BARE, **keys, "keep": ["picture"]}
    got = play(lab, packets, [600], layout, assemble=DELIVER)
    for frame, info in zip(got.frames, got.infos, strict=True):
        right = np.frombuffer(sent[info["fields"]["picture"]].ljust(600, b"\0"), np.uint8).copy()
        for offset, size in info.get("missing", []):
            right[offset : offset + size] = 0
        assert np.array_equal(frame, right)
    assert 150 < got.report["frames"]["complete"] < 250


def test_a_frame_that_is_too_long_is_incomplete_and_explained(lab):
    sent = pictures([100, 500, 300])
    got = play(lab, marked(sent), [400], MARKED)
    assert contents(got) == [sent[0], sent[2]]
    assert got.counts("incomplete", "malformed") == (1, 1) and "frame.shape" in got.err


def test_after_a_frame_that_is_too_long_a_full_one_needs_its_end(lab):
    sent = pictures([500, 500, 100])
    packets = marked(sent)
    del packets[9]
    layout = {**BARE, "starts_frame": {"first": 1}, "ends_frame": {"marker": 1}}
    assert contents(play(lab, packets, [400], layout)) == sent[2:]


@pytest.mark.parametrize("pause", [0, 500_000])
@pytest.mark.parametrize("sent_before", [0, 1, 5, 40])
def test_a_restart_never_joins_two_runs(lab, pause, sent_before):
    old, new = pictures([350] * 20), pictures([350] * 20, seed=100)
    packets = marked(old)[: sent_before + 1] + marked(new)
    times = [at + pause * (at > sent_before) for at in range(len(packets))]
    got = contents(play(lab, pcap_of(packets, times=times), [400], MARKED))
    whole = old[: (sent_before + 1) // 4]
    # One packet that comes again with other data may only have a wrong counter.
    assert got == whole + new[1 if sent_before == 0 else 0 :]


def test_a_second_sender_is_never_mixed_in(lab):
    one, other = pictures(), pictures(seed=100)
    packets = [
        ethernet(ipv4_udp(packet, source=source))
        for pair in zip(marked(one), marked(other), strict=True)
        for packet, source in zip(pair, ["10.0.0.1", "10.0.0.9"], strict=True)
    ]
    got = play(lab, pcap(packets), [400], MARKED)
    assert contents(got) == one and "10.0.0.9" in got.err
    assert got.report["packets"]["stray"] == len(packets) // 2
    chosen = play(lab, pcap(packets), [400], {**MARKED, "accept": {"sender": "10.0.0.9"}})
    assert contents(chosen) == other


def test_packets_that_disagree_spoil_only_their_frame(lab):
    sent = pictures([300] * 3)
    packets = marked(sent)
    packets[4] = packets[4][:3] + b"\x63" + packets[4][4:]
    got = play(lab, packets, [400], {**MARKED, "agree": ["picture"]})
    assert contents(got) == [sent[0], sent[2]] and "`picture`" in got.err


LIDAR = {
    "fields": {"count": FIELDS["count"], "azimuth": {"at": 2, "type": "u16be"}},
    "starts_frame": {"falls": "azimuth"},
    "payload": {"at": 2},
}


def scan(first, end):
    """A lidar with 10.4 packets in a turn. Returns its packets, and the payloads of each turn."""
    packets, turns = [], {}
    for count in range(first, end):
        turn, azimuth = divmod(count * 360000 // 104, 36000)
        packets.append(struct.pack(">HH", count, azimuth) + noise(18, count))
        turns[turn] = turns.get(turn, b"") + packets[-1][2:]
    return packets, list(turns.values())


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("sequence", ["arrival", "count"])
@pytest.mark.parametrize(("first", "end", "whole"), [(0, 52, slice(None)), (4, 48, slice(1, -1))])
def test_a_lidar_gives_a_frame_for_each_whole_turn(lab, sequence, first, end, whole, live):
    packets, turns = scan(first, end)
    assert (
        contents(play(lab, packets, [220], {**LIDAR, "sequence": sequence}, live)) == turns[whole]
    )


def test_a_lost_packet_leaves_a_hole_in_its_turn(lab, compute):
    packets, turns = scan(0, 52)
    del packets[13]
    layout = {**LIDAR, "sequence": "count"}
    got = play(lab, packets, [220], layout, assemble=DELIVER, compute=compute)
    assert [info.get("missing", []) for info in got.infos] == [[], [[40, 20]], [], [], []]
    assert contents(got)[1] == turns[1][:40] + bytes(20) + turns[1][60:]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("at", [14, 20], ids=["within a turn", "between turns"])
def test_swapped_packets_without_a_counter_do_not_split_a_turn(lab, at, live):
    packets, turns = scan(0, 52)
    packets[at : at + 2] = packets[at + 1], packets[at]
    got = play(lab, packets, [220], {**LIDAR, "sequence": "arrival"}, live)
    assert contents(got) == turns[:1] + turns[2:] and "out of order" in got.err


def test_a_sector_that_the_lidar_leaves_out_is_no_disorder(lab):
    angles = [*range(0, 3000, 1000), *range(27000, 36000, 1000)] * 4
    packets = [struct.pack(">HH", 0, angle) + bytes(18) for angle in angles]
    got = play(lab, packets, [260], {**LIDAR, "sequence": "arrival"})
    assert got.field("bytes") == [240] * 4


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"ends_frame": {"falls": "count"}}, "put it in `starts_frame`"),
        ({"ends_frame": "marker"}, "as in {marker: 1}"),
        ({"ends_frame": {"marker": 2}}, "0 to 1"),
        ({"starts_frame": {"falls": "cuont"}}, "count"),
        ({"starts_frame": {"rises": "count"}}, "nor `falls` or `changes`"),
        ({"byte_offset": "count"}, "keep one of the two"),
        ({"fields": {**FIELDS, "bytes": FIELDS["count"]}}, "give your field of that name another"),
        ({"agree": ["bytes"]}, "only for a whole frame"),
    ],
)
def test_a_wrong_boundary_is_refused(lab, change, says):
    assert says in refusal(lab, {**MARKED, **change})


def test_several_ports_are_refused(lab):
    source = {"type": "udp", "listen": ["127.0.0.1:5001", "127.0.0.1:5002"]}
    assert "one order" in refusal(lab, MARKED, source=source)

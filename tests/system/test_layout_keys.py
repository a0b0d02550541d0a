"""Records, byte streams, products of fields, and placing by sender or group."""

import random
import socket
import struct

import numpy as np
import pytest
from declared import noise, play, refusal
from harness import ethernet, ipv4_udp, pcap, pcap_of

RECORDS = {
    "fields": {"frame": {"at": 0, "type": "u16be"}},
    "records": {
        "at": 2,
        "fields": {
            "row": {"at": 0, "type": "u16be"},
            "rows": {"at": 2, "type": "u8"},
            "kind": {"at": 3, "type": "u8"},
        },
    },
    "frame_id": "frame",
    "position": "row * 4",
    "payload": {"at": 4, "size": "rows * 4"},
}


def record(data, row, rows, kind=1):
    return struct.pack(">HBB", row, rows, kind) + data[4 * row : 4 * (row + rows)]


def frame_of(number, *records):
    return struct.pack(">H", number) + b"".join(records)


def as_bytes(got):
    return [frame.tobytes() for frame in got.frames]


@pytest.mark.parametrize("live", [False, True])
def test_each_record_of_a_packet_has_its_own_place(lab, compute, live):
    sent = [noise(64, number) for number in range(20)]
    packets = []
    for number, data in enumerate(sent):
        other = record(noise(64), 0, 3, kind=9)
        packets.append(frame_of(number, other, record(data, 9, 7, 2), record(data, 0, 0)))
        packets.append(frame_of(number, record(data, 4, 5), record(data, 0, 4), bytes(number)))
    layout = {**RECORDS, "accept": {"kind": [1, 2]}, "keep": ["rows", {"max": "kind"}]}
    got = play(lab, [*packets, frame_of(0, other)], [64], layout, live, compute=compute)
    assert as_bytes(got) == sent
    assert got.counts("placed", "filtered", "malformed") == (40, 1, 0)
    assert (got.field("rows"), got.field("kind")) == ([4] * 20, [2] * 20)


def test_a_record_that_does_not_fit_spoils_its_whole_packet(lab):
    data = noise(64)
    packets = [frame_of(number, record(data, 0, 8), record(data, 8, 8)) for number in range(5)]
    packets[2] = packets[2][:-1]
    got = play(lab, packets, [64], RECORDS)
    assert got.counts("complete", "incomplete", "missing", "malformed") == (4, 0, 1, 1)
    assert "its record 1, at byte 38" in got.err


@pytest.mark.parametrize("live", [False, True])
def test_a_packet_may_have_1024_records(lab, live):
    layout = {
        "fields": RECORDS["fields"],
        "records": {"at": 2},
        "frame_id": "frame",
        "position": "record",
        "payload": {"at": 1, "size": 1, "trailer": 1},
    }
    sent = [noise(2048, number) for number in range(40)]
    packets = [frame_of(number, data, b"!") for number, data in enumerate(sent)]
    got = play(lab, [*packets, frame_of(40, noise(2050), b"!")], [1024], layout, live)
    assert as_bytes(got) == [data[1::2] for data in sent]
    assert got.counts("placed", "malformed") == (40, 1) and "more than 1024 records" in got.err


def test_records_may_be_counted(lab):
    layout = {key: RECORDS[key] for key in ("fields", "records", "payload")} | {"sequence": "row"}
    data = noise(4 * 96)
    packets = [
        frame_of(0, *(record(data, row + at, 1) for at in range(6))) for row in range(0, 96, 6)
    ]
    assert play(lab, packets, [64], layout).frames.tobytes() == data


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"payload": {"at": 4}}, "it needs `size`"),
        ({"ends_frame": {"kind": 1}}, "it needs `sequence`"),
        ({"position": 0}, "would go to one place"),
        ({"records": {"at": "row"}}, "there is no field 'row'"),
        ({"records": {"at": 2, "fields": RECORDS["fields"]}}, "the header has a field"),
    ],
)
def test_wrong_records_are_refused(lab, change, says):
    assert says in refusal(lab, {**RECORDS, **change})


STREAM = {
    "fields": {"offset": {"at": 0, "type": "u32be"}},
    "byte_offset": "offset",
    "payload": {"at": 4},
}


def cut(data, sizes, first=0):
    at, packets = 0, []
    while at < len(data):
        size = next(sizes)
        packets.append(struct.pack(">I", (first + at) % 2**32) + data[at : at + size])
        at += size
    return packets


def uneven(seed, longest=700):
    chance = random.Random(seed)
    return iter(lambda: chance.randint(1, longest), 0)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("first", [0, 2**32 - 5001])
@pytest.mark.parametrize(("size", "sizes"), [(30, None), (3000, None), (1000, 250), (1000, 300)])
def test_a_byte_stream_is_cut_into_frames(lab, compute, size, sizes, first, live):
    data = noise(24000)
    packets = cut(data, iter(lambda: sizes, 0) if sizes else uneven(1), first)
    got = play(lab, packets, [size], STREAM, live, compute=compute)
    assert got.frames.tobytes() == data
    assert got.counts("placed", "incomplete", "restarts") == (len(packets), 0, 0)


@pytest.mark.parametrize("seed", range(3))
def test_a_byte_stream_survives_loss_reordering_and_packets_cut_anew(lab, seed):
    data, chance = noise(200_000), random.Random(seed)
    packets = [p for p in cut(data, uneven(seed)) if chance.random() > 0.02]
    packets += [p for p in cut(data, uneven(seed + 9)) if chance.random() < 0.03]
    packets.sort(key=lambda p: struct.unpack_from(">I", p)[0] + chance.uniform(0, 1500))
    layout = {**STREAM, "sequence_origin": 0}
    got = play(lab, packets, [1000], layout, assemble={"incomplete": "deliver"})
    for frame, info in zip(got.frames, got.infos, strict=True):
        right = np.frombuffer(data, np.uint8)[1000 * info["id"] :][:1000].copy()
        for offset, size in info.get("missing", []):
            right[offset : offset + size] = 0
        assert np.array_equal(frame, right)
    assert 130 < got.report["frames"]["complete"] < 200 and got.report["restarts"] == 0


@pytest.mark.parametrize("pause", [0, 500_000])
def test_a_byte_stream_may_restart(lab, pause):
    old, new = noise(20_500, 1), noise(20_000, 2)
    before, after = cut(old, uneven(1)), cut(new, uneven(2))
    times = [at + pause * (at >= len(before)) for at in range(len(before + after))]
    got = play(lab, pcap_of(before + after, times=times), [1000], STREAM)
    assert got.frames.tobytes() == old[:20_000] + new and got.report["restarts"] == 1


def test_fields_may_be_multiplied(lab):
    fields = {name: {"at": at, "type": "u8"} for at, name in enumerate(["time", "a", "b", "n"])}
    layout = {
        "fields": fields,
        "frame_id": "time",
        "position": "(b * (b + 1) / 2 + a) * n",
        "payload": {"at": 4, "size": "n"},
    }
    pairs = [(a, b) for b in range(6) for a in range(b + 1)]
    data = np.frombuffer(noise(3 * 21 * 8), np.uint8).reshape(3, 21, 8)
    packets = [
        bytes([time, a, b, 8]) + data[time, pairs.index((a, b))].tobytes()
        for time in range(3)
        for a, b in sorted(pairs)
    ]
    assert np.array_equal(play(lab, packets, [21, 8], layout).frames, data)


def ipv6_udp(payload, source, group):
    udp = struct.pack(">HHHH", 4000, 5000, 8 + len(payload), 0) + payload
    hosts = b"".join(socket.inet_pton(socket.AF_INET6, host) for host in (source, group))
    return bytes(12) + b"\x86\xdd" + struct.pack(">IHBB", 6 << 28, len(udp), 17, 1) + hosts + udp


def ipv4_to_group(payload, source, group):
    packet = ipv4_udp(payload, source=source)
    return ethernet(packet[:16] + socket.inet_aton(group) + packet[20:])


@pytest.mark.parametrize(
    ("wrap", "senders", "groups", "position"),
    [
        (
            ipv4_to_group,
            "10.0.0.{}",
            "239.1.0.{}",
            "((sender - 10.0.0.1) * 3 + group - 239.1.0.1) * 8",
        ),
        (ipv6_udp, "fd00::{}", "ff3e::8000:{}", "((sender % 256 - 1) * 3 + group % 256 - 1) * 8"),
    ],
)
def test_payloads_may_be_placed_by_sender_and_group(lab, wrap, senders, groups, position):
    data = np.frombuffer(noise(40 * 3 * 3 * 8), np.uint8).reshape(40, 3, 3, 8)
    packets = [
        wrap(
            frame_of(time, data[time, s, g].tobytes()), senders.format(s + 1), groups.format(g + 1)
        )
        for time, s, g in np.ndindex(40, 3, 3)
    ]
    layout = {
        "fields": RECORDS["fields"],
        "accept": {"sender": [senders.format(1), senders.format(2)]},
        "frame_id": "frame",
        "position": position,
        "payload": {"at": 2},
    }
    got = play(lab, pcap(packets), [2, 3, 8], layout)
    assert np.array_equal(got.frames, data[:, :2]) and got.report["packets"]["filtered"] == 120


def test_a_files_own_field_hides_sender_and_group(lab):
    fields = {"group": {"at": 0, "type": "u8"}, "sender": {"at": 1, "type": "u8"}}
    layout = {"fields": fields, "frame_id": "group", "position": "sender", "payload": {"at": 2}}
    packets = [bytes([frame, at, 10 * frame + at]) for frame in range(3) for at in range(2)]
    got = play(lab, packets, [2], {**layout, "keep": ["group"]})
    assert got.frames.tolist() == [[0, 1], [10, 11], [20, 21]] and got.field("group") == [0, 1, 2]

"""`inspect` tells a stream's real faults from those that a wrong layout would invent."""

import json
import re
import socket
import struct

import numpy as np
import pytest
from harness import ipv4_udp, pcap, pcap_of, small_frame, small_packet, small_packets
from test_inspect import inspect, run_suggestion


def noise(count, size):
    return np.random.default_rng(size).integers(0, 256, (count, size), np.uint8)


def every(micros, count):
    return [micros * number for number in range(count)]


def to_group(payload, group, port=5000, source="10.0.0.1"):
    packet = ipv4_udp(payload, port, source)
    return packet[:16] + socket.inet_aton(group) + packet[20:]


def assert_faultless(report):
    counts = {**report["packets"], **report["frames"], "restarts": report["restarts"]}
    faults = "missing", "incomplete", "duplicate", "late", "stray", "malformed", "restarts"
    assert {key: counts[key] for key in faults if counts[key]} == {}


def rtp_audio(samples):
    return [
        struct.pack(">BBHII", 0x80, 98, (65000 + n) % 65536, 123456 + 48 * n, 7) + row.tobytes()
        for n, row in enumerate(samples)
    ]


@pytest.mark.parametrize("silent", [False, True])
def test_rtp_audio_keeps_every_sample(lab, silent):
    samples = noise(1500, 192) * (not silent)
    report, frames = run_suggestion(lab, pcap_of(rtp_audio(samples), times=every(1000, 1500)))
    assert_faultless(report)
    assert frames.tobytes() == samples.tobytes()


def test_a_count_of_samples_is_not_taken_for_a_byte_offset(lab):
    samples = noise(1500, 192)
    packets = [b"\x11" + packet[1:] for packet in rtp_audio(samples)]  # It is no longer RTP.
    report, frames = run_suggestion(lab, pcap_of(packets))
    assert_faultless(report)
    assert frames.tobytes() == samples.tobytes()


@pytest.mark.parametrize("vtp", [False, True])
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("length", [120, 450, 900])
def test_a_number_within_the_second_invents_no_restart(lab, vtp, threads, length):
    samples = noise(length * threads, 128)
    packets, times = [], []
    for n, row in enumerate(samples):
        second, number = divmod(150 + n // threads, 200)
        # This is VDIF's header with a wrong length, so that it is not recognised.
        header = struct.pack(
            "<4I", 1000 + second, 40 << 24 | number, 77, n % threads << 16 | 0x4142
        )
        packets.append(struct.pack("<Q", 77 + n) * vtp + header + bytes(16) + row.tobytes())
        times.append(5000 * (n // threads))
    report, frames = run_suggestion(lab, pcap_of(packets, times=times))
    assert_faultless(report)
    assert (len(frames), frames.tobytes()) == (length, samples.tobytes())


def test_an_id_of_several_bit_fields_invents_no_loss_and_shows_a_real_one(lab):
    samples = noise(840, 192)
    packets = []
    for n, row in enumerate(samples):
        slots, symbol = divmod(n // 2, 14)
        word = (
            0x90 << 24 | (37 + slots // 20) << 16 | slots // 2 % 10 << 12 | slots % 2 << 6 | symbol
        )
        # This is O-RAN's header with another first byte, so that it is not recognised.
        packets.append(
            struct.pack(">IHHII", 0x550000CC, n % 2, 0x80, word, 0x100004) + row.tobytes()
        )
    report, frames = run_suggestion(lab, pcap_of(packets))
    assert_faultless(report)
    assert frames.tobytes() == samples.tobytes()
    report, _ = run_suggestion(lab, pcap_of(packets[:100] + packets[106:]))
    assert (report["frames"]["complete"], report["frames"]["missing"]) == (417, 3)


@pytest.mark.parametrize("scans", [1, 4])
def test_a_lidars_window_is_no_loss(lab, scans):
    columns = [*range(96), *range(368, 512)]
    pixels = noise(240 * scans, 116)
    records = [
        struct.pack("<QHH", 10**12 + 195312 * (n // 240 * 512 + column), column, 1) + row.tobytes()
        for n, (column, row) in enumerate(zip(columns * scans, pixels, strict=True))
    ]
    packets = [
        struct.pack("<HH28x", 1, 1314 + at // 240) + b"".join(records[at : at + 16]) + bytes(32)
        for at in range(0, len(records), 16)
    ]
    report, frames = run_suggestion(lab, pcap_of(packets))
    assert_faultless(report)
    assert frames.shape == (scans, 240, 128)
    assert frames[0].tobytes() == b"".join(records[96:240] + records[:96])


@pytest.mark.parametrize("timed", [False, True])
def test_real_faults_are_reported_with_the_suggestion(lab, timed):
    sent = list(enumerate(small_packets([*range(40), *range(30)])))
    sent = [(n + 10**4 * (n >= 160), packet) for n, packet in sent if n != 9 and n // 4 != 20]
    sent.insert(50, sent[49])
    sent[60], sent[61] = (sent[60][0], sent[61][1]), (sent[61][0], sent[60][1])
    times = [100 * n for n, _ in sent] if timed else None
    report, frames = run_suggestion(lab, pcap_of([packet for _, packet in sent], times=times))
    assert (report["frames"]["missing"], report["frames"]["incomplete"]) == (1, 1)
    assert (report["packets"]["duplicate"], report["restarts"]) == (1, 1)
    kept = [frame for frame in range(40) if frame not in (2, 20)] + list(range(30))
    assert np.array_equal(frames, [small_frame(frame) for frame in kept])


def test_a_long_outage_is_a_loss_if_the_clock_shows_it(lab):
    ids = [*range(20), *range(200, 220)]
    times = [400 * frame + 100 * packet for frame in ids for packet in range(4)]
    report, _ = run_suggestion(lab, pcap_of(small_packets(ids), times=times))
    assert (report["frames"]["complete"], report["frames"]["missing"]) == (40, 180)
    report, _ = run_suggestion(lab, pcap_of(small_packets(ids)))
    assert (report["frames"]["complete"], report["frames"]["missing"]) == (40, 0)


def undecidable(kind):
    if kind == "checksum":
        return [
            packet + noise(48, 4)[n].tobytes() for n, packet in enumerate(small_packets(range(12)))
        ]
    if kind == "hardly changes":
        return [struct.pack(">IH", n // 4, n % 4) + bytes(530) for n in range(48)]
    if kind == "leaves out":
        return [struct.pack(">I", n) + noise(1, 300 + n % 7 * 20).tobytes() for n in range(200)]
    rival = [packet[:6] + packet[:5:-1] for packet in small_packets(range(12))]
    return [one for pair in zip(small_packets(range(12)), rival, strict=True) for one in pair]


@pytest.mark.parametrize(
    "reason", ["checksum", "hardly changes", "leaves out", "differ from another"]
)
def test_it_says_when_it_cannot_tell(lab, reason):
    capture = pcap_of(undecidable(reason))
    message = inspect(lab, capture, "--suggest", status=1)
    assert "cannot tell" in message and reason in message and "  payload: {at:" in message
    text = inspect(lab, capture)
    assert "cannot tell" in text and reason in text and "complete frames" not in text
    doubts = json.loads(inspect(lab, capture, "--json"))["streams"][0]["doubts"]
    assert any(reason in doubt for doubt in doubts)


def test_every_inferred_line_is_marked_as_a_guess(lab):
    packets = [
        struct.pack(">II", 10 * (n // 4), 256 * (n % 4)) + row.tobytes()
        for n, row in enumerate(noise(48, 256))
    ]
    text = inspect(lab, pcap_of(packets), "--suggest")
    lines = re.findall(r"^ +\w+: .*", text[text.index("\nframe:") :], re.MULTILINE)
    assert len(lines) == 8 and all("# Guess" in line for line in lines)
    assert "frame_step: 10 " in text


def test_a_presets_step_is_suggested(lab):
    def packet(frame, number):
        header = struct.pack("<QIIQQHHHHIHBB", frame, 0, number, 0, 0, 0, 0, 0, 0, 0, 0, 3, 2)
        return header + noise(1, 8192).tobytes()

    packets = [packet(5 + 4 * n, number) for n in range(9) if n != 4 for number in range(2)]
    report, _ = run_suggestion(lab, pcap_of(packets))
    assert (report["frames"]["complete"], report["frames"]["missing"]) == (8, 1)


def test_every_group_and_port_is_suggested_with_the_step_of_each_item(lab):
    def heap(time, antenna, band):
        items = {1: 8 * time + antenna, 2: 256, 3: 0, 4: 256, 0x1600: 4096 * time}
        items |= {0x4101: antenna, 0x4103: 64 + 16 * band}
        words = [0x5304_0206_0000_0008, *(1 << 63 | id << 48 | n for id, n in items.items())]
        return struct.pack(">9Q", *words, 0x4300 << 48) + data[time, antenna, band].tobytes()

    data = noise(48, 256).reshape(8, 2, 3, 256)
    packets = [
        to_group(
            heap(time, antenna, band), f"239.0.0.{band + 1}", 7148 + band // 2, f"10.0.1.{antenna}"
        )
        for time, antenna, band in np.ndindex(8, 2, 3)
    ]
    report, frames = run_suggestion(lab, pcap(packets, link=101))
    assert_faultless(report)
    assert np.array_equal(frames, data)
    text = inspect(lab, pcap(packets, link=101), "--suggest")
    assert 'listen: ["239.0.0.1:7148", "239.0.0.2:7148", "239.0.0.3:7149"]' in text


@pytest.mark.parametrize("lag", [0, 80])
def test_ports_with_the_same_ids_are_parts_of_a_frame(lab, lag):
    data = noise(300 * 4, 256).reshape(300, 2, 2, 256)
    packets = sorted(
        (frame + lag * part, part, struct.pack(">IH", frame, n) + data[frame, part, n].tobytes())
        for frame, part, n in np.ndindex(300, 2, 2)
    )
    capture = pcap([ipv4_udp(packet, 6000 + 2 * part) for _, part, packet in packets], link=101)
    report, frames = run_suggestion(lab, capture)
    assert_faultless(report)
    assert np.array_equal(frames, data)


def test_two_senders_with_the_same_ids_are_kept_apart(lab):
    packets = []
    for frame, number in np.ndindex(12, 4):
        own = small_packet(frame, number)
        packets += [ipv4_udp(own), ipv4_udp(own[:6] + own[:5:-1], source="10.0.0.3")]
    report, frames = run_suggestion(lab, pcap(packets, link=101))
    assert report["packets"]["filtered"] == 48
    assert np.array_equal(frames, [small_frame(frame) for frame in range(12)])
    text = inspect(lab, pcap(packets, link=101), "--suggest")
    assert 'from: "10.0.0.1"}' in text and "from 10.0.0.3:4000" in text


def test_redundant_paths_are_merged(lab):
    samples = noise(400, 144)
    packets = []
    for n, packet in enumerate(rtp_audio(samples)):
        packets += [to_group(packet, "239.1.0.1")] * (n % 50 != 7)
        packets += [to_group(packet, "239.2.0.1", 5002, "10.0.1.1")] * (n % 50 != 30)
    report, frames = run_suggestion(lab, pcap(packets, link=101))
    assert (frames.tobytes(), report["packets"]["duplicate"]) == (samples.tobytes(), 384)
    text = inspect(lab, pcap(packets, link=101), "--suggest")
    assert "redundant paths" in text and '["239.1.0.1:5000", "239.2.0.1:5002"]' in text


@pytest.mark.parametrize("payload_type", [1, 4, 5, 0x4001])
def test_a_camera_in_chunk_mode_is_recognised(lab, payload_type):
    images = noise(5, 64 * 48)
    packets = []
    for block, image in enumerate(images, 1):
        data = image.tobytes() + b"chunk data......" * (payload_type != 1)
        leader = struct.pack(">HHQIIIIIHH", 0, payload_type, block, 0x01080001, 64, 48, 0, 0, 0, 0)
        bodies = [(1, leader), *((3, data[at : at + 1000]) for at in range(0, len(data), 1000))]
        lengths = (len(data), 48, 1) if payload_type in (4, 5) else (48,)
        bodies.append((2, struct.pack(f">HH{len(lengths)}I", 0, payload_type, *lengths)))
        packets += [
            struct.pack(">HHI", 0, block, kind << 24 | n) + body
            for n, (kind, body) in enumerate(bodies)
        ]
    assert "preset: gvsp" in inspect(lab, pcap_of(packets), "--suggest")
    assert np.array_equal(run_suggestion(lab, pcap_of(packets))[1], images.reshape(5, 48, 64))


@pytest.mark.parametrize("within_picture", [False, True])
def test_interlaced_video_gives_a_frame_for_each_field(lab, within_picture):
    fields = noise(8 * 24, 128).reshape(8, 24, 128)
    packets = []
    for n, (field, row) in enumerate(np.ndindex(8, 24)):
        line = field % 2 << 15 | (2 * row + field % 2 if within_picture else row)
        header = struct.pack(">BBHII", 0x80, 96 | (row == 23) << 7, n, 1500 * field, 9)
        packets.append(header + struct.pack(">4H", 0, 128, line, 0) + fields[field, row].tobytes())
    assert np.array_equal(run_suggestion(lab, pcap_of(packets))[1], fields)

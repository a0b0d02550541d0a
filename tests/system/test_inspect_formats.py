"""`inspect` on streams that no preset reads: RTP, O-RAN, lidars, byte streams and correlators."""

import json
import shutil
import socket
import struct
import subprocess

import numpy as np
import pytest
from flows import pcap_of_flows
from harness import needs_rig, pcap, pcap_of
from test_inspect import inspect, run_suggestion
from test_inspect_honesty import assert_faultless, every, noise


def rtp(count, timestamp, payload, marker=False, payload_type=96):
    header = struct.pack(
        ">BBHII", 0x80, marker << 7 | payload_type, count % 2**16, timestamp % 2**32, 7
    )
    return header + payload


def sent_by_gstreamer(lab, elements):
    """The datagrams that these elements give, which must fit in a socket's default buffer."""
    needs_rig(shutil.which("gst-launch-1.0"), "GStreamer is not installed")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        port = receiver.getsockname()[1]
        line = f"gst-launch-1.0 -q {elements} ! udpsink sync=false host=127.0.0.1 port={port}"
        subprocess.run(line.split(), cwd=lab.folder, check=True, timeout=60)
        receiver.setblocking(False)
        packets = []
        try:
            while True:
                packets.append(receiver.recv(65536))
        except BlockingIOError:
            return packets


def tones(channels, bits, samples=2400):
    turns = np.arange(samples)[:, None] * (1 + np.arange(channels)) / 331
    return (0.7 * 2 ** (bits - 1) * np.sin(2 * np.pi * turns)).astype(">i4")


@pytest.mark.parametrize(
    ("bits", "channels", "packets"),
    [
        (16, 2, "min-ptime=1000000 max-ptime=1000000"),
        (16, 3, "min-ptime=1000000 max-ptime=1000000"),
        (24, 2, "min-ptime=1000000 max-ptime=1000000"),
        (24, 8, "min-ptime=1000000 max-ptime=1000000"),
        (24, 1, "mtu=400"),
    ],
)
def test_gstreamers_linear_audio_gives_its_samples(lab, bits, channels, packets):
    sound = tones(channels, bits)
    sound.view("u1").reshape(-1, 4)[:, 4 - bits // 8 :].tofile(lab.folder / "sound.raw")
    sent = sent_by_gstreamer(
        lab,
        f"filesrc location=sound.raw blocksize={bits // 8 * channels * 240} ! rawaudioparse"
        f" pcm-format=s{bits}be sample-rate=48000 num-channels={channels}"
        f" ! audioconvert ! rtpL{bits}pay timestamp-offset={2**32 - 1000} {packets}",
    )
    assert f"of L{bits}" in inspect(lab, pcap_of(sent))
    frames = run_suggestion(lab, pcap_of(sent))[1]
    assert frames.shape[2] == channels and frames.size > 0.9 * sound.size
    received = frames.reshape(-1, channels)
    # GStreamer sends surround sound's channels in another order than it reads them.
    assert sorted(received.T.tolist()) == sorted(sound[: len(received)].T.tolist())


@pytest.mark.parametrize(("law", "name"), [("mulaw", "pcmu"), ("alaw", "pcma")])
def test_g711_is_decoded_as_gstreamer_does(lab, law, name):
    (np.arange(3200) % 256).astype("u1").tofile(lab.folder / "codes.raw")
    sent = sent_by_gstreamer(
        lab,
        f"filesrc location=codes.raw blocksize=160 ! rawaudioparse format={law} sample-rate=8000"
        f" num-channels=1 ! tee name=both both. ! queue ! {law}dec ! filesink location=sound.raw"
        f" both. ! queue ! rtp{name}pay min-ptime=20000000 max-ptime=20000000",
    )
    capture = pcap_of(sent, times=every(20000, len(sent)))
    assert "1 channel of G.711" in (text := inspect(lab, capture)) and "at 8 kHz" in text
    sound = np.fromfile(lab.folder / "sound.raw", np.int16)
    assert np.array_equal(run_suggestion(lab, capture)[1].ravel(), sound)


def test_noise_is_not_taken_for_a_sound(lab):
    payloads = noise(100, 288)
    capture = pcap_of([rtp(n, 48 * n, row.tobytes()) for n, row in enumerate(payloads)])
    assert "perhaps 2 channels of L24" in inspect(lab, capture)
    assert np.array_equal(run_suggestion(lab, capture)[1], payloads.reshape(100, 48, 2, 3))


def test_two_audio_streams_stay_apart(lab):
    sound = tones(2, 16).astype(">i2").reshape(2, 25, -1)
    packets = [
        (rtp(n, 48 * n, sound[k, n].tobytes()), {"group": f"239.0.0.{k + 1}", "port": 5004 + k})
        for n, k in np.ndindex(25, 2)
    ]
    streams = json.loads(inspect(lab, pcap_of_flows(packets), "--json"))["streams"]
    assert [(stream["shape"], stream["doubts"]) for stream in streams] == [([48, 2], [])] * 2


def test_rtp_frames_end_on_their_markers(lab):
    pictures = [noise(1, 700 + 613 * (n * 7 % 9)).tobytes() for n in range(12)]
    packets = []
    for n, picture in enumerate(pictures):
        for at in range(0, len(picture), 1000):
            last = at + 1000 >= len(picture)
            packets.append(rtp(65520 + len(packets), 3003 * n, picture[at : at + 1000], last))
    report, frames = run_suggestion(lab, pcap_of(packets))
    # Nothing shows that the first frame is whole.
    assert report["frames"]["incomplete"] == 1
    assert [frame.tobytes() for frame in frames] == [
        p.ljust(frames.shape[1], b"\0") for p in pictures[1:]
    ]


def fronthaul(slots, sections, compression=b"", flags=0):
    """`slots` has the axes slot, symbol, antenna, resource block and byte."""
    frames = []
    for slot, symbol, antenna in np.ndindex(len(slots), 14, slots.shape[2]):
        time = struct.pack(
            ">BBH", 0x10, (255 + slot // 20) % 256, slot // 2 % 10 << 12 | slot % 2 << 6 | symbol
        )
        for packet in sections:
            body = struct.pack(">HBB", 4 + antenna, len(frames) % 256, 0x80) + time
            for first, count in packet:
                body += (
                    struct.pack(">I", 1 << 20 | flags << 18 | first << 8 | count * (count < 256))
                    + compression
                )
                body += slots[slot, symbol, antenna, first : first + count].tobytes()
            frames.append(bytes(12) + struct.pack(">HBBH", 0xAEFE, 0x10, 0, len(body)) + body)
    return pcap(frames)


@pytest.mark.parametrize(
    ("antennas", "sections", "block", "compression"),
    [
        (1, [[(0, 2), (2, 3)], [(5, 3)]], 48, b""),
        (2, [[(0, 5), (5, 1)]], 28, b"\x91\0"),
        (1, [[(0, 273)]], 28, b""),
    ],
    ids=["two sections", "compressed", "all blocks"],
)
def test_o_ran_gives_a_frame_for_each_slot(lab, antennas, sections, block, compression):
    shape = 22, 14, antennas, sum(sections[-1][-1]), block
    slots = noise(22, np.prod(shape[1:])).reshape(shape)
    report, frames = run_suggestion(lab, fronthaul(slots, sections, compression))
    assert_faultless(report)
    assert np.array_equal(frames, slots.squeeze())


@pytest.mark.parametrize(("block", "flags", "words"), [(48, 2, "`rb`"), (53, 0, "no one size")])
def test_o_ran_that_cannot_be_declared_is_declined(lab, block, flags, words):
    slots = noise(4, 14 * 8 * block).reshape(4, 14, 1, 8, block)
    assert words in inspect(
        lab, fronthaul(slots, [[(0, 3), (3, 5)]], flags=flags), "--suggest", status=1
    )


@pytest.mark.parametrize("velodyne", [True, False])
def test_a_lidars_frames_are_its_turns(lab, velodyne):
    rows = noise(150, 1206 if velodyne else 800)
    angles = 20000 + np.arange(150) * 1190
    rows[:, :2] = 0xFF, 0xEE
    rows[:, 2:4] = (angles % 36000).astype("<u2" if velodyne else ">u2").view("u1").reshape(-1, 2)
    frames = run_suggestion(lab, pcap_of([row.tobytes() for row in rows]))[1]
    assert frames.shape == ((4, 31, 12, 100) if velodyne else (4, 31, 800))
    for turn, frame in enumerate(frames, 1):
        assert frame.tobytes() == rows[angles // 36000 == turn, :1200].tobytes().ljust(
            frame.size, b"\0"
        )


def counted_bytes(data, unit, trailer):
    packets, at = [], 0
    for n in range(200):
        size = 4 * (100 + n * 37 % 150)
        header = struct.pack("<4sIHH", b"DATA", (2**32 - 9000 + at // unit) % 2**32, size, 0)
        packets.append(header + data[at : at + size] + data[::-1][at : at + trailer])
        at += size
    return pcap_of(packets), at


@pytest.mark.parametrize("unit", [1, 4])
def test_a_running_count_of_bytes_joins_packets_of_any_size(lab, unit):
    data = noise(1, 200_000).tobytes()
    capture, sent = counted_bytes(data, unit, 0)
    report, frames = run_suggestion(lab, capture)
    assert report["packets"]["placed"] == 200 and sent - frames.size < frames[0].size
    assert data.startswith(frames.tobytes())


def test_a_byte_stream_with_a_checksum_is_declined(lab):
    capture, _ = counted_bytes(noise(1, 200_000).tobytes(), 1, 4)
    assert "whether some are a trailer" in inspect(lab, capture, "--suggest", status=1)


@pytest.mark.parametrize(
    "pairs",
    [np.triu_indices(6), np.triu_indices(7, 1), np.tril_indices(6)],
    ids=["upper", "no diagonal", "lower"],
)
def test_a_correlators_pairs_fill_a_triangle(lab, pairs):
    data = noise(5 * 21, 256).reshape(5, 21, 256)
    packets = [
        struct.pack(">IHH", 900 + time, a + 1, b + 1) + data[time, row].tobytes()
        for time in range(5)
        for row, (a, b) in enumerate(zip(*pairs, strict=True))
    ]
    report, frames = run_suggestion(lab, pcap_of(packets))
    assert_faultless(report)
    assert np.array_equal(frames, data)


@pytest.mark.parametrize(
    ("key", "prefix", "parts", "words"),
    [
        ("source", "10.0.1", 2, "(sender - 10.0.1.11)"),
        ("source", "10.0.1", 5, "(sender - 10.0.1.11)"),
        ("group", "239.10.0", 80, 'listen: ["239.10.0.11+79:5000"]'),
    ],
)
def test_senders_or_groups_with_the_same_ids_are_parts_of_a_frame(lab, key, prefix, parts, words):
    data = noise(12 * parts * 4, 256).reshape(12, parts, 4, 256)
    packets = [
        (
            struct.pack(">IH", frame, n) + data[frame, part, n].tobytes(),
            {key: f"{prefix}.{11 + part}"},
        )
        for frame, part, n in np.ndindex(12, parts, 4)
    ]
    packets += [(b"status", {key: f"{prefix}.200"})] * 3
    assert words in inspect(lab, pcap_of_flows(packets), "--suggest")
    report, frames = run_suggestion(lab, pcap_of_flows(packets))
    assert_faultless(report)
    assert np.array_equal(frames, data)

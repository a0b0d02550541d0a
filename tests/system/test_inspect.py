"""`inspect`, and whether what it suggests gives the frames back."""

import hashlib
import json
import random
import struct

import numpy as np
import pytest
from harness import CAPTURES, ethernet, ipv4_udp, pcap, pcap_of, public, small_packets


def inspect(lab, capture, *options, status=0):
    if isinstance(capture, bytes):
        (lab.folder / "a: capture").write_bytes(capture)
        capture = "a: capture"
    process = lab.start("inspect", capture, *options, report=False)
    process.finish(status)
    return process.out if status == 0 else process.err


def run_suggestion(lab, capture, *options):
    (lab.folder / "elsewhere").mkdir(exist_ok=True)
    pipeline = lab.folder / "elsewhere/suggested.yaml"
    pipeline.write_text(inspect(lab, capture, "--suggest", *options))
    relay = lab.start("run", pipeline, "--save=out.npy", "--force", "--set=compute.device=cpu")
    return relay.finish(), np.load(lab.folder / "out.npy")


@public
def test_it_counts_every_conformance_file(lab):
    for name, count in json.loads((CAPTURES / "file-formats/packets.json").read_text()).items():
        found = json.loads(inspect(lab, CAPTURES / "file-formats" / name, "--json"))
        assert (found["packets"], found["damaged"]) == (count, False), name


@public
@pytest.mark.parametrize(
    "folder",
    [path.parent for path in sorted(CAPTURES.glob("*/expected.json"))],
    ids=lambda folder: folder.name,
)
def test_the_suggestion_for_a_public_capture_gives_its_frames(lab, folder):
    expected = json.loads((folder / "expected.json").read_text())
    report, frames = run_suggestion(lab, next(folder.glob("capture.*")))
    if folder.name == "velodyne":
        assert report["packets"]["placed"] == 84
        return
    if folder.name == "spead-descriptors":
        # Its descriptor says that the samples are big-endian, and the hash is of the wire's bytes.
        frames = frames.astype(">u4")
    assert report["frames"]["complete"] == expected["complete"]
    assert report["frames"]["incomplete"] == expected["incomplete"]
    if report["frames"]["complete"] > 0:
        assert hashlib.sha256(frames.tobytes()).hexdigest() == expected["sha256_complete"]


def random_stream(seed):
    """Packets in a made-up format, and the frames of which none was lost."""
    chance = random.Random(seed)
    order = chance.choice(["big", "little"])
    size = chance.choice([256, 1000, 1024, 1440, 4096, 2 * chance.randrange(100, 700)])
    count = chance.choice([2, 3, 8, 16, 45, 300])
    first_id = chance.choice([0, 1, 250, 65530, chance.randrange(2**32)])
    first_index = chance.randrange(2)
    by_offset = chance.random() < 0.4
    last = size if chance.random() < 0.7 else 2 * chance.randrange(20, size // 2)
    fields = [
        (chance.choice([2, 4, 8]), lambda frame, _: first_id + frame),
        (4, lambda _, packet: packet * size)
        if by_offset
        else (chance.choice([1, 2, 4][count > 200 :]), lambda _, packet: first_index + packet),
    ]
    for _ in range(chance.randrange(4)):
        constant = chance.choice([0, chance.getrandbits(64)])
        fields.append((chance.choice([1, 2, 4, 8]), lambda *_, constant=constant: constant))
    if chance.random() < 0.4:
        fields.append((4, lambda frame, packet: 77 + frame * count + packet))
    if chance.random() < 0.4:
        fields.append((8, lambda frame, packet: 10**15 + 1237 * (frame * count + packet)))
    chance.shuffle(fields)

    loss = chance.choice([0, 0.1 / count])
    top = chance.choice([65536, 4096])
    packets, frames = [], []
    for frame in range(max(6, 120 // count)):
        pixels = np.random.default_rng([seed, frame]).integers(0, top, size * count // 2, np.uint16)
        data = pixels.tobytes()[: size * (count - 1) + last]
        kept = [packet for packet in range(count) if chance.random() >= loss]
        frames += [data] * (len(kept) == count)
        for packet in kept:
            header = b"".join(
                (value(frame, packet) % 256**width).to_bytes(width, order)
                for width, value in fields
            )
            packets.append(header + data[packet * size : (packet + 1) * size])
    for _ in range(chance.choice([0, len(packets) // 20])):
        at = chance.randrange(2, len(packets) - 1)
        packets[at : at + 2] = packets[at + 1], packets[at]
    return packets, frames


@pytest.mark.parametrize("seed", range(20))
def test_the_suggestion_recovers_a_random_layout(lab, seed):
    packets, expected = random_stream(seed)
    _, frames = run_suggestion(lab, pcap_of(packets))
    assert [frame.tobytes() for frame in frames] == expected


def test_flows_and_losses_are_listed(lab):
    stream = [ipv4_udp(packet) for packet in small_packets([0, 1, 2, 4, 5])]
    del stream[5]
    others = [ipv4_udp(b"hello", port=53), ipv4_udp(bytes(400), port=53)]
    capture = pcap(stream + others, link=101, snap=300, times=range(0, 21000, 1000))
    found = json.loads(inspect(lab, capture, "--json"))
    assert (found["packets"], found["truncated"]) == (21, 1)
    assert [(flow["destination"], flow["datagrams"]) for flow in found["flows"]] == [
        ("10.0.0.2:5000", 19),
        ("10.0.0.2:53", 2),
    ]
    assert found["flows"][0]["gbit_per_s"] == pytest.approx(262 * 8 / 1e6)
    assert found["streams"][0]["frames"] == {"complete": 4, "incomplete": 1, "missing": 1}
    assert found["streams"][0]["packets"]["lost"] == 5
    text = inspect(lab, capture)
    assert "frame counter u32be at 0, packet u16be at 4, header of 6 bytes" in text
    assert "tcpdump -s 0" in text and "# Guess" in inspect(lab, capture, "--suggest")


def test_ports_that_share_a_stream_are_joined(lab):
    packets = small_packets(range(12))
    dealt = [ipv4_udp(packet, port=5000 + n // 4 % 2) for n, packet in enumerate(packets)]
    assert len(run_suggestion(lab, pcap(dealt, link=101))[1]) == 12


def test_a_running_counter_is_not_taken_for_frames(lab):
    data = np.random.default_rng(1).bytes(700 * 512)
    packets = [struct.pack(">I", 90 + n) + data[512 * n : 512 * (n + 1)] for n in range(700)]
    assert "sequence: count" in inspect(lab, pcap_of(packets), "--suggest")
    assert run_suggestion(lab, pcap_of(packets))[1].tobytes() == data


def test_a_bare_ethertype_is_found(lab):
    frames = [bytes(12) + b"\xae\xfe" + packet for packet in small_packets(range(5))]
    assert run_suggestion(lab, pcap([ethernet(ipv4_udp(b"x")), *frames]))[1].shape == (5, 4, 256)


def test_a_long_capture_is_counted_to_its_end(lab):
    packets = [struct.pack("<IH", n // 10, n % 10) + b"abcd" for n in range(120_000)]
    del packets[115_005]
    frames = json.loads(inspect(lab, pcap_of(packets), "--json"))["streams"][0]["frames"]
    assert frames == {"complete": 11_999, "incomplete": 1, "missing": 0}


def test_nothing_to_suggest_is_an_error(lab):
    assert "no whole datagram" in inspect(lab, pcap([]), "--suggest", status=2)
    assert "tcpdump -s 0" in inspect(lab, pcap_of([bytes(99)], snap=60), "--suggest", status=2)

"""Capture files: the public ones, and ones made here in each container and link type."""

import gzip
import hashlib
import json
import os
import random
import struct
import subprocess

import numpy as np
import pytest
from harness import (
    BIN,
    CAPTURES,
    DEADLINE,
    SERVED,
    SMALL,
    ethernet,
    frames_in,
    ipv4_udp,
    pcap,
    pcap_of,
    public,
    small_frame,
    small_packets,
    until,
)

FOLDERS = sorted(path.parent.name for path in CAPTURES.glob("*/expected.json"))
THREE = np.stack([small_frame(frame) for frame in range(3)])


def digest(path):
    return hashlib.sha256(np.load(path).tobytes()).hexdigest()


@public
@pytest.mark.parametrize("name", FOLDERS)
@pytest.mark.parametrize(
    ("incomplete", "key"), [("discard", "sha256_complete"), ("deliver", "sha256_with_incomplete")]
)
def test_public_capture_gives_its_expected_frames(lab, compute, name, incomplete, key):
    expected = json.loads((CAPTURES / name / "expected.json").read_text())
    report = lab.start(
        "run",
        CAPTURES / name / "pipeline.yaml",
        "--save=out.npy",
        f"--set=assemble.incomplete={incomplete}",
        f"--set=compute.device={compute['device']}",
    ).finish()
    assert report["device"] == compute["device"]
    assert report["frames"]["complete"] == expected["complete"]
    assert report["frames"]["incomplete"] == expected["incomplete"]
    assert digest(lab.folder / "out.npy") == expected[key]


@public
def test_lidar_capture_goes_the_whole_way(lab, compute):
    folder = CAPTURES / "ouster-os1-128"
    relay = lab.start(
        "run",
        folder / "pipeline.yaml",
        "--set=source={type: udp, listen: 127.0.0.1:0}",
        f"--set=output={json.dumps(SERVED)}",
        f"--set=compute.device={compute['device']}",
    )
    relay.pipeline = folder / "pipeline.yaml"
    consumer = lab.start("recv", relay.address, "--save=scans.npy")
    source = f"--set=source={{type: udp, listen: {relay.ports[0]}}}"
    lab.start("send", relay.pipeline, source, "--capture", folder / "capture.pcap").finish()
    assert relay.stop()["groups"]["default"]["delivered"] == 3
    assert consumer.finish()["frames"] == {"received": 3, "gaps": 0, "invalid": 0}
    expected = json.loads((folder / "expected.json").read_text())
    assert digest(lab.folder / "scans.npy") == expected["sha256_complete"]


def ipv6_udp(payload):
    options = bytes([17, 0]) + bytes(6)
    udp = struct.pack(">HHHH", 4000, 5000, 8 + len(payload), 0) + payload
    return struct.pack(">IHBB", 6 << 28, len(options + udp), 60, 64) + bytes(32) + options + udp


LINKS = {
    "ethernet with padding": (1, lambda payload: ethernet(ipv4_udp(payload)) + bytes(4)),
    "two vlan tags": (
        1,
        lambda payload: bytes(12) + bytes.fromhex("88a80001810000020800") + ipv4_udp(payload),
    ),
    "ipv6": (1, lambda payload: bytes(12) + b"\x86\xdd" + ipv6_udp(payload)),
    "cooked": (113, lambda payload: bytes(14) + b"\x08\x00" + ipv4_udp(payload)),
    "cooked v2": (276, lambda payload: b"\x08\x00" + bytes(18) + ipv4_udp(payload)),
    "raw": (101, ipv4_udp),
    "loopback": (0, lambda payload: b"\x02\0\0\0" + ipv4_udp(payload)),
}


def pcapng(order):
    """Each packet on an interface of another link type."""

    def block(kind, body):
        body += bytes(-len(body) % 4)
        length = struct.pack(order + "I", len(body) + 12)
        return struct.pack(order + "I", kind) + length + body + length

    data = block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1))
    links = list(LINKS.values())
    for link, _ in links:
        data += block(1, struct.pack(order + "HHIHHB3x", link, 0, 0, 9, 1, 9))
    for number, payload in enumerate(small_packets(range(3))):
        frame = links[number % len(links)][1](payload)
        # 1 ms apart in nanoseconds; read as microseconds, every frame would time out.
        header = number % len(links), 0, number * 10**6, len(frame), len(frame)
        data += block(6, struct.pack(order + "5I", *header) + frame) + block(5, bytes(12))
    return data


@pytest.mark.parametrize("order", "<>")
def test_pcapng_with_mixed_link_types(lab, order):
    assert np.array_equal(lab.replay(pcapng(order), SMALL)[2], THREE)


def test_big_endian_pcap(lab):
    assert np.array_equal(lab.replay(pcap_of(small_packets(range(3)), order=">"), SMALL)[2], THREE)


def test_capture_cut_in_mid_packet_gives_its_whole_frames(lab):
    relay, report, frames = lab.replay(pcap_of(small_packets(range(4)))[:-100], SMALL)
    assert np.array_equal(frames, THREE)
    assert report["frames"]["incomplete"] == 1
    assert "capture is truncated" in relay.err


def test_gzip_in_several_members_and_cut(lab):
    whole = pcap_of(small_packets(range(3)))
    packed = gzip.compress(whole[:1000]) + gzip.compress(whole[1000:])
    assert np.array_equal(lab.replay(packed, SMALL)[2], THREE)
    relay, _, frames = lab.replay(packed[:-100], SMALL)
    assert np.array_equal(frames, THREE[:2]) and "is truncated" in relay.err


def test_standard_input(lab):
    pipeline = lab.pipeline(SMALL, source={"type": "capture", "path": "-"})
    line = [BIN / "headrace", "run", pipeline, "--save", lab.folder / "out.npy"]
    subprocess.run(line, input=gzip.compress(pcapng("<")), check=True, timeout=DEADLINE)
    assert np.array_equal(np.load(lab.folder / "out.npy"), THREE)


def test_a_pipe_gives_its_frames_at_once_and_a_signal_ends_the_wait(lab):
    os.mkfifo(lab.folder / "pipe")
    relay = lab.relay(SMALL, source={"type": "capture", "path": "pipe"}, options=["--save=out.npy"])
    relay.line("ready")
    with (lab.folder / "pipe").open("wb", buffering=0) as pipe:
        pipe.write(pcap_of(small_packets(range(3)), times=[0] * 8 + [10**6] * 4))
        until(lambda: frames_in(lab.folder / "out.npy") == 3, "the frames")
        assert relay.stop()["frames"]["complete"] == 3


def pieces(payload, ident, version, checksum=False):
    udp = ipv4_udp(payload)[20:]
    if checksum:  # The addresses are 0, and add nothing.
        total = int(np.frombuffer(udp, ">u2").sum()) + 17 + len(udp)
        udp = udp[:6] + struct.pack(">H", 65535 - total % 65535) + udp[8:]
    for at in range(0, len(udp), 96):
        part, more = udp[at : at + 96], at + 96 < len(udp)
        if version == 4:
            header = struct.pack(
                ">HHHHBB10x", 0x4500, 20 + len(part), ident, more << 13 | at // 8, 64, 17
            )
        else:
            header = struct.pack(
                ">IHBB32xBxHI", 6 << 28, 8 + len(part), 44, 64, 17, at | more, ident
            )
        yield header + part + bytes(3)


@pytest.mark.parametrize("version", [4, 6])
def test_ip_pieces_are_joined_in_any_order(lab, version):
    frames = []
    for frame in range(3):
        packets = enumerate(small_packets([frame]), 4 * frame)
        mixed = [piece for ident, packet in packets for piece in pieces(packet, ident, version)]
        random.Random(frame).shuffle(mixed)
        frames += mixed[:1] + mixed
    _, report, saved = lab.replay(pcap(frames, link=101), SMALL, source={"port": 5000})
    assert np.array_equal(saved, THREE) and report["packets"]["received"] == 12


@pytest.mark.parametrize("version", [4, 6])
def test_an_old_piece_is_not_spliced_into_a_datagram_with_its_id(lab, version):
    old = [*pieces(small_packets([9])[0], 0, version)][1:]
    packets = enumerate(small_packets(range(3)))
    new = [piece for ident, packet in packets for piece in pieces(packet, ident, version)]
    times = [0] * len(old) + [60 * 10**6] * len(new)
    relay, report, saved = lab.replay(pcap(old + new, link=101, times=times), SMALL)
    assert np.array_equal(saved, THREE) and report["packets"]["malformed"] == 1
    assert "lacks IP fragments" in relay.err


@pytest.mark.parametrize("version", [4, 6])
def test_a_loss_does_not_splice_two_datagrams_with_one_id(lab, version):
    each = [[*pieces(packet, 7, version, checksum=True)] for packet in small_packets(range(3))]
    each[7:9] = [each[7][:1], each[8][1:]]
    frames = [piece for datagram in each for piece in datagram]
    relay, report, saved = lab.replay(pcap(frames, link=101), SMALL)
    assert np.array_equal(saved, THREE[:1]) and report["packets"]["malformed"] == 1
    assert "UDP checksum" in relay.err


@pytest.mark.parametrize("length", [4, 2000])
def test_a_wrong_udp_length_is_counted(lab, length):
    frames = [ipv4_udp(packet) for packet in small_packets(range(3))]
    frames[-1] = frames[-1][:24] + struct.pack(">H", length) + frames[-1][26:]
    relay, report, _ = lab.replay(pcap(frames, link=101), SMALL)
    assert (report["packets"]["received"], report["packets"]["malformed"]) == (12, 1)
    assert "UDP length" in relay.err


def test_a_lost_piece_costs_one_datagram_where_all_have_one_id(lab):
    frames = [piece for packet in small_packets(range(3)) for piece in pieces(packet, 0, 4)]
    del frames[15]
    twice = [frame for frame in frames for _ in range(2)]
    assert np.array_equal(lab.replay(pcap(twice, link=101), SMALL)[2], THREE[[0, 2]])


def test_short_snap_length_is_named_with_its_cure(lab):
    relay, report, frames = lab.replay(pcap_of(small_packets(range(3)), snap=100), SMALL)
    assert report["packets"]["malformed"] == 12
    assert frames.shape == (0, 4, 256)
    assert relay.err.count("tcpdump -s 0") == 1


def test_timeouts_follow_the_captures_own_clock(lab):
    packets = small_packets(range(3))
    times = [0] * 7 + [10**6] * 5
    _, report, frames = lab.replay(pcap_of(packets, times=times), SMALL)
    assert np.array_equal(frames, THREE[[0, 2]])
    assert report["packets"]["late"] == 1


def test_port_and_sender_filters(lab):
    frames = []
    for wanted, other in zip(small_packets(range(3)), small_packets(range(7, 10)), strict=True):
        frames += [ipv4_udp(other, port=5001), ipv4_udp(other, source="10.0.0.9"), ipv4_udp(wanted)]
    source = {"port": 5000, "from": "10.0.0.1"}
    _, report, saved = lab.replay(pcap(frames, link=101), SMALL, source=source)
    assert np.array_equal(saved, THREE)
    assert report["packets"]["filtered"] == 24


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"source": {"port": 7}}, "the ports are 5000"),
        ({"source": {"from": "10.9.9.9"}}, "came from 10.0.0.1"),
        ({"layout": {**SMALL["layout"], "accept": {"length": 9}}}, "`length` = 262"),
        ({"layout": {**SMALL["layout"], "payload": {"at": 300}}}, "262 bytes is too short"),
        ({"frame": {"shape": [100], "dtype": "uint8"}}, "outside a frame of 100 bytes"),
        ({"frame": {"shape": [8192], "dtype": "uint8"}}, "had 1024 of its 8192 bytes"),
        ({"frame": {"shape": [8192], "dtype": "uint8"}, "layout": {"preset": "dqri"}}, "DQRI"),
    ],
)
def test_a_run_in_which_nothing_matched_says_why(lab, change, reason):
    relay, report, frames = lab.replay(pcap_of(small_packets(range(3))), SMALL, **change)
    assert len(frames) == 0
    assert reason in relay.err
    assert any(reason in note for note in report["notes"])


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "is empty"), (b"hello, world", "not a pcap"), (b"\x28\xb5\x2f\xfd", "zstd -dc")],
)
def test_a_file_that_is_no_capture_is_refused(lab, content, reason):
    relay, _, _ = lab.replay(content, SMALL, status=2)
    assert reason in relay.err
    assert not (lab.folder / "out.npy").exists()

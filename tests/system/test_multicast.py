"""Ranges of groups and source-specific joins, over a veth pair between two namespaces."""

import ipaddress
import signal
import socket
import struct

import numpy as np
import pytest
from harness import (
    DEADLINE,
    SERVED,
    SMALL,
    clean,
    ethernet,
    ipv4_udp,
    pcap,
    small_frame,
    small_packet,
    small_packets,
    until,
)
from multicast_link import HOST, PORT, SENDERS, MulticastLink, hosts, listen
from namespaces import Network, ip

JUNK = small_packet(0, 0)[:6] + bytes(256)


@pytest.fixture
def link(lab):
    with Network() as network, MulticastLink(lab, network) as made:
        yield made


def source_of(kind, first, count, **more):
    common = {"type": kind, "interface": "eth0", "ring": "16MiB", **more}
    if kind == "udp":
        return {**common, "listen": listen(first, count)}
    return {**common, "port": PORT, "group": f"{first}+{count - 1}", "promiscuous": False}


def joined(link):
    return set(ip(f"-n {link.host} maddress show dev eth0").decode().split())


def assert_frames(lab, relay, count):
    report = relay.stop()  # It first reads what has arrived.
    assert np.array_equal(np.load(lab.folder / "out.npy"), [*map(small_frame, range(count))])
    assert report["restarts"] == report["packets"]["lost_before_receive"] == 0
    return report


@pytest.mark.parametrize(
    ("kind", "first", "count", "threads", "ports"),
    [
        ("udp", "239.10.0.1", 16, 2, 16),
        ("udp", "ff02::7148:1", 3, 5, 3),
        ("udp", "239.10.0.200", 300, 2, 15),
        ("udp", "ff15::ffe0", 80, 6, 4),
        ("ethernet", "239.10.0.200", 300, 3, 3),
        ("ethernet", "ff15::ffe0", 80, 2, 2),
    ],
)
def test_frames_that_go_round_the_groups(lab, link, kind, first, count, threads, ports):
    source = source_of(kind, first, count, threads=threads)
    if kind == "ethernet":
        # The kernel closes a block every 2 ms, so a slow sender uses up a frozen relay's ring.
        source["ring"] = "128MiB"
    relay = lab.relay(SMALL, source=source, options=["--save=out.npy"])
    relay.line("ready")
    *groups, beyond = hosts(first, count + 1)
    assert set(groups) <= joined(link) and beyond not in joined(link)
    link.send([(beyond, JUNK)])
    relay.freeze()
    link.send((groups[n // 4 % count], p) for n, p in enumerate(small_packets(range(600))))
    relay.kill(signal.SIGCONT)
    report = assert_frames(lab, relay, 600)
    # An ethernet source sees the other group, since veth has no filter.
    assert report["packets"]["filtered"] == (kind == "ethernet")
    assert len(report["ports"]) == ports
    assert all(port["packets"]["placed"] >= 2400 // ports * 0.8 for port in report["ports"])
    assert not set(groups) & joined(link)


@pytest.mark.parametrize(
    ("kind", "first", "count"),
    [
        ("udp", "239.10.0.1", 16),
        ("udp", "239.10.0.0", 1024),
        ("ethernet", "239.10.0.0", 1024),
    ],
)
def test_each_group_has_its_part_of_every_frame(lab, link, kind, first, count):
    groups = hosts(first, count)
    layout = {
        "fields": {"frame": {"at": 0, "type": "u32be"}},
        "frame_id": "frame",
        "position": f"(group - {first}) * 64",
        "payload": {"at": 4},
    }
    frames = np.random.default_rng(1).integers(0, 256, (5, count, 64), dtype=np.uint8)
    relay = lab.relay(
        source=source_of(kind, first, count, threads=2),
        frame={"shape": [count, 64], "dtype": "uint8"},
        layout=layout,
        assemble={"timeout": "10s"},
        options=["--save=out.npy"],
    )
    relay.line("ready")
    for number, frame in enumerate(frames):
        payloads = (struct.pack(">I", number) + part.tobytes() for part in frame)
        link.send(zip(groups, payloads, strict=True))
    relay.stop()
    assert np.array_equal(np.load(lab.folder / "out.npy"), frames)


def test_a_shared_socket_tells_ipv6_groups_apart(lab, link):
    groups = hosts("ff15::ffe0", 80)
    layout = {**SMALL["layout"], "accept": {"group": groups[33]}}
    source = source_of("udp", groups[0], 80)
    relay = lab.relay(SMALL, layout=layout, source=source, options=["--save=out.npy"])
    relay.line("ready")
    link.send((group, JUNK) for group in groups if group != groups[33])
    link.send((groups[33], packet) for packet in small_packets(range(2)))
    assert assert_frames(lab, relay, 2)["packets"]["filtered"] == 79


def test_shared_sockets_take_only_their_own_groups_also_on_a_new_interface(lab, link):
    """Another relay has the next groups on the same port, as on a telescope's server."""
    relay = lab.relay(SMALL, source=source_of("udp", "239.10.0.0", 70), options=["--save=out.npy"])
    other = lab.relay(SMALL, source=source_of("udp", "239.10.0.70", 70))
    relay.line("ready"), other.line("ready")
    ip(f"-n {link.host} link delete eth0")
    Network().join((link.instrument, "eth0", SENDERS[4][0]), (link.host, "eth0", HOST))
    ip(f"-n {link.instrument} route add 224.0.0.0/4 dev eth0")
    groups = hosts("239.10.0.0", 140)
    until(lambda: set(groups) <= joined(link), "the joins")
    link.send([(HOST, JUNK), *((group, JUNK) for group in groups[70:])])
    link.send((groups[n // 4], p) for n, p in enumerate(small_packets(range(70))))
    own, others = assert_frames(lab, relay, 70)["packets"], other.stop()["packets"]
    assert own["filtered"] + others["filtered"] == 1
    assert own["received"] + others["received"] == 280 + 70 + 1


def records_of_report(frame):
    """The records of an IGMPv3 or MLDv2 report (RFC 3376 and 3810): type, group and senders."""
    if frame[12:14] == b"\x08\x00" and frame[23] == socket.IPPROTO_IGMP:
        report, size, kind = frame[14 + (frame[14] & 15) * 4 :], 4, 0x22
    elif frame[12:14] == b"\x86\xdd" and frame[20] == 0 and frame[54] == socket.IPPROTO_ICMPV6:
        report, size, kind = frame[62:], 16, 143
    else:
        return
    at = 8
    for _ in range(int.from_bytes(report[6:8], "big") if report[0] == kind else 0):
        record, _, senders = struct.unpack_from(">BBH", report, at)
        starts = range(at + 4, at + 4 + (1 + senders) * size, size)
        addresses = [str(ipaddress.ip_address(report[start : start + size])) for start in starts]
        yield record, addresses[0], addresses[1:]
        at = starts.stop


@pytest.mark.parametrize(
    ("kind", "first", "count", "senders"),
    [
        ("udp", "232.1.0.1", 2, 1),
        ("udp", "232.1.0.1", 70, 3),
        ("udp", "ff35::8000:1", 2, 2),
        ("ethernet", "232.1.0.1", 30, 12),
        ("ethernet", "ff35::8000:1", 2, 1),
    ],
)
def test_a_join_names_its_senders_and_keeps_others_out(lab, link, kind, first, count, senders):
    every_protocol = socket.htons(3)
    wire = link.socket(link.instrument, socket.AF_PACKET, socket.SOCK_RAW, every_protocol)
    wire.settimeout(DEADLINE)
    version = ipaddress.ip_address(first).version
    listed = [SENDERS[version][0], *hosts("192.0.2.1" if version == 4 else "2001:db8:1::", 11)]
    source = source_of(kind, first, count, **{"from": listed[:senders]})
    relay = lab.relay(SMALL, source=source, options=["--save=out.npy"])
    relay.line("ready")
    groups = hosts(first, count)
    wanted = {(group, sender) for group in groups for sender in listed[:senders]}
    reported = set()
    while reported != wanted:
        for record, group, its_senders in records_of_report(wire.recv(9100)):
            if group in groups:
                assert record not in (2, 4), "the mode is EXCLUDE, which asks for any sender"
                reported |= {(group, sender) for sender in its_senders}
        assert reported <= wanted
    link.send([(group, JUNK) for group in groups], sender=1)
    link.send((groups[n // 4 % count], p) for n, p in enumerate(small_packets(range(count))))
    packets = assert_frames(lab, relay, count)["packets"]
    assert packets["filtered"] == (count if kind == "ethernet" else 0)
    assert "source-specific" not in relay.err


def test_a_source_specific_group_without_a_sender_is_warned_of(lab, link):
    relay = lab.relay(SMALL, source=source_of("udp", "232.1.0.1", 3))
    relay.line("ready")
    assert relay.err.count("is a source-specific group") == 1 and "source.from" in relay.err


def test_too_many_senders_for_a_socket_are_told_with_the_sysctl(lab, link):
    source = source_of("udp", "232.1.0.1", 1, **{"from": "192.0.2.1+10"})
    relay = lab.relay(SMALL, source=source)
    relay.finish(2)
    fix = relay.err.split("sudo ")[1].split()[:3]
    assert fix == ["sysctl", "-w", "net.ipv4.igmp_max_msf=64"]
    ip(f"netns exec {link.host} {' '.join(fix)}")
    lab.relay(SMALL, source=source).line("ready")


def test_send_goes_round_a_range(lab, link):
    source = source_of("udp", "239.10.0.1", 16, threads=2)
    relay = lab.relay(SMALL, source=source, output=SERVED)
    consumer = lab.recv(relay.address, "--verify")
    relay.line("ready")
    lab.namespace = link.instrument
    lab.start("send", relay.pipeline, "--frames=640", "--rate=100Mbit").finish()
    assert [port["packets"]["placed"] for port in relay.stop()["ports"]] == [160] * 16
    assert consumer.finish()["frames"] == clean(640)


def test_frames_of_one_packet_can_go_round_more_groups_than_the_usual_window(lab, link):
    layout = {**SMALL["layout"], "position": 0}
    source = source_of("udp", "239.10.0.1", 64, threads=2)
    relay = lab.relay(source=source, layout=layout, frame={"shape": [256], "dtype": "uint8"})
    relay.line("ready")
    groups = hosts("239.10.0.1", 64)
    link.send((groups[n % 64], struct.pack(">I258x", n)) for n in range(3000))
    assert relay.stop()["frames"]["complete"] == 3000


def test_a_capture_is_filtered_by_lists_and_ranges(lab):
    def packet(payload, sender, group):
        frame = bytearray(ipv4_udp(payload, source=sender))
        frame[16:20] = socket.inet_aton(group)
        return ethernet(frame)

    groups = [*hosts("239.1.0.200", 100), "239.2.0.1"]
    frames = [packet(JUNK, "10.0.0.1", "239.1.1.44"), packet(JUNK, "10.0.0.3", groups[0])]
    for number, payload in enumerate(small_packets(range(101))):
        frames.append(packet(payload, f"10.0.0.{1 + number % 2}", groups[number // 4]))
    source = {"group": ["239.1.0.200+99", "239.2.0.1"], "from": "10.0.0.1+1"}
    _, report, saved = lab.replay(pcap(frames), SMALL, source=source)
    assert np.array_equal(saved, [*map(small_frame, range(101))])
    assert report["packets"]["filtered"] == 2


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"listen": "239.1.0.1+1024:7148"}, "up to 1023"),
        ({"listen": "239.1.0.1+:7148"}, "is not a range"),
        ({"listen": "239.1.0.1:7148+3"}, "is not a range"),
        ({"listen": "239.255.255.250+9:7148"}, "runs on to 240.0.0.3"),
        ({"listen": ["239.1.0.1+9:7148", "239.1.0.7:7148"]}, "239.1.0.7:7148 is listed twice"),
        ({"listen": ["239.1.0.0+1023:7148", "239.2.0.0:7148"]}, "1 to 1024 addresses"),
        ({"listen": "127.0.0.1+64:7148"}, "it needs 65 sockets"),
        (
            {"listen": ["239.1.0.0+99:7148", "127.0.0.1:7148"], "interface": "lo"},
            "needs another port",
        ),
        ({"listen": "239.1.0.1:7148", "from": "::1"}, "both be IPv4"),
        ({"listen": "239.1.0.1:7148", "from": "239.1.0.1"}, "not a multicast group"),
        ({"listen": "239.1.0.1:7148", "from": "10.0.0.0+64"}, "1 to 64 addresses"),
    ],
)
def test_a_bad_range_is_refused(lab, source, words):
    relay = lab.relay(SMALL, source={"type": "udp", **source}, options=["--check"])
    relay.finish(2)
    assert words in relay.err

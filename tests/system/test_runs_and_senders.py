"""Runs and senders stay apart, on real sockets and in captures."""

import contextlib
import signal
import socket
import struct
import time

import numpy as np
import pytest
from harness import SMALL, UDP, ethernet, ipv4_udp, pcap, small_frame, until

SAVE = ["--save=out.npy"]
SILENCE = 0.5


def packet(frame_id, number, content):
    """A packet of the frame `content`, sent with another id."""
    return struct.pack(">IH", frame_id, number) + small_frame(content)[number].tobytes()


def packets(ids, first_content):
    return [packet(i, n, first_content + k) for k, i in enumerate(ids) for n in range(4)]


def frames(*ranges):
    return np.stack([small_frame(content) for contents in ranges for content in contents])


@pytest.fixture
def new_sender():
    with contextlib.ExitStack() as sockets:

        def make(host="127.0.0.1"):
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            sender = sockets.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            sender.bind((host, 0))
            return sender

        yield make


def send(sender, address, *payloads):
    host, port = address.rsplit(":", 1)
    for payload in payloads:
        sender.sendto(payload, (host.strip("[]"), int(port)))


@pytest.mark.parametrize("frozen", [False, True])
def test_nothing_outlives_a_silence_into_the_next_run(lab, compute, new_sender, frozen):
    """A frozen relay finds all three runs in its socket at once."""
    relay = lab.relay(SMALL, source=UDP, compute=compute, options=SAVE)
    address, sender = relay.ports[0], new_sender()
    if frozen:
        relay.freeze()
    send(sender, address, *packets(range(6), 100), packet(5, 3, 105))
    time.sleep(SILENCE)
    send(sender, address, *packets(range(6), 200), packet(8, 0, 208))
    time.sleep(SILENCE)
    send(sender, address, *packets(range(8, 10), 300))
    relay.kill(signal.SIGCONT)
    report = relay.stop()
    expected = frames(range(100, 106), range(200, 206), range(300, 302))
    assert np.array_equal(np.load(lab.folder / "out.npy"), expected)
    assert (report["packets"]["duplicate"], report["packets"]["stray"]) == (1, 1)


@pytest.mark.parametrize("frozen", [False, True])
def test_runs_of_one_packet_a_port_are_delivered(lab, new_sender, frozen):
    source = {**UDP, "listen": [UDP["listen"]] * 4}
    relay = lab.relay(SMALL, source=source, options=SAVE)
    addresses, sender = relay.ports, new_sender()
    if frozen:
        relay.freeze()
    for run in range(3):
        for number, address in enumerate(addresses):
            send(sender, address, packet(1, number, run))
        time.sleep(SILENCE)
    relay.kill(signal.SIGCONT)
    assert relay.stop()["restarts"] == 2
    assert np.array_equal(np.load(lab.folder / "out.npy"), frames(range(3)))


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_two_senders_with_the_same_ids_are_named_and_complete_no_frame(lab, new_sender, host):
    try:
        senders = new_sender(host), new_sender(host)
    except OSError:
        pytest.skip("this machine has no IPv6")
    name = f"[{host}]" if ":" in host else host
    relay = lab.relay(SMALL, source={**UDP, "listen": f"{name}:0"}, assemble={"timeout": "5s"})
    address = relay.ports[0]
    for turn, pair in enumerate(zip(packets(range(8), 0), packets(range(8), 100), strict=True)):
        for which in (turn % 2, 1 - turn % 2):
            send(senders[which], address, pair[which])
    until(lambda: "different data" in relay.err, "the warning")
    report = relay.stop()
    assert (report["frames"]["complete"], report["frames"]["incomplete"]) == (0, 8)
    for sender in senders:
        assert f"{name}:{sender.getsockname()[1]}" in relay.err


@pytest.mark.parametrize("ports", [(5000, 5000), (5000, 5002)])
def test_redundant_paths_merge_and_one_may_fail(lab, compute, ports):
    stream = packets(range(100), 0)
    first = [(n * 250, 0, one) for n, one in enumerate(stream[:200]) if n % 17 != 5]
    second = [(n * 250 + 10_001, 1, one) for n, one in enumerate(stream) if n > 190 or n % 17 != 9]
    timed = sorted(first + second)
    wire = [ethernet(ipv4_udp(one, ports[path], f"10.0.{path}.1")) for _, path, one in timed]
    capture = pcap(wire, times=[micros for micros, _, _ in timed])
    relay, report, saved = lab.replay(capture, SMALL, compute=compute)
    assert np.array_equal(saved, frames(range(100)))
    assert report["restarts"] == 0
    assert "warning" not in relay.err


def test_agree_refuses_frames_whose_packets_are_of_two_pulses(lab, new_sender):
    fields = {**SMALL["layout"]["fields"], "pulse": {"at": 6, "type": "u16be"}}
    layout = {**SMALL["layout"], "fields": fields, "payload": {"at": 8}, "agree": ["pulse"]}
    relay = lab.relay(SMALL, layout=layout, source=UDP, options=SAVE)
    address = relay.ports[0]
    relay.freeze()  # The packets then come in one burst, where they could be coalesced.
    sender = new_sender()
    for frame in range(10):
        for number in range(4):
            pulse = frame + (frame == 6 and number == 2)
            header = struct.pack(">IHH", frame, number, pulse)
            send(sender, address, header + small_frame(frame)[number].tobytes())
    relay.kill(signal.SIGCONT)
    assert relay.stop()["packets"]["malformed"] == 1
    assert np.array_equal(np.load(lab.folder / "out.npy"), frames(range(6), range(7, 10)))
    assert "frame 6 disagree in `pulse`: it is 6" in relay.err


def test_a_streams_short_last_packet_is_data(lab, compute):
    data = frames(range(5)).tobytes()
    parts = [data[at : at + 700] for at in range(0, len(data), 700)]
    wire = [ethernet(ipv4_udp(struct.pack(">I", n) + part)) for n, part in enumerate(parts)]
    layout = {
        "fields": {"count": {"at": 0, "type": "u32be"}},
        "sequence": "count",
        "payload": {"at": 4},
    }
    _, report, saved = lab.replay(pcap(wire), SMALL, layout=layout, compute=compute)
    assert np.array_equal(saved, frames(range(5)))
    assert report["packets"]["malformed"] == 0

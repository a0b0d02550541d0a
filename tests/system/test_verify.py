"""`recv --verify` passes the pattern in any layout, and nothing else."""

import socket

import pytest
from harness import DQRI, SCALE, SERVED, SMALL, UDP, pcap_of, send_to, small_packets


def declared(shape, dtype, fields, **layout):
    fields = {name: {"at": at, "type": kind, **more} for name, (at, kind, more) in fields.items()}
    frame = {"shape": shape, "dtype": dtype, "byte_order": "big"}
    return {"frame": frame, "layout": {"fields": fields, **layout}}


LAYOUTS = {
    "numbered from 1, short last packet, wrapping past zero": declared(
        [48, 61],
        "uint8",
        {"block": (0, "u8", {"skips_zero": True}), "kind": (1, "u8", {}), "n": (2, "u24be", {})},
        accept={"kind": 3},
        frame_id="block",
        position="(n - 1) * 1363",
        payload={"at": 5},
    ),
    "a field inside the payload, and a trailer": declared(
        [16, 131],
        "float32",
        {"scan": (2, "u16le", {}), "column": (40, "u16le", {})},
        frame_id="scan",
        position="column * 524",
        payload={"at": 32, "trailer": 32},
    ),
    "byte offsets, sizes and timestamps": declared(
        [5000],
        "int32",
        {"time": (0, "u64be", {}), "offset": (8, "u32be", {}), "bytes": (12, "u16be", {})},
        frame_id="time",
        frame_step="any",
        position="offset",
        payload={"at": 14, "size": "bytes"},
    ),
    "a four-bit packet counter": declared(
        [700],
        "int16",
        {"count": (1, "u8", {"bits": 4})},
        sequence="count",
        payload={"at": 2, "size": 200},
    ),
    "no header at all": declared(
        [3, 100],
        "int64",
        {},
        accept={"length": 806},
        sequence="arrival",
        payload={"at": 0, "size": 800},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_pattern_verifies_in_declared_layouts(lab, compute, name):
    source = {"type": "udp", "listen": ["127.0.0.1:0"] * (1 if "no header" in name else 2)}
    relay = lab.relay(LAYOUTS[name], source=source, stages=SCALE, output=SERVED, compute=compute)
    consumer = lab.start("recv", relay.address, "--verify")
    lab.send(relay, "--frames=600", "--rate=100Mbit").finish()
    relay.stop()
    assert consumer.finish()["frames"] == {"received": 600, "gaps": 0, "invalid": 0}


def test_stale_and_misplaced_packets_are_invalid(lab, compute):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as tap:
        tap.bind(("127.0.0.1", 0))
        tap.settimeout(30)
        source = {"type": "udp", "listen": f"127.0.0.1:{tap.getsockname()[1]}"}
        lab.start("send", lab.pipeline(SMALL, source=source), "--frames=20", "--rate=1Mbit")
        packets = [tap.recv(1000) for _ in range(80)]
    packets[4 * 9] = packets[4 * 9][:6] + packets[4 * 2][6:]  # From one period of the pattern ago.
    packets[4 * 11] = packets[4 * 11][:6] + packets[4 * 11 + 1][6:]
    packets[-1] = packets[-1][:-1] + bytes([packets[-1][-1] ^ 1])
    relay = lab.relay(SMALL, source=UDP, output=SERVED, compute=compute)
    consumer = lab.start("recv", relay.address, "--verify")
    send_to(relay.ports[0], packets)
    relay.stop()
    assert consumer.finish(1)["frames"] == {"received": 20, "gaps": 0, "invalid": 3}
    assert "3 frames differ" in consumer.err


def test_a_chain_that_hides_the_pattern_is_refused(lab):
    relay = lab.relay(
        DQRI, source=UDP, stages=[{"type": "scale_offset", "scale": 0}], output=SERVED
    )
    consumer = lab.recv(relay.address, "--verify")
    consumer.finish(1)
    assert "--verify cannot check this stream" in consumer.err and "clamp less" in consumer.err


def test_a_capture_is_refused(lab):
    (lab.folder / "in.pcap").write_bytes(pcap_of(small_packets(range(3))))
    relay = lab.relay(SMALL, source={"type": "capture", "path": "in.pcap"}, output=SERVED)
    consumer = lab.recv(relay.address, "--verify")
    consumer.finish(1)
    assert "not a test pattern" in consumer.err

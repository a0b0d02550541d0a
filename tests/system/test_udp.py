"""The udp source and `send`, on real sockets."""

import json
import os
import signal
import socket
import struct
import time
from pathlib import Path

import numpy as np
import pytest
from harness import (
    DQRI,
    SCALE,
    SERVED,
    SMALL,
    UDP,
    frames_in,
    free_address,
    send_to,
    small_frame,
    small_packet,
    small_packets,
    until,
)

SAVE = ["--save=out.npy"]


def saved(lab):
    return np.load(lab.folder / "out.npy")


def stack(frames):
    return np.stack([small_frame(frame) for frame in frames])


def send_while_frozen(relay, packets):
    address = relay.ports[0]
    relay.freeze()
    send_to(address, packets)
    relay.kill(signal.SIGCONT)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def dqri_header(sequence, epoch):
    fields = b"DQRI", 1, 0, 38, sequence % 256, sequence // 256, epoch, sequence % 2**32, 8192, 256
    start = struct.pack(">4sBBHHIQIHH", *fields)
    return start + struct.pack(">II", crc32c(start + bytes(8)), 0)


def test_dqri_from_another_sender_across_the_wrap(lab):
    relay = lab.relay(DQRI, source=UDP, options=SAVE)
    frames = np.random.default_rng(3).integers(0, 65536, (4, 256, 256), dtype=np.uint16)
    payloads = frames.reshape(-1, 4096)
    packets = [dqri_header(2**32 - 32 + n, 7) + part.tobytes() for n, part in enumerate(payloads)]
    corrupt = bytearray(packets[5])
    corrupt[25] ^= 1
    for packet in [*packets[:5], bytes(corrupt), *packets[5:]]:
        send_to(relay.ports[0], [packet])
    report = relay.stop()
    assert np.array_equal(saved(lab), frames)
    assert (report["packets"]["malformed"], report["restarts"]) == (1, 0)
    assert "CRC-32C is wrong" in relay.err


def test_send_writes_dqri_as_specified(lab):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(30)
        source = {"type": "udp", "listen": f"127.0.0.1:{receiver.getsockname()[1]}"}
        sender = lab.start("send", lab.pipeline(DQRI, source=source), "--frames=2", "--rate=20Mbit")
        packets = [receiver.recv(65536) for _ in range(32)]
    sender.finish()
    (epoch,) = struct.unpack_from(">Q", packets[0], 14)
    assert epoch != 0
    assert [packet[:38] for packet in packets] == [dqri_header(n, epoch) for n in range(32)]
    assert {len(packet) for packet in packets} == {8230}


@pytest.mark.parametrize("incomplete", ["discard", "deliver"])
def test_seeded_faults_cost_only_the_frames_hit(lab, compute, incomplete):
    source = {"type": "udp", "listen": ["127.0.0.1:0"] * 3}
    assemble = {"incomplete": incomplete, "timeout": "2s"}
    output = {**SERVED, "when_full": "wait"}
    relay = lab.relay(
        DQRI, source=source, stages=SCALE, assemble=assemble, output=output, compute=compute
    )
    consumer = lab.start("recv", relay.address, "--verify")
    faults = ["--drop=0.01", "--reorder=0.05", "--duplicate=0.02", "--seed=5", "--threads=3"]
    sent = lab.send(relay, "--frames=300", "--rate=300Mbit", *faults).finish()
    report = relay.stop()
    hit = sent["frames"]["hit"]
    assert 10 < hit < 100 and sent["packets"]["reordered"] > 100
    assert report["packets"]["received"] == sent["packets"]["sent"]
    assert report["packets"]["duplicate"] == sent["packets"]["duplicated"] > 0
    assert (report["frames"]["complete"], report["frames"]["incomplete"]) == (300 - hit, hit)
    assert report["restarts"] == 0
    frames = consumer.finish()["frames"]
    assert (frames["received"], frames["invalid"]) == (300 - hit * (incomplete == "discard"), 0)


def test_faults_depend_on_the_seed_alone(lab):
    relay = lab.relay(SMALL, source={"type": "udp", "listen": ["127.0.0.1:0"] * 2})

    def dropped(*options):
        sent = lab.send(relay, "--frames=500", "--rate=50Mbit", "--drop=0.1", *options).finish()
        return sent["packets"]["dropped"], sent["frames"]["hit"]

    assert dropped("--seed=1", "--threads=1") == dropped("--seed=1", "--threads=2")
    assert dropped("--seed=1") != dropped("--seed=2")


@pytest.mark.parametrize("layout", [DQRI, SMALL], ids=["with an epoch", "without"])
def test_a_restarted_sender_is_followed(lab, layout):
    source = {"type": "udp", "listen": ["127.0.0.1:0"] * 2}
    relay = lab.relay(layout, source=source, output=SERVED)
    consumer = lab.recv(relay.address, "--verify")
    for _ in range(3):
        lab.send(relay, "--frames=50", "--rate=200Mbit").finish()
    report = relay.stop()
    assert (report["restarts"], report["frames"]["complete"]) == (2, 150)
    assert consumer.finish()["frames"] == {"received": 150, "gaps": 0, "invalid": 0}


def test_a_half_full_batch_and_an_incomplete_frame_leave_on_timers(lab, compute):
    assemble = {"incomplete": "deliver", "timeout": "100ms"}
    relay = lab.relay(
        SMALL, source=UDP, assemble=assemble, compute={**compute, "batch": 64}, options=SAVE
    )
    send_to(relay.ports[0], small_packets(range(3))[:-1])
    until(lambda: frames_in(lab.folder / "out.npy") == 3, "three frames")
    expected = stack(range(3))
    expected[2, 3] = 0
    assert np.array_equal(saved(lab), expected)
    assert relay.stop(signal.SIGTERM)["frames"]["incomplete"] == 1


def test_reused_buffers_never_show_old_bytes(lab, compute):
    stages = [{"type": "scale_offset", "offset": 5}]
    assemble = {"incomplete": "deliver", "window": 2, "timeout": "5s"}
    output = {"pool": "32KiB", "when_full": "wait"}
    relay = lab.relay(
        SMALL,
        source=UDP,
        stages=stages,
        assemble=assemble,
        output=output,
        compute=compute,
        options=SAVE,
    )
    arrives = np.random.default_rng(4).random((200, 4)) > 0.2
    arrives[:, 0] = True
    send_to(relay.ports[0], [small_packet(*where) for where in np.argwhere(arrives).tolist()])
    relay.stop()
    whole = np.minimum(stack(range(200)).astype(int) + 5, 255)
    assert np.array_equal(saved(lab), whole * arrives[:, :, None])


def test_a_module_that_stops_is_named(lab):
    source = {"type": "udp", "listen": ["127.0.0.1:0"] * 2}
    relay = lab.relay(SMALL, source=source, assemble={"timeout": "2s"}, options=SAVE)
    # The first port runs far ahead; the second gives up half way.
    send_to(relay.ports[0], [small_packet(f, p) for f in range(200) for p in (0, 1)])
    send_to(relay.ports[1], [small_packet(f, p) for f in range(100) for p in (2, 3)])
    report = relay.stop()
    assert np.array_equal(saved(lab), stack(range(100)))
    assert report["frames"]["incomplete"] == 100
    assert [port["frames_behind"] for port in report["ports"]] == [0, 100]
    assert f"{relay.ports[1]} stopped or lags" in relay.err


def test_send_plays_a_layout_that_places_by_port(lab):
    ports = sorted(int(free_address(socket.SOCK_DGRAM).split(":")[1]) for _ in range(2))
    position = f"(port - {ports[0]}) / {ports[1] - ports[0]} * 512 + packet * 256"
    source = {"type": "udp", "listen": [f"127.0.0.1:{port}" for port in ports]}
    relay = lab.relay(
        SMALL, layout={**SMALL["layout"], "position": position}, source=source, output=SERVED
    )
    consumer = lab.recv(relay.address, "--verify")
    lab.send(relay, "--frames=100", "--rate=20Mbit", "--threads=2").finish()
    assert [port["packets"]["placed"] for port in relay.stop()["ports"]] == [200, 200]
    assert consumer.finish()["frames"] == {"received": 100, "gaps": 0, "invalid": 0}


def test_a_relay_that_starts_under_traffic_loses_nothing_once_open(lab):
    source = {"type": "udp", "listen": free_address(socket.SOCK_DGRAM)}
    sender = lab.start(
        "send", lab.pipeline(DQRI, source=source), "--rate=200Mbit", "--frames=20000"
    )
    sender.line("warning: nothing is listening")
    report = lab.relay(DQRI, source=source, options=["--duration=500ms"]).finish()
    sender.stop()
    assert report["frames"]["complete"] > 0
    assert report["frames"]["incomplete"] <= 2  # The first and the last.
    assert report["frames"]["missing"] == 0
    assert report["packets"]["lost_before_receive"] == report["packets"]["no_buffer"] == 0


def test_a_socket_buffer_that_is_not_granted_is_told_with_its_sysctl(lab):
    if os.geteuid() == 0:
        lab.launcher = ["setpriv", "--bounding-set=-net_admin"]
    wanted = 2 * int(Path("/proc/sys/net/core/rmem_max").read_text())
    if wanted >= 2**30:
        pytest.skip("this kernel grants whatever can be asked for")
    relay = lab.relay(SMALL, source={**UDP, "socket_buffer": wanted})
    assert relay.line("warning: the kernel granted").endswith(f"net.core.rmem_max={wanted}")
    relay.stop()


def test_a_reused_buffer_never_shows_old_metadata(lab):
    layout = {**SMALL["layout"], "keep": ["frame", "packet"]}
    assemble = {"incomplete": "deliver", "window": 2, "timeout": "5s"}
    output = {**SERVED, "pool": "64KiB", "when_full": "wait"}
    relay = lab.relay(SMALL, layout=layout, source=UDP, assemble=assemble, output=output)
    consumer = lab.recv(relay.address, "--metadata=frames.jsonl")
    arrives = np.random.default_rng(5).random((200, 4)) > 0.3
    arrives[:, 2:] = True
    send_to(relay.ports[0], [small_packet(*where) for where in np.argwhere(arrives).tolist()])
    relay.stop()
    consumer.finish()
    lines = map(json.loads, (lab.folder / "frames.jsonl").read_text().splitlines())
    for number, (line, came) in enumerate(zip(lines, arrives, strict=True)):
        assert line["fields"] == {"frame": number, "packet": came.argmax()}
        assert sum(size for _, size in line.get("missing", [])) == 256 * (~came).sum()


def test_kernel_drops_are_counted(lab):
    relay = lab.relay(SMALL, source={**UDP, "socket_buffer": "16KiB"})
    send_while_frozen(relay, small_packets(range(100)))
    relay.line("warning: the kernel or the NIC has dropped")
    packets = relay.stop()["packets"]
    assert packets["lost_before_receive"] > 0
    assert packets["received"] + packets["lost_before_receive"] == 400
    assert "net.core.rmem_max" in relay.err
    assert "No frame was lost" not in relay.out


def test_overload_is_not_blamed_on_the_layout(lab):
    relay = lab.relay(SMALL, source={**UDP, "socket_buffer": "16KiB"})
    send_while_frozen(relay, small_packets(range(500)))
    relay.line("warning: the kernel or the NIC has dropped")
    send_to(relay.ports[0], small_packets(range(500, 503)))
    assert relay.stop()["frames"]["missing"] > 400
    assert "layout" not in relay.err


def test_frames_lost_after_the_last_one_are_not_passed_over(lab):
    layout = {**SMALL["layout"], "position": "0"}
    frame = {"shape": [256], "dtype": "uint8"}
    relay = lab.relay(frame=frame, layout=layout, source={**UDP, "socket_buffer": "16KiB"})
    send_while_frozen(relay, [small_packet(frame, 0) for frame in range(200)])
    lost = relay.stop()["packets"]["lost_before_receive"]
    assert lost > 0 and f"but {lost} packets went into no frame" in relay.out


def test_a_pause_of_the_relay_times_out_no_frame(lab):
    relay = lab.relay(SMALL, source=UDP, assemble={"timeout": "1s"})
    packets = small_packets(range(20))
    send_to(relay.ports[0], packets[:6])
    relay.freeze()
    send_to(relay.ports[0], packets[6:])
    time.sleep(1.5)
    relay.kill(signal.SIGCONT)
    assert relay.stop()["frames"]["complete"] == 20


def test_datagrams_that_grow_are_never_cut(lab):
    layout = {**SMALL["layout"], "position": "packet"}
    relay = lab.relay(
        frame={"shape": [30000], "dtype": "uint8"}, layout=layout, source=UDP, options=SAVE
    )
    frames = np.random.default_rng(5).integers(0, 256, (3, 30000), dtype=np.uint8)

    def packet(frame, at, size):
        return struct.pack(">IH", frame, at) + frames[frame, at : at + size].tobytes()

    send_to(relay.ports[0], [packet(0, at, 50) for at in range(0, 30000, 50)])
    too_long = packet(2, 0, 30000) + bytes(9)
    send_to(relay.ports[0], [packet(1, 0, 30000), too_long, too_long, b"", packet(2, 0, 30000)])
    assert relay.stop()["packets"]["malformed"] == 3
    assert np.array_equal(saved(lab), frames)
    assert relay.err.count("puts 30009 bytes at position 0, outside a frame of 30000 bytes") == 1


def test_only_the_joined_multicast_group_is_taken(lab):
    port = free_address(socket.SOCK_DGRAM).split(":")[1]
    groups = {f"239.255.7.1:{port}": range(5), f"239.255.7.2:{port}": range(10, 15)}
    relays = [
        lab.relay(
            SMALL,
            source={"type": "udp", "listen": group, "interface": "lo"},
            options=[f"--save={n}.npy"],
        )
        for n, group in enumerate(groups)
    ]
    assert [relay.ports[0] for relay in relays] == list(groups)
    for group, frames in groups.items():
        send_to(group, small_packets(frames), interface="127.0.0.1")
    for n, frames in enumerate(groups.values()):
        assert relays[n].stop()["packets"]["received"] == 20
        assert np.array_equal(np.load(lab.folder / f"{n}.npy"), stack(frames))


def test_another_senders_packets_are_filtered_and_explained(lab):
    relay = lab.relay(SMALL, source={**UDP, "from": "127.0.0.9"})
    send_to(relay.ports[0], small_packets(range(2)))
    assert relay.stop()["packets"]["filtered"] == 8
    assert "from 127.0.0.1, but source.from is 127.0.0.9" in relay.err


def test_silence_is_explained(lab):
    relay = lab.relay(SMALL, source=UDP, options=["--duration=50ms", *SAVE])
    assert relay.finish()["packets"]["received"] == 0
    assert "no packet arrived on 127.0.0.1:" in relay.err
    assert saved(lab).shape == (0, 4, 256)

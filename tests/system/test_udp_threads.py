"""More receiving threads than addresses, or fewer, with `source.threads`."""

import signal
import socket
from pathlib import Path

import numpy as np
import pytest
from harness import (
    DQRI,
    SERVED,
    SMALL,
    UDP,
    clean,
    frames_in,
    free_address,
    send_to,
    small_frame,
    small_packet,
    small_packets,
    until,
)
from test_presets import SPOKEN

SHARED = {**UDP, "threads": 3}


def thread_names(relay):
    return [
        comm.read_text().strip() for comm in Path(f"/proc/{relay.popen.pid}").glob("task/*/comm")
    ]


def skip_without_large_buffers(relay):
    relay.line("ready")
    if "the kernel granted" in relay.err:
        pytest.skip("a backlog needs a large socket buffer")


@pytest.mark.parametrize("name", ["vita49", "gvsp", "spead-items", "rfc4175"])
@pytest.mark.parametrize("offload", [True, False], ids=["merged", "single"])
def test_a_backlog_of_one_flow_keeps_its_order_and_its_restarts(lab, name, offload):
    # With a window of 2, a packet that another thread overtook would be late.
    assemble = {"window": 2}
    source = {**SHARED, "offload": False}
    output = {**SERVED, "when_full": "wait"}
    relay = lab.relay(
        SPOKEN[name], source=source, assemble=assemble, output=output, options=["--save=out.npy"]
    )
    consumer = lab.recv(relay.address, "--verify")
    skip_without_large_buffers(relay)
    relay.freeze()
    for _ in range(2):
        lab.send(relay, "--frames=300", "--rate=max", f"--set=source.offload={offload}").finish()
    relay.kill(signal.SIGCONT)
    # A relay that is stopping reads with one thread, so the stop must wait.
    until(lambda: frames_in(lab.folder / "out.npy") == 600, "all frames")
    report = relay.stop()
    assert (report["frames"]["complete"], report["frames"]["incomplete"]) == (600, 0)
    assert (report["restarts"], report["packets"]["late"]) == (1, 0)
    assert consumer.finish()["frames"] == clean(600)


def test_several_senders_stay_within_the_default_window(lab, compute):
    source = {"type": "udp", "listen": ["127.0.0.1:0"] * 2, "threads": 5, "offload": False}
    relay = lab.relay(DQRI, source=source, output=SERVED, compute=compute)
    consumer = lab.recv(relay.address, "--verify")
    skip_without_large_buffers(relay)
    until(
        lambda: thread_names(relay).count("hr-read") == 3,
        "a helper for each thread beyond the addresses",
    )
    lab.send(relay, "--frames=400", "--rate=max", "--threads=6").finish()
    report = relay.stop()
    assert [port["packets"]["placed"] for port in report["ports"]] == [3200, 3200]
    assert (report["restarts"], consumer.finish()["frames"]) == (0, clean(400))


@pytest.mark.parametrize("threads", [1, 2])
def test_one_thread_reads_several_addresses(lab, threads):
    source = {"type": "udp", "listen": ["127.0.0.1:0"] * 5, "threads": threads}
    relay = lab.relay(SMALL, source=source, assemble={"timeout": "1s"}, options=["--save=out.npy"])
    # The first port stays silent, and must neither stop the others nor keep their frames open.
    for packet, port in enumerate(relay.ports[1:]):
        send_to(port, [small_packet(frame, packet) for frame in range(20)])
    until(lambda: frames_in(lab.folder / "out.npy") == 20, "all frames")
    assert sum(name.startswith("hr-receive") for name in thread_names(relay)) == threads
    assert [port["packets"]["placed"] for port in relay.stop()["ports"]] == [0, 20, 20, 20, 20]
    assert np.array_equal(np.load(lab.folder / "out.npy"), [small_frame(n) for n in range(20)])


def test_a_multicast_packet_arrives_once(lab):
    group = "239.255.7.3:" + free_address(socket.SOCK_DGRAM).split(":")[1]
    source = {**SHARED, "listen": group, "interface": "lo"}
    relay = lab.relay(SMALL, source=source, options=["--save=out.npy"])
    relay.line("ready")
    relay.freeze()
    send_to(group, small_packets(range(40)), interface="127.0.0.1")
    relay.kill(signal.SIGCONT)
    assert relay.stop()["packets"]["received"] == 160
    assert np.array_equal(np.load(lab.folder / "out.npy"), [small_frame(n) for n in range(40)])


def test_each_kernel_drop_is_counted_once(lab):
    relay = lab.relay(SMALL, source={**SHARED, "socket_buffer": "64KiB"})
    address = relay.ports[0]
    relay.freeze()
    send_to(address, small_packets(range(200)))
    relay.kill(signal.SIGCONT)
    relay.line("warning: the kernel or the NIC has dropped")
    packets = relay.stop()["packets"]
    assert packets["received"] + packets["lost_before_receive"] == 800


BY_ARRIVAL = {"sequence": "arrival", "payload": {"at": 0, "size": 256}}


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"source": {**UDP, "threads": 65}}, "64"),
        ({"source": SHARED, "layout": BY_ARRIVAL}, "`sequence: arrival` needs one thread"),
    ],
)
def test_what_cannot_be_spread_is_refused(lab, sections, words):
    relay = lab.relay(SMALL, **sections)
    relay.finish(2)
    assert "source.threads" in relay.err and words in relay.err


@pytest.mark.parametrize("key", ["source.threads", "compute.threads"])
def test_a_wrong_number_of_threads_names_the_choices(lab, key):
    relay = lab.relay(SMALL, source=UDP, options=[f"--set={key}=two"])
    relay.finish(2)
    assert key in relay.err and "'two' is neither `auto` nor a number from" in relay.err

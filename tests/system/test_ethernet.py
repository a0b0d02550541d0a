"""The ethernet source, over a veth pair between two namespaces."""

import json
import shutil
import signal
import subprocess

import numpy as np
import pytest
from harness import (
    BIN,
    DEADLINE,
    DQRI,
    SCALE,
    SERVED,
    SMALL,
    clean,
    ethernet,
    ipv4_udp,
    needs_rig,
    pcap,
    small_frame,
    small_packets,
    until,
)
from namespaces import Network, ip

MEDIUM = {
    "frame": {"shape": [8, 1024], "dtype": "uint8"},
    "layout": {"preset": "sls"},
    "test_pattern": {"payload": 1024},
}


class Cable:
    """Both ends are called eth0, so that one pipeline file serves both."""

    def __init__(self, lab, network):
        self.lab = lab
        self.instrument, self.host = network.add("instrument"), network.add("host")
        network.join((self.instrument, "eth0", "198.51.100.2"), (self.host, "eth0", "198.51.100.1"))
        lab.namespace = self.host

    def relay(self, *parts, source, **sections):
        source = {"type": "ethernet", "interface": "eth0", **source}
        return self.lab.relay(*parts, source=source, **sections)

    def send(self, relay, *options):
        relay.line("ready")
        self.lab.namespace = self.instrument
        sender = self.lab.start("send", relay.pipeline, *options)
        self.lab.namespace = self.host
        return sender

    def tcpreplay(self, frames):
        needs_rig(shutil.which("tcpreplay"), "tcpreplay is not installed")
        (self.lab.folder / "wire.pcap").write_bytes(pcap(frames))
        ip(f"netns exec {self.instrument} tcpreplay -q -p 5000 -i eth0 {self.lab.folder}/wire.pcap")


@pytest.fixture
def cable(lab):
    with Network() as network:
        yield Cable(lab, network)


@pytest.mark.parametrize(
    "source",
    [
        {},
        {"port": [4096, 4097]},
        {"port": 4096, "threads": 3},
        {"port": 4096, "vlan": 100},
        {"port": [4096, 4097], "vlan": [100, 200], "from": "2001:db8::7"},
        {"group": "239.1.2.3", "promiscuous": False},
        {"ethertype": 0xAEFE, "vlan": 5, "threads": 2},
    ],
    ids=json.dumps,
)
def test_the_whole_chain(lab, cable, compute, source):
    relay = cable.relay(DQRI, source=source, compute=compute, stages=SCALE, output=SERVED)
    consumer = lab.start("recv", relay.address, "--verify")
    cable.send(relay, "--frames=300", "--rate=500Mbit").finish()
    report = relay.stop()
    assert consumer.finish()["frames"] == clean(300)
    assert report["packets"]["received"] == report["packets"]["placed"] == 4800
    assert len(report["ports"]) == source.get("threads", np.size(source.get("port", 1)))
    assert all(port["packets"]["placed"] > 1000 for port in report["ports"])
    assert "copies each payload" not in relay.err


@pytest.mark.parametrize("to", ["198.51.100.1", "[2001:db8::1]"])
@pytest.mark.parametrize("mtu", [9000, 1500], ids=["merged", "split"])
def test_the_kernels_own_datagrams(lab, cable, compute, mtu, to):
    for number, end in enumerate((cable.host, cable.instrument), 1):
        ip(f"-n {end} address add 2001:db8::{number}/64 nodad dev eth0")
        ip(f"-n {end} link set eth0 mtu {mtu}")
    source = {"port": 4096, "threads": 2}
    relay = cable.relay(DQRI, source=source, compute=compute, output=SERVED)
    consumer = lab.recv(relay.address, "--verify")
    udp = f"--set=source={{type: udp, listen: '{to}:4096'}}"
    cable.send(relay, udp, "--frames=100", "--rate=200Mbit").finish()
    assert relay.stop()["packets"]["received"] == 1600
    assert consumer.finish()["frames"] == clean(100)


@pytest.mark.parametrize("own", ["192.0.2.2", "2001:db8::2"])
def test_the_kernel_accepts_what_send_makes(lab, cable, own):
    v6 = ":" in own
    ip(f"-n {cable.host} address add {own}/{'64 nodad' if v6 else 24} dev eth0")
    ip(f"-n {cable.host} link set eth0 address 02:00:00:00:00:09")
    relay = lab.relay(MEDIUM, source={"type": "udp", "listen": f"[{own}]:7" if v6 else f"{own}:7"})
    source = {"type": "ethernet", "interface": "eth0", "port": 7}
    source.update({"from": "2001:db8::1"} if v6 else {})
    options = f"--set=source={json.dumps(source)}", "--mac=02:00:00:00:00:09", "--frames=5"
    cable.send(relay, *options).finish()
    assert relay.stop()["frames"]["complete"] == 5


def test_tcpreplay_amid_other_traffic(cable):
    def tagged(packet, *tags):
        return bytes(12) + bytes.fromhex("".join(tags)) + b"\x08\x00" + packet

    frames = []
    for wanted, other in zip(small_packets(range(9)), small_packets(range(20, 29)), strict=True):
        with_options = bytearray(ipv4_udp(wanted))
        with_options[0:4] = 0x46, 0, *(len(with_options) + 4).to_bytes(2, "big")
        with_options[20:20] = b"\1\1\1\1"
        frames += [
            ethernet(ipv4_udp(other, port=5001)),
            bytes(12) + b"\x08\x06" + other,
            tagged(ipv4_udp(other), "81000008"),
            tagged(bytes(with_options), "88a80003", "8100e007"),
        ]
    relay = cable.relay(SMALL, source={"port": 5000, "vlan": 7}, options=["--save=out.npy"])
    relay.line("ready")
    cable.tcpreplay(frames)
    packets = relay.stop()["packets"]
    assert (packets["received"], packets["filtered"]) == (72, 36)  # The kernel kept the rest out.
    assert np.array_equal(np.load(cable.lab.folder / "out.npy"), [*map(small_frame, range(9))])


def test_what_a_full_ring_loses_is_counted(cable):
    relay = cable.relay(DQRI, source={"ring": "16MiB"})
    relay.line("ready")
    relay.freeze()
    cable.send(relay, "--frames=400", "--rate=2Gbit").finish()
    relay.kill(signal.SIGCONT)
    packets = relay.stop()["packets"]
    assert 0 < packets["lost_before_receive"] + packets["no_buffer"] == 6400 - packets["placed"]


def test_a_stalled_output_costs_counted_packets_and_spoils_no_frame(lab, cable):
    output = {**SERVED, "when_full": "wait", "pool": "16MiB"}
    relay = cable.relay(DQRI, source={"ring": "16MiB"}, output=output)
    consumer = lab.recv(relay.address, "--verify", "--delay=5ms", "--capacity=8")
    cable.send(relay, "--frames=1000", "--rate=1Gbit").finish()
    packets = relay.stop()["packets"]
    assert packets["no_buffer"] > 0
    assert packets["received"] + packets["lost_before_receive"] == 16000
    assert consumer.finish()["frames"]["invalid"] == 0


def test_a_slow_stream_outlasts_a_stall_longer_than_the_rings_blocks(lab, cable):
    output = {**SERVED, "when_full": "wait", "pool": "1MiB"}
    relay = cable.relay(MEDIUM, source={"ring": "16MiB"}, output=output)
    consumer = lab.recv(relay.address, "--verify", "--capacity=4")
    relay.line("ready")
    consumer.freeze()
    cable.send(relay, "--frames=400", "--rate=30Mbit").finish()
    consumer.kill(signal.SIGCONT)
    assert relay.stop()["packets"]["placed"] == 3200
    assert consumer.finish()["frames"] == clean(400)


def test_it_goes_on_after_the_link_was_down(cable):
    relay = cable.relay(MEDIUM, source={"port": [1, 2]})
    relay.line("ready")
    ip(f"-n {cable.host} link set eth0 down")
    until(lambda: "is down" in relay.err, "the warning")
    ip(f"-n {cable.host} link set eth0 up")
    until(lambda: b"DOWN" not in ip(f"-n {cable.instrument} link show up"), "the link")
    cable.send(relay, "--frames=50").finish()
    assert relay.stop()["frames"]["complete"] == 50


def test_trouble_is_named_with_its_cure(lab, cable):
    silent = cable.relay(DQRI, source={"port": 9})
    ip(f"-n {cable.instrument} link set eth0 mtu 1500")
    sender = cable.send(silent)
    sender.finish(2)
    assert "ip link set eth0 mtu 9000" in sender.err
    assert "tcpdump -i eth0" in silent.stop()["notes"][0]

    without = f"ip netns exec {cable.host} setpriv --bounding-set -net_raw --inh-caps -net_raw"
    line = [*without.split(), BIN / "headrace", "run", silent.pipeline]
    refused = subprocess.run(line, capture_output=True, text=True, timeout=DEADLINE, check=False)
    assert refused.returncode == 2 and "run: sudo set" in refused.stderr

    ip(f"-n {cable.host} link set eth0 down")
    down = cable.relay(DQRI, source={})
    down.finish(2)
    assert "ip link set eth0 up" in down.err

"""Live sources under an interface that goes down, is removed, comes back, or drops packets."""

import subprocess
import sys

import numpy as np
import pytest
from harness import DEADLINE, SMALL, frames_in, small_frame, small_packets, until
from namespaces import Network, ip

HOST, INSTRUMENT, GROUP = "198.51.100.1", "198.51.100.2", "239.1.2.3"
SEND = """
import socket, sys
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
for number, packet in enumerate(sys.stdin.read().split()):
    sender.sendto(bytes.fromhex(packet), (sys.argv[1], 5000 + number // 4 % int(sys.argv[2])))
"""
ETHERNET = {"type": "ethernet", "interface": "eth0", "ring": "16MiB"}
# Each is a source, where its packets go, and to how many ports.
SOURCES = {
    "udp": ({"type": "udp", "listen": f"{HOST}:5000"}, HOST, 1),
    "group": (
        {"type": "udp", "listen": [f"{GROUP}:5000", f"{GROUP}:5001"], "interface": "eth0"},
        GROUP,
        2,
    ),
    "routed-group": ({"type": "udp", "listen": f"{GROUP}:5000"}, GROUP, 1),
    "ethernet": ({**ETHERNET, "port": 5000}, HOST, 1),
    "ethernet-group": ({**ETHERNET, "port": [5000, 5001], "group": GROUP}, GROUP, 2),
}


class Link:
    def __init__(self, lab, network):
        self.network = network
        self.instrument, self.host = network.add("instrument"), network.add("host")
        lab.namespace = self.host
        self.make()

    def make(self):
        self.network.join((self.instrument, "eth0", INSTRUMENT), (self.host, "eth0", HOST))
        self.route()

    def route(self):
        for end in self.instrument, self.host:
            until(lambda end=end: b"state UP" in ip(f"-n {end} link show eth0"), "the link")
            ip(f"-n {end} route replace {GROUP} dev eth0")

    def send(self, frames, to, ports=1):
        command = [
            "ip",
            "netns",
            "exec",
            self.instrument,
            sys.executable,
            "-c",
            SEND,
            to,
            str(ports),
        ]
        packets = " ".join(packet.hex() for packet in small_packets(frames))
        subprocess.run(command, input=packets, text=True, timeout=DEADLINE, check=True)


@pytest.fixture
def link(lab):
    with Network() as network:
        yield Link(lab, network)


@pytest.mark.parametrize("name", SOURCES)
def test_receiving_resumes_when_the_interface_is_back(lab, link, compute, name):
    source, to, ports = SOURCES[name]
    relay = lab.relay(SMALL, source=source, compute=compute, options=["--save=out.npy"])
    relay.line("ready")

    def said(words, times=1):
        until(lambda: relay.err.count(words) >= times, f"`{words}`")

    def send_round(number):
        link.send(range(10 * number, 10 * number + 10), to, ports)
        until(lambda: frames_in(lab.folder / "out.npy") == 10 * number + 10, "the frames")

    send_round(0)
    ip(f"-n {link.host} link set eth0 down")
    said("eth0 is down")
    ip(f"-n {link.host} link set eth0 up")
    link.route()
    said("receiving on eth0 again")
    send_round(1)
    for number in 2, 3:
        ip(f"-n {link.host} link delete eth0")
        said("eth0 is gone", number - 1)
        link.make()
        said("receiving on eth0 again", number)
        send_round(number)
    ip(f"-n {link.host} link delete eth0")
    said("eth0 is gone", 3)
    assert relay.stop()["packets"]["received"] == 160
    assert relay.err.count("eth0 is gone") == 3
    assert np.array_equal(np.load(lab.folder / "out.npy"), [*map(small_frame, range(40))])


@pytest.mark.parametrize("name", ["udp", "group", "ethernet-group"])
def test_what_the_nic_drops_is_counted_once(lab, link, name):
    """A file stands in for the counter, in the mount namespace that `ip netns exec` makes."""
    counter = lab.folder / "missed"
    counter.write_text("100\n")
    mount = 'mount --bind "$0" /sys/class/net/eth0/statistics/rx_missed_errors && exec "$@"'
    lab.launcher = ["sh", "-c", mount, counter]
    relay = lab.relay(SMALL, source=SOURCES[name][0])
    relay.line("ready")
    with counter.open("r+") as file:
        file.write("107\n")
    until(lambda: "the NIC has dropped" in relay.err, "the warning")
    assert relay.stop()["packets"]["lost_before_receive"] == 7

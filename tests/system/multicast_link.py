"""An instrument and a host in namespaces of their own, with sockets that a test makes in either."""

import contextlib
import ctypes
import ipaddress
import socket
import time
from pathlib import Path

from namespaces import ip

PORT = 7148
HOST = "198.51.100.1"
SENDERS = {4: ["198.51.100.2", "198.51.100.3"], 6: ["2001:db8::2", "2001:db8::3"]}


@contextlib.contextmanager
def inside(namespace):
    """Moves this thread. The sockets that it makes there stay there."""

    def enter(file):
        assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0

    with Path("/proc/thread-self/ns/net").open() as own:
        with Path("/run/netns", namespace).open() as other:
            enter(other)
        try:
            yield
        finally:
            enter(own)


def hosts(first, count):
    return [str(ipaddress.ip_address(first) + number) for number in range(count)]


def listen(first, count):
    return f"[{first}]+{count - 1}:{PORT}" if ":" in first else f"{first}+{count - 1}:{PORT}"


def family_of(host):
    return socket.AF_INET6 if ":" in host else socket.AF_INET


class MulticastLink(contextlib.ExitStack):
    def __init__(self, lab, network):
        super().__init__()
        self.instrument, self.host = network.add("instrument"), network.add("host")
        network.join((self.instrument, "eth0", SENDERS[4][0]), (self.host, "eth0", HOST))
        ip(f"-n {self.instrument} address add {SENDERS[4][1]}/24 dev eth0")
        for sender in SENDERS[6]:
            ip(f"-n {self.instrument} address add {sender}/64 dev eth0 nodad")
        ip(f"-n {self.instrument} route add 224.0.0.0/4 dev eth0")
        lab.namespace = self.host
        self.senders = {}

    def socket(self, namespace, *kind):
        with inside(namespace):
            return self.enter_context(socket.socket(*kind))

    def sender(self, host):
        if host not in self.senders:
            self.senders[host] = self.socket(self.instrument, family_of(host), socket.SOCK_DGRAM)
            self.senders[host].bind((host, 0))
        return self.senders[host]

    def send(self, packets, sender=0):
        """Each packet is a destination's host and a payload."""
        for number, (to, payload) in enumerate(packets):
            self.sender(SENDERS[6 if ":" in to else 4][sender]).sendto(payload, (to, PORT))
            if number % 256 == 255:
                time.sleep(0.002)

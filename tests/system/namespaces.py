"""Network namespaces that a test makes, and removes again."""

import contextlib
import ctypes
import os
import socket
import struct
import subprocess

from harness import needs_rig, until

NEAR, FAR = "hr-near", "hr-far"
CLONE_NEWNET = 0x40000000


def ip(line):
    return subprocess.check_output(["ip", *line.split()], timeout=60)


def ip_or_skip(line):
    try:
        ip(line)
    except (OSError, subprocess.CalledProcessError):
        needs_rig(False, "network namespaces need root, veth and `ip`")


class Network:
    def __init__(self):
        self.hosts = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            ip(f"netns delete {host}")

    def add(self, role):
        host = f"headrace-{os.getpid()}-{role}"
        ip_or_skip(f"netns add {host}")
        self.hosts.append(host)
        ip(f"-n {host} link set lo up")
        return host

    def join(self, one, other):
        """Each end is a host, an interface's name and its address."""
        ip_or_skip(f"-n {one[0]} link add {one[1]} type veth peer {other[1]} netns {other[0]}")
        for host, link, address in one, other:
            ip(f"-n {host} address add {address}/24 dev {link}")
            ip(f"-n {host} link set {link} mtu 9000 up")
        for host, _, _ in one, other:  # UCX passes over an interface that has no carrier yet.
            until(lambda host=host: b"DOWN" not in ip(f"-n {host} link show up"), "the link")


def attribute(kind, content):
    return struct.pack("HH", 4 + len(content), kind) + content + bytes(-len(content) % 4)


def link_message(name, up=False, mtu=None, queues=None):
    """An ifinfomsg with its attributes, as in rtnetlink(7)."""
    numbers = {4: mtu, 31: queues, 32: queues}  # IFLA_MTU, IFLA_NUM_TX_QUEUES and _RX_QUEUES.
    given = [attribute(kind, struct.pack("I", value)) for kind, value in numbers.items() if value]
    return struct.pack("8xII", up, up) + attribute(3, name.encode() + b"\0") + b"".join(given)


def change_link(message, create=False):
    flags = 0x405 if create else 0x5  # NLM_F_CREATE, NLM_F_ACK and NLM_F_REQUEST.
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(struct.pack("IHH8x", 16 + len(message), 16, flags) + message)
        if error := -struct.unpack_from("i", kernel.recv(4096), 16)[0]:
            raise OSError(error, os.strerror(error))


def add_veth_pair(mtu, queues=1):
    """Joins NEAR and FAR in this thread's namespace."""
    peer = attribute(1, link_message(FAR, mtu=mtu, queues=queues))
    kind = attribute(18, attribute(1, b"veth") + attribute(2, peer))
    try:
        change_link(link_message(NEAR, mtu=mtu, queues=queues) + kind, create=True)
    except OSError as error:
        needs_rig(False, f"the kernel refuses a veth pair: {error}")
    for name in NEAR, FAR:
        change_link(link_message(name, up=True))


@contextlib.contextmanager
def private_network():
    """Moves this thread, and what it starts, to a new namespace that has only loopback.

    It needs no `ip`, but /sys goes on showing the machine's own interfaces.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/self/ns/net") as outside:
        entered = libc.unshare(CLONE_NEWNET) == 0
        needs_rig(entered, f"the kernel refuses a namespace: {os.strerror(ctypes.get_errno())}")
        try:
            change_link(link_message("lo", up=True))
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0

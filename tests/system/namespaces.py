"""Network namespaces that a test makes, and removes again."""

import os
import subprocess

from harness import needs_rig, until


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

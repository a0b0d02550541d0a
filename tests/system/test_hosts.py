"""Source, relay and consumer as three hosts in network namespaces."""

import os
import subprocess
import time

import pytest
from harness import DQRI, SERVED, frames_in, needs_rig, until


def ip(line):
    return subprocess.check_output(["ip", *line.split()], timeout=30)


@pytest.fixture
def hosts():
    """source -- 198.51.100.0/24 -- relay -- 192.0.2.0/24 -- consumer"""
    names = [f"headrace-{os.getpid()}-{role}" for role in ("source", "relay", "consumer")]
    source, relay, consumer = names
    made = []
    try:
        try:
            for name in names:
                ip(f"netns add {name}")
                made.append(name)
                ip(f"-n {name} link set lo up")
            ip(f"-n {relay} link add in0 type veth peer eth0 netns {source}")
            ip(f"-n {relay} link add out0 type veth peer eth0 netns {consumer}")
        except (OSError, subprocess.CalledProcessError):
            needs_rig(False, "network namespaces need root, veth and `ip`")
        for name, link, address in (
            (source, "eth0", "198.51.100.2"),
            (relay, "in0", "198.51.100.1"),
            (relay, "out0", "192.0.2.1"),
            (consumer, "eth0", "192.0.2.2"),
        ):
            ip(f"-n {name} address add {address}/24 dev {link}")
            ip(f"-n {name} link set {link} mtu 9000 up")
        for name in names:  # UCX passes over an interface that has no carrier yet.
            until(lambda name=name: b"DOWN" not in ip(f"-n {name} link show up"), "the links")
        yield names
    finally:
        for name in made:
            ip(f"netns delete {name}")


def test_a_partition_is_noticed_and_heals(lab, hosts):
    source_host, relay_host, consumer_host = hosts
    env = {"UCX_TLS": "tcp"}  # The namespaces do share memory.
    lab.namespace = relay_host
    relay = lab.relay(
        DQRI,
        source={"type": "udp", "listen": "198.51.100.1:0"},
        output={**SERVED, "listen": "192.0.2.1:0", "devices": ["out0"]},
        env=env,
    )
    lab.namespace = consumer_host
    consumer = lab.recv(relay.address, "--verify", "--save=out.npy", env=env)
    assert "another machine" in consumer.line("connected")
    assert "anyone who can reach" in relay.line("warning: ")
    lab.namespace = source_host
    sender = lab.send(relay, "--rate=50Mbit")
    saved = lab.folder / "out.npy"
    until(lambda: frames_in(saved) > 0, "frames")

    ip(f"-n {consumer_host} link set eth0 down")
    began = time.monotonic()
    relay.line("warning: lost consumer")
    assert time.monotonic() - began < 5
    consumer.line("lost the relay")
    before = frames_in(saved)
    ip(f"-n {consumer_host} link set eth0 up")
    consumer.line("connected again")
    until(lambda: frames_in(saved) > before, "frames after the partition")

    sender.stop()
    report, seen = relay.stop(), consumer.finish()
    group, frames = report["groups"]["default"], seen["frames"]
    assert report["pool"]["in_use"] == 0 and group["unconfirmed"] > 0
    assert frames["gaps"] > 0 and frames["invalid"] == 0
    assert group["delivered"] <= frames["received"] <= group["delivered"] + group["unconfirmed"]
    assert (seen["reconnects"], seen["path"]["transport"]) == (1, "tcp")
    assert [c["path"]["transport"] for c in report["connections"]] == ["tcp", "tcp"]

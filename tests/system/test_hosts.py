"""Source, relay and consumer as three hosts in network namespaces."""

import time

import pytest
from harness import DQRI, SERVED, frames_in, until
from namespaces import Network, ip


@pytest.fixture
def hosts():
    with Network() as network:
        source, relay, consumer = map(network.add, ("source", "relay", "consumer"))
        network.join((source, "eth0", "198.51.100.2"), (relay, "in0", "198.51.100.1"))
        network.join((relay, "out0", "192.0.2.1"), (consumer, "eth0", "192.0.2.2"))
        yield network.hosts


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

"""Frames over several TCP connections, on networks that are slow, divided or partly cut."""

import contextlib
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import DQRI, SERVED, UDP, clean, generator, needs_rig, until
from namespaces import Network, ip

VARIABLE = "HEADRACE_TCP_CONNECTIONS"


def over_tcp(connections):
    return {"UCX_TLS": "tcp", VARIABLE: str(connections)}


@pytest.fixture
def hosts():
    with Network() as network:
        relay, consumer = map(network.add, ("relay", "consumer"))
        network.join((relay, "out0", "192.0.2.1"), (consumer, "eth0", "192.0.2.2"))
        network.join((relay, "out1", "198.51.100.1"), (consumer, "eth1", "198.51.100.2"))
        yield network.hosts


def start_on(lab, hosts, source, devices, **sections):
    lab.namespace = hosts[0]
    output = {**SERVED, "listen": "192.0.2.1:0", "devices": devices, "close_timeout": "60s"}
    relay = lab.relay(DQRI, source=source, output=output, env=over_tcp(4), **sections)
    lab.namespace = hosts[1]
    return relay, lab.recv(relay.address, "--verify", env=over_tcp(4))


def data_threads(process):
    names = []
    for task in Path(f"/proc/{process.popen.pid}/task").iterdir():
        with contextlib.suppress(OSError):
            names.append((task / "comm").read_text())
    return names.count("hr-tcp\n")


def bytes_sent(host, link):
    return int(ip(f"netns exec {host} cat /sys/class/net/{link}/statistics/tx_bytes"))


@pytest.mark.parametrize(
    ("listen", "at_relay", "at_consumer", "words"),
    [
        ("127.0.0.1:0", 5, 3, "3 data connections"),
        ("127.0.0.1:0", 0, 3, "1 connection through UCX, as one end allows no data connections"),
        ("[::1]:0", 2, 16, "2 data connections"),
    ],
)
def test_the_end_that_allows_fewer_decides(lab, oldest_ucx, listen, at_relay, at_consumer, words):
    if oldest_ucx and listen.startswith("["):
        pytest.skip("this UCX has no IPv6")
    output = {**SERVED, "listen": listen}
    relay = lab.relay(DQRI, source=generator(300), output=output, env=over_tcp(at_relay))
    consumer = lab.recv(relay.address, "--verify", env=over_tcp(at_consumer))
    assert words in consumer.line("connected")
    seen, (connection,) = consumer.finish(), relay.finish()["connections"]
    assert seen["frames"] == clean(300)
    assert seen["path_detail"]["protocol"] == connection["path_detail"]["protocol"] == words


@pytest.mark.parametrize("value", ["17", "many"])
def test_a_wrong_number_is_named(lab, value):
    relay = lab.relay(DQRI, source=generator(1), output=SERVED, env=over_tcp(value))
    relay.finish(2)
    assert f"{VARIABLE} is '{value}'; give it a number from 0 to 16" in relay.err


def test_a_consumer_that_is_stopped_in_mid_transfer_gets_no_wrong_byte(lab):
    output = {**SERVED, "pool": "32MiB"}
    relay = lab.relay(DQRI, source=generator(10**7, rate="1Gbit"), output=output, env=over_tcp(4))
    consumer = lab.recv(relay.address, "--verify", env=over_tcp(4))
    consumer.line("connected")
    assert data_threads(relay) == 4
    consumer.freeze()
    relay.line("warning: lost consumer")
    until(lambda: data_threads(relay) == 0, "the connections' threads to end")
    consumer.kill(signal.SIGCONT)
    assert "4 data connections" in consumer.line("connected again")
    assert relay.stop()["pool"]["in_use"] == 0
    assert consumer.finish()["frames"]["invalid"] == 0


def test_the_connections_take_the_devices_that_ucx_chose(lab, hosts):
    relay, consumer = start_on(lab, hosts, generator(400), ["out0", "out1"])
    seen = consumer.finish()
    assert seen["frames"] == clean(400) and seen["path_detail"]["protocol"] == "4 data connections"
    relay.finish()
    rails = {rail["device"] for rail in seen["path_detail"]["rails"]}
    assert {link for link in ("out0", "out1") if bytes_sent(hosts[0], link) > 4e6} == rails


def test_a_batch_may_take_longer_than_the_silence_that_ends_a_connection(lab, hosts):
    compute = {"device": "cpu", "batch": 24, "batch_timeout": "10s"}
    relay, consumer = start_on(lab, hosts, UDP, ["out0"], compute=compute)
    consumer.line("connected")
    lab.namespace = hosts[0]
    try:
        ip(f"netns exec {hosts[0]} tc qdisc add dev out0 root tbf rate 5mbit burst 32k limit 300k")
    except subprocess.CalledProcessError:
        needs_rig(False, "slowing a link needs `tc` and the kernel's tbf")
    lab.send(relay, "--frames=24", "--rate=200Mbit").finish()  # These take 5 s on that link.
    assert relay.stop()["groups"]["default"]["delivered"] == 24
    seen = consumer.finish()
    assert (seen["frames"], seen["reconnects"]) == (clean(24), 0)


@pytest.mark.slow
def test_one_connection_that_goes_dead_is_noticed(lab, hosts):
    relay, consumer = start_on(lab, hosts, generator(10**7, rate="200Mbit"), ["out0"])
    consumer.line("connected")

    def busiest():
        text = ip(f"netns exec {hosts[0]} ss -tniHO state established").decode()
        rows = re.findall(r"192\.0\.2\.2:(\d+) .*?bytes_sent:(\d+)", text)
        return max((int(sent), port) for port, sent in rows)

    # UCX's own connection has carried only the probe, so the busiest is soon a data connection.
    until(lambda: busiest()[0] > 3e6, "frames")
    ip(f"-n {hosts[0]} rule add ipproto tcp dport {busiest()[1]} blackhole")
    assert "a data connection failed" in consumer.line("lost the relay") + relay.line(
        "warning: lost consumer"
    )
    consumer.line("connected again")
    assert relay.stop()["pool"]["in_use"] == 0
    assert consumer.finish()["frames"]["invalid"] == 0

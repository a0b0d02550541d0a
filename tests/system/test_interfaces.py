"""Network interfaces that go or come back, and the addresses of the loopback interface."""

import pytest
from harness import DQRI, SERVED, clean, frames_in, generator, until
from namespaces import Network, ip

# The namespaces do share memory, so only this makes frames cross the links.
TCP = {"UCX_TLS": "tcp"}
ENDLESS = {"type": "generator", "rate": "20Mbit", "threads": 1}
# How an interface goes, and how it comes back if it still exists.
CHANGES = {
    "down": ("link set {} down", "link set {} up"),
    "no address": ("address flush dev {}", "address add {1}/24 dev {0}"),
    "deleted": ("link delete {}", None),
}


class Hosts:
    """A relay's host, joined to a consumer's by out0, and to an unrelated one by spare0."""

    def __init__(self, lab, network):
        self.lab, self.network = lab, network
        self.relay, self.consumer, self.other = map(network.add, ("relay", "consumer", "other"))
        self.link_consumer()
        self.link_other(self.relay)

    def link_consumer(self):
        self.network.join((self.relay, "out0", "192.0.2.1"), (self.consumer, "eth0", "192.0.2.2"))

    def link_other(self, host):
        self.network.join((host, "spare0", "198.51.100.1"), (self.other, "eth0", "198.51.100.2"))

    def serve(self, env=None, **output):
        self.lab.namespace = self.relay
        output = {"listen": "0.0.0.0:0", "pool": "32MiB", **output}
        relay = self.lab.relay(DQRI, source=ENDLESS, output=output, env=env)
        self.port = relay.address.split(":")[1]
        return relay

    def start(self, host, address, env=None):
        self.lab.namespace = host
        name = f"{len(self.lab.processes)}.npy"
        options = ["--verify", "--capacity=8", f"--group={name[:-4]}", f"--save={name}"]
        consumer = self.lab.recv(f"{address}:{self.port}", *options, env=env)
        consumer.saved = self.lab.folder / name
        return consumer

    def visit(self, host, address, env=None):
        """Returns the report of a consumer that has had some frames."""
        return finish(self.start(host, address, env))


def await_frames(consumer):
    before = frames_in(consumer.saved)
    until(lambda: frames_in(consumer.saved) > before, "frames")


def finish(consumer):
    await_frames(consumer)
    report = consumer.stop()
    assert report["frames"]["invalid"] == 0
    return report


@pytest.fixture
def hosts(lab, monkeypatch):
    # UCX leaks a worker's parts if an interface goes while it makes that worker.
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    with Network() as network:
        yield Hosts(lab, network)


@pytest.mark.parametrize("change", CHANGES)
def test_an_unrelated_interface_of_the_relay_costs_nothing(hosts, change, oldest_ucx):
    go, come = CHANGES[change]
    # What lets UCX 1.13 connect here also keeps it from sharing memory.
    local = {"transport": "tcp" if oldest_ucx else "shm", "zero_copy": not oldest_ucx}
    relay = hosts.serve()
    early = hosts.start(hosts.consumer, "192.0.2.1", TCP)
    await_frames(early)

    ip(f"-n {hosts.relay} {go.format('spare0')}")
    assert hosts.visit(hosts.relay, "127.0.0.1")["path"] == local
    assert hosts.visit(hosts.consumer, "192.0.2.1", TCP)["path"]["transport"] == "tcp"
    if come:
        ip(f"-n {hosts.relay} {come.format('spare0', '198.51.100.1')}")
    else:
        hosts.link_other(hosts.relay)
    assert hosts.visit(hosts.relay, "127.0.0.1")["path"] == local

    assert finish(early)["reconnects"] == 0
    assert relay.stop()["pool"]["in_use"] == 0
    assert "refused" not in relay.err and "UCX:" not in relay.err


def test_a_consumer_is_told_what_the_oldest_ucx_needs(hosts, oldest_ucx):
    if not oldest_ucx:
        pytest.skip("this UCX connects as it is")
    hosts.serve(TCP)
    consumer = hosts.start(hosts.consumer, "192.0.2.1", {**TCP, "UCX_CM_USE_ALL_DEVICES": "y"})
    assert "set UCX_CM_USE_ALL_DEVICES=n at both ends" in consumer.line("waiting")


def test_an_interface_that_comes_up_later_is_served(hosts, oldest_ucx):
    ip(f"-n {hosts.relay} link delete out0")
    hosts.serve(TCP)
    # The harness sets this only for a host that already has a link.
    one_device = {"UCX_CM_USE_ALL_DEVICES": "n"} if oldest_ucx else {}
    consumer = hosts.start(hosts.consumer, "192.0.2.1", TCP | one_device)
    consumer.line("waiting for a relay")
    hosts.link_consumer()
    finish(consumer)
    assert "does not connect" not in consumer.err


def test_a_waiting_consumer_outlives_an_unrelated_interface(hosts):
    ip(f"-n {hosts.relay} link delete spare0")
    hosts.link_other(hosts.consumer)
    hosts.port = 13341  # Nothing else runs in this namespace.
    consumer = hosts.start(hosts.consumer, "192.0.2.1", TCP)
    consumer.line("waiting for a relay")
    ip(f"-n {hosts.consumer} link delete spare0")
    hosts.serve(TCP, listen="0.0.0.0:13341", rails=1)  # `rails` makes the consumer start UCX anew.
    finish(consumer)


@pytest.mark.parametrize("change", ["down", "no address"])
def test_the_consumers_own_link_comes_back(hosts, change):
    go, come = CHANGES[change]
    hosts.serve(TCP)
    consumer = hosts.start(hosts.consumer, "192.0.2.1", TCP)
    await_frames(consumer)
    ip(f"-n {hosts.relay} {go.format('out0')}")
    consumer.line("lost the relay")
    hosts.visit(hosts.other, "198.51.100.1", TCP)
    ip(f"-n {hosts.relay} {come.format('out0', '192.0.2.1')}")
    consumer.line("connected again")
    assert finish(consumer)["reconnects"] == 1


def test_a_link_that_is_made_again_works_or_asks_for_a_restart(hosts):
    relay = hosts.serve(TCP)
    consumer = hosts.start(hosts.consumer, "192.0.2.1", TCP)
    await_frames(consumer)
    ip(f"-n {hosts.relay} link delete out0")
    consumer.line("lost the relay")
    hosts.link_consumer()

    def is_explained():
        return "out0 came up after" in relay.err and "eth0 came up after" in consumer.err

    until(lambda: "connected again" in consumer.err or is_explained(), "an outcome")
    hosts.visit(hosts.other, "198.51.100.1", TCP)
    relay.stop()


def test_a_link_that_was_down_at_the_first_connection_works_or_asks_for_a_restart(hosts):
    relay = hosts.serve(TCP)
    ip(f"-n {hosts.relay} link set out0 down")
    hosts.visit(hosts.other, "198.51.100.1", TCP)
    ip(f"-n {hosts.relay} link set out0 up")
    consumer = hosts.start(hosts.consumer, "192.0.2.1", TCP)
    until(lambda: "connected to" in consumer.err or "out0 came up after" in relay.err, "an outcome")
    relay.stop()


def test_named_devices_serve_while_any_is_left(hosts):
    relay = hosts.serve(devices=["out0", "spare0"])
    ip(f"-n {hosts.relay} link delete spare0")
    hosts.visit(hosts.consumer, "192.0.2.1", TCP)
    local = hosts.start(hosts.relay, "127.0.0.1")
    until(lambda: "add it to output.devices" in local.err, "the advice")
    ip(f"-n {hosts.relay} link set out0 down")
    until(lambda: "is down or has no address: out0, spare0" in local.err, "the cause")
    relay.stop()


def test_consumers_join_while_an_interface_flaps(hosts):
    relay = hosts.serve()
    consumers = [hosts.start(hosts.relay, "127.0.0.1") for _ in range(3)]

    def flap():
        for state in "down", "up":
            ip(f"-n {hosts.relay} link set spare0 {state}")
        return all("connected" in consumer.err for consumer in consumers)

    until(flap, "the consumers")
    for consumer in consumers:
        finish(consumer)
    relay.stop()


@pytest.mark.parametrize("options", [[], ["--copy"]])
@pytest.mark.parametrize("host", ["127.0.1.1", "127.255.0.9"])
def test_any_loopback_address_can_be_listened_on(lab, host, options):
    relay = lab.relay(DQRI, source=generator(20), output={**SERVED, "listen": f"{host}:0"})
    assert relay.address.startswith(host)
    assert lab.recv(relay.address, "--verify", *options).finish()["frames"] == clean(20)
    relay.finish()


def test_any_loopback_address_reaches_a_relay_on_all_interfaces(hosts):
    hosts.serve()
    hosts.visit(hosts.relay, "127.0.1.1")
    hosts.visit(hosts.relay, "[::ffff:127.0.0.1]")
    doctor = hosts.lab.start("doctor", f"127.0.1.1:{hosts.port}", "--memory=host", report=False)
    doctor.finish()
    assert "Frames would reach host memory" in doctor.out


def test_a_consumer_of_an_interface_s_second_address_is_told_the_first(hosts):
    ip(f"-n {hosts.relay} address add 203.0.113.1/24 dev out0")
    hosts.serve()
    consumer = hosts.start(hosts.relay, "203.0.113.1")
    assert "first address; connect to 192.0.2.1" in consumer.line("waiting")

"""A consumer that is given a host name, in a namespace whose name service the test controls."""

import signal
import sys

import pytest
from harness import SERVED, SMALL, UDP, Process, clean, generator, until
from namespaces import Network

SILENT_NAME_SERVER = """
import socket, sys, time
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
print("bound", file=sys.stderr, flush=True)
time.sleep(300)
"""


@pytest.fixture
def hosts(lab):
    """The file that the lab's processes see as /etc/hosts."""
    files = {
        "hosts": "",
        "nsswitch.conf": "hosts: files dns\n",
        "host.conf": "multi on\n",
        "resolv.conf": "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n",
    }
    for name, text in files.items():
        (lab.folder / name).write_text(text)
    mounts = "".join(f"mount --bind {name} /etc/{name} && " for name in files)
    with Network() as network:
        lab.namespace = network.add("names")
        lab.launcher = ["unshare", "--mount", "sh", "-c", mounts + 'exec "$@"', "sh"]
        lab.network = network
        yield lab.folder / "hosts"


def test_a_name_is_waited_for_and_followed_to_other_addresses(lab, hosts, oldest_ucx):
    here, there = lab.namespace, lab.network.add("other")
    lab.network.join((here, "eth0", "192.0.2.1"), (there, "eth0", "192.0.2.2"))
    consumer = lab.recv("Relay_1.test:13341", "--verify")
    assert "cannot resolve 'relay_1.test'" in consumer.line("waiting for a relay")
    moves = [(here, "127.0.0.1"), (there, "192.0.2.2"), (here, "[::1]"), (here, "192.0.2.1")]
    if oldest_ucx:  # It has no IPv6.
        del moves[2]
    for number, (namespace, host) in enumerate(moves, 1):
        lab.namespace = namespace
        hosts.write_text(f"{host.strip('[]')} relay_1.test\n")
        source = generator(10) if number == len(moves) else UDP
        relay = lab.relay(SMALL, source=source, output={**SERVED, "listen": f"{host}:13341"})
        until(lambda number=number: consumer.err.count("\nconnected") == number, "the connection")
        if number < len(moves):
            relay.kill(signal.SIGKILL)
    report = consumer.finish()
    assert report["frames"] == clean(10) and report["reconnects"] == len(moves) - 1
    assert report["relays"][0]["address"] == "relay_1.test:13341"


def test_every_address_of_a_name_is_tried(lab, hosts, oldest_ucx):
    if oldest_ucx:
        pytest.skip("this UCX has no IPv6")
    hosts.write_text("127.0.0.1 relay\n::1 relay\n")
    lab.relay(SMALL, source=generator(10), output={**SERVED, "listen": "[::1]:13341"})
    assert lab.recv("relay:13341").finish()["frames"] == clean(10)


@pytest.mark.usefixtures("hosts")
def test_connect_timeout_applies_to_a_name_that_never_resolves(lab):
    consumer = lab.recv("relay:13341", "--connect-timeout=200ms")
    consumer.finish(1)
    assert "gave up" in consumer.line("error") and "cannot resolve 'relay'" in consumer.err


@pytest.mark.usefixtures("hosts")
def test_a_silent_name_server_holds_up_no_timeout_and_no_signal(lab):
    """Each lookup takes 150 s, which is longer than the harness waits."""
    command = ["ip", "netns", "exec", lab.namespace, sys.executable, "-c", SILENT_NAME_SERVER]
    lab.processes.append(Process(lab.folder / "dns", command))
    lab.processes[-1].line("bound")
    timed = lab.recv("relay:13341", "--connect-timeout=200ms")
    patient = lab.recv("relay:13341", "etcd://etcd:2379/eiger")
    relay = lab.relay(SMALL, source=generator(1), output={**SERVED, "announce": "etcd://etcd:1/a"})
    timed.finish(1)
    assert "the name server has not answered" in timed.line("error")
    assert "the name server has not answered" in patient.line("waiting for a relay")
    assert "the name server has not answered" in relay.line("warning: cannot announce")
    patient.stop()
    relay.stop()


@pytest.mark.usefixtures("hosts")
def test_a_malformed_address_is_refused_at_once(lab):
    hosts = (
        "",
        "a b",
        "a..b",
        "300.1.1.1",
        "::1",
        "[::g]",
        "http://relay",
        "a" * 64,
        "a." * 127 + "a",
    )
    for address in "relay", "relay:", "relay:65536", *(f"{host}:1" for host in hosts):
        consumer = lab.recv(address)
        consumer.finish(2)
        assert "is not an address" in consumer.err

"""output.address_file, and the address that a relay gives to others."""

import os
import signal

import pytest
from harness import SERVED, SMALL, UDP, clean, generator, until
from namespaces import Network, ip

TO_FILE = {**SERVED, "address_file": "relay.address"}


def test_the_file_leads_to_the_relay_and_goes_with_it(lab):
    file = lab.folder / "relay.address"
    relay = lab.relay(SMALL, source=generator(10), output=TO_FILE)
    until(file.exists, "the file")
    text = file.read_text()
    consumer = lab.recv(text.strip(), "--connect-timeout=0s")
    assert consumer.finish()["frames"] == clean(10)
    relay.finish()
    assert text == relay.address + "\n"
    assert [path for path in lab.folder.iterdir() if "address" in path.name] == []


def test_a_later_relay_takes_the_file_over_and_an_earlier_one_leaves_it(lab):
    file = lab.folder / "relay.address"
    file.touch()
    relays = []
    for _ in range(3):
        relays.append(lab.relay(SMALL, source=UDP, output=TO_FILE))
        assert relays[-1].address + "\n" == file.read_text()
        if len(relays) == 1:
            relays[0].kill(signal.SIGKILL)
    relays[1].stop()
    lab.relay(SMALL, source=UDP, output={**TO_FILE, "listen": relays[2].address}).finish(2)
    assert file.read_text() == relays[2].address + "\n"
    relays[2].stop(signal.SIGTERM)
    assert not file.exists()


def test_a_relay_that_fails_removes_the_file(lab):
    port = lab.relay(SMALL, source=UDP).ports[0]
    relay = lab.relay(SMALL, source={**UDP, "listen": port}, output={**TO_FILE, "wait_for": 0})
    relay.finish(2)
    assert "wrote" in relay.err and not (lab.folder / "relay.address").exists()


def test_no_other_file_is_overwritten(lab):
    texts = {"notes": "port: 5\n", "hosts": "a:1\nb:2\n", "token": "user:1234", "target": "a:1\n"}
    for name, text in texts.items():
        (lab.folder / name).write_text(text)
    (lab.folder / "link").symlink_to("target")
    os.mkfifo(lab.folder / "pipe")
    for name, options, said in [
        ("notes", [], "not an address file"),
        ("hosts", ["--check"], "not an address file"),
        ("token", [], "that is output.token_file"),
        ("link", [], "name a plain file"),
        ("pipe", [], "name a plain file"),
        (".", [], "name a plain file"),
        ("absent/file", ["--check"], "No such file"),
        ("out.npy", ["--save=out.npy"], "would overwrite"),
    ]:
        output = {**SERVED, "address_file": name, "token_file": "token"}
        relay = lab.relay(SMALL, source=UDP, output=output, options=options)
        relay.finish(2)
        assert said in relay.err and "output.address_file" in relay.err
    assert {name: (lab.folder / name).read_text() for name in texts} == texts


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ({"address_file": "a"}, "needs output.listen"),
        ({"announce": "etcd://127.0.0.1:1/a"}, "needs output.listen"),
        ({**SERVED, "advertise": "relay"}, "needs output.address_file or output.announce"),
        ({**TO_FILE, "advertise": "0.0.0.0"}, "no consumer can connect"),
        ({**TO_FILE, "advertise": "a b"}, "not an address"),
    ],
)
def test_keys_that_cannot_work_are_refused(lab, output, said):
    assert said in lab.relay(SMALL, source=UDP, output=output).line("error")


@pytest.mark.parametrize(
    ("given", "written"),
    [("relay.test", "relay.test:{}"), ("192.0.2.9:7", "192.0.2.9:7"), ("[::1]", "[::1]:{}")],
)
def test_the_user_may_choose_the_address(lab, given, written):
    relay = lab.relay(SMALL, source=UDP, output={**TO_FILE, "advertise": given})
    port = relay.address.split(":")[1]
    assert (lab.folder / "relay.address").read_text() == written.format(port) + "\n"


@pytest.mark.parametrize(
    ("listen", "devices", "host"),
    [
        ("0.0.0.0:0", {}, "192.0.2.1"),
        ("0.0.0.0:0", {"devices": ["a0"]}, "198.51.100.1"),
        ("[::]:0", {}, "[2001:db8:2::1]"),
    ],
)
def test_another_machine_reaches_a_relay_on_any_interface(lab, oldest_ucx, listen, devices, host):
    if oldest_ucx and listen.startswith("["):
        pytest.skip("this UCX has no IPv6")
    env = {"UCX_TLS": "tcp"}
    with Network() as network:
        here, there = network.add("relay"), network.add("consumer")
        network.join((here, "a0", "198.51.100.1"), (there, "a0", "198.51.100.2"))
        network.join((here, "b0", "192.0.2.1"), (there, "b0", "192.0.2.2"))
        ip(f"-n {here} address add 192.0.2.77/24 dev b0")
        ip(f"-n {here} route add default via 192.0.2.2")
        for number, link in (1, "a0"), (2, "b0"):
            ip(f"-n {here} address add 2001:db8:{number}::1/64 dev {link} nodad")
            ip(f"-n {there} address add 2001:db8:{number}::2/64 dev {link} nodad")
        ip(f"-n {here} route add default via 2001:db8:2::2")
        lab.namespace = here
        output = {**TO_FILE, "listen": listen, **devices}
        relay = lab.relay(SMALL, source=generator(10), output=output, env=env)
        port = relay.address.rsplit(":", 1)[1]
        address = (lab.folder / "relay.address").read_text().strip()
        assert address == f"{host}:{port}"
        lab.namespace = there
        assert lab.recv(address, env=env).finish()["frames"] == clean(10)

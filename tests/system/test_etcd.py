"""Relays that announce themselves in a real etcd, and consumers that follow their name."""

import shutil
import signal
import socketserver
import threading

import pytest
from etcd_server import Etcd
from harness import (
    SERVED,
    SMALL,
    UDP,
    clean,
    frames_in,
    free_address,
    generator,
    send_to,
    small_packets,
    until,
)


@pytest.fixture
def etcd(lab):
    return Etcd(lab).start()


def announced(lab, url, source=UDP, **output):
    return lab.relay(SMALL, source=source, output={**SERVED, "announce": url, **output})


def feed(lab, relay, frames):
    """Sends frames through a relay, and waits until the consumer has saved them."""
    port, before = relay.ports[0], frames_in(lab.folder / "out.npy")
    send_to(port, small_packets(frames))
    until(lambda: frames_in(lab.folder / "out.npy") == before + len(frames), "the frames")


def received(report):
    return [(relay["address"], relay["frames"]["received"]) for relay in report["relays"]]


def test_a_consumer_follows_its_name_and_no_other_beside_a_plain_address(lab, etcd):
    plain = announced(lab, etcd.url())
    others = [announced(lab, etcd.url(name), wait_for=0) for name in ("eige", "eiger2", "eiger.")]
    for other in others:
        other.line("announced")
    consumer = lab.recv(etcd.url(), plain.address, "--save=out.npy")
    feed(lab, plain, range(1))
    first = announced(lab, etcd.url())
    feed(lab, first, range(2))
    second = announced(lab, etcd.url())
    feed(lab, second, range(3))
    for relay in first, plain:
        relay.stop()
    assert etcd.relays() == {second.address}
    feed(lab, second, range(3, 5))
    report = consumer.stop()
    assert received(report) == [(plain.address, 1), (first.address, 2), (second.address, 5)]
    assert report["frames"] == clean(8) and "warning" not in consumer.err
    assert second.stop()["groups"]["default"]["delivered"] == 5
    assert not any(other.stop()["connections"] for other in others)


def test_a_relay_that_ends_is_replaced_at_its_address_or_at_another(lab, etcd):
    consumer = lab.recv(etcd.url(), "--verify")
    one, other = free_address(), free_address()
    for listen in one, one, other:
        report = announced(lab, etcd.url(), generator(20), listen=listen).finish()
        assert report["groups"]["default"]["delivered"] == 20
        assert etcd.relays() == set()
    report = consumer.stop()
    assert received(report) == [(one, 40), (other, 20)] and report["frames"] == clean(60)


def test_a_relay_of_another_name_at_a_stale_address_is_not_joined(lab, etcd):
    stranger = announced(lab, etcd.url("jungfrau"), generator(5))
    etcd.put(f"/headrace/eiger/{stranger.address}")
    consumer = lab.recv(etcd.url())
    until(lambda: 'announced as "jungfrau"' in consumer.err, "the reason")
    assert consumer.stop()["frames"]["received"] == 0
    assert lab.recv(stranger.address).finish()["frames"]["received"] == 5


def test_a_killed_relay_is_dropped_unless_another_takes_its_address(lab, etcd):
    consumer = lab.recv(etcd.url(), "--save=out.npy")
    replaced, gone = announced(lab, etcd.url(), listen=free_address()), announced(lab, etcd.url())
    for relay in replaced, gone:
        feed(lab, relay, range(2))
        relay.kill(signal.SIGKILL)
        relay.finish(-signal.SIGKILL)
    successor = announced(lab, etcd.url(), listen=replaced.address)
    feed(lab, successor, range(3))
    consumer.line(f"the relay at {gone.address} is no longer announced")
    assert etcd.relays() == {successor.address}
    feed(lab, successor, range(3, 4))
    assert dict(received(consumer.stop())) == {successor.address: 6, gone.address: 2}


@pytest.mark.parametrize("trouble", ["restart", "restart without data", "freeze", "deleted key"])
def test_trouble_in_etcd_does_not_disturb_a_stream(lab, etcd, trouble):
    relay = announced(lab, etcd.url())
    consumer = lab.recv(etcd.url(), "--save=out.npy", "--connect-timeout=30s")
    feed(lab, relay, range(5))
    if trouble == "deleted key":
        etcd.delete(f"/headrace/eiger/{relay.address}")
    else:
        etcd.process.freeze() if trouble == "freeze" else etcd.kill()
        relay.line("warning: cannot announce")
    feed(lab, relay, range(5, 10))
    if trouble == "freeze":
        etcd.process.kill(signal.SIGCONT)
    elif trouble != "deleted key":
        if trouble == "restart without data":
            shutil.rmtree(etcd.data)
        etcd.start()
    late = announced(lab, etcd.url())
    feed(lab, late, range(2))
    etcd.await_relays(relay.address, late.address)
    feed(lab, relay, range(10, 15))
    report = consumer.stop()
    assert report["frames"] == clean(17) and report["reconnects"] == 0
    assert relay.stop()["groups"]["default"]["delivered"] == 15
    assert etcd.relays() == {late.address}


def test_a_key_that_stays_lost_does_not_cut_a_connection(lab, etcd):
    relay, idle = lab.relay(SMALL, source=UDP, output=SERVED), free_address()
    keys = [f"/headrace/eiger/{address}" for address in (relay.address, idle)]
    for key in keys:
        etcd.put(key)
    consumer = lab.recv(etcd.url(), "--save=out.npy")
    feed(lab, relay, range(3))
    for key in keys:
        etcd.delete(key)
    consumer.line(f"the relay at {idle} is no longer announced")
    feed(lab, relay, range(3, 6))
    report = consumer.stop()
    assert report["frames"] == clean(6) and report["reconnects"] == 0


def test_both_ends_wait_for_an_etcd_that_is_down_at_the_start(lab):
    etcd = Etcd(lab)
    relay = announced(lab, etcd.url(), generator(10))
    consumer = lab.recv(etcd.url())
    assert "refused" in relay.line("warning: cannot announce")
    assert "refused" in consumer.line("warning: cannot list")
    etcd.start()
    relay.finish()
    assert consumer.stop()["frames"] == clean(10)


def test_a_frozen_etcd_holds_up_no_start_and_no_stop(lab, etcd):
    earlier = announced(lab, etcd.url())
    earlier.line("announced")
    etcd.process.freeze()
    follower = lab.recv(etcd.url())
    relay = announced(lab, etcd.url(), generator(10))
    assert lab.recv(relay.address).finish()["frames"] == clean(10)
    relay.finish()
    earlier.stop()
    assert "the lease will expire" in earlier.err
    assert "no answer" in follower.line("warning: cannot list")
    assert follower.stop()["relays"] == []


def test_a_refusal_and_a_failure_stop_no_other_relay(lab, etcd):
    (lab.folder / "token").write_text("sesame")
    consumer = lab.recv(etcd.url(), "--save=out.npy")
    sound, locked = announced(lab, etcd.url()), announced(lab, etcd.url(), token_file="token")
    failing = announced(lab, etcd.url(), {**UDP, "listen": sound.ports[0]})
    consumer.line(f"warning: going on without {locked.address}")
    consumer.line(f"warning: the relay at {failing.address} failed")
    feed(lab, sound, range(4))
    failures = {relay["address"]: relay["failure"] for relay in consumer.stop()["relays"]}
    assert failures[sound.address] == "" and "token" in failures[locked.address]
    assert sound.ports[0] in failures[failing.address]


def test_junk_under_the_name_is_passed_over(lab, etcd):
    for junk in b"", b"\xff\x1b[2J\n", b"host:0", b"a/b:1", b"127.0.0.1\0:1", b"x" * 9000 + b":1":
        etcd.put(b"/headrace/eiger/" + junk, bytes(range(256)) * 2000)
    relay = announced(lab, etcd.url(), generator(10))
    consumer = lab.recv(etcd.url())
    relay.finish()
    assert received(consumer.stop()) == [(relay.address, 10)]
    assert consumer.err.count("ignoring keys") == 1 and "\x1b" not in consumer.err


def test_connect_timeout_ends_a_name_with_no_relay(lab, etcd):
    consumer = lab.recv(etcd.url(), "--connect-timeout=1500ms")
    assert consumer.finish(1)["relays"] == []
    assert "waiting for a relay to be announced" in consumer.err
    assert f"gave up on {etcd.url()}" in consumer.line("error")
    assert "no relay is announced" in consumer.line("error")


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (b"SSH-2.0-OpenSSH\r\n", "does not answer in HTTP"),
        (b"HTTP/1.0 404 Not Found\r\n\r\n<html>", "not from the JSON gateway"),
        (b"HTTP/1.0 200 OK\r\n\r\n" + b"[" * 400_000 + b"]" * 400_000, "not from the JSON gateway"),
        (b'HTTP/1.0 400 Bad\r\n\r\n{"message":"user name is empty"}', "user name is empty"),
        (b"HTTP/1.0 200 OK\r\n\r\n" + bytes(2**20), "its answer has over 1 MiB"),
    ],
    ids=["not HTTP", "a page", "deep JSON", "a refusal", "too long"],
)
def test_a_server_that_gives_no_list_is_explained(lab, answer, said):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(answer)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            consumer = lab.recv(f"etcd://127.0.0.1:{server.server_address[1]}/eiger")
            assert said in consumer.line("warning: cannot list")
            consumer.stop()
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("etcd://127.0.0.1:1", "etcd://HOST:PORT/NAME"),
        ("etcd://127.0.0.1/eiger", "HOST:PORT"),
        ("etcd://127.0.0.1:0/eiger", "client port"),
        ("etcd://me:sesame@127.0.0.1:1/eiger", "no user or password"),
        ("etcd://127.0.0.1:1/", "1 to 128"),
        ("etcd://127.0.0.1:1/a/b", "1 to 128"),
        ("etcd://127.0.0.1:1/" + "n" * 129, "1 to 128"),
    ],
)
def test_a_malformed_url_is_refused_at_both_ends(lab, url, said):
    for process in lab.recv(url), announced(lab, url):
        process.finish(2)
        assert said in process.err and "sesame" not in process.err


def test_names_are_limited_and_distinct(lab):
    urls = [f"etcd://127.0.0.1:1/{number}" for number in range(17)]
    assert "16 etcd:// addresses at most" in lab.recv(*urls).line("error")
    assert "given twice" in lab.recv(urls[0], urls[0]).line("error")


@pytest.mark.slow
def test_a_name_with_too_many_relays_is_cut_short_with_warnings(lab, etcd):
    port = free_address().split(":")[1]
    for number in range(1025):
        etcd.put(f"/headrace/eiger/127.0.{number // 200}.{number % 200 + 1}:{port}")
    lab.launcher = ["prlimit", "--nofile=4096"]
    consumer = lab.recv(etcd.url())
    until(lambda: "follows 256 relays at most" in consumer.err, "the warning")
    assert "ignoring all but the first 1024 keys" in consumer.err
    assert len(consumer.stop()["relays"]) == 256

"""Who gets in. The callers here are written from docs/protocol.md alone."""

import hmac
import os
import random
import socket
import struct
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import BIN, DQRI, SERVED, SMALL, UDP, clean, generator, send_to, small_packets

CHALLENGE, HELLO, PASS, REFUSAL = 1, 2, 3, 4


def text(value):
    return struct.pack("<I", len(value)) + value


def framed(message):
    return b"HDRC" + text(message)


def hello(oldest=1, newest=1, proof=b""):
    return framed(struct.pack("<BII", HELLO, oldest, newest) + text(proof) + b"\0")


class Caller:
    def __init__(self, address):
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), timeout=60)
        challenge = self.hear()
        assert challenge[0] == CHALLENGE
        self.nonce = challenge[13 : 13 + struct.unpack_from("<I", challenge, 9)[0]]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def hear(self):
        magic, size = struct.unpack("<4sI", self.socket.recv(8, socket.MSG_WAITALL))
        assert magic == b"HDRC"
        return self.socket.recv(size, socket.MSG_WAITALL)

    def say(self, data):
        self.socket.sendall(data)
        return self.hear()


@pytest.fixture
def guarded(lab):
    (lab.folder / "token").write_text("sesame \n")
    return lab.relay(SMALL, source=generator(20), output={**SERVED, "token_file": "token"})


def test_only_the_token_gets_in_and_both_ends_say_why(lab, guarded):
    (lab.folder / "wrong").write_text("barley")
    (lab.folder / "right").write_text("sesame")
    for options, cause in ([], "has no token"), (["--token-file=wrong"], "token is wrong"):
        consumer = lab.recv(guarded.address, *options)
        assert consumer.finish(1)["frames"]["received"] == 0
        assert cause in consumer.err and guarded.err.count(cause) == 1
    assert lab.recv(guarded.address, "--token-file=right").finish()["frames"] == clean(20)
    guarded.finish()
    assert "sesame" not in guarded.err + guarded.out


def test_a_proof_is_an_hmac_that_works_once(guarded):
    with Caller(guarded.address) as first, Caller(guarded.address) as second:
        proof = hmac.digest(b"sesame", b"headrace consumer " + first.nonce, "sha256")
        assert first.say(hello(proof=proof))[0] == PASS
        assert b"token is wrong" in second.say(hello(proof=proof))


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), (" \n", "is empty")])
def test_a_useless_token_file_is_an_error_at_either_end(lab, content, cause):
    if content:
        (lab.folder / "token").write_text(content)
    relay = lab.relay(SMALL, source=UDP, output={**SERVED, "token_file": "token"})
    for process in relay, lab.recv("127.0.0.1:1", "--token-file=token"):
        process.finish(2)
        assert cause in process.err


def test_a_token_that_nobody_asks_for_is_a_warning(lab):
    (lab.folder / "token").write_text("sesame")
    relay = lab.relay(SMALL, source=generator(1), output=SERVED)
    consumer = lab.recv(relay.address, "--token-file=token")
    consumer.finish()
    assert "asks for no token" in consumer.err and "warning" not in relay.err


def test_strangers_are_refused_and_disturb_no_stream(lab):
    output = {**SERVED, "when_full": "drop"}
    relay = lab.relay(DQRI, source=generator(10**9, rate="100Mbit", threads=1), output=output)
    steady = lab.recv(relay.address, "--verify")
    relay.line("ready")
    offences = {
        b"GET / HTTP/1.1\r\n\r\n": b"does not speak",
        bytes(16): b"does not speak",
        struct.pack("<QQ", 16, 0) + b"\x0f" * 16: b"does not speak",  # It would abort UCX.
        b"HDRC\xff\xff\xff\xff": b"4096 is the most",
        framed(b""): b"ends too soon",
        framed(b"\x00"): b"did not begin with a hello",
        hello(98, 99): b"upgrade the older one",
    }
    for offence, cause in offences.items():
        with Caller(relay.address) as caller:
            reply = caller.say(offence)
            assert reply[0] == REFUSAL and cause in reply
    chance = random.Random(1)
    for _ in range(300):
        with Caller(relay.address) as caller:
            noise = bytes([chance.randrange(20)]) + chance.randbytes(chance.randrange(60))
            assert caller.say(framed(noise))[0] == REFUSAL
    with ExitStack() as stack:
        silent = [stack.enter_context(Caller(relay.address)) for _ in range(200)]
        late = lab.recv(relay.address, "--group=late")
        late.line("connected")
        assert all(b"said nothing" in caller.hear() for caller in silent)
    published = relay.stop()["frames"]["published"]
    assert steady.finish()["frames"] == clean(published)
    assert relay.err.count("warning: ") < 40


def test_an_excess_consumer_is_told_and_gets_in_when_there_is_room(lab):
    relay = lab.relay(SMALL, source=UDP, output={**SERVED, "max_consumers": 1})
    first = lab.recv(relay.address)
    first.line("connected")
    second = lab.recv(relay.address)
    assert "raise output.max_consumers" in second.line("waiting")
    assert "raise output.max_consumers" in relay.line("warning: refused")
    first.stop()
    second.line("connected")
    send_to(relay.ports[0], small_packets(range(3)))
    relay.stop()
    assert second.finish()["frames"] == clean(3)


@pytest.mark.parametrize("end", ["relay", "consumer"])
@pytest.mark.parametrize("require", ["rdma", "zero-copy"])
def test_a_slower_path_than_required_is_refused_at_both_ends(lab, end, require):
    output = {**SERVED, "require": require} if end == "relay" else SERVED
    relay = lab.relay(SMALL, source=generator(5), output=output)
    options = [f"--require={require}"] if end == "consumer" else []
    consumer = lab.recv(relay.address, *options, env={"UCX_TLS": "tcp"})
    consumer.finish(1)
    for line in consumer.line("error"), relay.line("warning: refused"):
        assert f"{require} is required" in line and "tcp" in line
    assert relay.stop()["frames"]["published"] == 0


def test_reading_in_place_is_zero_copy(lab):
    relay = lab.relay(SMALL, source=generator(5), output={**SERVED, "require": "zero-copy"})
    assert lab.recv(relay.address, "--require=zero-copy").finish()["frames"] == clean(5)


def test_a_relay_on_loopback_opens_no_other_port(lab):
    relay = lab.relay(SMALL, source=UDP, output=SERVED)
    lab.recv(relay.address).line("connected")
    assert relay.listening_hosts() == {"0100007F"}


@pytest.mark.parametrize("other", ["relay", "consumer"])
def test_another_user_gets_frames_and_is_told_of_the_slower_path(lab, compute, other):
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    probe = [*nobody, BIN / "headrace", "--version"]
    if os.geteuid() != 0 or subprocess.run(probe, check=False, timeout=60).returncode != 0:
        pytest.skip("it needs root, and a build that other users can read")
    with tempfile.TemporaryDirectory() as folder:
        lab.folder = Path(folder)
        lab.folder.chmod(0o777)
        lab.launcher = nobody if other == "relay" else []
        relay = lab.relay(DQRI, source=generator(100), compute=compute, output=SERVED)
        lab.launcher = nobody if other == "consumer" else []
        memory = "host" if compute["device"] == "cpu" else "device"
        consumer = lab.recv(relay.address, "--verify", "--memory", memory)
        assert consumer.finish()["frames"] == clean(100)
        relay.finish()
        assert memory == "device" or "runs as user" in consumer.err
        lab.close()

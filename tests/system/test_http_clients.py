"""Clients of `output.metrics` that are slow, many or wrong, beside one that is none of these."""

import contextlib
import http.client
import socket

import pytest
from harness import DEADLINE, DQRI, SMALL, UDP, generator
from test_monitoring import WATCHED, ask, picture, site

CROWD = 200  # Several times the server's room.


def connect(relay, receive_buffer=None):
    host, port = site(relay).split(":")
    client = socket.socket()
    client.settimeout(DEADLINE)
    if receive_buffer:
        # Small segments keep the server's own buffer small too.
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 500)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    client.connect((host, int(port)))
    return client


def read_to_end(client):
    with client, client.makefile("rb") as stream:
        return stream.read()


@pytest.fixture
def relay(lab):
    """Its picture is too large for a client's buffers."""
    stages = [{"type": "scale_offset", "scale": 0.37, "offset": 0.1}]
    relay = lab.relay(DQRI, source=generator(10**6, rate="100Mbit"), stages=stages, output=WATCHED)
    picture(relay)
    return relay


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET /metrics HTTP/1.1\r\nName: ", b"GET /page/frame HTTP/1.1\r\n\r\n"],
    ids=["idle", "slow-to-send", "slow-to-read"],
)
def test_a_crowd_keeps_nothing_from_others(relay, sent):
    before = relay.descriptors()
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(connect(relay, 1024)) for _ in range(CROWD)]
        for client in crowd:
            client.sendall(sent)
        for path in "/metrics", "/", "/page/status", "/page/frame":
            for client in crowd if sent else []:
                with contextlib.suppress(OSError):
                    client.send(b"x")
            assert ask(relay, path)[0] == 200
        assert relay.descriptors() <= before + 65
        relay.stop()


def test_one_who_receives_slowly_gets_it_all_amid_those_who_ask_slowly(relay):
    with contextlib.ExitStack() as stack:
        reader = stack.enter_context(connect(relay, 4096))
        reader.sendall(b"GET /page/frame HTTP/1.1\r\n\r\n")
        answer = http.client.HTTPResponse(reader)
        answer.begin()
        for _ in range(CROWD):
            stack.enter_context(connect(relay)).sendall(b"GET")
        assert ask(relay, "/health")[0] == 200
        assert len(answer.read()) == int(answer.headers["Content-Length"]) > 200_000


def test_each_kind_of_request_gets_its_status(lab):
    relay = lab.relay(SMALL, source=UDP, output=WATCHED)
    for parts, status in [
        ([b"GET /hea", b"lth?x=1 HTTP/1.0\r", b"\n\r", b"\n"], 200),
        ([b"GET http://relay:1/health HTTP/1.1\n\n"], 200),
        ([b"GET /other HTTP/1.1\r\n\r\n"], 404),
        ([b"POST /health HTTP/1.1\r\nContent-Length: 99999\r\n\r\n", bytes(99999)], 405),
        ([b"\r\n\r\n"], 400),
        ([b"hello\n\n"], 400),
        ([b"GET / HTTP/1.1\r\nName: " + b"x" * 40000], 431),
    ]:
        client = connect(relay)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for part in parts:
            client.sendall(part)
            assert ask(relay, "/health")[0] == 200
        assert read_to_end(client).startswith(b"HTTP/1.1 %d " % status), parts[0][:40]

    client = connect(relay)
    client.sendall(b"HEAD / HTTP/1.1\r\n\r\n")
    head = read_to_end(client)
    assert head.endswith(b"\r\n\r\n")
    assert b"Content-Length: %d\r\n" % len(ask(relay, "/")[1].encode()) in head

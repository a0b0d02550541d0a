"""The source that makes packets in memory, and the layouts that it and `send` can serve."""

import socket

import pytest
from harness import DQRI, SERVED, UDP, clean, frames_in, free_address, generator, until


@pytest.mark.parametrize("threads", [1, 2])
def test_a_slow_generator_delivers_a_frame_before_the_next_is_due(lab, threads):
    source = generator(10, rate="1kbit", threads=threads)  # A frame is due every 17 minutes.
    relay = lab.relay(DQRI, source=source, output=SERVED)
    lab.recv(relay.address, "--save=out.npy")
    until(lambda: frames_in(lab.folder / "out.npy") == 1, "the first frame")
    assert relay.stop()["frames"]["complete"] == 1


def declared(shape, fields, payload=512, **layout):
    fields = {name: {"at": at, "type": kind} for name, (at, kind) in fields.items()}
    return {
        "frame": {"shape": shape, "dtype": "uint8"},
        "layout": {"fields": fields, "payload": {"at": 12}, **layout},
        "test_pattern": {"payload": payload},
    }


def marked(**boundaries):
    return declared(
        [4, 512], {"count": (0, "u32be"), "mark": (4, "u8")}, sequence="count", **boundaries
    )


def placed_by(position, **layout):
    fields = {"frame": (0, "u32be"), "packet": (4, "u16be"), "size": (6, "u16be")}
    return declared([4, 512], fields, frame_id="frame", position=position, **layout)


def in_records(position):
    layout = placed_by(position)
    layout["layout"] |= {
        "records": {
            "at": 8,
            "fields": {"line": {"at": 0, "type": "u8"}, "bytes": {"at": 1, "type": "u16le"}},
        },
        "payload": {"at": 3, "size": "bytes"},
    }
    return layout


LAYOUTS = {
    "group": placed_by("group % 4 * 512"),
    "byte_offset": declared([3000], {"count": (0, "u16be")}, byte_offset="count"),
    "records": in_records("line * 512"),
    "an end marker": marked(ends_frame={"mark": 0}),
    "both markers": marked(starts_frame={"mark": 6}, ends_frame={"mark": [8, 9]}),
    "an angle": marked(starts_frame={"falls": "mark"}),
    "a field that changes": marked(starts_frame={"changes": "mark"}),
    "clock": placed_by("packet * 512", clock={"ticks": "size", "rate": 1000}),
    "sender": placed_by("(sender - 167772161) * 512"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_generator_serves_a_declared_layout(lab, name):
    relay = lab.relay(LAYOUTS[name], source=generator(20_000), output=SERVED)
    assert lab.recv(relay.address, "--verify").finish()["frames"] == clean(20_000)


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "sender"])
def test_send_serves_a_declared_layout(lab, name):
    source = dict(UDP)
    if name == "group":
        port = free_address(socket.SOCK_DGRAM).split(":")[1]
        source["listen"] = [f"127.0.0.{host}:{port}" for host in (5, 6, 7, 8)]
    relay = lab.relay(LAYOUTS[name], source=source, output=SERVED)
    consumer = lab.recv(relay.address, "--verify")
    lab.send(relay, "--frames=100", "--rate=20Mbit").finish()
    relay.stop()
    assert consumer.finish()["frames"] == clean(100)


@pytest.mark.parametrize(
    ("layout", "reason"),
    [
        (placed_by("packet * size") | {"frame": DQRI["frame"]}, "product of fields"),
        (in_records("record * 512"), "one record in each packet"),
        (LAYOUTS["sender"], "several senders"),
        (LAYOUTS["group"], "a group that the source does not list"),
        (LAYOUTS["an angle"], "no values of `mark`"),
    ],
)
def test_send_says_why_it_cannot_serve_a_layout_that_a_relay_takes(lab, layout, reason):
    relay = lab.relay({**layout, "test_pattern": {}}, source=UDP)
    sender = lab.send(relay, "--frames=1")
    sender.finish(2)
    assert reason in sender.err
    assert relay.stop()["packets"]["received"] == 0

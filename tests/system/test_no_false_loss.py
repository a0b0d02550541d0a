"""Frames that nobody lost are not reported as lost."""

import json
import re
import signal

import pytest
from harness import DQRI, SMALL, UDP, frames_in, generator, send_to, small_packets, until
from test_monitoring import WATCHED, ask, metrics


@pytest.mark.parametrize("how", ["duration", "signal"])
@pytest.mark.parametrize(
    ("shape", "rate"), [([16, 256], "max"), ([256, 256], "max"), ([256, 256], "1Gbit")]
)
def test_a_generator_that_is_stopped_leaves_no_gap(lab, how, shape, rate):
    relay = lab.relay(
        DQRI,
        frame={"shape": shape, "dtype": "uint16"},
        source=generator(10**12, threads=4, rate=rate),
        options=["--duration=300ms"] if how == "duration" else [],
    )
    if how == "signal":
        until(lambda: re.search(r"[1-9][\d,]* frames ", relay.err), "a status line")
        relay.kill(signal.SIGINT)
    report = relay.finish()
    assert report["frames"]["missing"] == report["frames"]["incomplete"] == 0
    assert report["packets"]["placed"] == report["packets"]["received"] > 0
    assert "No frame was lost" in relay.out + relay.err


@pytest.mark.parametrize("group", ["default", "late"])
def test_only_frames_after_a_group_has_joined_can_be_lost_to_it(lab, group):
    relay = lab.relay(SMALL, source=UDP, output=WATCHED)

    def send(frames):
        send_to(relay.ports[0], small_packets(frames))
        published = "headrace_frames_published_total"
        until(lambda: metrics(relay)[published] == frames.stop, "the frames")

    def lost_on_page():
        history = json.loads(ask(relay, "/page/status")[1])["history"]
        return history[-1]["deliver"][1], sum(entry["newly_lost"] for entry in history)

    send(range(30))
    consumer = lab.recv(relay.address, f"--group={group}", "--save=out.npy")
    consumer.line("connected")
    send(range(30, 40))
    until(lambda: frames_in(lab.folder / "out.npy") == 10, "the consumer")
    until(lambda: re.search(r" 40 frames .*", relay.err), "the status line")
    assert lost_on_page() == (0, 0)
    assert set(re.findall(r"(\d+) lost", relay.err)) == {"0"}

    consumer.stop()
    send(range(40, 45))
    until(lambda: lost_on_page() == (5, 5), "the loss")
    assert relay.stop()["groups"][group]["no_consumer"] == 35
    assert "5 frames were lost" in relay.out + relay.err and "35 frames" not in relay.out

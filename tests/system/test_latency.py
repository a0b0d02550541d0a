"""`latency: low`, and triggered frames. No test here judges a speed."""

import json
import os
import time
from pathlib import Path

import pytest
from harness import (
    DQRI,
    SCALE,
    SERVED,
    SMALL,
    UDP,
    clean,
    frames_in,
    send_to,
    small_packets,
    until,
)
from test_presets import SPOKEN

# Nothing that waits for this timeout arrives before the test's deadline.
NO_TIMEOUT = {"assemble": {"timeout": "600s"}}


def await_recorded(lab, count):
    until(lambda: frames_in(lab.folder / "out.npy") == count, f"{count} frames")


def threads_of(process, name):
    tasks = Path(f"/proc/{process.popen.pid}/task").iterdir()
    return [task for task in tasks if (task / "comm").read_text().startswith(name)]


def polls(thread):
    """A thread that polls is always ready to run, whether or not it has a core."""
    for _ in range(10):
        if ") R " not in (thread / "stat").read_text():
            return False
        time.sleep(0.002)
    return True


@pytest.mark.parametrize("name", ["dqri", *SPOKEN])
def test_a_triggered_frame_does_not_wait_for_the_timeout(lab, name):
    layout = SPOKEN.get(name, DQRI)
    relay = lab.relay(layout, NO_TIMEOUT, source=UDP, options=["--save=out.npy"])
    lab.send(relay, "--frames=1").finish()
    await_recorded(lab, 1)
    frames = relay.stop()["frames"]
    assert (frames["complete"], frames["incomplete"]) == (1, 0)


@pytest.mark.parametrize("latency", ["normal", "low"])
def test_a_longer_grace_waits_for_a_sender_that_starts_late(lab, latency):
    assemble = {"timeout": "600s", "grace": "600s"}
    options = ["--save=out.npy"]
    relay = lab.relay(SMALL, assemble=assemble, source=UDP, latency=latency, options=options)
    send_to(relay.ports[0], small_packets([701]))
    time.sleep(0.5)
    send_to(relay.ports[0], small_packets([700]))
    report = relay.stop()
    assert (report["frames"]["complete"], report["packets"]["late"]) == (2, 0)


def test_a_grace_beyond_the_timeout_is_refused(lab):
    relay = lab.relay(SMALL, assemble={"grace": "500ms"}, source=UDP)
    relay.finish(2)
    assert "assemble.grace" in relay.err and "assemble.timeout" in relay.err


@pytest.mark.parametrize("latency", ["normal", "low"])
@pytest.mark.parametrize("ports_used", [1, 2])
def test_nor_does_it_on_several_ports(lab, latency, ports_used):
    source = {"type": "udp", "listen": ["127.0.0.1:0"] * 2}
    relay = lab.relay(SMALL, NO_TIMEOUT, source=source, latency=latency, options=["--save=out.npy"])
    for port in range(ports_used):
        send_to(relay.ports[port], small_packets([700])[port::ports_used])
    await_recorded(lab, 1)
    assert relay.stop()["frames"]["complete"] == 1


def test_one_key_makes_every_thread_on_the_way_poll(lab, compute):
    relay = lab.relay(DQRI, source=UDP, compute=compute, stages=SCALE, output=SERVED, latency="low")
    consumer = lab.recv(relay.address, "--verify")
    lab.send(relay, "--frames=50", "--rate=200Mbit").finish()
    assert "3 threads poll" in relay.err and "polls for" in consumer.err
    ways = [(relay, "hr-receive"), (relay, "hr-engine"), (relay, "hr-publish")]
    for process, name in [*ways, (consumer, "hr-subscribe"), (consumer, "headrace")]:
        thread = threads_of(process, name)[0]
        # On a busy machine, threads give up polling. The user's thread does so without a word.
        until(lambda t=thread: polls(t) or "keeps taking" in relay.err + consumer.err, name)
    relay.stop()
    assert consumer.finish()["frames"] == clean(50)


@pytest.mark.parametrize(
    ("latency", "options", "expected"),
    [("low", ["--latency=normal"], False), ("low", ["--latest"], False), ("normal", [], False),
     ("normal", ["--latency=low"], True)],
)  # fmt: skip
def test_a_consumer_can_choose_for_itself(lab, latency, options, expected):
    relay = lab.relay(DQRI, source=UDP, output=SERVED, latency=latency)
    consumer = lab.recv(relay.address, *options)
    lab.send(relay, "--frames=1").finish()
    relay.stop()
    consumer.finish()
    assert ("polls for" in consumer.err) == expected


def test_one_core_is_enough_for_a_warning_and_every_frame(lab):
    lab.launcher = ["taskset", "-c", min(os.sched_getaffinity(0))]
    relay = lab.relay(DQRI, source=UDP, output=SERVED, latency="low")
    consumer = lab.recv(relay.address, "--verify")
    lab.send(relay, "--frames=50", "--rate=200Mbit").finish()
    relay.stop()
    assert consumer.finish()["frames"] == clean(50)
    assert "needs 4 cores, but the relay has 1" in relay.err
    assert "needs 3 cores, but this consumer has 1" in consumer.err


def test_a_wrong_mode_is_named(lab):
    for process in (
        lab.relay(DQRI, source=UDP, latency="lwo"),
        lab.recv("127.0.0.1:1", "--latency=lwo"),
    ):
        process.finish(2)
        assert "latency" in process.err and "normal, low" in process.err


def test_the_benchmark_stands_beside_a_bare_socket(lab):
    bench = lab.start("bench", "latency", "--cpu", "--quick", "--json", report=False)
    bench.finish()
    (row,) = json.loads(bench.out)["results"]
    for side in row, row["baseline"]:
        # A small socket buffer may overflow on a busy machine, and then the row says so.
        assert "arrived" in side.get("note", "") or side["latency_us"]["p50"] > 0

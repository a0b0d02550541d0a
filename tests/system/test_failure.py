"""Real processes that are killed, frozen and cut off."""

import random
import signal
import time

import pytest
from harness import (
    DQRI,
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


class Route:
    def __init__(self, lab, memory, way):
        self.lab, self.memory, self.way = lab, memory, way
        self.env = {"UCX_NET_DEVICES": "lo"}
        if way == "tcp":
            self.env["UCX_TLS"] = "tcp" if memory == "host" else "tcp,cuda_copy"

    def start(self, role, address, way):
        return self.lab.start(
            role, address, self.memory, way, program="headrace_tests", env=self.env
        )

    def publish(self, address="127.0.0.1:0", when_full="drop"):
        return self.start("publish", address, when_full)

    def hold(self, address):
        holder = self.start("hold", address, "copy" if self.way == "copy" else "in-place")
        holder.line("holding")
        assert (", in place" in holder.line("connected")) == (self.way == "in-place")
        return holder


@pytest.fixture(
    params=[
        *(("host", way) for way in ("in-place", "copy", "tcp")),
        ("pinned", "in-place"),
        *(("device", way) for way in ("in-place", "copy", "tcp")),
    ],
    ids="-".join,
)
def route(request, lab):
    memory, way = request.param
    if memory != "host":
        request.getfixturevalue("gpu")
    if way == "copy":
        request.getfixturevalue("shared_memory")
    return Route(lab, memory, way)


def seconds_until(process, start):
    began = time.monotonic()
    process.line(start)
    return time.monotonic() - began


@pytest.mark.parametrize("address", ["127.0.0.1:0", "invite"])
def test_a_killed_holder_is_noticed_in_a_second_and_its_slots_return(route, address):
    publisher = route.publish(address, "wait")
    holder = route.hold(publisher.address)
    time.sleep(0.4)  # The pool fills.
    holder.kill(signal.SIGKILL)  # It stays a zombie.
    assert seconds_until(publisher, "warning: lost consumer") < 1
    holder.popen.wait()
    assert publisher.stop() == {"delivered": 0, "unconfirmed": 4, "in_use": 0}


def test_a_frozen_holder_is_evicted_and_wakes_to_intact_frames(route):
    publisher = route.publish(when_full="wait")
    holder = route.hold(publisher.address)
    holder.freeze()
    assert seconds_until(publisher, "warning: lost consumer") < 5
    time.sleep(0.6)  # All of the pool that may be reused is reused.
    holder.kill(signal.SIGCONT)
    holder.kill(signal.SIGUSR1)
    holder.line("intact on connection 2")
    if route.way == "in-place":
        publisher.line("quarantined 0")
    report = publisher.stop()
    assert (report["unconfirmed"], report["in_use"]) == (4, 0)
    assert holder.finish()["reconnects"] == 1


def test_a_holder_outlives_its_killed_publisher_and_finds_the_next(route):
    first = route.publish(free_address())
    holder = route.hold(first.address)
    first.kill(signal.SIGKILL)
    first.popen.wait()
    second = route.publish(first.address)
    holder.line("lost the relay")
    holder.kill(signal.SIGUSR1)
    holder.line("intact on connection 2")
    assert second.stop()["unconfirmed"] == 0
    assert holder.finish()["in_place"] == (route.way == "in-place")


def test_an_invited_holder_hears_that_its_publisher_is_dead(route):
    publisher = route.publish("invite")
    holder = route.hold(publisher.address)
    holder.kill(signal.SIGUSR1)
    holder.line("intact")
    publisher.kill(signal.SIGKILL)
    assert seconds_until(holder, "error: lost the inviting publisher") < 2
    holder.finish(1)


@pytest.mark.parametrize("buffers", ["registered", "unregistered"])
def test_lent_buffers_come_back_from_a_killed_holder_and_serve_the_next(route, buffers):
    if route.way == "in-place" and route.memory == "device":
        pytest.skip("the lender's pool is host memory, so this is the route by copy")
    lender = route.start("lend", "127.0.0.1:0", buffers)
    route.hold(lender.address).kill(signal.SIGKILL)
    lender.line("warning: lost consumer")
    heir = route.hold(lender.address)
    heir.kill(signal.SIGUSR1)
    heir.line("intact")
    time.sleep(0.3)
    report = lender.stop()
    assert report["unconfirmed"] > 0 and report["delivered"] == heir.finish()["frames"]
    assert not heir.finish()["in_place"]


def test_an_evicted_consumer_reconnects_before_it_has_worked_off_its_frames(lab):
    relay = lab.relay(SMALL, source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, "--delay=1h")
    for frame in range(3):
        send_to(relay.ports[0], small_packets([frame]))
        time.sleep(0.1)
    consumer.freeze()
    relay.line("warning: lost consumer")
    consumer.kill(signal.SIGCONT)
    consumer.line("connected again")
    assert consumer.stop()["frames"]["received"] == 3


def test_a_consumer_can_give_up_on_a_relay(lab):
    relay = lab.relay(SMALL, source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, "--connect-timeout=1s")
    consumer.line("connected")
    relay.kill(signal.SIGKILL)
    consumer.finish(1)
    assert "gave up on the relay" in consumer.line("error")


def test_a_frozen_relay_is_given_up_and_found_again(lab):
    relay = lab.relay(SMALL, source=UDP, output=SERVED)
    consumer = lab.recv(relay.address)
    consumer.line("connected")
    relay.freeze()
    assert seconds_until(consumer, "lost the relay") < 5
    relay.kill(signal.SIGCONT)
    consumer.line("connected again")
    send_to(relay.ports[0], small_packets(range(5)))
    relay.stop()
    assert consumer.finish()["frames"] == clean(5)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_other_groups_and_members_never_notice_a_lost_consumer(lab, fate):
    relay = lab.relay(SMALL, source=UDP, output={**SERVED, "wait_for": 3})
    doomed = lab.recv(relay.address, "--group=farm", "--capacity=4", "--delay=1h")
    colleague = lab.recv(relay.address, "--group=farm")
    steady = lab.recv(relay.address, "--save=out.npy")
    for count in range(1, 11):
        send_to(relay.ports[0], small_packets([count - 1]))
        until(lambda count=count: frames_in(lab.folder / "out.npy") == count, "frames")
    doomed.kill(fate)
    send_to(relay.ports[0], small_packets(range(10, 40)))
    relay.line("warning: lost consumer")
    groups = relay.stop()["groups"]
    held = groups["farm"]["unconfirmed"]
    assert 1 <= held <= 4 and groups["farm"]["delivered"] == 40 - held
    assert colleague.finish()["frames"]["received"] == 40 - held
    assert steady.finish()["frames"] == clean(40)


@pytest.mark.parametrize("options", [[], ["--copy"]], ids=["in-place", "copy"])
def test_closing_on_a_frozen_peer_with_transfers_in_flight_ends(lab, options):
    output = {**SERVED, "close_timeout": "200ms", "when_full": "wait"}
    relay = lab.relay(DQRI, source=generator(10**9, threads=1), output=output)
    consumer = lab.recv(relay.address, *options)
    relay.line("ready")
    consumer.freeze()
    time.sleep(0.3)
    assert relay.stop()["groups"]["default"]["unconfirmed"] > 0
    assert "closing deadline" in relay.err  # Rather than the 4 s of silence.

    relay = lab.relay(DQRI, source=generator(10**9, threads=1), output=output)
    consumer = lab.recv(relay.address, *options)
    consumer.line("connected")
    relay.freeze()
    consumer.stop()


def test_an_interrupted_consumer_leaves_without_losing_a_frame(lab):
    output = {**SERVED, "wait_for": 2, "when_full": "wait"}
    relay = lab.relay(SMALL, source=generator(10**9, rate="20Mbit", threads=1), output=output)
    leaver = lab.recv(relay.address, "--delay=1ms", "--capacity=64", "--save=out.npy")
    stayer = lab.recv(relay.address)
    until(lambda: frames_in(lab.folder / "out.npy") > 0, "frames")
    taken = leaver.stop()["frames"]["received"]
    report = relay.stop()
    assert report["groups"]["default"]["delivered"] == report["frames"]["published"]
    assert taken + stayer.finish()["frames"]["received"] == report["frames"]["published"]


@pytest.mark.slow
def test_200_kills_and_stops_leave_the_ledger_balanced_and_every_buffer_home(lab):
    chance = random.Random(3)
    output = {**SERVED, "when_full": "drop", "pool": "96MiB"}
    relay = lab.relay(DQRI, source=generator(10**9, rate="50Mbit", threads=1), output=output)
    steady = lab.recv(relay.address, "--verify", "--group=steady", "--capacity=200", "--copy")
    relay.line("ready")
    descriptors = relay.descriptors()
    shares = [["--group=farm"], ["--group=farm", "--copy"], ["--latest"], ["--group=other"]]
    running, frozen = [], []
    for _ in range(200):
        options = [*chance.choice(shares), f"--capacity={chance.randint(1, 4)}", "--verify"]
        # UCX's memory hooks take 0.4 s to install, and only registration caches need them.
        env = {"UCX_MEM_EVENTS": "no", **chance.choice([{}, {}, {"UCX_TLS": "tcp"}])}
        running.append(lab.recv(relay.address, *options, "--delay=20ms", env=env))
        if chance.random() < 0.8:
            running[-1].line("connected")
        else:
            time.sleep(chance.uniform(0, 0.05))  # Somewhere in the handshake.
        if len(running) < 4:
            continue
        victim = running.pop(chance.randrange(len(running)))
        if chance.random() < 0.6:
            victim.kill(signal.SIGKILL)
        else:
            victim.kill(signal.SIGSTOP)
            frozen.append((time.monotonic() + chance.choice([0.1, 1, 5]), victim))
        for due, sleeper in [entry for entry in frozen if entry[0] < time.monotonic()]:
            frozen.remove((due, sleeper))
            sleeper.kill(signal.SIGCONT)
            sleeper.kill(signal.SIGTERM)  # It checks what it holds, and reports.
    for victim in running + [sleeper for _, sleeper in frozen]:
        victim.kill(signal.SIGKILL)
    endings = [consumer.popen.wait(60) for consumer in lab.processes[2:]]
    assert set(endings) <= {0, -signal.SIGKILL, -signal.SIGTERM} and endings.count(0) > 20
    until(lambda: relay.descriptors() <= descriptors, "the connections to be closed")
    report = relay.stop()
    assert (report["pool"]["in_use"], report["pool"]["quarantined"]) == (0, 0)
    assert report["groups"]["farm"]["unconfirmed"] > 0 and report["groups"]["farm"]["delivered"] > 0
    assert steady.finish()["frames"] == clean(report["frames"]["published"])

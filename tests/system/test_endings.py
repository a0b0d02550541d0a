"""What a consumer learns when a relay ends, fails or is replaced."""

import resource
import signal
import socket

import pytest
from harness import (
    SERVED,
    SMALL,
    UDP,
    clean,
    frames_in,
    free_address,
    send_to,
    small_packets,
    until,
)


def relay_with_a_full_disk(lab):
    """`fill_disk` leaves it room for a few frames."""
    relay = lab.relay(SMALL, source=UDP, output=SERVED, options=["--save=out.npy"])
    relay.fill_disk = lambda: resource.prlimit(relay.popen.pid, resource.RLIMIT_FSIZE, (8192, 8192))
    return relay


@pytest.mark.parametrize("path", [[], ["--copy"], ["--latest"]], ids=str)
def test_a_full_disk_reaches_the_consumer_after_every_published_frame(lab, path):
    relay = relay_with_a_full_disk(lab)
    consumer = lab.recv(relay.address, *path)
    port = relay.ports[0]
    relay.fill_disk()
    send_to(port, small_packets(range(30)))
    report, published = consumer.finish(1), relay.finish(1)["frames"]["published"]
    assert f"the relay at {relay.address} failed: cannot write out.npy" in consumer.line("error")
    assert "File too large" in report["relays"][0]["failure"]
    assert published > 0 and (path == ["--latest"] or report["frames"] == clean(published))


def test_a_source_that_cannot_open_reaches_the_consumer(lab):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as squatter:
        squatter.bind(("127.0.0.1", 0))
        taken = f"127.0.0.1:{squatter.getsockname()[1]}"
        relay = lab.relay(SMALL, source={**UDP, "listen": taken}, output=SERVED)
        consumer = lab.recv(relay.address)
        consumer.finish(1)
    assert relay.line("error").removeprefix("error: ") in consumer.line("error")


def test_a_consumer_says_which_of_its_relays_has_ended(lab):
    first, second = (lab.relay(SMALL, source=UDP, output=SERVED) for _ in range(2))
    consumer = lab.recv(first.address, second.address)
    port = second.ports[0]
    first.line("ready")
    first.stop()
    consumer.line(f"the relay at {first.address} has ended")
    send_to(port, small_packets(range(3)))
    second.stop()
    report = consumer.finish()
    assert report["frames"] == clean(3) and "warning" not in consumer.err
    assert [relay["failure"] for relay in report["relays"]] == ["", ""]


def test_one_relay_s_failure_is_said_at_once_and_costs_the_other_no_frame(lab):
    failing, sound = relay_with_a_full_disk(lab), lab.relay(SMALL, source=UDP, output=SERVED)
    consumer = lab.recv(failing.address, sound.address)
    ports = failing.ports[0], sound.ports[0]
    failing.fill_disk()
    send_to(ports[0], small_packets(range(30)))
    consumer.line(f"warning: the relay at {failing.address} failed: cannot write")
    send_to(ports[1], small_packets(range(5)))
    assert sound.stop()["groups"]["default"]["delivered"] == 5
    relays = consumer.finish(1)["relays"]
    assert "cannot write" in relays[0]["failure"] and relays[1]["failure"] == ""


def test_a_consumer_says_that_its_relay_was_replaced(lab):
    output = {**SERVED, "listen": free_address()}
    consumer = lab.recv(output["listen"], "--save=out.npy")
    for count in 1, 2:
        relay = lab.relay(SMALL, source=UDP, output=output)
        send_to(relay.ports[0], small_packets([0]))
        until(lambda count=count: frames_in(lab.folder / "out.npy") == count, "the frame")
        assert consumer.err.count("has been replaced") == count - 1
        relay.kill(signal.SIGKILL)
        relay.popen.wait()

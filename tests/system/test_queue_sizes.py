"""Ends whose UCX has different sizes of shared-memory queues."""

import pytest
from harness import SERVED, SMALL, clean, generator

SIZES = "MM_FIFO_ELEM_SIZE=1024 SYSV_FIFO_SIZE=16 MM_FIFO_SIZE=256 MM_SEG_SIZE=1k MM_SEG_SIZE=32k"
# Small frames in large batches make notices that fill several segments.
FRAMES = 20_000


def serve(lab, env):
    source, compute = generator(FRAMES), {"device": "cpu", "batch": 1024}
    return lab.relay(SMALL, source=source, compute=compute, output=SERVED, env=env)


@pytest.mark.parametrize("setting", SIZES.split())
@pytest.mark.parametrize("end", ["relay", "consumer"])
def test_frames_are_read_in_place_whichever_end_sets_a_size(lab, end, setting):
    env = dict([f"UCX_{setting}".split("=")])
    relay = serve(lab, env if end == "relay" else {})
    options = "--verify", "--require=zero-copy"
    consumer = lab.recv(relay.address, *options, env=env if end == "consumer" else {})
    report = consumer.finish()
    assert report["frames"].items() >= clean(FRAMES).items() and report["in_place"]
    assert relay.finish()["groups"]["default"]["delivered"] == FRAMES
    assert "warning" not in consumer.err


def test_a_consumer_without_shared_memory_is_served(lab):
    relay = serve(lab, {"UCX_MM_FIFO_SIZE": "64"})
    consumer = lab.recv(relay.address, env={"UCX_TLS": "tcp"})
    assert consumer.finish()["frames"]["received"] == FRAMES


def test_a_consumer_names_a_size_that_is_too_large_to_adopt(lab):
    consumer = lab.recv(serve(lab, {"UCX_POSIX_SEG_SIZE": "17m", "UCX_TLS": "tcp"}).address)
    consumer.finish(1)
    assert "the relay's UCX_POSIX_SEG_SIZE" in consumer.line("error")

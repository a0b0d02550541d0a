"""The source that makes packets in memory."""

import pytest
from harness import DQRI, SERVED, frames_in, generator, until


@pytest.mark.parametrize("threads", [1, 2])
def test_a_slow_generator_delivers_a_frame_before_the_next_is_due(lab, threads):
    source = generator(10, rate="1kbit", threads=threads)  # A frame is due every 17 minutes.
    relay = lab.relay(DQRI, source=source, output=SERVED)
    lab.recv(relay.address, "--save=out.npy")
    until(lambda: frames_in(lab.folder / "out.npy") == 1, "the first frame")
    assert relay.stop()["frames"]["complete"] == 1

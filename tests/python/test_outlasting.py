"""`follow=True`: a stream that goes on after its relay has ended."""

import headrace
import numpy as np
import pytest
from ends import subscribe
from harness import DEADLINE, DQRI, free_address, generator, until


def take(stream, count):
    batches = []
    while sum(map(len, batches)) < count:
        batches.append(stream.next())
    return batches


@pytest.mark.parametrize("in_place", [False, True])
def test_held_batches_delay_neither_the_old_relay_nor_the_new(lab, in_place):
    address = free_address()
    output = {"listen": address, "wait_for": 1, "close_timeout": "1h"}
    with subscribe(address, follow=True, in_place=in_place) as stream:
        held = []
        for _ in range(3):
            relay = lab.relay(DQRI, source=generator(5), output=output)
            held.append(take(stream, 5))
            report = relay.finish()
            assert report["groups"]["default"]["delivered"] == 5
            assert "warning" not in relay.err
            assert relay.err.count("joined group") <= 2
        runs = [np.concatenate(batches) for batches in held]
        assert runs[0].any() and all(np.array_equal(run, runs[0]) for run in runs)
        assert len({batches[0].relay_id for batches in held}) == 3
        stream.leave()
        assert stream.next() is None
        report = stream.report()
    assert (report["reconnects"], report["frames"]) == (2, {"received": 15, "gaps": 0})


def test_a_failure_is_reported_and_outlasted():
    address = free_address()
    with subscribe(address, follow=True) as stream:
        with (
            pytest.raises(RuntimeError),
            headrace.publish(address, wait_for=1, timeout=DEADLINE) as out,
        ):
            out.send(np.ones(4))
            assert stream.next().numpy().sum() == 4
            raise RuntimeError("out of paper")
        until(lambda: "out of paper" in stream.report()["relays"][0]["failure"], "the failure")
        with headrace.publish(address, wait_for=1, timeout=DEADLINE) as out:
            out.send(np.ones(5))
            assert stream.next().numpy().sum() == 5
        stream.leave()
        assert stream.next() is None


def test_a_relay_that_is_slow_to_end_is_not_pestered(lab):
    address = free_address()
    output = {"listen": address, "wait_for": 2, "close_timeout": "3s"}
    with subscribe(address, follow=True) as stream, subscribe(address, group="idle"):
        relay = lab.relay(DQRI, source=generator(5), output=output)
        take(stream, 5)
        relay.popen.wait(DEADLINE)
        assert relay.err.count("joined group default") < 12
        assert stream.report()["reconnects"] == 0


def test_connect_timeout_ends_it(lab):
    relay = lab.relay(DQRI, source=generator(5), output={"listen": "127.0.0.1:0", "wait_for": 1})
    with subscribe(relay.address, follow=True, connect_timeout=3) as stream:
        take(stream, 5)
        with pytest.raises(headrace.Error, match="gave up on the relay"):
            stream.next()


def test_an_invitation_is_refused():
    with headrace.publish() as out, pytest.raises(headrace.InputError, match="only once"):
        subscribe(out.invite(), follow=True)

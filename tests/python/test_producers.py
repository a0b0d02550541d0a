"""What a stream learns of its producers: their ends, their failures and their replacement."""

import resource

import headrace
import numpy as np
import pytest
from ends import subscribe
from harness import DEADLINE, SERVED, SMALL, UDP, free_address, send_to, small_packets, until


def publish(address):
    return headrace.publish(address, wait_for=1, pool="1MiB", timeout=DEADLINE)


def test_a_failed_relay_raises_after_its_last_frame(lab):
    relay = lab.relay(SMALL, source=UDP, output=SERVED, options=["--save=out.npy"])
    ids = []
    with subscribe(relay.address) as stream:
        port = relay.ports[0]
        resource.prlimit(relay.popen.pid, resource.RLIMIT_FSIZE, (8192, 8192))
        send_to(port, small_packets(range(30)))
        with pytest.raises(headrace.Error, match=r"failed: cannot write out\.npy"):
            for batch in stream:
                ids += batch.ids.tolist()
    report = relay.finish(1)
    assert ids == list(range(report["frames"]["published"]))
    assert report["groups"]["default"]["delivered"] == len(ids) > 0


def test_a_stream_hears_a_publisher_s_exception_and_sees_its_successor(capfd):
    address = free_address()
    with subscribe(address) as stream:
        with pytest.raises(KeyError), publish(address) as out:
            out.send(np.arange(3))
            out.send(np.arange(3))
            first, second = next(stream), next(stream)
            raise KeyError("the shutter")
        failure = until(lambda: stream.report()["relays"][0]["failure"], "the failure")
        assert failure == "KeyError: 'the shutter'"
        with publish(address) as out:
            out.send(np.arange(3))
            third = next(stream)
            third.release()
    assert (third.epoch, third.relay) == (first.epoch, first.relay)
    assert first.relay_id == second.relay_id != third.relay_id
    assert f"warning: the relay at {address} failed: {failure}" in capfd.readouterr().err


def test_a_stream_that_gives_up_names_the_failure():
    out = publish("127.0.0.1:0")
    with subscribe(out.address, connect_timeout=3) as stream:
        out.send(np.arange(3))
        next(stream)
        out.abandon("no\nbeam " + "é" * 2000)
        with pytest.raises(headrace.Error, match=r"gave up.*it had failed: no beam é"):
            next(stream)
        assert len(stream.report()["relays"][0]["failure"]) < 1024


def test_the_report_says_which_publisher_has_ended():
    with (
        publish("127.0.0.1:0") as first,
        publish("127.0.0.1:0") as second,
        subscribe([first.address, second.address]) as stream,
    ):
        second.wait_for(1, DEADLINE)
        second.send(np.arange(3))
        first.close()
        until(lambda: stream.report()["relays"][0]["ended"], "the first end")
        assert not stream.report()["relays"][1]["ended"]
        assert next(stream).relay == 1


def test_a_syntax_error_is_told_by_its_type_and_message():
    address = free_address()
    with subscribe(address) as stream:
        with pytest.raises(SyntaxError), publish(address) as out:
            out.send(np.arange(3))
            next(stream)
            compile("x x", "f.py", "exec")
        failure = until(lambda: stream.report()["relays"][0]["failure"], "the failure")
    assert failure == "SyntaxError: invalid syntax"

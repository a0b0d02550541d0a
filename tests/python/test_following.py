"""A stream that follows a name in etcd, while publishers come and go."""

import os

import headrace
import numpy as np
import pytest
from ends import subscribe
from etcd_server import Etcd
from harness import DEADLINE, SERVED, SMALL, generator, until

AT_ONCE = 8


def held():
    return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))


def come_and_go(etcd, stream, first):
    """Each of several publishers is listed, sends one number and ends."""
    publishers = [headrace.publish("127.0.0.1:0", pool="1MiB", quiet=True) for _ in range(AT_ONCE)]
    keys = [f"/headrace/eiger/{out.address}" for out in publishers]
    for key in keys:
        etcd.put(key)
    indices = set()
    for number, out in enumerate(publishers, first):
        out.wait_for(1, DEADLINE)
        out.send(np.int64(number))
        batch = next(stream)
        assert batch.numpy().item() == number
        indices.add(batch.relay)
        batch.release()
    assert len(indices) == AT_ONCE
    for key, out in zip(keys, publishers, strict=True):
        etcd.delete(key)
        out.close()


@pytest.mark.parametrize("relays", [40, pytest.param(200, marks=pytest.mark.slow)])
def test_comings_and_goings_leave_a_bounded_report_with_whole_sums(lab, relays):
    etcd = Etcd(lab).start()
    with subscribe(etcd.url(), quiet=True) as stream:
        assert stream.report()["relays"] == [] and stream.frame() is None
        descriptors, threads = held()
        for first in range(0, relays, AT_ONCE):
            come_and_go(etcd, stream, first)
        report = stream.report()
        assert report["frames"] == {"received": relays, "gaps": 0}
        assert len(report["relays"]) == 32
        # Each entry keeps one descriptor.
        until(lambda: held()[0] <= descriptors + 32 + 8 and held()[1] <= threads + 4, "the cleanup")
        stream.leave()
        assert list(stream) == []


def test_a_relay_in_this_process_is_found_and_its_stream_ends_on_the_timeout(lab):
    etcd = Etcd(lab).start()
    pipeline = lab.pipeline(SMALL, source=generator(30), output={**SERVED, "announce": etcd.url()})
    ids = []
    with (
        headrace.start(pipeline),
        subscribe(etcd.url(), connect_timeout=4) as stream,
        pytest.raises(headrace.Error, match="no relay is announced"),
    ):
        for batch in stream:
            ids += batch.ids.tolist()
    assert ids == list(range(30))

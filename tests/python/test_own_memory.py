"""Filling a borrowed slot, receiving into the program's own arrays, and declining."""

import asyncio
import contextlib
import gc
import threading
import time
import weakref

import headrace
import numpy as np
import pytest
from ends import pair, peer, subscribe
from harness import SERVED, SMALL, generator

SIZES = """
with headrace.publish(address, wait_for=1, pool="8MiB") as out:
    print("listening on", out.address, file=sys.stderr, flush=True)
    for step, size in enumerate([5, 300_000, 7, 1_000_000, 0, 9]):
        out.send(np.full(size, step, "f4"), meta={"wanted": size != 7})
print(out.report()["groups"]["default"]["declined"])
"""


def test_a_slot_is_filled_in_place_and_read_in_place(lab):
    script = """
with headrace.subscribe(address, memory="host", in_place=True) as stream:
    for batch in stream:
        print(*batch.ids, batch.meta, [part.numpy().tolist() for part in batch.parts])
    assert stream.report()["in_place"]
"""
    with headrace.publish("127.0.0.1:0", wait_for=1, timeout=60) as out:
        consumer = peer(lab, script, out.address)
        with out.borrow((2, 2), "uint16") as slot:
            np.from_dlpack(slot)[:] = 7
            slot.meta = {"a": 1}
        with pytest.raises(ZeroDivisionError), out.borrow(3, "u1"):
            raise ZeroDivisionError
        pair_of = out.borrow(parts=[(1, bool), ([2], np.float32)])
        for part in pair_of.parts:
            part.numpy()[:] = 1
        assert (slot.id, pair_of.publish()) == (0, 1)
        for late in pair_of.publish, slot.numpy:
            with pytest.raises(headrace.Error, match="has been published"):
                late()
    consumer.finish()
    assert consumer.out.splitlines() == [
        "0 [{'a': 1}] [[[7, 7], [7, 7]]]",
        "1 [None] [[True], [1.0, 1.0]]",
    ]


def test_a_slot_of_frames():
    with pair({"shape": [3], "dtype": "i2"}) as (out, stream):
        with out.borrow(frames=2) as slot:
            slot.numpy()[:] = [[1, 2, 3], [4, 5, 6]]
        with out.borrow() as slot:
            assert slot.numpy().shape == (3,)
        assert next(stream).numpy().tolist() == [[1, 2, 3], [4, 5, 6]]
        assert next(stream).ids == [2]
        with pytest.raises(headrace.InputError, match="only `frames`"):
            out.borrow(3, "i2")


def test_a_view_that_outlives_its_slot_reaches_no_other_message(monkeypatch):
    monkeypatch.setattr(headrace._publisher, "VIEW_TIMEOUT", 0.2)
    with pair({"pool": "1MiB"}) as (out, stream):
        with out.borrow(600_000, "u1") as slot:
            stale = slot.numpy()
        next(stream)
        with out.borrow(1000, "u1") as slot:
            slot.numpy()[:] = 1
            stale[:] = 2
        assert next(stream).numpy().sum() == 1000
        with pytest.raises(headrace.CapacityError, match="views"):
            out.borrow(600_000, "u1")
    del out, slot
    gc.collect()
    assert stale.sum() == 1_200_000


@pytest.mark.parametrize("env", [{}, {"UCX_TLS": "tcp"}], ids=["shm", "tcp"])
def test_one_array_receives_every_message_that_is_accepted(lab, env):
    publisher = peer(lab, SIZES, "127.0.0.1:0", env=env)
    mine = np.empty(1_000_000, "f4")
    seen = []

    def accept(offer):
        assert threading.current_thread() is caller
        return offer.meta[0]["wanted"]

    caller = threading.current_thread()
    with subscribe(publisher.address, accept=accept, allocate=lambda _: mine) as stream:
        for batch in stream:
            time.sleep(0.05)  # The next message must not overwrite this one meanwhile.
            size = batch.shape[1]
            assert (mine[:size] == batch.ids[0]).all()
            assert size == 0 or (batch.allocated is mine and np.shares_memory(batch, mine))
            seen.append(size)
        assert stream.report()["declined"] == 1
    publisher.finish()
    assert (seen, publisher.out.strip()) == ([5, 300_000, 1_000_000, 0, 9], "1")


def test_an_allocator_learns_the_size_may_decline_and_gets_its_arrays_back(lab):
    made = []

    def allocate(offer):
        if offer.nbytes > 2_000_000:
            return None
        array = np.empty(offer.shape, offer.dtype)
        made.append(weakref.ref(array))
        return array

    publisher = peer(lab, SIZES, "127.0.0.1:0")
    with subscribe(publisher.address, allocate=allocate, ahead=2) as stream:
        sums = [batch.allocated.sum() for batch in stream if batch.nbytes]
    assert sums == [0, 300_000, 14, 45]
    assert [array() for array in made] == [None] * 4


def test_a_relay_s_frames_go_into_own_arrays(lab):
    relay = lab.relay(SMALL, source=generator(500), output=SERVED)
    with subscribe(relay.address, allocate=lambda it: np.empty(it.shape, it.dtype)) as stream:
        shapes = [batch.allocated.shape for batch in stream]
    assert sum(shape[0] for shape in shapes) == 500 and {shape[1:] for shape in shapes} == {
        (4, 256)
    }


def test_a_wrong_array_or_an_exception_loses_no_message():
    frozen = np.empty(4)
    frozen.flags.writeable = False
    wrong = {
        "needs float64": np.empty(8, "f4"),
        "larger array": np.empty(3),
        "contiguous": np.empty(8)[::2],
        "writable": frozen,
        "an array or None": [0.0] * 4,
    }
    answers = iter([*wrong.values(), np.empty(32, "u1")])
    with pair(allocate=lambda _: next(answers)) as (out, stream):
        out.send(np.arange(4.0))
        for words in wrong:
            with pytest.raises(headrace.InputError, match=words):
                next(stream)
        assert next(stream).numpy().tolist() == [[0, 1, 2, 3]]


def test_one_array_for_two_batches_in_flight_is_refused():
    mine = np.empty(4)
    with pair(allocate=lambda _: mine, ahead=1) as (out, stream):
        out.send(np.zeros(4))
        out.send(np.ones(4))
        time.sleep(0.3)
        with pytest.raises(headrace.InputError, match="ahead"):
            next(stream)


@pytest.mark.parametrize("how", ["timeout", "cancellation"])
def test_an_interrupted_wait_never_leaves_the_array_half_written(how):
    mine = np.zeros(2_000_000)

    async def cancel(stream):
        task = asyncio.ensure_future(stream.next_async())
        await asyncio.wait([task], timeout=0.0001)
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            return await task

    def poll(stream):
        with contextlib.suppress(TimeoutError):
            return stream.next(0) if how == "timeout" else asyncio.run(cancel(stream))

    with pair({"pool": "128MiB"}, allocate=lambda _: mine) as (out, stream):
        for step in range(1, 6):
            out.send(np.full(mine.shape, float(step)))
            while (batch := poll(stream)) is None:
                assert mine[-1] == mine[0] == mine[-1]
            assert batch.ids == [step - 1] and mine[-1] == step


def test_callbacks_that_would_hang_or_mislead_raise():
    with pair(allocate=lambda _: next(iter([]))) as (out, stream):
        out.send([1])
        with pytest.raises(headrace.Error, match="StopIteration"):
            list(stream)
    with pair(accept=lambda _: next(stream)) as (out, stream):
        out.send([1])
        with pytest.raises(headrace.Error, match="their own stream"):
            next(stream)
    with pytest.raises(headrace.InputError, match="stale"):
        subscribe("127.0.0.1:1", latest=True, accept=bool)


def test_the_interpreter_may_exit_while_a_daemon_thread_decides(lab):
    script = """
import threading
def accept(offer):
    deciding.set()
    while True:
        time.sleep(0.001)
deciding = threading.Event()
out = headrace.publish(address, wait_for=1, close_timeout=0.1)
stream = headrace.subscribe(out.address, memory="host", accept=accept)
threading.Thread(target=stream.next, daemon=True).start()
out.send([1])
deciding.wait()
"""
    peer(lab, script, "127.0.0.1:0").finish()


def test_a_decision_may_take_longer_than_a_peer_may_be_silent():
    with pair(accept=lambda _: time.sleep(4.5) is None) as (out, stream):
        out.send([1])
        assert next(stream).ids == [0] and stream.report()["reconnects"] == 0

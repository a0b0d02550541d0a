import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import headrace
import numpy as np
import pytest
from ends import assert_stays_delivered, await_delivered, pair, subscribe
from harness import DEADLINE, SERVED, SMALL, free_address, generator

TYPES = (
    "uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64 complex64 complex128"
)


def test_messages_keep_their_values_whatever_their_type_shape_and_order(memory):
    grid = np.random.default_rng(1).integers(0, 100, (6, 10))
    sent = [grid.astype(dtype) for dtype in TYPES.split()]
    sent += [grid.T, grid[::2, ::-3], grid.astype(">u2"), np.float32(3), np.empty((0, 4)), [1, 2]]
    sent += [np.broadcast_to(grid, (2, 6, 10)), np.arange(5_000_000)]  # Beyond the pool.
    sent += [np.resize(np.arange(251, dtype="u1"), 3 * 2**20 + 2)]  # Several cores copy it.
    with pair(memory=memory) as (out, stream):
        for number, array in enumerate(map(np.asarray, sent)):
            assert out.send(sent[number]) == number
            batch = next(stream)
            assert (len(batch), batch.ids.tolist(), batch.memory) == (1, [number], memory)
            assert (batch.shape, batch.dtype) == ((1, *array.shape), array.dtype.name)
            np.testing.assert_array_equal(batch.numpy()[0], array)
        out.send(b"abc", grid)
        batch = next(stream)
        assert [part.numpy().tolist() for part in batch.parts] == [[97, 98, 99], grid.tolist()]
        with pytest.raises(headrace.Error, match="2 arrays"):
            batch.numpy()


@pytest.mark.parametrize("in_place", [False, True])
def test_a_slot_goes_back_with_the_last_array_on_it(in_place):
    with pair(in_place=in_place) as (out, stream):
        out.send(np.arange(1000))
        batch = next(stream)
        one, other = np.from_dlpack(batch), np.from_dlpack(batch)[0, 5:]
        assert np.shares_memory(one, other) and one.flags.writeable != in_place
        assert not np.shares_memory(one, np.from_dlpack(batch, copy=True))
        assert stream.report()["in_place"] == in_place
        del batch, one
        assert_stays_delivered(out, 0)
        assert other[0] == 5
        del other
        await_delivered(out, 1)


@pytest.mark.parametrize("in_place", [False, True])
def test_arrays_outlive_both_ends_and_count_as_delivered(in_place):
    with pair(in_place=in_place) as (out, stream):
        out.send(np.arange(1000))
        kept = np.from_dlpack(next(stream))
    assert out.report()["groups"]["default"]["delivered"] == 1
    del out, stream
    gc.collect()
    np.testing.assert_array_equal(kept[0], np.arange(1000))


def test_a_writer_cannot_alter_another_groups_frames(lab, memory):
    compute = {"device": "cpu" if memory == "host" else "cuda:0"}
    relay = lab.relay(
        SMALL, source=generator(400), compute=compute, output={**SERVED, "wait_for": 2}
    )
    checker = lab.recv(relay.address, "--verify", "--group=slow", "--delay=2ms", "--memory", memory)
    framework = np if memory == "host" else pytest.importorskip("torch")
    with subscribe(relay.address, memory=memory) as stream:
        for batch in stream:
            framework.from_dlpack(batch)[:] = 0
    assert checker.finish()["frames"] == {"received": 400, "gaps": 0, "invalid": 0}
    assert ", in place" in checker.err
    assert relay.finish()["groups"]["default"]["delivered"] == 400


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("capacity", [1, 3, 16])
def test_a_plain_loop_never_waits_for_itself(lab, capacity, in_place):
    relay = lab.relay(SMALL, source=generator(100), output=SERVED)
    ids = []
    with subscribe(relay.address, capacity=capacity, in_place=in_place) as stream:
        for batch in stream:
            frames = np.from_dlpack(batch)
            ids += batch.ids.tolist()
        # The relay ends though the last batch is still held.
        assert relay.finish()["groups"]["default"]["delivered"] == 100
    assert ids == list(range(100)) and frames.shape[1:] == (4, 256)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("publishing", [{}, {"shape": [100], "dtype": "int64"}])
def test_holding_everything_is_an_error_and_the_stream_goes_on(publishing, in_place):
    with pair(publishing, capacity=4, hold_timeout=0.2, in_place=in_place) as (out, stream):
        for number in range(4):
            out.send(np.full(100, number))
        held = [np.from_dlpack(next(stream)) for _ in range(4)]
        with pytest.raises(TimeoutError):  # Nothing waits yet.
            stream.next(timeout=0.5)
        out.send(np.full(100, 4))
        with pytest.raises(headrace.CapacityError, match="raise `capacity`"):
            next(stream)
        held.clear()
        assert next(stream).numpy()[0, 0] == 4


def test_large_messages_that_are_hoarded_are_an_error_too():
    with pair({"pool": "256MiB"}, hold_timeout=0.2) as (out, stream):
        for _ in range(3):
            out.send(np.zeros(50 << 20, np.uint8))
        with pytest.raises(headrace.CapacityError):
            list(stream)


def test_closing_delivers_everything_to_a_subscriber_that_came_first():
    address = free_address()

    def produce():
        with headrace.publish(address, wait_for=1, pool="1MiB", timeout=DEADLINE) as out:
            for number in range(300):
                out.send(np.full(number * 50, number))
        return out.report()

    with subscribe(address, capacity=2) as stream, ThreadPoolExecutor() as pool:
        report = pool.submit(produce)
        sums = [int(batch.numpy().sum()) for batch in stream]
    assert sums == [50 * number**2 for number in range(300)]
    assert report.result()["groups"]["default"]["delivered"] == 300
    assert stream.report()["frames"] == {"received": 300, "gaps": 0}


def test_a_producer_that_fails_announces_no_end():
    address = free_address()
    with subscribe(address) as stream:
        with pytest.raises(ZeroDivisionError), headrace.publish(address, wait_for=1) as out:
            out.send(np.arange(3))
            next(stream)
            raise ZeroDivisionError
        with pytest.raises(TimeoutError):
            stream.next(timeout=0.5)


def test_waits_time_out_and_let_other_threads_run():
    with headrace.publish("127.0.0.1:0", wait_for=1, pool="1MiB") as out:
        with pytest.raises(TimeoutError, match="1 consumer"):
            out.send([1], timeout=0.1)
        with subscribe(out.address, capacity=2) as stream:
            threading.Timer(0.3, out.send, [[7]]).start()
            assert next(stream).numpy().tolist() == [[7]]
            with pytest.raises(TimeoutError, match="make room"):
                for _ in range(100):
                    out.send(np.zeros(200_000, np.uint8), timeout=0.3)
    with (
        subscribe(free_address(), connect_timeout=0.2) as stream,
        pytest.raises(headrace.Error, match="gave up"),
    ):
        next(stream)


def test_one_loop_reads_two_relays(lab):
    relays = [lab.relay(SMALL, source=generator(count), output=SERVED) for count in (30, 50)]
    seen = [[], []]
    with subscribe([relay.address for relay in relays], by_id=(0, 1)) as stream:
        for batch in stream:
            seen[batch.relay] += batch.ids.tolist()
    assert seen == [list(range(30)), list(range(50))]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: headrace.subscribe("nowhere"), "port"),
        (lambda: headrace.subscribe("127.0.0.1:1", memory="gpu"), "device"),
        (lambda: headrace.subscribe("127.0.0.1:1", capacity=-1), "capacity"),
        (lambda: headrace.subscribe("127.0.0.1:1", by_id=(2, 2)), "2"),
        (lambda: headrace.subscribe("127.0.0.1:1", timeout=-1), "seconds"),
        (lambda: headrace.publish("127.0.0.1:0", shape=[2]), "both shape and dtype"),
        (lambda: headrace.publish("127.0.0.1:0").send(np.array([None])), "object"),
        (lambda: headrace.publish("127.0.0.1:0").send("text"), "integers"),
        (lambda: headrace.publish("127.0.0.1:0", shape=[2], dtype="u1").send([1, 2]), "uint8"),
    ],
)
def test_mistakes_are_named(action, words):
    with pytest.raises(headrace.InputError, match=words):
        action()

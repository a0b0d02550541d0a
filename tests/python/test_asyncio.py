"""Streams and publishers in asyncio tasks."""

import asyncio
import contextlib
import random
import signal
import threading
import time
from pathlib import Path

import headrace
import numpy as np
import pytest
from ends import pair, peer, subscribe
from harness import DEADLINE, SMALL, generator

ECHO = """
async def answer(batch):
    await asyncio.sleep(batch.meta[0]["delay"])
    await batch.reply_async(batch.numpy()[0] + 1)

async def main():
    async with headrace.subscribe(address, memory="host") as stream, asyncio.TaskGroup() as tasks:
        async for batch in stream:
            tasks.create_task(answer(batch))
            del batch

asyncio.run(main())
"""


def run(main):
    return asyncio.run(asyncio.wait_for(main, DEADLINE))


async def cancelled_soon(coroutine, chance):
    """Cancels the call after a random number of the loop's turns. Returns its result, if any."""
    task = asyncio.ensure_future(coroutine)
    for _ in range(chance.randrange(8)):
        await asyncio.sleep(chance.choice([0, 0, 0, 0.001]))
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        return await task
    return None


@pytest.fixture
def only_descriptors(monkeypatch):
    """Without its periodic look, a task that no descriptor wakes would miss the deadline."""
    monkeypatch.setattr(headrace._tasks, "LONGEST_SLEEP", 10 * DEADLINE)


def test_both_ends_share_one_thread_and_a_small_pool(only_descriptors):
    async def produce(out):
        async with out:
            await asyncio.gather(*(out.send_async(np.full(20_000, step)) for step in range(200)))
            with await out.borrow_async(1, "i8") as slot:
                slot.numpy()[:] = 200
            assert threading.active_count() == threads

    async def main():
        out = headrace.publish("127.0.0.1:0", wait_for=1, pool="1MiB")
        async with subscribe(out.address, capacity=2, timeout=None) as stream:
            producer = asyncio.create_task(produce(out))
            steps = [int(batch.numpy()[0, 0]) async for batch in stream]
            await producer
        return steps

    threads = threading.active_count()
    assert run(main()) == list(range(201))


@pytest.mark.parametrize("size", [10, 100_000], ids=["small", "beyond the pool"])
@pytest.mark.parametrize(
    "allocate", [None, lambda it: np.empty(it.shape, it.dtype)], ids=["", "own"]
)
def test_cancellation_loses_and_repeats_nothing(size, allocate):
    chance = random.Random(18)
    sent, got, cancelled = [], [], []

    async def produce(out):
        array = np.empty(size, "i8")
        for step in range(300):
            array[:] = step
            done = await cancelled_soon(out.send_async(array), chance) is not None
            (sent if done else cancelled).append(step)
        await out.close_async()

    async def main(out, stream):
        producer = asyncio.create_task(produce(out))
        while not producer.done():
            if batch := await cancelled_soon(stream.next_async(), chance):
                got.extend(np.unique(batch.numpy()))
        await producer

    with pair({"pool": "512KiB"}, capacity=2, allocate=allocate) as (out, stream):
        run(main(out, stream))
    assert got == sent and sent and cancelled


def test_many_requests_wait_at_once_and_each_gets_its_own_reply(lab, only_descriptors):
    async def main():
        async with headrace.publish("127.0.0.1:0", replies=True) as out:
            worker = peer(lab, ECHO, out.address)
            await out.wait_for_async(1)
            asked = (out.request_async([n], meta={"delay": (n % 7) / 100}) for n in range(100))
            assert [reply.numpy()[0, 0] for reply in await asyncio.gather(*asked)] == [
                *range(1, 101)
            ]
            sent = await out.send_async([5], meta={"delay": 0})
            assert (await out.next_reply_async()).ids == [sent]
            asyncio.get_running_loop().call_later(0.1, worker.kill, signal.SIGKILL)
            with pytest.raises(headrace.Error, match="lost"):
                await out.request_async([0], meta={"delay": DEADLINE})

    run(main())


def test_timeouts_leave_both_ends_usable_and_no_descriptor_open():
    async def main(out, stream):
        for _ in range(50):
            with pytest.raises(TimeoutError, match="a batch from"):
                await stream.next_async(0.001)
        with pytest.raises(TimeoutError, match="room"):
            for _ in range(20):
                await out.send_async(np.ones(200_000, "u1"), timeout=0.2)
        return [(await stream.next_async()).nbytes for _ in range(out.report()["published"])]

    with pair({"pool": "1MiB"}, capacity=2) as (out, stream):
        before = len(list(Path("/proc/self/fd").iterdir()))
        assert set(run(main(out, stream))) == {200_000}
        assert len(list(Path("/proc/self/fd").iterdir())) <= before + 5


def test_a_stream_that_is_always_ready_lets_other_tasks_run():
    async def main(stream):
        turns = []
        other = asyncio.create_task(asyncio.sleep(0))
        async for _ in stream:
            time.sleep(0.001)
            turns.append(other.done())
        return turns

    with pair() as (out, stream):
        for _ in range(20):
            out.send([1])
        time.sleep(0.3)
        stream.leave()
        assert all(run(main(stream))[5:] or [False])


def test_a_relay_in_this_process_and_its_failure_reach_a_task():
    async def frames(stream):
        return sum([len(batch) async for batch in stream])

    assert run(frames(headrace.read({**SMALL, "source": generator(100)}, memory="host"))) == 100
    with pair(connect_timeout=0.2) as (out, stream):
        out.abandon("out of film")
        with pytest.raises(headrace.Error, match="out of film"):
            run(frames(stream))

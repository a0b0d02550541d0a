"""Requests and replies between processes."""

import signal
import time

import headrace
import numpy as np
import pytest
import scipy.sparse
from ends import pair, peer, subscribe
from harness import DEADLINE, SERVED, SMALL, generator, until

WORKER = """
with headrace.subscribe(address, memory=sys.argv[2]) as stream:
    for batch in stream:
        todo = (batch.meta[0] or {}).get("do")
        if todo == "die":
            os.kill(os.getpid(), 9)
        if todo == "echo":
            batch.reply(*batch.parts, meta=batch.meta[0])
        elif todo is None:
            batch.reply(batch.numpy()[0] * 2, meta={"pid": os.getpid()})
        del batch
"""


def publish(**options):
    return headrace.publish("127.0.0.1:0", **{"wait_for": 1, "timeout": DEADLINE, **options})


@pytest.mark.parametrize("env", [{}, {"UCX_TLS": "tcp,cuda_copy"}], ids=["shm", "tcp"])
@pytest.mark.parametrize("theirs", ["host", "auto"])
def test_a_request_of_any_size_gets_its_answer(lab, memory, theirs, env):
    with publish(pool="16MiB", memory=memory) as out:
        worker = peer(lab, WORKER, out.address, theirs, env=env)
        for size in 0, 3, 5000, 1_500_000, 3_000_000, 3_000_000:
            answer = out.request(np.arange(size))
            assert (
                np.array_equal(answer.numpy()[0], 2 * np.arange(size)) and answer.memory == memory
            )
            answer = out.request(np.arange(size), meta={"do": "echo"})
            assert np.array_equal(answer.numpy()[0], np.arange(size))
        sparse = scipy.sparse.eye_array(3, format="csc")
        echoed = out.request(np.ones(2, bool), sparse, meta={"do": "echo"})
        assert (echoed.parts[1].scipy() != sparse).nnz == 0 and echoed.meta == [{"do": "echo"}]
    worker.finish()
    assert echoed.parts[0].numpy().tolist() == [True, True]


def test_replies_of_several_workers_can_be_read_after_closing(lab):
    with publish(wait_for=2, replies=True) as out:
        for _ in range(2):
            peer(lab, WORKER, out.address, "host")
        sent = {out.send(np.full(10, step)): step for step in range(500)}
    replies = list(iter(out.next_reply, None))
    assert {int(reply.ids[0]): reply.numpy()[0, 0] // 2 for reply in replies} == sent
    assert len(replies) == 500 and len({reply.meta[0]["pid"] for reply in replies}) == 2


def test_a_request_fails_as_soon_as_no_reply_can_come(lab):
    with publish(wait_for=0) as out:
        with pytest.raises(headrace.Error, match="no consumer took it"):
            out.request([1])
        worker = peer(lab, WORKER, out.address, "host")
        out.wait_for(1, DEADLINE)
        with pytest.raises(headrace.Error, match="without replying"):
            out.request(meta={"do": "nothing"})
        with pytest.raises(headrace.Error, match="was lost"):
            out.request(meta={"do": "die"})
        worker.finish(-signal.SIGKILL)


def test_a_late_reply_is_not_taken_for_that_of_the_next_request(lab):
    with publish(replies=True) as out:
        worker = peer(lab, WORKER, out.address, "host")
        out.request([0])
        worker.freeze()
        with pytest.raises(TimeoutError, match="reply to request 1"):
            out.request([1], timeout=0.1)
        worker.kill(signal.SIGCONT)
        assert out.request([2]).numpy().tolist() == [[4]]
    assert out.next_reply() is None


@pytest.mark.parametrize("leaves", [False, True])
def test_workers_may_reply_after_their_loop_has_ended(lab, leaves):
    script = """
with headrace.subscribe(address, memory="host") as stream:
    batches = [next(stream) for _ in range(8)]
    if sys.argv[2] == "True":
        stream.leave()
    assert list(stream) == []
    time.sleep(0.3)
    for batch in batches:
        batch.reply(batch.numpy()[0])
"""
    with publish(replies=True) as out:
        worker = peer(lab, script, out.address, leaves)
        for step in range(8):
            out.send([step])
        if leaves:
            worker.finish()
    assert [reply.numpy().item() for reply in iter(out.next_reply, None)] == list(range(8))
    assert out.report()["groups"]["default"]["delivered"] == 8


def test_a_worker_that_closes_waits_for_a_slow_reader_of_its_replies(lab):
    script = """
with headrace.subscribe(address, memory="host") as stream:
    batch = next(stream)
    for step in range(6):
        batch.reply(np.full(1_000_000, step, "u1"))
    print("closing", file=sys.stderr, flush=True)
"""
    with publish(replies=True, pool="4MiB") as out:
        worker = peer(lab, script, out.address)
        out.send([1])
        worker.line("closing")
        time.sleep(2.5)
        assert [out.next_reply().numpy().max() for _ in range(6)] == list(range(6))
    worker.finish()


def test_holding_all_the_room_for_replies_is_an_error(lab, monkeypatch):
    monkeypatch.setattr(headrace._replies, "HOLD_TIMEOUT", 0.3)
    with publish(pool="1MiB") as out:
        peer(lab, WORKER, out.address, "host")
        kept = []
        with pytest.raises(headrace.CapacityError, match="copy the ones that you keep"):
            while len(kept) < 10:
                kept.append(out.request(np.ones(25_000)))
        kept.clear()
        assert out.request([2]).numpy().item() == 4


def test_a_reply_names_its_frame():
    with pair({"shape": [], "dtype": "i8", "replies": True}) as (out, stream):
        out.send(np.arange(3))
        next(stream).reply(meta={"ok": True}, frame=2)
        reply = out.next_reply()
        assert (reply.ids, reply.meta) == ([2], [{"ok": True}])
        with pytest.raises(headrace.Error, match="itself a reply"):
            reply.reply()
        with pytest.raises(headrace.InputError, match="one frame"):
            out.request(np.arange(3))


def test_a_reply_that_cannot_arrive_is_an_error(lab):
    relay = lab.relay(SMALL, source=generator(1), output=SERVED)
    with subscribe(relay.address) as stream, pytest.raises(headrace.Error, match="from a relay"):
        next(stream).reply([1])
    with pair() as (out, stream):
        out.send([1])
        with pytest.raises(headrace.Error, match="not a request"):
            next(stream).reply([1])
        with pytest.raises(headrace.InputError, match="replies=True"):
            out.next_reply()
    with pair({"replies": True}) as (out, stream):
        out.send([1])
        batch = next(stream)
        out.abandon()
        until(lambda: stream.report()["relays"][0]["failure"], "the loss")
        with pytest.raises(headrace.Error, match="has ended"):
            until(lambda: batch.reply([1]), "the refusal")

"""Invitations, meta, and arrays that are not plain numbers."""

import signal
from collections import deque

import h5py
import headrace
import numpy as np
import pytest
import scipy.sparse
from ends import pair, peer, subscribe
from etcd_server import Etcd
from harness import DEADLINE, until

LOOPBACK = {"UCX_NET_DEVICES": "lo"}
INVITING = """
with headrace.publish(wait_for=1, pool="8MiB") as out:
    assert out.address == ""
    print("invitation:", out.invite(), file=sys.stderr, flush=True)
    out.send(np.arange(1000), meta={"step": 3})
    time.sleep(float(address))
"""


def invitation_of(process):
    return process.line("invitation:").split()[-1]


def test_an_invitation_gives_shared_memory_and_works_once(lab):
    publisher = peer(lab, INVITING, 0, env=LOOPBACK)
    with subscribe(invitation_of(publisher), in_place=True) as stream:
        assert [(batch.numpy().sum(), batch.meta) for batch in stream] == [(499500, [{"step": 3}])]
        assert stream.report()["in_place"] and stream.report()["path"]["transport"] == "shm"
    publisher.finish()
    with pytest.raises(headrace.Error, match="works once"):
        next(subscribe(invitation_of(publisher)))


def test_the_death_of_an_inviting_publisher_is_an_error(lab):
    publisher = peer(lab, INVITING, DEADLINE, env=LOOPBACK)
    with subscribe(invitation_of(publisher)) as stream:
        next(stream)
        with pytest.raises(TimeoutError) as waited:
            stream.next(0)
        assert "invitation-" not in str(waited.value)
        publisher.kill(signal.SIGKILL)
        with pytest.raises(headrace.Error, match="new invitation"):
            next(stream)


def test_the_death_of_an_invited_consumer_is_counted(lab):
    with headrace.publish(wait_for=1, devices="lo", timeout=DEADLINE) as out:
        peer(
            lab,
            "for _ in headrace.subscribe(address, memory='host'): os._exit(0)",
            out.invite(),
        )
        out.send([1])
        until(lambda: out.report()["groups"]["default"]["unconfirmed"] == 1, "the loss")


@pytest.mark.parametrize("env", [{}, {"UCX_TLS": "tcp"}], ids=["shm", "tcp"])
def test_meta_crosses_processes_with_its_frames(lab, env):
    script = """
with headrace.publish(address, wait_for=1, shape=[2], dtype="i4") as out:
    print("listening on", out.address, file=sys.stderr, flush=True)
    out.send(np.zeros((3, 2), "i4"), meta=[{"n": np.int8(0)}, None, {"é\\n\\0": (1.5, True)}])
    out.send(np.zeros((2, 2), "i4"), meta={"all": "x" * 65000})
    out.send(np.zeros(2, "i4"), meta={})
    out.send(np.zeros(2, "i4"))
"""
    with subscribe(peer(lab, script, "127.0.0.1:0", env=env).address, capacity=2) as stream:
        found = [meta for batch in stream for meta in batch.meta]
    shared = {"all": "x" * 65000}
    assert found == [{"n": 0}, None, {"é\n\0": [1.5, True]}, shared, shared, {}, None]


def test_meta_goes_alone_and_with_a_message_larger_than_the_pool():
    with pair({"pool": "1MiB"}) as (out, stream):
        out.send(meta={"stop": True})
        alone = next(stream)
        assert (alone.parts, alone.meta) == ([], [{"stop": True}])
        out.send(np.ones(1 << 20), meta={"large": 1})
        assert next(stream).meta == [{"large": 1}]
        out.send(np.arange(3), meta={"own": 1}, copy=False)
        own = next(stream)
        assert (own.numpy().tolist(), own.meta) == ([[0, 1, 2]], [{"own": 1}])


def cyclic():
    meta = {}
    meta["self"] = meta
    return meta


@pytest.mark.parametrize(
    ("meta", "words"),
    [
        ("text", "must be a dict"),
        ({1: 2}, "each key"),
        ({"a": [{None: 2}]}, "each key"),
        ({"a": np.arange(3)}, "each value"),
        ({"a": b"bytes"}, "each value"),
        ({"a": float("nan")}, "NaN"),
        ({"a": "\ud800"}, "JSON"),
        ({"a": "x" * 65536}, "64 KiB"),
        ({"headrace.arrays": 1}, "Headrace's own"),
        ([{}, {}], "2 frames"),
        (cyclic(), "contains itself"),
    ],
    ids=range(11),
)
def test_meta_that_is_not_small_json_is_refused(meta, words):
    with headrace.publish("127.0.0.1:0", pool="1MiB") as out:
        with pytest.raises(headrace.InputError, match=words):
            out.send([1], meta=meta)
        assert out.report()["published"] == 0


@pytest.mark.slow
def test_meta_cannot_fill_the_memory_of_either_end():
    with pair({"close_timeout": 0}) as (out, _), pytest.raises(TimeoutError):
        for _ in range(2200):  # 64 MiB may wait at each end.
            out.send(meta={"a": "x" * 65000}, timeout=1)


def test_bool_arrays_stay_bool(memory):
    mask = np.arange(12).reshape(3, 4) % 3 == 0
    with pair({"memory": memory}, memory=memory) as (out, stream):
        out.send(mask.T)
        got = next(stream).numpy()[0]
        assert got.dtype == bool and np.array_equal(got, mask.T)


@pytest.mark.parametrize("name", ["frames.npy", "frames.h5"])
def test_recv_records_bool_frames(lab, name):
    frames = np.arange(12).reshape(3, 4) % 3 == 0
    with headrace.publish("127.0.0.1:0", wait_for=1, shape=4, dtype=bool, timeout=DEADLINE) as out:
        consumer = lab.recv(out.address, f"--save={name}")
        out.send(frames)
    consumer.finish()
    path = lab.folder / name
    stored = np.load(path) if name.endswith("npy") else h5py.File(path)["entry/data/data"][:]
    assert stored.dtype == bool and np.array_equal(stored, frames)


@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_scipy_s_sparse_arrays_keep_their_type(memory, kind):
    dense = np.random.default_rng(1).integers(-5, 2, (6, 8)).clip(0).astype("f4")
    with pair({"memory": memory}, memory=memory) as (out, stream):
        for layout in "csr", "csc", "coo", "bsr", "dia", "lil", "dok":
            for values in dense, dense > 0, dense * 0:
                sent = getattr(scipy.sparse, f"{layout}_{kind}")(values)
                out.send(sent)
                batch = next(stream)
                got = batch.parts[0].scipy()
                assert type(got) is type(sent) and got.dtype == values.dtype
                assert np.array_equal(got.toarray(), values)
                assert np.array_equal(batch.scipy_csr().toarray(), values)
                assert (batch.sparse, batch.shape, batch.meta) == (True, (1, 6, 8), [None])
        with pytest.raises(headrace.Error, match="sparse"):
            np.asarray(batch)


def test_a_mask_is_never_dropped(memory):
    masked = np.ma.masked_less(np.arange(6, dtype="i1").reshape(2, 3), 2)
    filled = np.ma.MaskedArray([1.5, 2.5], fill_value=np.nan)
    with pair({"memory": memory}, memory=memory) as (out, stream):
        out.send(masked.T)
        batch = next(stream)
        assert batch.numpy().tolist() == [masked.T.tolist()] and batch.dtype == "int8"
        for strip in np.asarray, np.from_dlpack, lambda it: np.asarray(it.parts[0]):
            with pytest.raises(headrace.Error, match="mask"):
                strip(batch)

        out.send(np.arange(3), filled, scipy.sparse.eye_array(2), *batch.parts, meta={"a": 1})
        mixed = next(stream)
        dense, second, sparse, forwarded = mixed.parts
        assert dense.numpy().tolist() == [0, 1, 2] and np.isnan(second.numpy().fill_value)
        assert sparse.scipy().toarray().tolist() == [[1, 0], [0, 1]]
        assert forwarded.numpy().tolist() == masked.T.tolist() and mixed.meta == [{"a": 1}]
        with pytest.raises(headrace.InputError, match="lose a mask"):
            out.send([deque([masked]), [masked.data]])
        out.send(type("Variable", (), {"__array__": lambda *_, **__: masked})())
        assert next(stream).numpy().tolist() == [masked.tolist()]
    with (
        headrace.publish("127.0.0.1:0", shape=[2, 3], dtype="i1") as out,
        pytest.raises(headrace.InputError, match="masked"),
    ):
        out.send(masked)


def test_a_stream_follows_the_publishers_of_a_name(lab):
    etcd = Etcd(lab).start()
    with subscribe(etcd.url()) as stream:
        for step in range(2):
            with headrace.publish(
                "127.0.0.1:0", announce=etcd.url(), wait_for=1, timeout=DEADLINE
            ) as out:
                out.send([step])
                batch = next(stream)
                assert stream.report()["relays"][batch.relay]["address"] == out.address
                assert batch.numpy().tolist() == [[step]] and etcd.relays() == {out.address}
                del batch
            assert etcd.relays() == set()


def test_ids_can_be_chosen():
    with pair() as (out, stream):
        out.set_next_id(2**40)
        out.set_id_step(10)
        assert [out.send([1]), out.send([2])] == [2**40, 2**40 + 10]
        assert [next(stream).ids[0], next(stream).ids[0]] == [2**40, 2**40 + 10]

"""PyTorch, CuPy and JAX. `./dev test --all` installs those that need no GPU."""

import json
import threading
from pathlib import Path

import headrace
import numpy as np
import pytest
from ends import assert_stays_delivered, await_delivered, pair
from harness import ROOT, SERVED, SMALL, generator

torch = pytest.importorskip("torch")
from headrace.torch import FrameDataset  # noqa: E402

DEVICES = {"host": "cpu", "device": "cuda"}
BUSY = 3_000_000_000  # Cycles: more than a second.


@pytest.mark.parametrize("order", ["torch, headrace", "headrace, torch"])
def test_either_may_be_imported_first(lab, order, memory):
    script = f"""import {order}
with headrace.publish("127.0.0.1:0", wait_for=1, memory="{memory}") as out:
    with headrace.subscribe(out.address, memory="{memory}") as stream:
        out.send(torch.arange(5, device="{DEVICES[memory]}"))
        assert torch.from_dlpack(next(stream)).sum() == 10
"""
    lab.python("-c", script).finish()


def test_tensors_go_both_ways(memory):
    grid = torch.arange(60.0, device=DEVICES[memory]).reshape(6, 10)
    with pair({"memory": memory}, memory=memory) as (out, stream):
        large = torch.arange(3_000_000, device=grid.device)
        for tensor in (
            grid.T,
            grid.bfloat16(),
            grid.clone().requires_grad_(),
            grid[:0],
            (grid * 1j).conj(),
            large,
        ):
            out.send(tensor)
            batch = next(stream)
            got = torch.from_dlpack(batch)
            assert got.data_ptr() == torch.from_dlpack(batch).data_ptr()
            assert got.device == tensor.device and torch.equal(got[0], tensor)


@pytest.mark.parametrize("name", ["jax.numpy", "cupy"])
def test_other_frameworks(name, memory, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if (name, memory) == ("cupy", "host"):
        pytest.skip("CuPy is for GPUs")
    framework = pytest.importorskip(name)
    with pair({"memory": memory}, memory=memory) as (out, stream):
        out.send(np.arange(12, dtype="float32").reshape(3, 4))
        array = framework.from_dlpack(next(stream))
        assert_stays_delivered(out, 0)
        out.send((array[0] * 2).T)
        assert next(stream).numpy()[0].tolist() == (2 * np.arange(12).reshape(3, 4).T).tolist()
        del array
        await_delivered(out, 2)


@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_a_slot_waits_for_work_on_a_stream_that_nobody_named(gpu, kind):
    side = torch.cuda.Stream()
    total = torch.ones(1, 1000, dtype=torch.int64, device="cuda")
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with pair(memory=kind) as (out, stream):
        out.send(np.arange(1000))
        tensor = torch.from_dlpack(next(stream))
        with torch.cuda.stream(side):
            torch.cuda._sleep(BUSY)
            total.copy_(tensor, non_blocking=True)
        del tensor
        assert_stays_delivered(out, 0)
        assert not side.query()
        await_delivered(out, 1)
        assert side.query() and total.sum() == 499_500


def test_sending_waits_for_the_kernel_that_writes(gpu):
    with (
        pair({"memory": "device"}, memory="device") as (out, stream),
        torch.cuda.stream(torch.cuda.Stream()),
    ):
        tensor = torch.zeros(1000, device="cuda")
        torch.cuda._sleep(BUSY // 10)
        out.send(tensor.fill_(2))
        assert next(stream).numpy().sum() == 2000


def test_sparse_batches_become_tensors(memory):
    with headrace.read(ROOT / "examples/jungfrau.yaml", memory=memory) as stream:
        for batch in stream:
            dense = batch.torch_csr().to_dense()
            assert dense.device.type == DEVICES[memory]
            np.testing.assert_array_equal(dense.cpu(), batch.scipy_csr().toarray())
    assert stream.report()["frames"]["received"] == 20


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [7, 7, 7, 2]), (True, [7, 7, 7])])
def test_the_dataset_has_one_batch_size(lab, memory, drop_last, sizes):
    pipeline = {**SMALL, "source": generator(23)}
    expected = np.concatenate([np.array(batch) for batch in headrace.read(pipeline)])
    relay = lab.relay(pipeline, compute={"batch": 5}, output=SERVED)
    dataset = FrameDataset(relay.address, 7, drop_last=drop_last, memory=memory, timeout=60)
    batches = list(torch.utils.data.DataLoader(dataset, batch_size=None))
    assert [len(batch.data) for batch in batches] == sizes
    assert torch.cat([batch.ids for batch in batches]).tolist() == list(range(sum(sizes)))
    np.testing.assert_array_equal(
        torch.cat([batch.data for batch in batches]).cpu(), expected[: sum(sizes)]
    )
    assert dataset.report["frames"] == {"received": 23, "gaps": 0}


def test_the_dataset_hands_over_what_it_has_before_a_timeout():
    with headrace.publish("127.0.0.1:0", wait_for=1, shape=[2], dtype="int64") as out:
        threading.Thread(target=out.send, args=[np.zeros((10, 2), "int64")]).start()
        batches = iter(FrameDataset(out.address, 8, memory="host", timeout=5))
        assert [len(next(batches).data) for _ in range(2)] == [8, 2]
        with pytest.raises(TimeoutError):
            next(batches)


def test_the_dataset_refuses_workers():
    loader = torch.utils.data.DataLoader(FrameDataset("127.0.0.1:1", 4), num_workers=1)
    with pytest.raises(headrace.Error, match="num_workers=0"):
        next(iter(loader))


@pytest.mark.parametrize("counts", [(700, 333), (1, 1)])
def test_torchrun_shares_two_relays_among_three_workers(lab, counts):
    relays = [
        lab.relay(SMALL, source=generator(count), output={**SERVED, "wait_for": 3})
        for count in counts
    ]
    script = Path(ROOT, "examples/train.py")
    options = [
        "--nproc-per-node=3",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    addresses = [relay.address for relay in relays]
    env = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    lab.python(
        "-m", "torch.distributed.run", *options, script, *addresses, "--seen=rank", env=env
    ).finish()
    ranks = [json.loads((lab.folder / f"rank{rank}.json").read_text()) for rank in range(3)]
    frames = sorted(tuple(frame) for rank in ranks for frame in rank["frames"])
    assert frames == [(relay, id) for relay, count in enumerate(counts) for id in range(count)]
    # Only the all-reduces can have told each of them these.
    assert {rank["seen_by_all"] for rank in ranks} == {sum(counts)}
    assert ranks[0]["weights"] == ranks[1]["weights"] == ranks[2]["weights"] != [0, 0]
    for relay, count in zip(relays, counts, strict=True):
        assert relay.finish()["groups"]["default"]["delivered"] == count

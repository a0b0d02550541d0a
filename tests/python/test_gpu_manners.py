"""Living beside a framework on one GPU: graph captures, pinned memory and the user's tensors."""

import asyncio
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import headrace
import numpy as np
import pytest
from ends import assert_stays_delivered, await_delivered, pair, peer, subscribe
from harness import DEADLINE, DQRI, SCALE, generator, until

torch = pytest.importorskip("torch")

BUSY = 2_000_000_000  # Cycles: about a second.
ENDLESS = """
with headrace.publish(address, memory=sys.argv[2], shape=[256], dtype="f4", pool="8MiB") as out:
    print("listening on", out.address, file=sys.stderr, flush=True)
    out.wait_for(1)
    for step in range(10**6):
        out.send(np.full(256, step, "f4"))
        time.sleep(0.0005)
"""


@contextlib.contextmanager
def repeating(step):
    """Runs `step` over and over on another thread. Yields a list that grows with each."""
    steps, stop = [], threading.Event()

    def loop():
        while not stop.is_set():
            steps.append(step())

    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(loop)
        try:
            until(lambda: steps or running.done(), "the first step")
            yield steps
        finally:
            stop.set()
        running.result()


def capture_and_check(meanwhile=lambda: time.sleep(0.02)):
    x = torch.zeros(4, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x += 1
        meanwhile()
        x *= 3
    graph.replay()
    assert x.tolist() == [3] * 4


def test_torch_compile_captures_its_graphs_in_a_live_loop(gpu, lab):
    from torch._dynamo.utils import counters

    model = torch.compile(lambda x: (x * 2 + 1).sum(), mode="reduce-overhead")
    with subscribe(peer(lab, ENDLESS, "127.0.0.1:0", "device").address, memory="device") as stream:
        for _, batch in zip(range(200), stream, strict=False):
            assert model(torch.from_dlpack(batch)[0]).item() == 256 * (2 * int(batch.ids[0]) + 1)
    trees = torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False)
    assert list(trees.get_roots()) and not counters["inductor"]["cudagraph_skips"]


@pytest.mark.parametrize("theirs", ["host", "device"])
@pytest.mark.parametrize("ours", ["host", "pinned", "device"])
@pytest.mark.parametrize("env", [{}, {"UCX_TLS": "tcp,cuda_copy"}], ids=["local", "tcp"])
def test_a_capture_survives_a_stream_on_another_thread(gpu, lab, ours, theirs, env):
    publisher = peer(lab, ENDLESS, "127.0.0.1:0", theirs, env=env)
    with subscribe(publisher.address, memory=ours) as stream:

        def step():
            batch = next(stream)
            assert batch.numpy()[0, 0] == batch.ids[0]

        with repeating(step) as steps:
            for _ in range(3):
                before = len(steps)
                capture_and_check(lambda: until(lambda: len(steps) > before + 20, "batches"))  # noqa: B023
        assert stream.report()["frames"]["gaps"] == 0


def test_a_capture_survives_a_relay_a_publisher_and_replies_in_the_process(gpu):
    pipeline = {**DQRI, "source": generator(10**9), "stages": SCALE}
    with (
        headrace.read(pipeline, memory="device", timeout=DEADLINE) as frames,
        pair({"memory": "device", "replies": True}, memory="device") as (out, stream),
    ):
        tensor = torch.ones(100_000, device="cuda")

        def step():
            out.send(tensor)
            next(stream).reply(tensor)
            assert out.next_reply().numpy().sum() == 100_000

        with repeating(step), repeating(lambda: len(next(frames))):
            for _ in range(5):
                capture_and_check()


def test_a_batch_that_is_released_within_a_capture_goes_back_after_it(gpu):
    with pair(memory="device") as (out, stream):
        out.send([1])
        batches = [next(stream)]

        def release():
            batches.clear()
            assert_stays_delivered(out, 0)

        capture_and_check(release)
        await_delivered(out, 1)


def test_cupy_captures_right_after_a_release_and_with_one_inside(gpu):
    cupy = pytest.importorskip("cupy")
    x = cupy.zeros(4)
    x += 1
    with pair(memory="device") as (out, stream), cupy.cuda.Stream(non_blocking=True) as side:
        for step in range(50):
            out.send([step])
            view = cupy.from_dlpack(next(stream))
            inside = step % 2
            if not inside:
                del view
            with headrace.capturing() if inside else contextlib.nullcontext():
                side.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
                x += 1
                view = None
                time.sleep(0.002)
                graph = side.end_capture()
            graph.launch()
        side.synchronize()
        await_delivered(out, 50)
    assert x.tolist() == [51] * 4


@pytest.mark.parametrize("in_place", [False, True])
def test_pinned_batches_are_cuda_tensors_without_a_copy(gpu, lab, in_place, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # This is the view that an integrated GPU gets by default.
    monkeypatch.setattr(headrace._native, "is_integrated", lambda _: True)
    monkeypatch.setattr(headrace._batch, "locate", headrace._array.locate.__wrapped__)
    publisher = peer(lab, ENDLESS, "127.0.0.1:0", "pinned")
    with subscribe(publisher.address, memory="pinned", in_place=in_place) as stream:
        next(stream)
        batch = next(stream)
        assert stream.report()["in_place"] == in_place
        tensor, view, total = torch.from_dlpack(batch), np.from_dlpack(batch), 256 * batch.ids.sum()
        assert tensor.is_cuda and tensor.data_ptr() == view.ctypes.data
        assert tensor.sum().item() == view.sum() == total > 0
        assert pytest.importorskip("cupy").from_dlpack(batch).sum() == total
        assert pytest.importorskip("jax.numpy").from_dlpack(batch).sum() == total
        copy = torch.from_dlpack(batch, copy=True)
        assert copy.is_cuda and copy.data_ptr() != tensor.data_ptr() and copy.sum().item() == total


@pytest.mark.parametrize(("pinned_as", "device"), [("cpu", "cpu"), ("cuda", "cuda")])
def test_the_view_of_pinned_memory_can_be_chosen(gpu, pinned_as, device):
    with pair(memory="pinned", pinned_as=pinned_as) as (out, stream):
        out.send([1, 2])
        tensor = torch.from_dlpack(next(stream))
        assert tensor.device.type == device and tensor.sum() == 3


@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_a_slot_is_sent_only_when_its_kernels_have_finished(gpu, kind):
    side = torch.cuda.Stream()
    with pair({"memory": kind, "pinned_as": "cuda"}) as (out, stream):
        with out.borrow(1000, torch.int32) as slot:
            tensor = torch.from_dlpack(slot)
            tensor.fill_(1)
            torch.cuda.synchronize()
            with torch.cuda.stream(side):
                torch.cuda._sleep(BUSY)
                tensor.fill_(7)
        assert not side.query()
        assert next(stream).numpy().sum() == 7000


def test_a_task_that_waits_for_kernels_lets_others_run(gpu):
    async def main(out):
        tensor = torch.zeros(1000, device="cuda")
        tensor += 1
        torch.cuda._sleep(BUSY)
        tensor += 1
        sending = asyncio.create_task(out.send_async(tensor))
        await asyncio.sleep(0.05)
        assert not sending.done()
        await sending
        await out.send_async(torch.ones(5_000_000, device="cuda"))

    with pair({"memory": "device"}, memory="device") as (out, stream):
        asyncio.run(main(out))
        assert [next(stream).numpy().sum() for _ in range(2)] == [2000, 5_000_000]


@pytest.mark.parametrize("env", [{}, {"UCX_TLS": "tcp,cuda_copy"}], ids=["local", "tcp"])
def test_batches_arrive_in_the_framework_s_own_tensors(memory, lab, env):
    device = "cuda" if memory == "device" else "cpu"

    def allocate(offer):
        tensor = torch.empty(offer.shape, dtype=getattr(torch, offer.dtype), device=device)
        if tensor.is_cuda:  # This work is still queued when the function returns.
            torch.cuda._sleep(BUSY // 100)
        return tensor.fill_(-1)

    publisher = peer(lab, ENDLESS, "127.0.0.1:0", memory, env=env)
    with subscribe(publisher.address, memory=memory, allocate=allocate, ahead=1) as stream:
        for _, batch in zip(range(20), stream, strict=False):
            assert batch.allocated[:, -1].tolist() == batch.ids.tolist()


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_and_bool_tensors_go_as_they_are(memory):
    import scipy.sparse

    dense = (torch.arange(24.0).reshape(4, 6) % 5 - 2).relu()
    dense = dense.cuda() if memory == "device" else dense
    repeated = torch.sparse_coo_tensor([[0, 0]], [1, 2], (3,), device=dense.device)
    with pair({"memory": memory}, memory=memory) as (out, stream):
        for tensor in (
            *(dense.to_sparse(), dense.to_sparse(1), repeated, (dense * 0).to_sparse()),
            *(dense.to_sparse_csr(), dense.to_sparse_csc(), dense.bfloat16().to_sparse_csr()),
            *(dense.to_sparse_bsr((2, 3)), dense.to_sparse_bsc((2, 3))),
        ):
            out.send(tensor, dense > 0)
            sparse, mask = next(stream).parts
            got = sparse.torch()
            assert (got.layout, got.device, got.dtype) == (
                tensor.layout,
                dense.device,
                tensor.dtype,
            )
            assert torch.equal(got.to_dense(), tensor.to_dense())
            assert torch.from_dlpack(mask).dtype == torch.bool
        out.send(dense.to_sparse_csc())
        assert np.array_equal(next(stream).scipy_csr().toarray(), dense.cpu())
        out.send(scipy.sparse.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3]), (1, 3)))
        assert next(stream).torch_csr().to_dense().tolist() == [[2, 0, 5]]

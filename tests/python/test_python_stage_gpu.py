"""Python stages on a GPU, with CuPy, PyTorch and Triton."""

import gc
import sys

import headrace
import numpy as np
import pytest
from headrace import Results
from numpy.testing import assert_array_equal
from staged import Read, frames_of, pipeline, python

IDS = range(40)
FRAMES = frames_of(IDS).astype("f4")
BUSY = 100_000_000  # Cycles: about a twentieth of a second.


@pytest.fixture
def through(gpu, tmp_path):
    """Puts a stage between two kernels of the relay's, which a wrong order would race with."""

    def read(call, **keys):
        before = {"type": "convert", "dtype": "float32"}
        after = {"type": "scale_offset", "scale": 1, "offset": 1}
        got = Read(
            pipeline(tmp_path, before, python(call, **keys), after, ids=IDS, device="cuda:0")
        )
        got.data -= 1
        return got

    return read


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture(params=["with CuPy", "without CuPy"])
def torch(request, gpu, monkeypatch):
    module = pytest.importorskip("torch")
    if request.param == "without CuPy":
        monkeypatch.setitem(sys.modules, "cupy", None)
    return module


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda frames, info: frames * 2, FRAMES * 2),
        (lambda frames, info: None, FRAMES),
        (lambda frames, info: info.xp.multiply(frames, 2, out=info.out), FRAMES * 2),
        (lambda frames, info: info.xp.from_dlpack(frames)[:, ::2, 1::3], FRAMES[:, ::2, 1::3]),
        (lambda frames, info: frames.sum(axis=2), FRAMES.sum(axis=2)),
        (lambda frames, info: frames.get() + 1, FRAMES + 1),
    ],
)
def test_cupy_results_reach_the_output(cupy, through, call, expected):
    assert_array_equal(through(call).data, expected, strict=True)


def test_cupy_is_ordered_on_the_stream_and_never_waits(cupy, through):
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(long long cycles) {'
        " for (long long end = clock64() + cycles; clock64() < end;) {} }",
        "spin",
    )
    was_busy = []

    def late(frames, info):
        stream = cupy.cuda.get_current_stream()
        assert stream.ptr == info.stream
        spin((1,), (1,), (np.int64(BUSY),))
        view = cupy.from_dlpack(frames)
        assert info.trial or view.data.ptr == frames.data.ptr
        result = view * 2
        was_busy.append(not stream.done)
        return result

    assert_array_equal(through(late).data, FRAMES * 2)
    assert any(was_busy)


def test_torch_is_ordered_on_the_stream_and_never_waits(torch, through):
    was_busy = []

    def late(frames, info):
        stream = torch.cuda.current_stream()
        assert stream.cuda_stream == info.stream
        torch.cuda._sleep(BUSY)
        view = torch.from_dlpack(frames)
        assert view.is_cuda and view.data_ptr() == torch.from_dlpack(frames).data_ptr()
        result = (view * 2).transpose(1, 2)
        was_busy.append(not stream.query())
        return result

    assert_array_equal(through(late).data, FRAMES.transpose(0, 2, 1) * 2)
    assert any(was_busy)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


def test_torch_vetoes_on_the_gpu(torch, through):
    got = through(lambda frames, info: Results(keep=torch.from_dlpack(frames)[:, 0, 0] > 128))
    kept = FRAMES[:, 0, 0] > 128
    assert got.ids == np.flatnonzero(kept).tolist()
    assert_array_equal(got.data, FRAMES[kept])


@pytest.mark.parametrize("on_host", [False, True])
def test_cupy_vetoes_and_adds_fields(cupy, through, on_host):
    def call(frames, info):
        first = frames[:, 0, 0].get() if on_host else frames[:, 0, 0]
        return Results(frames + 1, keep=first > 128, fields={"first": first.astype("u1")})

    got, kept = through(call), FRAMES[:, 0, 0] > 128
    assert_array_equal(got.data, FRAMES[kept] + 1)
    assert got.fields["first"] == FRAMES[kept, 0, 0].tolist()


def test_triton_writes_the_output_in_place(torch, through):
    triton = pytest.importorskip("triton")
    from stage_kernels import double_kernel

    def double(frames, info):
        x, out = torch.from_dlpack(frames), torch.from_dlpack(info.out)
        torch.cuda._sleep(BUSY)
        double_kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), BLOCK=1024)
        return info.out

    assert_array_equal(through(double).data, FRAMES * 2)


def test_views_outlive_the_relay(cupy, through):
    kept = []

    def keep(frames, info):
        kept[:] = frames, cupy.multiply(frames, 1, out=info.out)

    through(keep, fields=[])
    gc.collect()
    assert all(view.get().shape[1:] == (4, 256) for view in kept)
    kept[1].fill(7)
    assert kept[1].min() == 7


def test_a_stage_on_the_cpu_may_not_return_gpu_memory(cupy, tmp_path):
    stage = python(lambda frames, info: cupy.asarray(frames), fields=[])
    with pytest.raises(headrace.Error, match="on cuda:0, but the stages run on the CPU"):
        headrace.run(pipeline(tmp_path, stage))

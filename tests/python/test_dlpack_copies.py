"""`__dlpack__(copy=True)`, which must give memory of its own and say so."""

import ctypes
import gc

import numpy as np
import pytest
from ends import pair

IS_COPIED = 2
UINT, BFLOAT = 1, 4
VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def tensor_in(capsule):
    """The address of its DLManagedTensorVersioned."""
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return pointer_of(capsule, b"dltensor_versioned")


def flags_of(capsule):
    return ctypes.c_uint64.from_address(tensor_in(capsule) + 24).value


class Retyped:
    """An array whose 16-bit elements pass for another of DLPack's type codes."""

    def __init__(self, array, code, **options):
        self.array, self.code, self.options = array, code, options
        self.nbytes = array.nbytes

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **_):
        capsule = self.array.__dlpack__(max_version=(1, 0), **self.options)
        code = ctypes.c_uint8.from_address(tensor_in(capsule) + 52)
        self.original, code.value = code.value, self.code
        return capsule


@pytest.fixture
def receive(memory):
    """Sends one array through a publisher, and returns its batch."""
    with pair({"memory": memory, "wait_for": 0}, memory=memory) as (publisher, stream):

        def one(array):
            publisher.send(array)
            return next(stream)

        yield one
        gc.collect()


def test_only_a_copy_is_marked_as_one(receive):
    batch = receive(VALUES)
    assert flags_of(batch.__dlpack__(max_version=(1, 0), copy=True)) == IS_COPIED
    assert not flags_of(batch.__dlpack__(max_version=(1, 0))) & IS_COPIED
    to_cpu = batch.__dlpack__(max_version=(1, 0), dl_device=(1, 0))
    assert bool(flags_of(to_cpu) & IS_COPIED) == (batch.memory == "device")


def test_a_copy_is_writable_and_outlives_its_batch(receive):
    batch = receive(VALUES)
    copy = np.from_dlpack(batch, device="cpu", copy=True)
    copy += 1
    assert np.array_equal(batch.numpy()[0], VALUES)
    batch.release()
    receive(-VALUES)
    assert np.array_equal(copy[0], VALUES + 1)


def test_bfloat16_can_be_copied_though_numpy_lacks_it(receive):
    bits = np.arange(6, dtype=np.uint16)
    batch = receive(Retyped(bits, BFLOAT))
    copy = Retyped(batch, UINT, copy=True, dl_device=(1, 0))
    assert np.array_equal(np.from_dlpack(copy)[0], bits) and copy.original == BFLOAT


def test_an_empty_array_can_be_copied(receive):
    batch = receive(np.zeros((0, 3), np.int16))
    assert np.from_dlpack(batch, device="cpu", copy=True).shape == (1, 0, 3)


@pytest.mark.parametrize("max_version", [None, (1, 0)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_copy_stays_on_its_device(receive, dtype, max_version):
    torch = pytest.importorskip("torch")
    sent = torch.from_numpy(VALUES).to(getattr(torch, dtype))
    batch = receive(sent)
    if batch.memory == "device" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    view = torch.from_dlpack(batch)
    copy = torch.from_dlpack(batch.__dlpack__(copy=True, max_version=max_version))
    assert copy.device == view.device and copy.data_ptr() != view.data_ptr()
    assert torch.equal(copy[0].cpu(), sent)


def test_other_devices_are_refused(receive):
    batch = receive(VALUES)
    for options in {"dl_device": (2, 99), "copy": True}, {"dl_device": (10, 0), "copy": False}:
        with pytest.raises(BufferError, match="its own device"):
            batch.__dlpack__(**options)

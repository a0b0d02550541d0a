"""Messages from Python pass through a C program and back."""

import headrace
import numpy as np
from harness import DEADLINE

DTYPES = [
    *(f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128", "bool"),
]


def test_c_passes_on_every_type_and_shape(lab):
    numbers = np.random.default_rng(1).integers(0, 100, (3, 5))
    messages = [
        [numbers.astype(dtype) for dtype in DTYPES],
        [np.array(2.5), np.zeros((0, 4), np.int8)],
        [np.arange(1 << 19), numbers],
    ]
    with headrace.publish("127.0.0.1:0", wait_for=1, pool="32MiB", timeout=DEADLINE) as out:
        echo = lab.start("echo", out.address, program="headrace_c_tests", report=False)
        stream = headrace.subscribe(echo.address, memory="host", token="sesame", timeout=DEADLINE)
        for number, sent in enumerate(messages):
            out.send(*sent, meta={"number": number, "unit": "µm"})
            batch = stream.next()
            assert list(batch.ids) == [number]
            assert batch.meta == [{"number": number, "unit": "µm"}]
            for part, array in zip(batch.parts, sent, strict=True):
                np.testing.assert_array_equal(np.from_dlpack(part), array, strict=True)
    assert stream.next() is None
    stream.close()
    echo.finish()

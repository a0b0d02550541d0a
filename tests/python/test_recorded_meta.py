"""A publisher's meta survives `recv --save` and a replay."""

import headrace
import numpy as np
import pytest
from ends import subscribe

METAS = [None, {"step": 1, "note": 'a "line"\nand µ'}, None, {"big": 2**64 - 1, "x": "y" * 9000}]


@pytest.mark.parametrize("name", ["out.h5", "out.npy"])
def test_meta_is_recorded_and_replayed(lab, name):
    frames = np.arange(24, dtype="f4").reshape(4, 2, 3)
    with headrace.publish("127.0.0.1:0", shape=(2, 3), dtype="f4", wait_for=1, pool="8MiB") as out:
        recorder = lab.recv(out.address, f"--save={name}")
        for frame, meta in zip(frames, METAS, strict=True):
            out.send(frame, meta=meta)
    recorder.finish()
    relay = lab.relay(source={"type": "recording", "path": name}, output={"listen": "127.0.0.1:0"})
    with subscribe(relay.address) as stream:
        batches = [(batch.numpy().copy(), batch.meta) for batch in stream]
    assert np.array_equal(np.concatenate([array for array, _ in batches]), frames)
    assert [meta for _, metas in batches for meta in metas] == METAS
    relay.finish()

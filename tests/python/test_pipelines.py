import os

import headrace
import numpy as np
import pytest
from ends import subscribe
from harness import (
    ROOT,
    SERVED,
    SMALL,
    UDP,
    assert_balanced,
    generator,
    pcap_of,
    small_frame,
    small_packets,
)

CPU = {"compute": {"device": "cpu"}}


def test_run_takes_a_dict_or_a_file_and_leaves_the_thread_its_cores(tmp_path):
    cores = os.sched_getaffinity(0)
    changes = {"source.frames": np.int64(7), "placement.cores": str(min(cores))}
    report = headrace.run(
        {**SMALL, **CPU, "source": generator(5)}, changes=changes, save=tmp_path / "out.npy"
    )
    assert_balanced(report)
    assert report["frames"]["complete"] == len(np.load(tmp_path / "out.npy")) == 7
    assert os.sched_getaffinity(0) == cores
    assert headrace.run(ROOT / "examples/jungfrau.yaml")["frames"]["vetoed"] == 180
    assert headrace.run({**SMALL, **CPU, "source": UDP}, duration=0.1)["packets"]["received"] == 0
    with pytest.raises(headrace.InputError, match="source"):
        headrace.run({**SMALL, "sorce": generator(1)})


def test_a_started_relay_serves_its_own_process():
    pipeline = {**SMALL, **CPU, "source": generator(40), "output": SERVED}
    with headrace.start(pipeline) as relay, subscribe(relay.address) as stream:
        assert sum(map(len, stream)) == 40
        assert relay.wait(60)["groups"]["default"]["delivered"] == 40


def test_a_capture_is_iterated_with_ids_completeness_fields_and_epochs(tmp_path, capfd, memory):
    packets = small_packets(range(5000, 5040)) + small_packets(range(40))
    del packets[4 * 3 + 1]
    (tmp_path / "scan.pcap").write_bytes(pcap_of(packets))
    pipeline = {**SMALL, "source": UDP, "assemble": {"incomplete": "deliver"}}
    seen = []
    with headrace.read(
        pipeline, tmp_path / "scan.pcap", changes={"layout.keep": ["frame"]}, memory=memory
    ) as stream:
        for batch in stream:
            np.testing.assert_array_equal(batch.fields["frame"], batch.ids)
            np.testing.assert_array_equal(batch.complete, batch.ids != 5003)
            assert (batch.times.astype("datetime64[s]") == np.datetime64(1000, "s")).all()
            for id, frame, missing in zip(
                batch.ids.tolist(), batch.numpy(), batch.missing, strict=True
            ):
                expected = small_frame(id)
                expected[1] *= id != 5003
                np.testing.assert_array_equal(frame, expected)
                assert missing == [(256, 256)] * (id == 5003)
                seen.append((batch.epoch, id))
    assert seen == [(0, id) for id in range(5000, 5040)] + [(1, id) for id in range(40)]
    assert stream.report()["ledger"]["frames"]["incomplete"] == 1
    assert "listening" not in capfd.readouterr().err


def test_reading_can_stop_early_and_names_a_bad_capture(tmp_path):
    for batch in headrace.read({**SMALL, "source": {"type": "generator"}}):
        assert batch.ids[0] == 0
        break
    pipeline = {**SMALL, "source": {"type": "generator"}}
    with headrace.read(pipeline, changes={"frame.dtype": np.int8}) as stream:
        assert next(stream).dtype == "int8"
        stream.leave()
        rest = sum(map(len, stream))
    assert stream.report()["ledger"]["groups"]["default"]["delivered"] > rest
    (tmp_path / "text.pcap").write_text("no capture, but long enough to have a header")
    with pytest.raises(headrace.InputError, match=r"text\.pcap"):
        list(headrace.read({**SMALL, "source": UDP}, tmp_path / "text.pcap", timeout=60))


def test_sparse_batches_become_scipy_matrices(memory):
    sparse = pytest.importorskip("scipy.sparse")
    file = ROOT / "examples/jungfrau.yaml"
    with headrace.read(
        file, changes={"stages.2": {"type": "scale_offset"}}, memory=memory
    ) as stream:
        dense = np.concatenate([np.array(batch) for batch in stream]).reshape(20, -1)
    with headrace.read(file, memory=memory) as stream:
        batches = list(stream)
    matrix = sparse.vstack([batch.scipy_csr() for batch in batches])
    assert matrix.nnz == 1000
    np.testing.assert_array_equal(matrix.toarray(), np.where(dense > 6, dense, 0))
    with pytest.raises(headrace.Error, match="scipy_csr"):
        np.from_dlpack(batches[0])

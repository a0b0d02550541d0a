"""Files that the `recording` source must not replay as if they were right."""

import os
import shutil

import numpy as np
import pytest
from harness import pcap_of, small_packets
from recordings import SCAN_PACKETS, h5py, record, refusal, replay, rewrite, start_replay


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((3, 4), order="F"), "Fortran order"),
        (np.zeros((3, 4), ">u2"), "big-endian"),
        (np.array([{}, []], object), "not plain numbers"),
        (np.zeros(3, "u1, f4"), "records"),
        (np.float32(3), "one number"),
        (np.zeros((3, 0)), "from 1 byte"),
        (np.zeros((0, 2**20, 2**20)), "from 1 byte to 1 GiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_numpy_files_that_are_not_frames(lab, array, cause):
    np.save(lab.folder / "a.npy", array)
    assert cause in refusal(lab, "a.npy")


def test_foreign_files_and_wrong_keys(lab):
    with h5py.File(lab.folder / "other.h5", "w") as file:
        file["entry/data/data"] = np.ones((3, 4))
    (lab.folder / "text.h5").write_text("hello")
    os.mkfifo(lab.folder / "pipe.npy")
    record(lab, "scan.h5")
    for path, keys, cause in [
        ("other.h5", {}, "no dataset /entry/frames/id"),
        ("text.h5", {}, "not an HDF5 file"),
        ("pipe.npy", {}, "not a regular file"),
        ("absent.npy", {}, "No such file"),
        ("capture", {}, "type: capture"),
        ("scan.h5", {"metadata": "capture"}, "holds its own metadata"),
        ("scan.h5", {"pace": 0}, "write max, recorded"),
    ]:
        assert cause in refusal(lab, path, keys)


@pytest.mark.parametrize("name", ["scan.h5", "scan.npy"])
def test_a_truncated_file(lab, name):
    record(lab, name)
    os.truncate(lab.folder / name, (lab.folder / name).stat().st_size - 1000)
    said = refusal(lab, name)
    assert "cut short" in said or "truncated" in said


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"frames__missing": np.zeros((0, 3), "u8")}, "contradict `complete`"),
        ({"frames__complete": [True] * 5}, "contradict `complete`"),
        ({"frames__missing": [[2, 1000, 256]]}, "outside the frame"),
        ({"frames__missing": [[2, 2**63, 2**63]]}, "impossible missing ranges"),
        ({"frames__missing": [[2, 512, 8], [2, 0, 8]]}, "out of order"),
        ({"frames__missing": [[2, 512, 8], [1, 0, 8]]}, "out of order"),
        ({"frames__time": [1, 2]}, "too short"),
        ({"frames__id": np.zeros(5)}, "type and shape"),
        ({"fields__frame": None}, "no dataset /entry/fields/frame"),
        ({"data__data": np.zeros((5, 4, 255), "u1")}, "type and shape"),
        ({"stream__meta": [[0, 2**64 - 1, 9]]}, "too short"),
        ({"stream__meta": [[0, 0, 2**40]]}, "too much meta"),
        ({"stream__meta": [[0, 0, 2]], "stream__meta_text": list(b"[]")}, "JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_metadata(lab, damage, cause):
    record(lab, "scan.h5")
    rewrite(lab.folder / "scan.h5", **damage)
    assert cause in refusal(lab, "scan.h5")


@pytest.mark.parametrize(
    ("indptr", "indices", "status", "cause"),
    [
        ([0, 2, 1, 2, 2, 2], [1, 2], 2, "indptr falls"),
        ([0, 2**50, 2**50, 2**50, 2**50, 2**50], [1, 2], 2, "more values than elements"),
        ([0, 3, 3, 3, 3, 3], [1, 2], 1, "too short"),
        ([0, 2, 2, 2, 2, 2], [2, 2], 1, "out of order"),
        ([0, 2, 2, 2, 2, 2], [1, 1024], 1, "outside its shape"),
    ],
)
def test_a_damaged_sparse_matrix(lab, indptr, indices, status, cause):
    record(lab, "hits.h5", stages=[{"type": "sparsify", "threshold": 200}])
    rewrite(lab.folder / "hits.h5", data__indptr=indptr, data__indices=indices)
    assert cause in refusal(lab, "hits.h5", status=status)


def test_a_chunk_that_was_never_written_is_not_a_frame(lab):
    record(lab, "scan.h5")
    rewrite(lab.folder / "scan.h5", data__data=None)
    with h5py.File(lab.folder / "scan.h5", "r+") as file:
        file.create_dataset("entry/data/data", (5, 4, 256), "u1", chunks=(1, 4, 256))[:3] = 1
    assert "lacks its values from row 3" in refusal(lab, "scan.h5", status=1)


def test_a_sidecar_is_never_taken_for_another_array_s(lab):
    array = lab.folder / "scan.npy"
    record(lab, "other.npy", pcap_of(small_packets([7, 8, 9, 11, 14])))
    record(lab, "scan.npy", pcap_of(SCAN_PACKETS))
    frames = np.load(array)
    # The two differ only in the packet that one of them lost.
    shutil.move(lab.folder / "other.npy", array)
    assert "index 2 is not the one that" in refusal(lab, "scan.npy", status=1)
    for other in frames[::-1], frames.reshape(5, -1), np.concatenate([frames, frames]):
        np.save(array, other)
        assert "`metadata: none`" in refusal(lab, "scan.npy")
    _, replayed, said = replay(lab, "scan.npy", {"metadata": "none"})
    assert replayed["frames/id"].tolist() == [*range(10)] and "unknown" in said


@pytest.mark.parametrize(
    ("old", "new"),
    [('"id":8', '"id":-8'), ('"frame":8', '"other":8'), ('"id":8', '"id":' + "[" * 10**5)],
    ids=["negative", "another field", "deep"],
)
def test_a_damaged_line(lab, old, new):
    record(lab, "scan.npy")
    sidecar = lab.folder / "scan.npy.jsonl"
    sidecar.write_text(sidecar.read_text().replace(old, new))
    assert "line 2 of" in refusal(lab, "scan.npy")


@pytest.mark.parametrize("name", ["scan.h5", "scan.npy"])
def test_a_file_is_not_replayed_onto_itself(lab, name):
    record(lab, name)
    before = (lab.folder / name).read_bytes()
    os.link(lab.folder / name, lab.folder / f"link-{name}")
    for target in name, f"link-{name}":
        relay = start_replay(lab, name, target)
        relay.finish(2)
        assert "overwrit" in relay.err
    assert (lab.folder / name).read_bytes() == before

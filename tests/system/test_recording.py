"""`--save x.h5`, read back by h5py."""

import json
import resource
import signal
import struct

import numpy as np
import pytest
from harness import (
    SERVED,
    SMALL,
    UDP,
    generator,
    pcap_of,
    send_to,
    small_frame,
    small_packet,
    small_packets,
    until,
)

h5py = pytest.importorskip("h5py")


def record(lab, packets, *parts, name="out.h5", **sections):
    (lab.folder / "capture").write_bytes(pcap_of(packets))
    source = {"type": "capture", "path": "capture"}
    lab.relay(*parts, source=source, options=[f"--save={name}"], **sections).finish()
    return lab.folder / name


def test_it_has_frames_ids_times_losses_fields_and_nexus_attributes(lab):
    packets = [
        *small_packets([7, 8]),
        *(small_packet(9, p) for p in (0, 1, 3)),
        *small_packets([11]),
    ]
    layout = {**SMALL["layout"], "keep": ["frame"]}
    path = record(lab, packets, SMALL, layout=layout, assemble={"incomplete": "deliver"})
    expected = np.stack([small_frame(frame) for frame in (7, 8, 9, 11)])
    expected[2, 2] = 0
    with h5py.File(path) as file:
        entry = file[file.attrs["default"]]
        plot = entry[entry.attrs["default"]]
        assert (entry.attrs["NX_class"], plot.attrs["NX_class"]) == ("NXentry", "NXdata")
        data = plot[plot.attrs["signal"]]
        assert data.attrs["interpretation"] == "image" and data.chunks[1:] == (4, 256)
        assert np.array_equal(data, expected)
        frames = {name: values[:].tolist() for name, values in entry["frames"].items()}
        assert entry["frames/complete"].dtype == bool
        assert entry["fields/frame"][:].tolist() == [7, 8, 9, 11]
    assert frames == {
        "id": [7, 8, 9, 11],
        "time": [10**12 + 1000 * packet for packet in (0, 4, 8, 11)],
        "restarts": [0] * 4,
        "relay": [0] * 4,
        "complete": [True, True, False, True],
        "missing": [[2, 512, 256]],
    }


INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize(
    "dtype", [*INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
)
def test_every_type_comes_back(lab, dtype):
    values = (np.arange(256 // np.dtype(dtype).itemsize) % 100 - 1.5).astype(complex) * (1 + 2j)
    values = values.astype(dtype) if "complex" in dtype else np.abs(values).astype(dtype)
    frame = {"shape": [len(values)], "dtype": dtype}
    with h5py.File(record(lab, [bytes(6) + values.tobytes()], SMALL, frame=frame)) as file:
        assert file["entry/data/data"].dtype == dtype
        assert np.array_equal(file["entry/data/data"], [values])


def test_bfloat16_is_widened_and_the_stages_are_named(lab):
    stages = [{"type": "convert", "dtype": "bfloat16"}]
    with h5py.File(record(lab, small_packets([0]), SMALL, stages=stages)) as file:
        assert file["entry/data/data"].dtype == np.float32
        assert np.array_equal(file["entry/data/data"], [small_frame(0)])
        assert [stage["type"] for stage in json.loads(file["entry"].attrs["stages"])] == ["convert"]


def test_sparse_frames_are_rows_of_a_csr_matrix(lab):
    empty = [struct.pack(">IH", 30, packet) + bytes(256) for packet in range(4)]
    packets = small_packets(range(30)) + empty + small_packets([31])
    path = record(lab, packets, SMALL, stages=[{"type": "sparsify", "threshold": 200}])
    with h5py.File(path) as file:
        assert file["entry/data"].attrs["frame_shape"].tolist() == [4, 256]
        data, indices, indptr = (file["entry/data"][n][:] for n in ("data", "indices", "indptr"))
    assert len(indptr) == 33
    for row in range(32):
        frame = small_frame(row).ravel() * (row != 30)
        part = slice(indptr[row], indptr[row + 1])
        assert np.array_equal(indices[part], np.flatnonzero(frame > 200))
        assert np.array_equal(data[part], frame[frame > 200])


def test_the_relay_records_from_its_own_pool(lab, compute):
    relay = lab.relay(SMALL, source=UDP, compute=compute, options=["--save=out.h5"])
    send_to(relay.ports[0], small_packets(range(20)))
    assert relay.stop()["memory"] == ("host" if compute["device"] == "cpu" else "device")
    with h5py.File(lab.folder / "out.h5") as file:
        assert np.array_equal(file["entry/data/data"], [small_frame(n) for n in range(20)])
        assert file["entry/frames/id"][:].tolist() == [*range(20)]


def test_a_consumer_records_which_relay_each_frame_came_from(lab, compute):
    relays = [
        lab.relay(SMALL, source=generator(frames), output=SERVED, compute=compute)
        for frames in (40, 60)
    ]
    lab.start("recv", *(relay.address for relay in relays), "--save=out.nxs").finish()
    with h5py.File(lab.folder / "out.nxs") as file:
        ids, sources = file["entry/frames/id"][:], file["entry/frames/relay"][:]
        assert len(file["entry/data/data"]) == 100
    assert [ids[sources == relay].tolist() for relay in (0, 1)] == [
        list(range(40)),
        list(range(60)),
    ]


def test_a_run_with_no_frames_leaves_a_file_that_opens(lab):
    relay = lab.relay(SMALL, source=UDP, options=["--save=out.h5"])
    relay.line("ready")
    relay.stop()
    with h5py.File(lab.folder / "out.h5") as file:
        assert file["entry/data/data"].shape == (0, 4, 256)


@pytest.mark.parametrize("megabytes", [3, 20, 66, 67, 150])
def test_after_a_kill_it_opens_with_whole_frames(lab, megabytes):
    """An index node holds 64 chunks, so the larger files have split theirs."""
    frame = {"shape": [1024, 1024], "dtype": "uint8"}
    sections = {
        "frame": frame,
        "layout": {"preset": "dqri"},
        "compute": {"device": "cpu", "batch": 1},
    }
    relay = lab.relay(sections, source=generator(400), options=["--save=out.h5"])
    path = lab.folder / "out.h5"
    until(lambda: path.exists() and path.stat().st_size > (megabytes + 2) << 20, "the file to grow")
    relay.kill(signal.SIGKILL)
    relay.popen.wait()
    with h5py.File(path) as file:
        data = file["entry/data/data"][:]
        assert len(data) >= megabytes
        assert file["entry/frames/id"][: len(data)].tolist() == list(range(len(data)))
    lab.relay(sections, source=generator(len(data)), options=["--save=whole.npy"]).finish()
    assert np.array_equal(data, np.load(lab.folder / "whole.npy"))
    for saved in (path, lab.folder / "whole.npy"):
        saved.unlink()


@pytest.mark.parametrize("limit", [100_000, 1_200_000, 1_500_000, 2_600_000])
def test_a_full_disk_fails_the_run_and_keeps_every_delivered_frame(lab, limit):
    relay = lab.relay(SMALL, source=UDP, options=["--save=out.h5"])
    address = relay.ports[0]
    resource.prlimit(relay.popen.pid, resource.RLIMIT_FSIZE, (limit, limit))
    send_to(address, small_packets(range(3000)))
    delivered = relay.finish(1)["groups"]["file"]["delivered"]
    assert f"cannot write out.h5: File too large; its first {delivered:,} frames" in relay.err
    assert (delivered > 0) == (limit > 1_400_000)
    with h5py.File(lab.folder / "out.h5") as file:
        ids, data = file["entry/frames/id"][:], file["entry/data/data"][:]
    assert len(ids) == len(data) == delivered
    assert all(
        np.array_equal(frame, small_frame(number)) for number, frame in zip(ids, data, strict=True)
    )


@pytest.mark.parametrize("name", ["out.npy", "out.h5"])
def test_a_running_recording_is_guarded_and_its_deletion_is_an_error(lab, name):
    relay = lab.relay(SMALL, source=UDP, options=[f"--save={name}"])
    port = relay.ports[0]
    second = lab.relay(SMALL, source=UDP, options=[f"--save={name}", "--force"])
    second.finish(2)
    assert "still recording" in second.err and (lab.folder / name).stat().st_size > 0
    (lab.folder / name).unlink()
    send_to(port, small_packets(range(3)))
    assert relay.finish(1)["groups"]["file"]["delivered"] == 0
    assert "was deleted" in relay.err


def test_no_input_and_no_old_recording_is_lost_to_a_slip(lab):
    np.save(lab.folder / "dark.npy", dark := np.ones((4, 256)))
    stages = [{"type": "flat_field", "dark": "dark.npy"}]
    saving = ["--save=dark.npy", "--force"]
    relay = lab.relay(SMALL, source=UDP, stages=stages, options=saving)
    relay.finish(2)
    assert "would overwrite" in relay.err
    report = lab.start("recv", "127.0.0.1:0", "--report=dark.npy", report=False)
    report.finish(2)
    assert "a name for --save" in report.err
    relay = lab.relay(SMALL, source=UDP, output=SERVED, options=saving)
    relay.line("waiting")
    relay.stop()
    assert "still the old file" in relay.err
    assert np.array_equal(np.load(lab.folder / "dark.npy"), dark)

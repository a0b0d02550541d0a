"""The `record` section: data files, compressed frames, metadata and events, and their replay."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from control_client import CONTROL, Control
from harness import (
    DEADLINE,
    ROOT,
    SERVED,
    SMALL,
    UDP,
    generator,
    needs_rig,
    pcap_of,
    quick_start,
    send_to,
    small_frame,
    small_packets,
    until,
)
from recordings import assert_same_bits, contents, h5py, lines_of, record, refusal, replay, rewrite

pytest.importorskip("hdf5plugin")

COMPRESS = [{"type": "compress", "codec": "bslz4"}]


def counts(frames, shape, dtype="uint16"):
    return np.random.default_rng(frames).poisson(2, (frames, *shape)).astype(dtype)


def start_saving(lab, frames, name, force=False, **sections):
    np.save(lab.folder / "given.npy", frames)
    source = {"type": "recording", "path": "given.npy"}
    return lab.relay(source=source, options=[f"--save={name}"] + ["--force"] * force, **sections)


def frames_of(path):
    with h5py.File(path) as file:
        return file["entry/data/data"][:]


def events_of(path):
    with h5py.File(path) as file:
        return [json.loads(line) for line in file["entry/stream/events"][:].tobytes().splitlines()]


@pytest.fixture
def tmpfs():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.mark.parametrize("stages", [[], COMPRESS], ids=["plain", "compressed"])
@pytest.mark.parametrize(("shape", "each"), [((401, 613), 16), ((3, 5), 1)])
def test_writers_fill_files_of_consecutive_frames(lab, compute, tmpfs, stages, shape, each):
    frames = counts(70, shape)
    (tmpfs / "here").mkdir()
    options = {"frames_per_file": each, "writers": 4}
    name = tmpfs / "here/50%b.h5"
    start_saving(lab, frames, name, record=options, stages=stages, compute=compute).finish()
    moved = (tmpfs / "here").rename(tmpfs / "there")
    assert np.array_equal(frames_of(moved / "50%b.h5"), frames)
    files = sorted(moved.glob("50%b_data_*.h5"))
    assert len(files) == -(-70 // each) and files[0].name == "50%b_data_000001.h5"
    for index, path in enumerate(files):
        assert np.array_equal(frames_of(path), frames[index * each : (index + 1) * each])
    assert np.array_equal(replay(lab, moved / "50%b.h5")[1]["data/data"], frames)


def test_chunks_are_stored_and_replayed_as_they_are(lab):
    record(lab, "plain.h5")
    plain = contents(lab.folder / "plain.h5")
    record(lab, "small.h5", stages=COMPRESS)
    small = contents(lab.folder / "small.h5")
    assert small.pop("description")["stages"][-1]["type"] == "compress"
    assert_same_bits(plain, small)
    assert_same_bits(replay(lab, "small.h5")[1], small)
    with h5py.File(lab.folder / "small.h5") as one, h5py.File(lab.folder / "replayed.h5") as two:
        first, second = one["entry/data/data"].id, two["entry/data/data"].id
        assert first.get_create_plist().get_filter(0)[0] == 32008
        assert first.read_direct_chunk((4, 0, 0)) == second.read_direct_chunk((4, 0, 0))
    cropped = replay(lab, "small.h5", stages=[{"type": "crop", "shape": [2]}])[1]
    assert np.array_equal(cropped["data/data"], plain["data/data"][:, :2])


def test_what_cannot_hold_chunks_gets_them_decompressed(lab):
    frames = counts(9, (7, 300))
    start_saving(lab, frames, "out.npy", stages=COMPRESS).finish()
    assert np.array_equal(np.load(lab.folder / "out.npy"), frames)
    assert np.array_equal(replay(lab, "out.npy")[1]["data/data"], frames)
    stages = [{"type": "convert", "dtype": "bfloat16"}, *COMPRESS]
    start_saving(lab, frames, "out.h5", stages=stages, record={"frames_per_file": 4}).finish()
    assert np.array_equal(frames_of(lab.folder / "out.h5"), frames.astype("float32"))


def test_an_empty_master_opens(lab):
    relay = lab.relay(SMALL, source=UDP, record={"frames_per_file": 5}, options=["--save=out.h5"])
    relay.line("ready")
    relay.stop()
    assert frames_of(lab.folder / "out.h5").shape == (0, 4, 256)
    assert replay(lab, "out.h5")[0]["frames"]["published"] == 0


@pytest.mark.parametrize("name", ["out.npy", "out.h5", "out.sigmf", "out.sigmf-meta"])
def test_a_recording_without_frames_keeps_its_losses(lab, name):
    record(lab, name, pcap_of(small_packets([0])[1:]), SMALL)
    assert replay(lab, name)[0]["frames"]["missing"] == 1


def test_no_data_file_is_overwritten_or_mistaken(lab):
    frames, options = counts(9, (4, 4)), {"frames_per_file": 2}
    start_saving(lab, frames, "a.h5", record=options).finish()
    start_saving(lab, frames, "b.h5", record=options).finish()
    shutil.copy(lab.folder / "a_data_000002.h5", lab.folder / "b_data_000002.h5")
    assert "belongs to another recording" in refusal(lab, "b.h5", status=1)
    assert "name its master" in refusal(lab, "b_data_000001.h5")
    (lab.folder / "b_data_000004.h5").unlink()
    assert "b_data_000004.h5 is missing" in refusal(lab, "b.h5")

    (lab.folder / "a.h5").unlink()
    again = start_saving(lab, frames[:3], "a.h5", record=options)
    again.finish(2)
    assert "a_data_000001.h5 exists" in again.err and not (lab.folder / "a.h5").exists()
    start_saving(lab, frames[:3], "a.h5", force=True, record=options).finish()
    assert len(list(lab.folder.glob("a_data_*"))) == 2


def test_a_link_that_appears_in_a_data_files_place_is_not_followed(lab):
    options = {"frames_per_file": 2}
    relay = lab.relay(SMALL, source=UDP, record=options, options=["--save=out.h5"])
    send_to(relay.ports[0], small_packets(range(2)))
    until((lab.folder / "out_data_000001.h5").exists, "the first data file")
    with h5py.File(lab.folder / "other.h5", "w") as file:
        file["entry/data/data"] = np.ones((2, 4, 256), "uint8")
    before = (lab.folder / "other.h5").read_bytes()
    (lab.folder / "out_data_000002.h5").symlink_to("other.h5")
    send_to(relay.ports[0], small_packets(range(2, 4)))
    delivered = relay.finish(1)["groups"]["file"]["delivered"]
    assert "out_data_000002.h5 exists" in relay.err
    assert (lab.folder / "other.h5").read_bytes() == before
    assert frames_of(lab.folder / "out.h5").tolist() == [
        small_frame(n).tolist() for n in range(delivered)
    ]


@pytest.mark.parametrize("link", ["out.npy", "out.npy.jsonl"])
def test_a_link_that_leads_nowhere_is_not_followed(lab, link):
    (lab.folder / link).symlink_to("elsewhere")
    start_saving(lab, counts(1, (4,)), "out.npy").finish(2)
    assert not (lab.folder / "elsewhere").exists()


def acquisition(index, kind, **more):
    asked = {"id": 1, "frames": 8, "file": "", "metadata": {"wavelength": 1.5}}
    return {"index": index, "relay": 0, "kind": kind, "acquisition": asked, **more}


COUNTS = {"complete": 4, "incomplete": 1, "missing": 3, "published": 5}
STAGES = [{"type": "scale_offset", "parameters": {"offset": 0.0, "scale": 1.0}}]
EVENTS = [
    acquisition(0, "start", lost_before=0),
    {"index": 4, "relay": 0, "kind": "change", "stages": STAGES, "lost_before": 2},
    acquisition(
        5,
        "end",
        lost_before=3,
        error="",
        frames={**COUNTS, "discarded": 0, "vetoed": 0, "merged": 0},
    ),
]


def record_with_events(lab, name):
    record(lab, name)
    text = "".join(json.dumps(event) + "\n" for event in EVENTS).encode()
    rewrite(lab.folder / name, stream__events=np.frombuffer(text, np.uint8))


def test_events_and_metadata_go_through_both_formats(lab):
    record_with_events(lab, "first.h5")
    metadata = {"sample": "lysozyme", "dose": [1, 2.5], "cooled": True, "batch": "7"}
    source = {"type": "recording", "path": "first.h5"}
    lab.relay(source=source, record={"metadata": metadata}, options=["--save=out.npy"]).finish()
    lines = lines_of(lab.folder / "out.npy.jsonl")
    assert lines[0]["stream"]["metadata"] == metadata
    assert [line.get("events") for line in lines] == [EVENTS[:1], None, None, None, EVENTS[1:2]]
    assert lines[-1]["events_at_end"] == EVENTS[2:]
    replay(lab, "out.npy", record={"metadata": metadata, "frames_per_file": 2})
    assert events_of(lab.folder / "replayed.h5") == EVENTS
    with h5py.File(lab.folder / "replayed.h5") as file:
        assert json.loads(file["entry"].attrs["metadata"]) == metadata


def test_metadata_that_json_cannot_hold_is_refused(lab):
    relay = lab.relay(SMALL, source=UDP, options=["--check", "--set=record.metadata.dose=.inf"])
    relay.finish(2)
    assert "no infinity or NaN" in relay.err


def test_an_acquisitions_metadata_is_laid_over_the_relays(lab):
    options = {"frames_per_file": 2, "nexus": "NXmx", "metadata": {"sample": "a", "dose": 1}}
    relay = lab.relay(SMALL, source=UDP, control=CONTROL, record=options)
    control = Control(relay)
    number = control.arm(file="scan.h5", frames=3, metadata={"sample": "b", "distance": "2cm"})
    send_to(relay.ports[0], small_packets(range(3)))
    assert control.wait(number)["frames"]["written"] == 3
    path = lab.folder / "data/scan.h5"
    assert [(event["index"], event["kind"]) for event in events_of(path)] == [
        (0, "start"),
        (3, "end"),
    ]
    with h5py.File(path) as file:
        entry = file["entry"]
        assert json.loads(entry.attrs["metadata"]) == {"sample": "b", "dose": 1, "distance": "2cm"}
        assert entry["sample/name"][()] == b"b"
        assert entry["instrument/detector/distance"][()] == 0.02
        assert np.array_equal(entry["data/data"], [small_frame(n) for n in range(3)])


@pytest.mark.parametrize(
    ("options", "stages", "message"),
    [
        ({"frames_per_file": 0}, [], "record.frames_per_file"),
        ({"frames_per_file": 2}, [{"type": "sparsify", "threshold": 1}], "needs dense frames"),
        ({"nexus": "NXtomo"}, [], "is NXmx"),
        ({"mask": "mask.npy"}, [], "add `nexus: NXmx`"),
        ({"nexus": "NXmx", "metadata": {"distance": "far"}}, [], "`distance` is"),
    ],
)
def test_bad_keys_are_refused(lab, options, stages, message):
    relay = lab.relay(SMALL, source=UDP, record=options, stages=stages, options=["--check"])
    relay.finish(2)
    assert message in relay.err


def assert_only_right_frames(master, expected):
    """Returns how many frames the master has. Every file beside it must open."""
    for path in master.parent.iterdir():
        h5py.File(path).close()
    with h5py.File(master) as file:
        data, ids = file["entry/data/data"], file["entry/frames/id"]
        assert ids[: len(data)].tolist() == list(range(len(data)))
        for index in range(len(data)):
            assert np.array_equal(data[index], expected[index % len(expected)]), index
        return len(data)


def looping(lab, frames, stages):
    np.save(lab.folder / "signal.npy", frames)
    return {
        "frame": {"shape": frames.shape[1:], "dtype": "uint16"},
        "layout": {"preset": "dqri"},
        "source": generator(3000),
        "test_pattern": {"signal": {"type": "file", "path": "signal.npy"}},
        "stages": stages,
        "record": {"frames_per_file": 7, "writers": 3, "nexus": "NXmx"},
    }


@pytest.mark.parametrize(("files", "stages"), [(0, []), (3, COMPRESS), (40, [])])
def test_after_a_kill_the_master_has_only_right_frames(lab, tmpfs, files, stages):
    frames = counts(5, (256, 512))
    relay = lab.relay(looping(lab, frames, stages), options=[f"--save={tmpfs}/out.h5"])
    until(lambda: len(list(tmpfs.iterdir())) > files, "the files")
    relay.kill(signal.SIGKILL)
    relay.popen.wait()
    found = assert_only_right_frames(tmpfs / "out.h5", frames)
    assert found >= 7 * (files - 16)
    assert replay(lab, tmpfs / "out.h5")[0]["frames"]["published"] == found


@pytest.mark.parametrize(("kib", "stages"), [(64, []), (9000, COMPRESS), (30_000, [])])
def test_a_full_disk_keeps_every_delivered_frame(lab, kib, stages):
    needs_rig(
        shutil.which("unshare") and subprocess.call(["unshare", "-m", "true"]) == 0,
        "a mount namespace needs root",
    )
    frames = counts(5, (256, 512))
    (lab.folder / "disk").mkdir()
    script = f'mount -t tmpfs -o size={kib}k none disk && "$@"; s=$?; cp -r disk kept; exit $s'
    lab.launcher = ["unshare", "-m", "sh", "-c", script, "sh"]
    # The small pool keeps each commit well below the disk's size.
    sizes = {"compute": {"device": "cpu", "batch": 2}, "output": {"pool": "24MiB"}}
    relay = lab.relay(looping(lab, frames, stages), sizes, options=["--save=disk/out.h5"])
    report = relay.finish(1)
    assert "No space left on device" in relay.err
    if kib == 64:
        assert not list((lab.folder / "kept").iterdir())
    else:
        found = assert_only_right_frames(lab.folder / "kept/out.h5", frames)
        assert found == report["groups"]["file"]["delivered"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("each", [None, 1, 3])
@pytest.mark.parametrize("stages", [[], COMPRESS], ids=["plain", "compressed"])
def test_the_files_are_right_after_every_single_write(lab, stages, each):
    needs_rig(shutil.which("gcc"), "it takes gcc")
    library = lab.folder / "stop.so"
    source = ROOT / "tests/system/stop_at_writes.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True, timeout=DEADLINE)
    frames = counts(8, (30, 50))
    start_saving(lab, frames, "first.h5").finish()
    start = (json.dumps(EVENTS[0]) + "\n").encode()
    rewrite(lab.folder / "first.h5", stream__events=np.frombuffer(start, np.uint8))
    rotation = {"omega_start": 0, "omega_increment": 1, "rotation_axis": [1, 0, 0]}
    options = {"nexus": "NXmx", "metadata": rotation, **({"frames_per_file": each} if each else {})}
    pipeline = lab.pipeline(
        source={"type": "recording", "path": "first.h5"},
        compute={"device": "cpu", "batch": 2},
        stages=stages,
        record=options,
    )
    master = lab.folder / "out/out.h5"
    master.parent.mkdir()
    relay = lab.start(
        "run", pipeline, f"--save={master}", env={**quick_start(), "LD_PRELOAD": str(library)}
    )
    lengths = [0]
    while os.WIFSTOPPED(status := os.waitpid(relay.popen.pid, os.WUNTRACED)[1]):
        if master.exists():
            lengths.append(assert_only_right_frames(master, frames))
            with h5py.File(master) as file:
                file["entry"].visititems(lambda _, item: dict(item.attrs) and None)
                assert len(file["entry/sample/transformations/omega_end"]) >= lengths[-1]
        os.kill(relay.popen.pid, signal.SIGCONT)
    assert status == 0, relay.err
    assert lengths == sorted(lengths) and lengths[-1] == 8 and len(lengths) > 50


def test_a_consumer_saves_compressed_frames(lab):
    frames = counts(6, (9, 200))
    relay = start_saving(lab, frames, "own.h5", stages=COMPRESS, output={**SERVED, "wait_for": 2})
    names = "copy.h5", "copy.npy"
    for consumer in [
        lab.recv(relay.address, f"--save={name}", f"--group={name}") for name in names
    ]:
        consumer.finish()
    assert np.array_equal(frames_of(lab.folder / "copy.h5"), frames)
    assert np.array_equal(np.load(lab.folder / "copy.npy"), frames)

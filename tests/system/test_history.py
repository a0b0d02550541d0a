"""`record.history`, and dumps from it."""

import json
import shutil
import subprocess
import time

import h5py
import numpy as np
import pytest
from control_client import CONTROL, Control
from harness import (
    DEADLINE,
    ROOT,
    SMALL,
    UDP,
    frames_in,
    generator,
    needs_rig,
    send_to,
    small_frame,
    small_packet,
    small_packets,
    until,
)
from recordings import assert_same_bits, contents, replay
from sigmf_files import read


class Shift:
    """A relay with a history. It also saves the whole stream, which shows what has arrived."""

    def __init__(self, lab, history="10min", **sections):
        self.folder = lab.folder
        self.relay = lab.relay(
            SMALL,
            source=UDP,
            control=CONTROL,
            record={"history": history},
            options=["--save=all.npy"],
            **sections,
        )
        self.control = Control(self.relay)
        self.sent = 0

    def send(self, ids, more=()):
        send_to(self.relay.ports[0], [*more, *small_packets(ids)])
        self.sent += len(ids) + bool(more)
        until(lambda: frames_in(self.folder / "all.npy") == self.sent, "the frames")

    def dump(self, name, **keys):
        """Returns the status once it is over."""
        return self.control.wait(self.control.dump(file=name, **keys), "dumps")

    def ids_in(self, name):
        return contents(self.folder / "data" / name)["frames/id"].tolist()


def counts(status):
    return [status["frames"][key] for key in ("written", "incomplete", "missing", "dropped")]


def test_dumps_overlap_and_have_their_own_spans_in_any_format(lab, compute):
    shift = Shift(lab, compute=compute, assemble={"incomplete": "deliver"})
    shift.send([0, 1, 4])
    time.sleep(0.3)
    late = shift.control.dump(file="late.h5", before="100ms", after="10min")
    long = shift.control.dump(file="long.h5", before="5min", after="10min", metadata={"shot": 7})
    assert counts(shift.dump("past.sigmf", before="5min")) == [3, 0, 2, 0]
    assert read(lab.folder / "data/past.sigmf")[1] == b"".join(map(small_frame, [0, 1, 4]))
    shift.send([8], more=[small_packet(6, packet) for packet in (0, 1, 3)])
    assert counts(shift.dump("past.npy", before="5min")) == [5, 1, 4, 0]
    assert np.array_equal(*(np.load(lab.folder / name) for name in ("all.npy", "data/past.npy")))
    states = [shift.control.status(number, "dumps")["state"] for number in (late, long)]
    assert states == ["running"] * 2

    # The end of the stream ends the dumps, with what they have.
    shift.relay.stop()
    assert shift.ids_in("late.h5") == [6, 8]
    dumped = contents(lab.folder / "data/long.h5")
    assert_same_bits(
        dumped, {k: v for k, v in replay(lab, "all.npy")[1].items() if "events" not in k}
    )
    metadata = dumped["description"]["metadata"]
    assert metadata["shot"] == 7 and metadata["dump"]["before"] == 300
    assert dumped["frames/time"][2] < metadata["dump"]["trigger"] < dumped["frames/time"][3]


def test_a_dump_of_a_quiet_stream_ends_and_old_frames_are_forgotten(lab):
    shift = Shift(lab, "200ms")
    shift.send([0, 1])
    time.sleep(0.3)
    status = shift.dump("x.h5", before="5s", after="50ms")
    assert status["state"] == "done" and shift.ids_in("x.h5") == []
    assert status["warning"].endswith("0.2 s of the 5 s before the trigger; raise record.history")


def test_a_file_tells_the_values_that_its_frames_had(lab):
    shift = Shift(
        lab, stages=[{"type": "scale_offset", "scale": 2}, {"type": "convert", "dtype": "float32"}]
    )
    shift.send([0, 1])
    shift.control.change(0, scale=3)
    shift.send([2])
    shift.dump("both.sigmf", before="5min")
    meta, data = read(lab.folder / "data/both.sigmf")
    expected = [
        (scale * small_frame(n).astype("<f4")).clip(max=255) for n, scale in enumerate([2, 2, 3])
    ]
    assert data == np.array(expected).tobytes()
    assert meta["global"]["headrace:stages"][0]["parameters"]["scale"] == 2
    (change,) = meta["annotations"]
    assert change["core:sample_start"] == 8
    assert change["headrace:event"]["stages"][0]["parameters"]["scale"] == 3
    shift.dump("later.h5", after="1ms")
    with h5py.File(lab.folder / "data/later.h5") as file:
        assert json.loads(file["entry"].attrs["stages"])[0]["parameters"]["scale"] == 3


def test_a_dump_within_an_acquisition_begins_with_its_start(lab):
    def events_in(name):
        marks = read(lab.folder / "data" / name)[0]["annotations"]
        return [(mark["core:sample_start"], mark["headrace:event"]) for mark in marks]

    shift = Shift(lab)
    number = shift.control.arm(frames=3, timeout="5min", metadata={"sample": "a"})
    shift.send([0])
    time.sleep(0.1)
    shift.control.dump(file="within.sigmf", after="10min")
    shift.send([1, 2])
    shift.control.wait(number)
    time.sleep(0.1)
    shift.control.dump(file="after.sigmf", after="10min")
    shift.send([3])
    shift.relay.stop()
    (first, start), (last, end) = events_in("within.sigmf")
    assert (first, start["kind"], last, end["kind"]) == (0, "start", 8, "end")
    assert start["acquisition"]["metadata"] == {"sample": "a"}
    assert events_in("after.sigmf") == []
    replayed = lab.relay(source={"type": "recording", "path": "data/within.sigmf"}).finish()
    assert (replayed["frames"]["published"], replayed["frames"]["missing"]) == (3, 0)


@pytest.mark.parametrize("stage", [{"type": "sparsify", "threshold": 200}, {"type": "compress"}])
def test_frames_that_vary_in_size_are_kept(lab, compute, stage):
    shift = Shift(lab, compute=compute, stages=[stage])
    shift.send(range(20))
    assert counts(shift.dump("x.npy", before="5min")) == [20, 0, 0, 0]
    frames = np.array([small_frame(n) for n in range(20)])
    assert np.array_equal(np.load(lab.folder / "data/x.npy"), np.load(lab.folder / "all.npy"))
    assert np.array_equal(np.load(lab.folder / "data/x.npy")[frames > 200], frames[frames > 200])


def test_a_full_history_keeps_the_latest_frames_and_says_so(lab, compute):
    relay = lab.relay(
        frame={"shape": [128, 128], "dtype": "uint16"},
        layout={"preset": "dqri"},
        source=generator(10**9, rate="200Mbit"),
        compute=compute,
        control=CONTROL,
        record={"history": {"span": "10min", "memory": "2MiB"}},
    )
    control = Control(relay)
    assert "2 MiB at most" in relay.line("history keeps")
    assert "raise record.history.memory" in relay.line("warning: the history holds only")
    status = control.wait(control.dump(file="x.h5", before="1min", after="300ms"), "dumps")
    assert "raise record.history.memory" in status["warning"]
    ids = contents(lab.folder / "data/x.h5")["frames/id"]
    assert ids[0] > 0 and len(ids) == status["frames"]["written"] >= 32
    # This source waits, so nothing is dropped however slow the disk is.
    assert np.all(np.diff(ids) == 1)
    assert relay.stop()["frames"]["missing"] == 0


def test_a_stuck_dump_keeps_its_frames_and_costs_the_stream_none(lab):
    needs_rig(shutil.which("gcc"), "it takes gcc")
    library = lab.folder / "stuck.so"
    source = ROOT / "tests/system/stuck_dump.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True, timeout=DEADLINE)
    shift = Shift(lab, {"span": "10min", "memory": "1MiB"}, env={"LD_PRELOAD": str(library)})
    shift.send(range(50))
    (lab.folder / "stuck").touch()
    number = shift.control.dump(file="x.npy", before="5min", after="10min")
    for first in range(50, 1250, 100):
        shift.send(range(first, first + 100))
    assert "faster disk" in shift.relay.line("warning: the history drops")
    (lab.folder / "stuck").unlink()

    def accounted():
        written, _, _, dropped = counts(shift.control.status(number, "dumps"))
        return written + dropped

    until(lambda: accounted() == 1250, "the dump to catch up")
    shift.send([1250])
    until(lambda: accounted() == 1251, "the last frame")
    written, _, missing, dropped = counts(shift.control.status(number, "dumps"))
    assert shift.relay.stop()["groups"]["file"]["delivered"] == 1251
    report, found, _ = replay(lab, "data/x.npy")
    ids = found["frames/id"].tolist()
    assert ids[:100] == list(range(100)) and ids[-1] == 1250 and len(ids) == written
    assert missing == 0 and report["frames"]["missing"] == dropped > 0
    assert np.array_equal(found["data/data"], [small_frame(n) for n in ids])


def test_a_failed_or_refused_dump_harms_nothing_else(lab):
    shift = Shift(lab)
    shift.send([0])
    control = shift.control
    control.expect(400, "POST", "/dumps", {"file": "x.txt", "before": "1s"})
    control.get("/dumps/1", 404)
    for number in range(8):
        control.dump(file=f"{number}.npy", after="10min")
    refused = control.expect(409, "POST", "/dumps", {"file": "8.npy", "before": "1s"})
    assert "8 dumps" in refused["error"] and not (lab.folder / "data/8.npy").exists()
    (lab.folder / "data/0.npy").unlink()
    shift.send([1])
    assert "deleted" in control.wait(1, "dumps")["error"]
    assert counts(shift.dump("8.npy", before="5min")) == [2, 0, 0, 0]
    shift.relay.stop()


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        ("2h", "from 1ms to 1h"),
        ({"span": "1s", "memory": "900000GiB"}, "may use only"),
        ({"span": "1s", "memory": "1MiB"}, "too little for 4 frames"),
    ],
)
def test_a_history_that_cannot_be_had_is_refused(lab, history, cause):
    frames = {"frame": {"shape": [1024, 1024], "dtype": "uint8"}, "layout": {"preset": "dqri"}}
    relay = lab.relay(frames, source=UDP, control=CONTROL, record={"history": history})
    relay.finish(2)
    assert cause in relay.err

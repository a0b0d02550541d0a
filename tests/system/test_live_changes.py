"""New values for the stages of a running relay, against NumPy."""

import fcntl
import hashlib
import json
import signal
import struct
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import reference
from control_client import CONTROL, Control
from harness import BIN, UDP, frames_in, send_to, until
from reference import LAYOUT, PAYLOAD, assert_same

SHAPE = (6, 40)
TO_FLOAT = {"type": "convert", "dtype": "float32"}


class Shift:
    """A relay that gets frames over UDP, and saves what its stages make of them."""

    def __init__(self, lab, *stages, compute=None, dtype="uint16"):
        self.data = lab.folder / "data"
        self.data.mkdir(exist_ok=True)
        self.file = lab.folder / "out.npy"
        self.sent = self.kept = 0
        self.relay = lab.relay(
            {"compute": compute} if compute else {},
            source=UDP,
            frame={"shape": SHAPE, "dtype": dtype},
            layout=LAYOUT,
            stages=stages,
            control=CONTROL,
            options=["--save", self.file],
        )
        self.control = Control(self.relay)

    def send(self, frames):
        packets = []
        for number, frame in enumerate(frames, self.sent):
            data = frame.tobytes()
            for packet, at in enumerate(range(0, len(data), PAYLOAD)):
                packets.append(struct.pack(">HHx", number, packet) + data[at : at + PAYLOAD])
        self.sent += len(frames)
        send_to(self.relay.ports[0], packets)

    def check(self, frames, expected):
        self.send(frames)
        first, self.kept = self.kept, self.kept + len(expected)
        until(lambda: frames_in(self.file) >= self.kept, "the frames")
        assert_same(np.load(self.file)[first:], expected)

    def refusal(self, index, status=400, **keys):
        before = self.control.get("/stages")
        error = self.control.change(index, status, **keys)["error"]
        assert self.control.get("/stages") == before
        return error


@pytest.fixture
def random():
    return np.random.default_rng(21)


@pytest.fixture
def raw(random):
    return random.integers(0, 0xFFFF, (4, *SHAPE), "uint16")


def test_calibration_files_change(lab, compute, random, raw):
    first, second = random.uniform(100, 3000, (2, 3, *SHAPE))
    gain, no_mask = np.broadcast_to([[[40]], [[-1.5]], [[-0.1]]], first.shape), np.zeros(SHAPE)
    mask = random.random(SHAPE) < 0.2
    np.save(lab.folder / "first.npy", first)
    stage = {"type": "jungfrau", "pedestal": "first.npy", "gain": [40, -1.5, -0.1]}
    shift = Shift(lab, stage, {"type": "scale_offset", "scale": 2}, compute=compute)
    shift.check(raw, 2 * reference.jungfrau(raw, first, gain, no_mask))

    with h5py.File(shift.data / "second.h5", "w") as file:
        file["gains"], file["pixel_mask"] = second, mask.astype("uint8")
    shift.control.change(0, pedestal="second.h5", mask="second.h5")
    shift.check(raw, 2 * reference.jungfrau(raw, second, gain, mask))
    digest = hashlib.sha256((shift.data / "second.h5").read_bytes()).hexdigest()
    assert json.dumps(shift.control.get("/stages")).count(digest) == 2

    # The two stages share one pass, so this must keep the other's new values.
    shift.control.change(1, scale=4)
    shift.check(raw, 4 * reference.jungfrau(raw, second, gain, mask))
    shift.control.change(0, mask=None)
    shift.check(raw, 4 * reference.jungfrau(raw, second, gain, no_mask))


def test_thresholds_change(lab, compute):
    frames = np.zeros((4, *SHAPE), "uint16")
    frames[:, 0, :4] = [[5, 0, 0, 0], [9, 2, 0, 0], [9, 9, 4, 0], [20, 20, 20, 7]]
    stages = {"type": "veto", "threshold": 1}, {"type": "sparsify", "threshold": 1}
    shift = Shift(lab, *stages, compute=compute)
    shift.check(frames, frames)
    shift.control.change(0, threshold=8, min_pixels=2)
    shift.check(frames, frames[2:])
    shift.control.change(1, threshold=8)
    shift.check(frames, np.where(frames > 8, frames, 0)[2:])
    assert shift.relay.stop()["frames"]["vetoed"] == 4


def test_a_scale_changes_although_the_back_end_could_apply_it(lab, compute, raw):
    shift = Shift(lab, {"type": "scale_offset", "scale": 0.5}, compute=compute)
    shift.check(raw, reference.scale_offset(raw, 0.5, 0))
    shift.control.change(0, offset=7)
    shift.check(raw, reference.scale_offset(raw, 0.5, 7))


def test_a_mask_may_come_later(lab, compute, raw):
    stages = {"type": "flat_field", "flat": 4}, {"type": "convert", "dtype": "int16"}
    shift = Shift(lab, *stages, compute=compute)
    expected = np.rint(raw / 4).astype("int16")
    shift.check(raw, expected)
    np.save(shift.data / "mask.npy", np.eye(*SHAPE))
    shift.control.change(0, mask="mask.npy")
    shift.check(raw, np.where(np.eye(*SHAPE) != 0, np.int16(-32768), expected))


def test_a_stage_changes_behind_a_plugin_which_cannot(lab, random):
    frames = random.integers(0, 255, (4, *SHAPE), "uint8")
    path = str(BIN.parent / "lib/libslow_sum.so")
    plugin = {"type": "plugin", "path": path, "options": {"frames": 2}}
    shift = Shift(lab, plugin, TO_FLOAT, {"type": "scale_offset"}, dtype="uint8")
    sums = np.add.reduceat(frames, [0, 2], dtype="float32")
    shift.check(frames, sums)
    for keys in {"path": path}, {"options": {"frames": 1}}:
        assert "cannot be changed" in shift.refusal(0, **keys)
    assert "'type' is not among" in shift.refusal(2, type="plugin")
    shift.control.change(2, scale=3)
    shift.check(frames, 3 * sums)


def test_a_bad_change_changes_nothing(lab, raw):
    np.save(lab.folder / "flat.npy", np.full(SHAPE, 2.0))
    shift = Shift(lab, {"type": "flat_field", "dark": 1, "flat": "flat.npy"}, TO_FLOAT)
    outside = lab.folder / "outside.h5"
    with h5py.File(outside, "w") as file:
        file["dark"] = np.zeros(SHAPE)
    with h5py.File(shift.data / "linked.h5", "w") as file:
        file["dark"] = h5py.ExternalLink(outside, "/dark")
    with h5py.File(shift.data / "virtual.h5", "w") as file:
        layout = h5py.VirtualLayout(SHAPE, "float64")
        layout[:] = h5py.VirtualSource(outside, "dark", SHAPE)
        file.create_virtual_dataset("dark", layout)
    with h5py.File(shift.data / "external.h5", "w") as file:
        file.create_dataset("dark", SHAPE, "uint8", external=[(outside, 0, 240)])
    (shift.data / "symbolic.h5").symlink_to(outside)
    np.save(shift.data / "small.npy", np.zeros((2, 2)))
    np.save(shift.data / "all.npy", np.ones(SHAPE))

    for keys, cause in [
        ({"dark": 5, "flat": 0}, "no pixel would be valid"),
        ({"mask": "all.npy"}, "no pixel would be valid"),
        ({"dark": "small.npy"}, "the frames here need [6, 40]"),
        ({"dark": "absent.npy"}, "absent.npy"),
        ({"dark": None, "flat": None}, "dark"),
        ({"dork": 1}, "dark, flat, mask"),
        ({}, "dark, flat, mask"),
        ({"dark": str(outside)}, "folder"),
        ({"dark": "../outside.h5"}, "folder"),
        ({"dark": {"path": "../outside.h5"}}, "folder"),
        ({"dark": ["../outside.h5:/dark"]}, "folder"),
        ({"dark": "symbolic.h5"}, "folder"),
        *(({"dark": f"{name}.h5"}, "plain file") for name in ("linked", "virtual", "external")),
    ]:
        assert cause in shift.refusal(0, **keys), keys
    assert "levels" in shift.refusal(1, dtype="int8")
    assert "the pipeline has 2" in shift.refusal(2, 404, dark=1)
    np.save(lab.folder / "flat.npy", np.full(SHAPE, 8.0))
    assert "`flat` has been modified" in shift.refusal(0, dark=3)
    shift.check(raw, (raw.astype("float32") - 1) / 2)


def test_a_file_tells_the_values_of_each_frame_of_a_flowing_stream(lab, compute):
    np.save(lab.folder / "ones.npy", np.ones((1, 64, 64), "uint16"))
    relay = lab.relay(
        source={"type": "generator", "rate": "100Mbit"},
        frame={"shape": [64, 64], "dtype": "uint16"},
        layout={"preset": "dqri"},
        test_pattern={"signal": {"type": "file", "path": "ones.npy"}},
        stages=[TO_FLOAT, {"type": "scale_offset", "scale": 0}],
        compute=compute,
        control=CONTROL,
    )
    control = Control(relay)
    number = control.arm(file="all.h5", timeout="1h")
    for scale in range(1, 30):
        before = control.status(number)["frames"]["published"]
        until(lambda n=before: control.status(number)["frames"]["published"] > n, "a frame")
        control.change(1, scale=scale)
    counts = control.end(number)["frames"]
    assert (counts["missing"], counts["incomplete"], counts["dropped"]) == (0, 0, 0)

    with h5py.File(lab.folder / "data/all.h5") as file:
        frames, ids = file["entry/data/data"][:], file["entry/frames/id"][:]
        lines = file["entry/stream/events"][:].tobytes().splitlines()
    changes = [event for event in map(json.loads, lines) if event["kind"] == "change"]
    expected = np.zeros_like(frames)
    for event in changes:
        expected[event["index"] :] = event["stages"][1]["parameters"]["scale"]
    assert len(changes) == 29
    assert len(np.unique(frames)) > 10
    assert_same(frames, expected)
    assert set(np.diff(ids)) == {1}


def test_a_file_that_is_rewritten_while_it_is_read_is_refused(lab):
    shift = Shift(lab, {"type": "flat_field", "dark": 1})
    for name in "dark.npy", "flat.npy":
        np.save(shift.data / name, np.ones(SHAPE))
    with ThreadPoolExecutor() as pool, (shift.data / "flat.npy").open("r+b") as flat:
        # The lease holds the relay up at `flat`, after it has read the values of `dark`.
        try:
            fcntl.fcntl(flat, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(flat, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError:
            pytest.skip("this file system has no leases")
        refusal = pool.submit(shift.refusal, 0, dark="dark.npy", flat="flat.npy")
        until(lambda: fcntl.fcntl(flat, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the relay's read")
        np.save(shift.data / "dark.npy", np.zeros(SHAPE, "float32"))
    assert "dark: the file changed while it was read" in refusal.result()

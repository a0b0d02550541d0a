"""The ophyd-async device of examples/, in Bluesky's own RunEngine."""

import runpy
import socket
from urllib.parse import urlsplit

import event_model
import h5py
import headrace
import numpy as np
import pytest
from bluesky import RunEngine
from bluesky.plan_stubs import mv
from bluesky.plans import count, scan
from bluesky.utils import FailedStatus
from control_client import CONTROL, Control
from harness import ROOT, SMALL, UDP, free_address, send_to, small_frame, small_packets
from ophyd_async.core import init_devices
from ophyd_async.sim import SimMotor

SCRIPT = ROOT / "examples/bluesky_scan.py"
RelayDetector = runpy.run_path(str(SCRIPT))["RelayDetector"]


class Beamline:
    """Its detector numbers each exposure's frames from 0, and sends `self.most` at most."""

    def __init__(self, lab):
        relay = lab.relay(SMALL, source=UDP, control=CONTROL)
        self.port, self.most, self.documents = relay.ports[0], 100, []
        self.engine = RunEngine()
        self.engine.subscribe(lambda kind, document: self.documents.append((kind, document)))
        control = headrace.control(Control(relay).address)
        with init_devices():
            motor = SimMotor()
            camera = RelayDetector(control, lab.folder / "data", (4, 256), "uint8", self.expose)
        self.motor, self.camera = motor, camera

    async def expose(self, frames):
        send_to(self.port, small_packets(range(min(frames, self.most))))

    def all(self, kind):
        return [document for one, document in self.documents if one == kind]


def test_each_point_of_a_scan_has_its_own_file(lab):
    line = Beamline(lab)
    line.engine(mv(line.camera.frames, 2))
    line.engine(scan([line.camera], line.motor, 0, 4, 5))
    for kind, document in line.documents:
        event_model.schema_validators[event_model.DocumentNames(kind)].validate(document)
    assert line.all("stop")[0]["exit_status"] == "success"
    points = [(one["data"]["motor"], one["data"]["camera-written"]) for one in line.all("event")]
    assert points == [(position, 2) for position in range(5)]
    assert [one["seq_nums"]["start"] for one in line.all("stream_datum")] == [1, 2, 3, 4, 5]
    assert len({one["uri"] for one in line.all("stream_resource")}) == 5
    key = line.all("descriptor")[0]["data_keys"]["camera"]
    for resource in line.all("stream_resource"):
        with h5py.File(urlsplit(resource["uri"]).path) as file:
            frames = file[resource["parameters"]["dataset"]][:]
        assert (list(frames.shape), frames.dtype.str) == (key["shape"], key["dtype_numpy"])
        assert np.array_equal(frames, [small_frame(0), small_frame(1)])


@pytest.mark.parametrize(("most", "cause"), [(0, "still armed"), (1, "1 frames of 2")])
def test_a_point_that_lacks_frames_fails_and_the_next_scan_works(lab, most, cause):
    line = Beamline(lab)
    line.engine(mv(line.camera.frames, 2, line.camera.timeout, 60 if most else 0.1))
    line.most = most
    with pytest.raises(FailedStatus) as failure:
        line.engine(count([line.camera]))
    assert cause in str(failure.value.__cause__)
    line.most = 2
    line.engine(mv(line.camera.timeout, 60))
    line.engine(count([line.camera]))
    assert [one["exit_status"] for one in line.all("stop")] == ["fail", "success"]


def test_the_example_runs_as_it_stands(lab):
    text = (ROOT / "examples/beamline.yaml").read_text()
    text = text.replace("127.0.0.1:4096", free_address(socket.SOCK_DGRAM))
    (lab.folder / "beamline.yaml").write_text(text.replace("127.0.0.1:9465", "127.0.0.1:0"))
    script = lab.python(SCRIPT, "beamline.yaml")
    script.finish()
    files = [line for line in script.out.splitlines() if line.startswith("file://")]
    assert len(files) == 3
    for uri in files:
        with h5py.File(urlsplit(uri).path) as file:
            frames = file["entry/data/data"]
            assert (frames.shape, frames.dtype) == ((3, 256, 256), np.uint16)

"""The daqiri source, against a stand-in for the raw engines that dies if a queue is left unread."""

import json
import os
import shutil
import signal
import time

import numpy as np
import pytest
from control_client import CONTROL, Control
from harness import BIN, SERVED, SMALL, frames_in, until
from namespaces import Network, ip

LIB = BIN.parent / "lib"
STAND_IN = LIB / "libdaqiri_stand_in.so"
# Its stock of 2,048 bursts lasts for so many frames if one of its two queues is never read.
STOCK = 2048

pytestmark = pytest.mark.skipif(not STAND_IN.exists(), reason="the stand-in was not built")


@pytest.fixture
def start(lab):
    """Starts a copy of the command, which finds the stand-in in the module's place."""
    for folder in "bin", "lib":
        (lab.folder / folder).mkdir()
    for library in LIB.iterdir():
        if library.name != "libheadrace_daqiri.so":
            (lab.folder / "lib" / library.name).symlink_to(library)
    (lab.folder / "lib/libheadrace_daqiri.so").symlink_to(STAND_IN)
    program = shutil.copy(BIN / "headrace", lab.folder / "bin")

    def run(*words, file="dpdk 1 65536", source=None, **sections):
        (lab.folder / "daqiri.yaml").write_text(file)
        source = {"type": "daqiri", "config": "daqiri.yaml", "queues": [0], **(source or {})}
        pipeline = lab.pipeline(SMALL, source=source, **sections)
        # The launcher puts the copy in place of the command.
        lab.launcher = ["sh", "-c", 'shift; exec "$0" "$@"', program]
        process = lab.start(*words, pipeline, report=words[0] == "run")
        lab.launcher = []
        return process

    return run


@pytest.mark.parametrize("file", ["dpdk 1 65536", "ibverbs 2 65536"])
def test_a_queue_that_is_not_chosen_is_drained_and_no_frame_is_lost(lab, start, file):
    relay = start("run", "--save=out.npy", file=file, output={"when_full": "wait"})
    relay.line("ready")
    saved = lab.folder / "out.npy"
    until(lambda: frames_in(saved) > 1.5 * STOCK or relay.popen.poll() is not None, "the frames")
    report = relay.stop()
    frames = np.load(saved)
    assert report["frames"]["complete"] == len(frames) and report["frames"]["missing"] == 0
    assert np.all(frames == np.arange(len(frames)).astype(np.uint8)[:, None, None])
    assert "stand-in: statistics\nstand-in: stopped" in relay.err


def test_acquisitions_cut_whole_frames_out_of_the_stream(lab, start):
    control = Control(start("run", control=CONTROL, output={"when_full": "wait"}))
    for point in range(5):
        status = control.wait(control.arm(file=f"{point}.npy", frames=20, timeout="50s"))
        assert (status["state"], status["frames"]["written"]) == ("done", 20)
        lines = (lab.folder / f"data/{point}.npy.jsonl").read_text().splitlines()
        ids = np.array([json.loads(line)["id"] for line in lines])
        assert np.all(np.diff(ids) == 1)
        frames = np.load(lab.folder / f"data/{point}.npy")
        assert np.all(frames == ids.astype(np.uint8)[:, None, None])


def test_the_queues_are_drained_while_the_relay_waits_for_a_consumer_to_finish(lab, start):
    relay = start("run", output={**SERVED, "close_timeout": "4s"})
    lab.recv(relay.address, "--delay=1h", "--capacity=64")
    relay.line("ready")
    until(lambda: "no_credit" in relay.err, "the consumer to fall behind")
    assert relay.stop()["groups"]["default"]["unconfirmed"] > 0
    assert "waiting for consumers to finish" in relay.err and "stand-in: stopped" in relay.err


@pytest.mark.parametrize("file", ["dpdk 1 12288", "ibverbs 2 4000"])
def test_a_stalled_output_is_blamed_for_the_packets_that_it_costs(lab, start, file):
    output = {**SERVED, "when_full": "wait", "pool": "1MiB", "close_timeout": "100ms"}
    relay = start("run", file=file, output=output)
    lab.recv(relay.address, "--delay=1h")
    until(lambda: "no_buffer" in relay.err or relay.popen.poll() is not None, "the overload")
    assert "group default is too slow" in relay.err
    assert relay.stop()["packets"]["no_buffer"] > 0


def test_the_relay_keeps_off_the_cores_on_which_daqiri_polls(start):
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("the stand-in polls on core 0, and another is needed")
    relay = start("run", "--duration=100ms")
    assert not relay.finish()["cores"].startswith("0")
    relay = start("run", "--duration=100ms", placement={"cores": "0-1"})
    assert relay.finish()["cores"] == "0-1" and "polls on cores 0 without pause" in relay.err


@pytest.mark.parametrize(("file", "needed"), [("dpdk 1 65536", True), ("ibverbs 1 65536", False)])
def test_the_doctor_looks_for_huge_pages(start, file, needed):
    doctor = start("doctor", "--json", "--pipeline", file=file)
    doctor.popen.wait(60)
    findings = {finding["id"] for finding in json.loads(doctor.out)["findings"]}
    assert ("pipeline-huge-pages" in findings) == needed


TAI = round(time.clock_gettime(time.CLOCK_TAI) - time.time()) or 37


@pytest.mark.parametrize(
    ("ahead", "clock"), [(TAI, "nic"), (-(10**9), "system"), (-(10**9), "nic")], ids=str
)
def test_a_frame_s_time_is_daqiri_s_stamp_however_late_it_is_read(lab, start, ahead, clock):
    h5py = pytest.importorskip("h5py")
    file = f"ibverbs 1 65536 {ahead}"
    relay = start("run", "--save=out.h5", file=file, source={"timestamps": clock})
    began = int(relay.line("stand-in: began").split()[-1])
    relay.line("ready")
    time.sleep(0.2)
    relay.freeze()
    stopped = time.time_ns()
    time.sleep(0.3)
    relay.kill(signal.SIGCONT)
    relay.stop()
    with h5py.File(lab.folder / "out.h5") as saved:
        arrived = began + saved["entry/frames/id"][:].astype(np.int64) * 10**6
        late = saved["entry/frames/time"][:].astype(np.int64) - arrived
    waited = late[(arrived > stopped) & (arrived < stopped + 10**8)]
    # A clock that runs free is placed by the promptest read, which is within a burst's spacing.
    assert len(waited) == 100 and waited.min() >= 0
    assert waited.max() <= (0 if ahead == TAI else 2 * 10**6)
    assert ("the NIC's clock" in relay.err) == (clock == "nic" and ahead != TAI)


def test_the_nic_s_clock_needs_daqiri_s_stamps(start):
    relay = start("run", source={"timestamps": "nic"})
    relay.finish(2)
    assert "hardware_timestamps: true" in relay.err


def test_groups_are_joined_through_the_kernel_s_interface(lab, start):
    with Network() as network:
        lab.namespace = network.add("host")
        relay = start("run", file="ibverbs 1 65536 0 lo", source={"group": "239.10.0.1+29"})
        relay.line("ready")
        assert ip(f"-n {lab.namespace} maddress show dev lo").count(b" 239.10.0.") == 30
        relay.stop()
        relay = start("run", "--duration=10ms", source={"group": "239.10.0.1"})
        relay.finish()
        assert "source.group is not joined on 0000:ff:00.0" in relay.err

"""The command that hosts Python stages, and the ways in which a host can end."""

import json
import signal
import socket
import threading
import urllib.request

import headrace
import numpy as np
import pytest
from ends import subscribe
from harness import (
    DEADLINE,
    DQRI,
    SERVED,
    UDP,
    assert_balanced,
    free_address,
    generator,
    send_to,
    small_packets,
    until,
)
from numpy.testing import assert_array_equal
from staged import frames_of, pipeline, python

RECEIVED = "headrace_packets_received_total"
MODULE = """
import sys, time

def double(frames, info, gain=2):
    return frames * gain

def faulty(frames, info):
    if not info.trial:
        raise ValueError("no calibration")

def fails_later(frames, info):
    assert not (info.ids > 20).any()

def forks(frames, info):
    import multiprocessing
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True)
    child.start()
    child.terminate()
    child.join()

def slow(frames, info):
    time.sleep(0.05 * len(frames))

class Flushing:
    def __call__(self, frames, info):
        pass

    def flush(self, info):
        print("flushed")
"""


def command(lab, *arguments):
    (lab.folder / "mine.py").write_text(MODULE)
    return lab.python("-m", "headrace", *arguments)


def write(lab, *stages, **sections):
    return lab.pipeline(pipeline(lab.folder, *stages, **sections))


def test_the_command_has_the_flags_and_the_ledger_of_the_binary(lab):
    file = write(lab, python("mine:double"))
    (lab.folder / "out.npy").write_text("old")
    flags = ["--save", "out.npy", "--force", "--report=r.json", "--timestamps", "--duration=1min"]
    hosted = command(lab, "--verbose", "run", file, "--set", "stages.0.options.gain=3", *flags)
    hosted.finish()
    assert_array_equal(np.load(lab.folder / "out.npy"), frames_of(range(10)) * 3)
    assert_balanced(json.loads((lab.folder / "r.json").read_text()))
    assert "Z debug: stage     python" in hosted.err
    bare = command(lab, "run", file, "--set=stages=null")
    bare.finish()
    assert hosted.out.splitlines()[:2] == bare.out.splitlines()[:2] != []


def test_check_shows_the_type_that_the_trial_found(lab):
    check = command(lab, "run", write(lab, python("mine:double", options={"gain": 0.5})), "--check")
    check.finish()
    assert 'python {"call":"mine:double"} -> [4, 256] float64' in check.out


@pytest.mark.parametrize(
    ("call", "flags", "status", "messages"),
    [
        ("mine:faulty", [], 1, ["Traceback", 'mine.py", line 9, in faulty', "no calibration"]),
        ("broken:f", [], 1, ["Traceback", 'broken.py", line 1', "No module named 'absent'"]),
        ("mine:absent", [], 2, ["mine.py has no absent"]),
        ("mine:double", ["--duration=0s"], 2, ["--duration"]),
        ("mine:double", ["--colour"], 2, ["--colour"]),
    ],
)
def test_the_command_fails_with_the_status_of_the_binary(lab, call, flags, status, messages):
    (lab.folder / "broken.py").write_text("import absent")
    failed = command(lab, "run", write(lab, python(call)), *flags)
    failed.finish(status)
    assert all(message in failed.err for message in messages), failed.err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_in_order(lab, number):
    file = write(lab, python("mine:Flushing"), source=UDP, output=SERVED)
    relay = command(lab, "run", file)
    with subscribe(relay.address) as stream:
        send_to(relay.ports[0], small_packets(range(3)))
        assert next(stream).ids[0] == 0
        relay.kill(number)
        assert all(batch.ids[-1] < 3 for batch in stream)
    relay.finish()
    assert "flushed" in relay.out and "Traceback" not in relay.err


def test_a_pipeline_without_python_goes_to_the_binary(lab):
    relay = command(lab, "run", write(lab, source=UDP))
    assert relay.ports
    with open(f"/proc/{relay.popen.pid}/comm") as name:
        assert name.read() == "headrace\n"
    relay.stop()


def test_the_binary_refuses_to_run_it_but_sends_and_examines(lab):

    source = {"type": "udp", "listen": free_address(socket.SOCK_DGRAM)}
    stages = {"type": "convert", "dtype": "int16"}, python("mine:double"), {"type": "crop"}
    file = write(lab, *stages, source=source)
    refused = lab.start("run", file)
    refused.finish(2)
    assert "python -m headrace run" in refused.err
    lab.start("send", file, "--frames=2").finish()
    doctor = lab.start("doctor", "--pipeline", file, "--json", "--memory=host", report=False)
    doctor.popen.wait(DEADLINE)
    assert "pipeline-memory" in [one["id"] for one in json.loads(doctor.out)["findings"]]
    assert "stages.1: the stages from here on are left out" in doctor.err


def test_consumers_hear_of_an_exception(lab):
    relay = command(lab, "run", write(lab, python("mine:faulty"), output=SERVED))
    with pytest.raises(headrace.Error, match="no calibration"), subscribe(relay.address) as stream:
        list(stream)
    relay.finish(1)


def test_a_stuck_stage_does_not_block_reception(lab):
    """The stage holds its first batch until the relay has counted all later packets."""

    entered, resume = threading.Event(), threading.Event()

    def stuck(frames, info):
        entered.set()
        assert resume.wait(DEADLINE)

    def received():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{page}/metrics", timeout=DEADLINE) as answer:
            lines = answer.read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(RECEIVED))

    address, page = free_address(socket.SOCK_DGRAM), free_address()
    described = pipeline(lab.folder, python(stuck, fields=[]), output={"metrics": page})
    with headrace.start({**described, "source": {"type": "udp", "listen": address}}) as relay:
        try:
            until(lambda: send_to(address, small_packets([0])) or entered.wait(0.1), "a call")
            send_to(address, small_packets(range(1, 201)))
            until(lambda: received() >= 804, "the packets")
        finally:
            resume.set()
        assert_balanced(relay.stop())


def test_a_slow_stage_is_named_as_the_bottleneck(lab):
    (lab.folder / "mine.py").write_text(MODULE)
    source = {**UDP, "ring": "16MiB"}
    file = lab.pipeline(DQRI, source=source, stages=[python("mine:slow")], output={"pool": "32MiB"})
    relay = command(lab, "run", file, "--set=compute.batch=1")
    relay.pipeline = file
    sender = lab.send(relay, "--frames=20000", "--rate=300Mbit")
    until(lambda: "mine:slow" in relay.err, "the stage's name")
    sender.stop()


PRELUDE = f"""
import gc, os, signal, threading, time, headrace
DQRI = {DQRI}
called, flushed = threading.Event(), threading.Event()

class Stage:
    def __call__(self, frames, info):
        called.set()
        during(frames, info)

    def flush(self, info):
        print("flushed", flush=True)
        flushed.set()

def during(frames, info):
    time.sleep(0.001)

def described(**output):
    return dict(
        DQRI, source={generator(10**7)}, compute=dict(device="cpu"),
        output=dict(output, pool="32MiB"),
        stages=[dict(type="python", call=Stage, fields=[])],
    )
"""

ENDINGS = {
    "exit": "relay = headrace.start(described()); called.wait()",
    "del": "relay = headrace.start(described()); called.wait(); del relay; assert flushed.is_set()",
    "exit while reading": "stream = headrace.read(described(), memory='host'); held = next(stream)",
    "exit while subscribed": """
relay = headrace.start(described(listen="127.0.0.1:0", wait_for=1, close_timeout="0.5s"))
stream = headrace.subscribe(relay.address, memory="host")
held = next(stream)
""",
    "exit beside a daemon": """
threading.Thread(target=headrace.run, args=[described()], daemon=True).start()
called.wait()
""",
    "ctrl-c": """
threading.Thread(target=lambda: called.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
try:
    headrace.run(described())
except KeyboardInterrupt:
    assert flushed.is_set()
""",
    "collected on the stage's thread": """
gc.disable()
relay = headrace.start(described())
relay.cycle = relay
del relay
during = lambda frames, info: gc.collect()
flushed.wait()
""",
    "fork": """
relay = headrace.start(described())
called.wait()
if os.fork() == 0:
    raise SystemExit
assert os.wait()[1] == 0
""",
    "views outlive the relay": """
kept = []
during = lambda frames, info: info.out.fill(1) or kept.extend([frames[1:], info.out])
with headrace.start(described(listen="127.0.0.1:0")):
    called.wait()
gc.collect()
for view in kept[-2:]:
    view.sum()
kept[-1].fill(2)
""",
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_running_stage_ends_in_order_with_its_program(lab, name):
    program = lab.python("-c", PRELUDE + ENDINGS[name])
    program.finish()
    assert program.out == "flushed\n" and "Traceback" not in program.err


def test_ctrl_c_gets_past_a_stage_that_never_returns(lab):
    script = """
def during(frames, info):
    while True:
        time.sleep(0.01)
relay = headrace.start(described())
called.wait()
import atexit
atexit.register(print, "exiting", flush=True)
"""
    program = lab.python("-c", PRELUDE + script)
    until(lambda: "exiting" in program.out, "the exit")

    def interrupt():
        program.kill(signal.SIGINT)
        return threading.Event().wait(0.5) or program.popen.poll() is not None

    until(interrupt, "the end")
    assert program.popen.returncode in (0, -signal.SIGINT)


def test_a_stage_that_stops_its_own_relay_gets_an_error_and_no_deadlock(lab):
    relays = []
    described = pipeline(lab.folder, python(lambda frames, info: relays[0].stop(), fields=[]))
    relays.append(headrace.start({**described, "output": SERVED}))
    with subscribe(relays[0].address) as stream, pytest.raises(headrace.Error, match="own relay"):
        list(stream)
    with pytest.raises(headrace.Error, match="own relay"):
        relays[0].wait(DEADLINE)


def test_the_ledger_of_a_failed_run_counts_what_the_stage_never_gave(lab):
    report = lab.folder / "report.json"
    file = write(lab, python("mine:fails_later"), ids=range(100))
    run = command(lab, "run", file, "--save=out.npy", f"--report={report}")
    run.finish(1)
    frames = json.loads(report.read_text())["frames"]
    assert frames["published"] == len(np.load(lab.folder / "out.npy")) > 0
    assert frames["discarded"] == frames["complete"] - frames["published"] > 0
    assert "No frame was lost" not in run.out


def test_a_stop_does_not_wait_for_the_backlog_of_a_slow_stage(lab):
    report = lab.folder / "report.json"
    file = write(lab, python("mine:slow"), ids=range(5000), output={"close_timeout": "100ms"})
    run = command(lab, "run", file, "--duration=500ms", f"--report={report}")
    run.finish()
    ledger = json.loads(report.read_text())
    assert_balanced(ledger)
    assert ledger["frames"]["discarded"] > 0 and "did not finish" in run.err


def test_a_child_of_a_stage_can_be_terminated(lab):
    command(lab, "run", write(lab, python("mine:forks", fields=[]), ids=[1])).finish()

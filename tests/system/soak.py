"""Half an hour of loss, restarts, acquisitions, a chained relay and consumers that come and go.

`./dev test --all` runs it.
"""

import os
import random
import signal
import time
from statistics import median

from control_client import CONTROL, Control
from harness import DQRI, SCALE, frames_in, until
from test_monitoring import WATCHED, ask, metrics

SECONDS = float(os.environ.get("HEADRACE_SOAK_SECONDS", "1800"))
FRAMES = 2000
REDUCTION = [
    {"type": "transpose"},
    {"type": "pfb", "channels": 32, "taps": 4, "power": True},
    {"type": "integrate", "frames": 16, "mean": True},
]
VISITORS = [
    [],
    ["--copy"],
    ["--latest"],
    ["--group=slow", "--delay=50ms"],
    ["--group=saving", "--save=soak.h5", "--force"],
]


def check_acquisition(lab, status):
    frames, file = status["frames"], lab.folder / "data" / status["file"]
    assert status["state"] == "done", status
    assert frames["written"] + frames["incomplete"] + frames["missing"] == FRAMES, status
    assert frames_in(file) == frames["written"] > 0
    file.unlink()


def test_the_ledger_balances_and_memory_and_descriptors_stay_flat(lab):
    source = {"type": "udp", "listen": ["127.0.0.1:0"] * 2}
    relay = lab.relay(DQRI, source=source, stages=SCALE, output=WATCHED, control=CONTROL)
    control = Control(relay)
    steady = lab.recv(relay.address, "--group=steady", "--verify")
    relay.line("consumer ")
    upstream = {"type": "relay", "connect": relay.address, "group": "chained"}
    chained = lab.relay(source=upstream, stages=REDUCTION, output={"listen": "127.0.0.1:0"})
    last = lab.recv(chained.address)
    chained.line("consumer ")
    watched = relay, steady, chained, last
    chance = random.Random(1)
    samples = []
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        faults = ["--drop=0.002", "--reorder=0.01", "--duplicate=0.002", f"--seed={len(samples)}"]
        # Every other round is a restart with no acquisition around it.
        arms = len(samples) % 2 == 0
        number = control.arm(frames=FRAMES, file=f"{len(samples)}.npy", timeout="3s") if arms else 0
        sender = lab.send(relay, f"--frames={FRAMES}", "--rate=0.25Gbit", *faults)
        visitors = [lab.recv(relay.address, *options) for options in chance.sample(VISITORS, 2)]
        for visitor in visitors:
            time.sleep(chance.uniform(2, 4))
            ask(relay, "/page/frame")
            visitor.kill(chance.choice([signal.SIGINT, signal.SIGKILL]))
            visitor.popen.wait(60)
        sender.finish()
        if arms:
            check_acquisition(lab, control.wait(number))
        until(lambda: sum("consumer_info" in name for name in metrics(relay)) == 2, "them to go")
        samples.append([(p.status("RssAnon"), p.descriptors()) for p in watched])

    report = relay.stop()
    received = steady.finish()["frames"]
    reduced = chained.finish()["frames"]
    print(
        len(samples),
        samples[len(samples) // 4],
        samples[-1],
        report["frames"],
        report["pool"],
        received,
        reduced,
    )
    assert report["restarts"] == len(samples) // 2 and report["frames"]["discarded"] > 0
    assert reduced["complete"] == report["groups"]["chained"]["delivered"] > 0
    assert last.finish()["frames"]["received"] == reduced["published"] > 0
    assert report["pool"]["in_use"] == report["pool"]["quarantined"] == 0
    assert received["invalid"] == 0
    assert received["received"] == report["groups"]["steady"]["delivered"] > 0
    quarter = len(samples) // 4
    for process in range(len(watched)):
        for kind, allowance in enumerate((4096, 2)):  # KiB, and descriptors.
            values = [sample[process][kind] for sample in samples]
            assert median(values[-quarter:]) <= median(values[quarter : 2 * quarter]) + allowance

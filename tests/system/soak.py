"""Half an hour of loss, restarts and consumers that come and go. `./dev test --all` runs it."""

import os
import random
import signal
import time
from statistics import median

from harness import DQRI, SCALE, until
from test_monitoring import WATCHED, ask, metrics

SECONDS = float(os.environ.get("HEADRACE_SOAK_SECONDS", "1800"))
VISITORS = [
    [],
    ["--copy"],
    ["--latest"],
    ["--group=slow", "--delay=50ms"],
    ["--group=saving", "--save=soak.h5", "--force"],
]


def test_the_ledger_balances_and_memory_and_descriptors_stay_flat(lab):
    source = {"type": "udp", "listen": ["127.0.0.1:0"] * 2}
    relay = lab.relay(DQRI, source=source, stages=SCALE, output=WATCHED)
    steady = lab.recv(relay.address, "--group=steady", "--verify")
    relay.line("consumer ")
    chance = random.Random(1)
    samples = []
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        faults = ["--drop=0.002", "--reorder=0.01", "--duplicate=0.002", f"--seed={len(samples)}"]
        sender = lab.send(relay, "--frames=2000", "--rate=0.25Gbit", *faults)
        visitors = [lab.recv(relay.address, *options) for options in chance.sample(VISITORS, 2)]
        for visitor in visitors:
            time.sleep(chance.uniform(2, 4))
            ask(relay, "/page/frame")
            visitor.kill(chance.choice([signal.SIGINT, signal.SIGKILL]))
            visitor.popen.wait(60)
        sender.finish()
        until(lambda: sum("consumer_info" in name for name in metrics(relay)) == 1, "them to go")
        samples.append([(p.status("RssAnon"), p.descriptors()) for p in (relay, steady)])

    report = relay.stop()
    received = steady.finish()["frames"]
    print(
        len(samples),
        samples[len(samples) // 4],
        samples[-1],
        report["frames"],
        report["pool"],
        received,
    )
    assert report["restarts"] == len(samples) - 1 and report["frames"]["discarded"] > 0
    assert report["pool"]["in_use"] == report["pool"]["quarantined"] == 0
    assert received["invalid"] == 0
    assert received["received"] == report["groups"]["steady"]["delivered"] > 0
    quarter = len(samples) // 4
    for process in range(2):
        for kind, allowance in enumerate((4096, 2)):  # KiB, and descriptors.
            values = [sample[process][kind] for sample in samples]
            assert median(values[-quarter:]) <= median(values[quarter : 2 * quarter]) + allowance

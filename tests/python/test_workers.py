"""The Dask and Ray examples process no frame twice, and lose none uncounted, if a worker dies."""

import contextlib
import csv
import importlib.util
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import ROOT, SMALL, UDP, Process, send_to, small_frame, small_packets, until
from namespaces import Network, ip

WORKERS = 3
ROUND = 20


@pytest.fixture
def host(lab):
    """A network namespace with only loopback, in which the frameworks can reach nothing else."""
    with Network() as network:
        lab.namespace = network.add("workers")
        yield ["ip", "netns", "exec", lab.namespace]
        for pid in ip(f"netns pids {lab.namespace}").split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)


@pytest.fixture
def home():
    """Ray's socket paths would be too long in pytest's folder."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # Without this file Ray asks the clouds' metadata services where it runs.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield {"HOME": folder, "RAY_TMPDIR": folder, "DASK_TEMPORARY_DIRECTORY": folder}


def send_from(namespace, address, frames):
    def send():
        with open(f"/run/netns/{namespace}") as file:
            os.setns(file, os.CLONE_NEWNET)
        for frame in frames:
            send_to(address, small_packets([frame]))
            time.sleep(0.01)  # Frames that came together would be one batch, for one worker.

    with ThreadPoolExecutor(1) as thread:  # Only this thread enters the namespace.
        thread.submit(send).result()


def installed(name, package):
    absent = importlib.util.find_spec(package) is None
    return pytest.param(name, marks=pytest.mark.skipif(absent, reason=f"{package} is absent"))


@pytest.mark.parametrize("framework", [installed("dask", "distributed"), installed("ray", "ray")])
def test_a_killed_worker_costs_only_unconfirmed_frames(lab, home, host, framework):
    output = {"listen": "127.0.0.1:0", "when_full": "wait"}
    relay = lab.relay(SMALL, source=UDP, output=output)
    example = ROOT / f"examples/{framework}_workers.py"
    command = [*host, sys.executable, example, relay.address, "sums.csv", f"--workers={WORKERS}"]
    driver = Process(lab.folder / framework, command, home)
    lab.processes.append(driver)
    sent = 0

    def send_round():
        nonlocal sent
        send_from(lab.namespace, relay.ports[0], range(sent, sent + ROUND))
        sent += ROUND

    def rows():
        lines = (lab.folder / "sums.csv").read_text().split("\n")[:-1]
        return [tuple(map(int, row)) for row in csv.reader(lines)]

    def pids(since=0):
        return {pid for frame, _, pid in rows() if frame >= since}

    def have_joined(count):
        assert driver.popen.poll() is None, driver.err
        return relay.err.count(" joined ") >= count

    until(lambda: have_joined(WORKERS), "the workers")
    until(lambda: send_round() or len(pids()) == WORKERS, "a result from each worker")
    victim, *survivors = pids()
    # The relay spreads a round over the stopped workers, so the victim dies holding frames.
    for pid in victim, *survivors:
        os.kill(pid, signal.SIGSTOP)
    send_round()
    os.kill(victim, signal.SIGKILL)
    for pid in survivors:
        os.kill(pid, signal.SIGCONT)
    until(lambda: have_joined(WORKERS + 1), "the replacement")
    replaced_at = sent
    until(lambda: send_round() or len(pids(replaced_at)) == WORKERS, "results from all again")
    until(lambda: any(frame == sent - 1 for frame, _, _ in rows()), "the last frame")
    ledger = relay.stop()
    driver.finish()

    assert set(survivors) < pids(replaced_at) and victim not in pids(replaced_at)
    ids = [frame for frame, _, _ in rows()]
    assert len(ids) == len(set(ids)), "a frame was processed twice"
    assert all(total == small_frame(frame).sum() for frame, total, _ in rows())
    missing = set(range(sent)) - set(ids)
    assert missing and max(missing) < replaced_at
    counts = ledger["groups"]["default"]
    assert counts["delivered"] + counts["unconfirmed"] == ledger["frames"]["published"] == sent
    # The victim may have died between storing results and the relay's learning of their release.
    stored = sum(pid == victim for _, _, pid in rows())
    assert len(missing) <= counts["unconfirmed"] <= len(missing) + stored

"""SIGHUP, which UCX takes for itself as it is loaded."""

import signal
import subprocess
import sys

import pytest
from harness import BIN, DEADLINE, DQRI, frames_in, until

ENDLESS = {"type": "generator", "rate": "20Mbit", "threads": 1}
OUTPUT = {"listen": "127.0.0.1:0", "pool": "32MiB"}


def test_a_hangup_ends_the_command_with_its_report(lab):
    lab.launcher = ["env", "--default-signal=HUP"]
    relay = lab.relay(DQRI, source=ENDLESS, output=OUTPUT)
    consumer = lab.recv(relay.address, "--save=out.npy")
    until(lambda: frames_in(lab.folder / "out.npy"), "frames")
    assert consumer.stop(signal.SIGHUP)["frames"]["received"] > 0
    assert relay.stop(signal.SIGHUP)["frames"]["complete"] > 0
    assert "UCX  " not in relay.out + consumer.out


def test_a_hangup_does_nothing_under_nohup(lab):
    lab.launcher = ["nohup"]
    relay = lab.relay(DQRI, source=ENDLESS, output=OUTPUT)
    address = relay.address
    relay.kill(signal.SIGHUP)
    lab.recv(address, "--save=out.npy")  # UCX would now log every step of the connection.
    until(lambda: frames_in(lab.folder / "out.npy"), "frames")
    relay.stop()
    assert "UCX  " not in relay.out


@pytest.mark.parametrize("library", ["libheadrace_client.so", "libheadrace.so"])
@pytest.mark.parametrize(
    ("before", "env", "status", "printed"),
    [
        ("signal.SIG_DFL", [], -signal.SIGHUP, ""),
        ("signal.SIG_IGN", [], 0, ""),
        ("lambda *_: print('own')", [], 0, "own\n"),
        ("lambda *_: print('own')", ["UCX_DEBUG_SIGNO=SIGHUP"], 0, None),
    ],
)
def test_the_library_leaves_a_hangup_to_the_program(library, before, env, status, printed):
    path = BIN.parent / "lib" / library
    if not path.exists() or {"asan", "tsan"} & set(BIN.parts):
        pytest.skip("Python cannot load this build's library")
    script = (
        f"import ctypes, signal; signal.signal(signal.SIGHUP, {before});"
        f"ctypes.CDLL('{path}'); signal.raise_signal(signal.SIGHUP)"
    )
    command = ["env", *env, sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
    assert result.returncode == status, result.stderr
    assert "own" not in result.stdout if printed is None else result.stdout == printed

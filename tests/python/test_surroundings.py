"""What happens around a Python process: a hang-up, and interfaces that go."""

import signal
import subprocess
import sys

import pytest
from harness import DEADLINE
from namespaces import Network

PUBLISH_WITHOUT_AN_INTERFACE = """
import subprocess, headrace, numpy as np
with headrace.publish("0.0.0.0:0", memory="host", pool="8MiB") as out:
    subprocess.run(["ip", "link", "delete", "spare0"], check=True)
    address = "127.0.0.1:" + out.address.split(":")[1]
    with headrace.subscribe(address, memory="host", timeout=30) as stream:
        out.wait_for(1, 30)
        for size in 10, 3_000_000:  # The pool carries the first, and the array itself the second.
            out.send(np.arange(size))
            assert np.array_equal(next(stream).numpy()[0], np.arange(size))
"""


def test_a_publisher_outlives_an_interface():
    with Network() as network:
        host, other = network.add("publisher"), network.add("other")
        network.join((host, "spare0", "198.51.100.1"), (other, "eth0", "198.51.100.2"))
        command = ["ip", "netns", "exec", host, sys.executable, "-c", PUBLISH_WITHOUT_AN_INTERFACE]
        subprocess.run(command, check=True, timeout=2 * DEADLINE)


@pytest.mark.parametrize(("action", "status"), [("SIG_DFL", -signal.SIGHUP), ("SIG_IGN", 0)])
@pytest.mark.parametrize("first", ["", "ctypes.CDLL(headrace_ucx);"])
def test_a_hangup_acts_as_it_did_before_the_import(action, status, first):
    from headrace import _native

    script = (
        f"import ctypes, signal; headrace_ucx = '{_native.ucx_library()}';"
        f"signal.signal(signal.SIGHUP, signal.{action}); {first}"
        "import headrace; signal.raise_signal(signal.SIGHUP)"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=DEADLINE).returncode == status

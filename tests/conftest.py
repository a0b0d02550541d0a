"""How many tests run at once, and how their skips are reported."""

import contextlib
import os
import socket
from collections import Counter

import pytest

SO_RCVBUFFORCE = 33
# This holds a fifth of a second of the tests' usual streams, which a busy relay may fall behind by.
SOCKET_BUFFER = 4 << 20
THROTTLED = pytest.StashKey[bool]()


def socket_buffers_are_large():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for option in socket.SO_RCVBUF, SO_RCVBUFFORCE:
            with contextlib.suppress(OSError):
                probe.setsockopt(socket.SOL_SOCKET, option, SOCKET_BUFFER)
        return probe.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) >= SOCKET_BUFFER


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Tests mostly wait, so `-n auto` starts more workers than there are cores."""
    cores = len(os.sched_getaffinity(0))
    if socket_buffers_are_large():
        return min(3 * cores, 12)
    # With a small buffer, a relay that has to wait for a core loses packets.
    config.stash[THROTTLED] = True
    return max(cores // 4, 1)


def pytest_terminal_summary(terminalreporter, config):
    """Skips get a line for each reason. pytest's own line for each test would fill a page."""
    skips = [report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])]
    for reason, count in Counter(skip.removeprefix("Skipped: ") for skip in skips).most_common():
        terminalreporter.write_line(f"{count:4} skipped: {reason}")
    if config.stash.get(THROTTLED, False):
        terminalreporter.write_line(
            "Few tests ran at once, because socket buffers are small. "
            f"For a faster run: sudo sysctl -w net.core.rmem_max={SOCKET_BUFFER}"
        )

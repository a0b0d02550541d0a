"""The relay as a systemd service, with a socket of the test's in systemd's place."""

import shutil
import signal
import socket
import subprocess
import uuid

import pytest
from harness import BIN, DEADLINE, DQRI, ROOT, SERVED, SMALL, UDP, generator


@pytest.fixture
def manager():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as made:
        made.settimeout(DEADLINE)
        yield made


def test_the_relay_says_when_it_is_ready_and_when_it_stops(lab, manager):
    manager.bind(path := str(lab.folder / "notify"))
    relay = lab.relay(SMALL, source=UDP, env={"NOTIFY_SOCKET": path})
    assert manager.recv(100) == b"READY=1"
    relay.line("ready")
    manager.setblocking(False)
    with pytest.raises(BlockingIOError):
        manager.recv(100)
    relay.stop(signal.SIGTERM)
    assert manager.recv(100) == b"STOPPING=1"


def test_a_relay_that_waits_for_consumers_is_ready_so_that_they_can_start(lab, manager):
    manager.bind("\0" + (name := f"headrace-test-{uuid.uuid4()}"))
    relay = lab.relay(DQRI, source=generator(1), output=SERVED, env={"NOTIFY_SOCKET": "@" + name})
    assert manager.recv(100) == b"READY=1"
    lab.recv(relay.address).finish()
    assert manager.recv(100) == b"STOPPING=1"
    relay.finish()


def test_a_relay_whose_source_cannot_open_is_never_ready(lab, manager):
    manager.bind(path := str(lab.folder / "notify"))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", 0))
        source = {"type": "udp", "listen": f"127.0.0.1:{taken.getsockname()[1]}"}
        assert lab.relay(SMALL, source=source, env={"NOTIFY_SOCKET": path}).popen.wait(DEADLINE)
    manager.sendto(b"last", path)
    assert b"READY=1" not in list(iter(lambda: manager.recv(100), b"last"))


def test_a_manager_that_is_gone_costs_only_a_warning(lab):
    relay = lab.relay(DQRI, source=generator(1), env={"NOTIFY_SOCKET": str(lab.folder / "gone")})
    assert relay.finish()["frames"]["published"] == 1
    assert "cannot send READY=1" in relay.err


def test_systemd_accepts_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    text = (ROOT / "examples/headrace.service").read_text()
    (unit := tmp_path / "headrace.service").write_text(text.replace("/usr/local/bin", str(BIN)))
    check = subprocess.run(
        ["systemd-analyze", "verify", unit], capture_output=True, text=True, timeout=DEADLINE
    )
    assert check.returncode == 0, check.stderr
    assert "headrace.service" not in check.stderr

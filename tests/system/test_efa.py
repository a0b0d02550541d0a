"""AWS EFA, as far as it can be imitated: a made-up device in sysfs, and a UCX without events."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import BIN, DEADLINE, DQRI, SERVED, SMALL, UDP, clean, generator, needs_rig, until
from test_doctor import Visit

PORT = "rdmap0s6:1"
THREADS = {"hr-publish", "hr-door"}


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory, oldest_ucx):
    if oldest_ucx or {"asan", "tsan"} & set(BIN.parts):
        pytest.skip("the stand-in for EFA is loaded into the pinned release build")
    headers = Path(sys.prefix, "include")
    needs_rig(shutil.which("gcc") and (headers / "uct").is_dir(), "it takes gcc and UCX's headers")
    library = tmp_path_factory.mktemp("efa") / "efa.so"
    source = Path(__file__).with_name("efa_stand_in.c")
    command = ["gcc", "-shared", "-fPIC", f"-I{headers}", source, "-o", library]
    subprocess.run(command, check=True, timeout=DEADLINE)

    def environment(transport):
        return {"LD_PRELOAD": str(library), "EFA_RESOURCE": f"{transport}/{PORT}"}

    return environment


@pytest.fixture
def efa_in_sysfs(lab):
    """The lab's programs see a copy of /sys/class whose only RDMA device is an EFA."""
    allowed = subprocess.run(["unshare", "-rm", "true"], timeout=DEADLINE).returncode == 0
    needs_rig(allowed, "it takes a mount namespace")
    classes = lab.folder / "class"
    shutil.copytree("/sys/class/net", classes / "net", symlinks=True)
    device = classes / "infiniband" / PORT.split(":")[0]
    (device / "device").mkdir(parents=True)
    (device / "device/driver").symlink_to("../../../bus/pci/drivers/efa")
    (device / "ports/1").mkdir(parents=True)
    facts = {"state": "4: ACTIVE", "link_layer": "Unknown", "rate": "100 Gb/sec (4X EDR)"}
    for name, text in facts.items():
        (device / "ports/1" / name).write_text(text + "\n")
    mount = 'mount --bind "$0" /sys/class && exec "$@"'
    lab.launcher = ["unshare", "-rm", "sh", "-c", mount, classes]


@pytest.mark.parametrize("transport", ["srd", "ud_verbs"])
def test_no_end_waits_for_an_event_that_never_comes(lab, stand_in, efa_in_sysfs, transport):
    """Each frame needs a round trip. Ends that slept until their timers would take minutes."""
    env = {**stand_in(transport), "UCX_TLS": "tcp"}

    relay = lab.relay(SMALL, source=generator(2000), output=SERVED, env=env)
    assert lab.recv(relay.address, "--capacity=1", env=env).finish()["frames"] == clean(2000)
    relay.finish()


def sleeps_in_a_moment(relay):
    """How often the relay's threads that serve consumers go to sleep in 0.3 s, at most."""

    def count():
        tasks = Path(f"/proc/{relay.popen.pid}/task").iterdir()
        serving = [t for t in tasks if (t / "comm").read_text().strip() in THREADS]
        assert len(serving) == len(THREADS)
        status = "".join((task / "status").read_text() for task in serving).splitlines()
        return sum(int(line.split()[1]) for line in status if line.startswith("voluntary_"))

    start, before = time.monotonic(), count()
    time.sleep(0.3)
    return (count() - before) * 0.3 / (time.monotonic() - start)


def test_a_relay_without_consumers_does_not_poll(lab, stand_in):
    relay = lab.relay(SMALL, source=UDP, output={"listen": "127.0.0.1:0"}, env=stand_in("srd"))
    relay.line("ready")
    assert sleeps_in_a_moment(relay) < 50
    consumer = lab.recv(relay.address, env=stand_in("srd"))
    consumer.line("connected")
    consumer.stop()
    until(lambda: sleeps_in_a_moment(relay) < 50, "the end of polling")


def test_the_doctor_says_what_efa_gives(lab, stand_in, efa_in_sysfs):
    pipeline = lab.pipeline(
        DQRI, source=UDP, output={"listen": "0.0.0.0:0", "require": "zero-copy"}
    )
    visit = Visit(lab, f"--pipeline={pipeline}", env={**stand_in("srd"), "UCX_RNDV_SCHEME": "am"})
    assert f"{PORT} is active, EFA, 100 Gb/sec" in visit.finding("rdma-port", "ok")
    assert "never zero-copy" in visit.finding("efa", "ok")
    assert "EFA cannot meet" in visit.finding("pipeline-require", "warning")
    assert "UCX_RNDV_SCHEME=am" in visit.finding("ucx-variables", "ok")


def test_the_doctor_says_what_ucx_needs_for_efa(lab, efa_in_sysfs):
    if os.path.exists("/dev/infiniband"):
        pytest.skip("UCX would use this machine's own RDMA ports")
    visit = Visit(lab)
    assert "EFA needs UCX 1.19" in visit.finding("ucx-verbs", "warning")
    assert "uses no EFA" in visit.finding("efa", "ok")

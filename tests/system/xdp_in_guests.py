"""The xdp source in true zero-copy mode, on virtio-net in an emulated machine.

`./dev test --all` runs this. It downloads a kernel that is newer than Debian 12's.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, ROOT, assert_balanced, generator

SETTINGS = {
    "ROCE_SUITE": "trixie-backports",
    # Without these, the driver does not map buffers for DMA, and refuses zero-copy.
    "ROCE_NIC": "iommu_platform=on,disable-legacy=on",
    "ROCE_MTU": "1500",
    "ROCE_TIMEOUT": "600",
}
WORK = ROOT / "build/xdp-guests"


@pytest.fixture(scope="module")
def shared():
    guest = Path(__file__).with_name("xdp_guest.sh")
    commands = [f"bash '{guest}' {role} '{BIN / 'headrace'}'" for role in ("relay", "instrument")]
    line = [ROOT / "tools/soft_roce.sh", WORK, *commands]
    result = subprocess.run(line, env={**os.environ, **SETTINGS}, timeout=900)
    logs = "".join(f"--- {log}\n{log.read_text()}" for log in WORK.glob("roce-run/*.log"))
    assert result.returncode == 0, logs
    return lambda name: (WORK / "roce-run" / name).read_text()


def driver_finding(shared, scene):
    findings = json.loads(shared(f"{scene}-doctor.json"))["findings"]
    return next(finding for finding in findings if finding["id"] == "xdp-driver")


@pytest.mark.parametrize(("scene", "packets"), [("small", 12800), ("jumbo", 1600)])
def test_every_frame_is_right(lab, shared, scene, packets):
    report = json.loads(shared(f"{scene}.json"))
    assert_balanced(report)
    assert report["packets"]["received"] == report["packets"]["placed"] == packets
    assert report["packets"]["lost_before_receive"] == 0
    assert shared(f"{scene}.tcp") == "connected\n"
    changes = f"--set=source={json.dumps(generator(100))}", "--set=output.listen=null"
    lab.start("run", WORK / f"roce-run/{scene}.yaml", *changes, "--save=sent.npy").finish()
    received = np.load(WORK / f"roce-run/{scene}.npy")
    assert len(received) == 100 and np.array_equal(received, np.load(lab.folder / "sent.npy"))


def test_small_packets_get_zero_copy(shared):
    assert "zero-copy mode, which its driver (virtio_net) supports" in shared("small.log")
    assert driver_finding(shared, "small")["level"] == "ok"


def test_jumbo_frames_get_copy_mode_with_the_reason(shared):
    reason = "(virtio_net) has no zero-copy mode for jumbo frames"
    assert "copy mode, because" in shared("jumbo.log") and reason in shared("jumbo.log")
    assert "source.mode is zero-copy" in shared("refused.log") and reason in shared("refused.log")
    assert reason in driver_finding(shared, "jumbo")["message"]

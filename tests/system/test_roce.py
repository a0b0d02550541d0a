"""Relay and consumer in two emulated machines, joined by two rails of Soft-RoCE."""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, ROOT, assert_balanced, clean, needs_rig

TOOLS = ["qemu-system-x86_64", "rdma", "depmod", "cpio", "xz", "apt-get"]
# They share one run of the guests, in one folder, so they must go to one worker.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guests")]


class Run:
    def __init__(self, folder):
        self.folder = folder

    def json(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def findings(self, name):
        return {finding["id"]: finding for finding in self.json(name)["findings"]}

    def roce_bytes(self, rail):
        """Of the IPv4 packets to UDP port 4791."""
        data, at, total = (self.folder / f"rail{rail}.pcap").read_bytes(), 24, 0
        while at + 16 <= len(data):
            kept, size = struct.unpack_from("<II", data, at + 8)
            packet = data[at + 16 : at + 16 + kept]
            if (packet[12:14], packet[23:24], packet[36:38]) == (b"\x08\x00", b"\x11", b"\x12\xb7"):
                total += size
            at += 16 + kept
        return total


@pytest.fixture(scope="module")
def run(oldest_ucx):
    """Booting is slow, so all scenes play in one run."""
    if oldest_ucx or {"asan", "tsan"} & set(BIN.parts):
        pytest.skip("the guests run the pinned release build")
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    rig = ROOT / "tools/soft_roce.sh"
    missing = [tool for tool in TOOLS if not shutil.which(tool, path=path)]
    needs_rig(rig.exists() and not missing, f"Soft-RoCE needs a checkout, and {' '.join(missing)}")
    guest = Path(__file__).with_name("roce_guest.sh")
    programs = f"'{BIN / 'headrace'}' '{sys.executable}'"
    commands = [f"bash '{guest}' {role} {programs}" for role in ("relay", "consumer")]
    work = ROOT / "build/soft-roce"
    settings = {"ROCE_RAILS": "2", "ROCE_PCAP": "1", "ROCE_TIMEOUT": "600"}
    result = subprocess.run([rig, work, *commands], env={**os.environ, **settings}, timeout=700)
    logs = "".join(f"--- {log}\n{log.read_text()}" for log in work.glob("roce-run/*.log"))
    assert result.returncode == 0, logs
    return Run(work / "roce-run")


def test_frames_are_verified_over_rdma(run):
    report = run.json("verified")
    assert report["frames"] == clean(200)
    assert report["path"] == {"transport": "rdma", "zero_copy": True}
    assert run.json("both-rails")["connections"][0]["path_detail"] == report["path_detail"]
    assert "over rdma, zero-copy" in run.log("verified")


def test_both_rails_carry_roce_v2(run):
    rails = run.json("verified")["path_detail"]["rails"]
    assert {(rail["transport"], rail["device"]) for rail in rails} == {
        ("rc_verbs", "rxe0:1"),
        ("rc_verbs", "rxe1:1"),
    }
    assert sum(rail["percent"] for rail in rails) == 100
    assert min(run.roce_bytes(0), run.roce_bytes(1)) > 0.4 * 200 * 131072


def test_a_killed_consumer_is_survived(run):
    report = run.json("survivor")
    assert_balanced(report)
    assert report["groups"]["default"]["unconfirmed"] > 0 and report["pool"]["in_use"] == 0
    heir = run.json("heir")
    assert heir["frames"]["received"] > 0 and heir["frames"]["invalid"] == 0
    assert heir["path"]["transport"] == "rdma"


def test_the_doctor_sees_the_ports_and_the_paths(run):
    report, findings = run.json("doctor"), run.findings("doctor")
    assert report["path"] == {"transport": "rdma", "zero_copy": True}
    assert "rxe1:1 is active on eth1" in findings["rdma-port"]["message"]
    assert "10.77.1.2" in findings["rdma-port"]["message"]
    assert findings["ucx-verbs"]["level"] == "ok" and "idle-rails" not in findings
    assert "traffic class 106 (DSCP 26)" in findings["roce-class"]["message"]
    assert {trial["operation"] for trial in report["trials"]} == {"put", "active message"}
    assert all(t["path"]["transport"] == "rdma" and t["gbit_per_s"] > 0 for t in report["trials"])


def test_an_idle_rail_is_found_with_its_cause(run):
    finding = run.findings("doctor-one-rail")["idle-rails"]
    assert finding["level"] == "warning" and "1 of 2 rails" in finding["message"]
    assert finding["fix"].startswith("unset UCX_NET_DEVICES")


def test_tcp_is_refused_with_the_reason_it_was_chosen(run):
    assert "rdma is required" in run.log("refused")
    assert "the consumer has UCX_TLS=tcp" in run.log("refused")


def test_messages_over_rdma_are_not_zero_copy(run):
    assert "zero-copy is required" in run.log("strict")
    assert "which a CPU copies: the relay has UCX_TLS=ud_verbs" in run.log("strict")
    report = run.json("lenient")
    assert report["frames"] == clean(20)
    assert report["path"] == {"transport": "rdma", "zero_copy": False}
    assert report["path_detail"]["protocol"].endswith("zero-copy")  # That is UCX's word for it.


def test_rails_in_paired_subnets_get_the_setting_that_pairs_them(run):
    assert "export UCX_IB_ROCE_LOCAL_SUBNET=y" in run.log("advised")


def test_a_port_that_goes_down_leaves_the_other_rail(run):
    report = run.json("latecomer")
    assert report["frames"] == clean(20) and report["path"]["zero_copy"]
    assert [rail["device"] for rail in report["path_detail"]["rails"]] == ["rxe0:1"]
    assert "warning" not in run.log("latecomer")


def test_the_pipeline_file_chooses_devices_and_rails(run):
    report = run.json("narrow")
    assert report["frames"] == clean(20)
    assert [rail["device"] for rail in report["path_detail"]["rails"]] == ["rxe0:1"]
    assert "warning" not in run.log("narrow")


def test_the_ethernet_source_replays_nothing_on_the_guest_s_kernel(run):
    release = (run.folder / "ethernet.kernel").read_text()
    divides = tuple(int(part) for part in release.split(".")[:2]) >= (6, 2)
    ids = [frame for frame in range(140) if divides or not 100 <= frame < 120]
    expected = np.add.outer(ids, range(4))[..., None].repeat(256, axis=2)
    assert np.array_equal(np.load(run.folder / "ethernet.npy"), expected)
    refused = 0 if divides else 20
    counts = {"received": 4 * len(ids) + refused, "placed": 4 * len(ids), "malformed": refused}
    report = run.json("ethernet")
    assert report["packets"] == {**dict.fromkeys(report["packets"], 0), **counts}
    assert ("ethtool -K lo gro off" in run.log("ethernet")) == (not divides)

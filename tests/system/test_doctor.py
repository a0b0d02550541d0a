"""Slow paths, provoked for real; and where the relay's threads go."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import DEADLINE, DQRI, ROOT, SERVED, SMALL, UDP, clean, free_address, generator


class Visit:
    def __init__(self, lab, *arguments, env=None, status=0):
        """`status` is the exit status that it must have, or a tuple of those that it may have."""
        process = lab.start("doctor", *arguments, "--json", env=env, report=False)
        allowed = status if isinstance(status, tuple) else (status,)
        assert process.popen.wait(DEADLINE) in allowed, process.out
        self.json = json.loads(process.out)
        for finding in self.json["findings"]:
            assert finding["message"] and (finding["fix"] or finding["level"] == "ok")
        failed = any(finding["level"] == "error" for finding in self.json["findings"])
        assert (process.popen.returncode != 0) == failed, process.out

    def finding(self, name, level):
        found = [f for f in self.json["findings"] if (f["id"], f["level"]) == (name, level)]
        assert found, self.json["findings"]
        return found[0]["message"] + " | " + found[0]["fix"]


def test_it_looks_at_the_whole_machine(lab):
    ids = {finding["id"] for finding in Visit(lab).json["findings"]}
    assert ids >= {
        *("ucx-version", "ucx-cuda", "ucx-verbs", "ucx-variables", "libucp", "gpu"),
        *("rdma-port", "locked-memory", "socket-buffer", "topology"),
    }


def test_it_takes_no_frames_and_predicts_the_consumers_path(lab):
    (lab.folder / "token").write_text("sesame")
    relay = lab.relay(SMALL, source=generator(50), output={**SERVED, "token_file": "token"})
    refused = Visit(lab, relay.address, status=1).finding("relay", "error")
    assert (
        "has no token" in refused and f"| headrace doctor {relay.address} --token-file" in refused
    )
    visit = Visit(lab, relay.address, "--token-file=token", "--memory=host")
    assert len(visit.json["trials"]) == 6
    assert all(trial["gbit_per_s"] > 0 for trial in visit.json["trials"])
    assert "ready" not in relay.err
    report = lab.recv(relay.address, "--token-file=token").finish()
    assert (report["frames"], report["path"]) == (clean(50), visit.json["path"])
    assert list(relay.finish()["groups"]) == ["default"]


@pytest.mark.parametrize("ours", ["pinned", "device"])
def test_it_tries_each_kind_of_memory(lab, gpu, ours):
    output = {**SERVED, "memory": ours}
    relay = lab.relay(DQRI, source=generator(50), output=output, compute={"device": "cuda:0"})
    visit = Visit(lab, relay.address)
    assert "discrete" in visit.finding("gpu", "ok") and visit.finding("gpudirect", "ok")
    assert {trial["memory"] for trial in visit.json["trials"]} == {"host", "pinned", "device"}
    assert lab.recv(relay.address, "--memory", "device").finish()["path"] == visit.json["path"]


def test_a_doctor_that_sees_no_gpu_can_try_a_device_pool(lab, gpu):
    output = {**SERVED, "memory": "device"}
    relay = lab.relay(DQRI, source=generator(50), output=output, compute={"device": "cuda:0"})
    visit = Visit(lab, relay.address, "--memory=host", env={"CUDA_VISIBLE_DEVICES": ""})
    assert "sees no GPU" in visit.finding("staged", "warning")


@pytest.mark.parametrize("end", ["relay", "consumer"])
@pytest.mark.parametrize("variable", ["UCX_TLS=tcp", "UCX_MM_ERROR_HANDLING=no"])
def test_a_fall_back_to_tcp_names_the_variable_and_its_end(lab, shared_memory, end, variable):
    envs = {"relay": {}, "consumer": {}, end: dict([variable.split("=")])}
    relay = lab.relay(SMALL, source=generator(5), output=SERVED, env=envs["relay"])
    visit = Visit(lab, relay.address, "--memory=host", env=envs["consumer"])
    cause = f"the {end} has {variable}"
    assert {trial["path"]["transport"] for trial in visit.json["trials"]} == {"tcp"}
    finding = visit.finding("tcp-fallback", "warning")
    assert cause in finding and f"| unset {variable.split('=')[0]}" in finding
    assert variable in visit.finding(f"{'relay' if end == 'relay' else 'ucx'}-variables", "warning")
    refused = lab.recv(relay.address, "--require=zero-copy", "--copy", env=envs["consumer"])
    refused.finish(1)
    consumer = lab.recv(relay.address, "--copy", env=envs["consumer"])
    if variable == "UCX_TLS=tcp":
        assert cause in consumer.finish()["path_detail"]["why_slow"]
        assert all(cause in process.err for process in (relay, refused, consumer))
    else:  # The pool can still be mapped, so the frames do not take UCX's path.
        assert consumer.finish()["path"]["transport"] == "shm"
        assert "concerns only consumers that cannot map the pool" in finding


def test_a_ucx_conf_is_blamed_and_the_fix_cures_it(lab, shared_memory):
    (lab.folder / "ucx.conf").write_text("UCX_TLS = tcp\n[Other]\nCPU model=None\nUCX_TLS=sm\n")
    cause, fix = Visit(lab).finding("ucx-variables", "warning").split(" | ")
    assert f"UCX_TLS=tcp in {lab.folder}/ucx.conf rules out shared memory" in cause
    subprocess.run(fix, shell=True, check=True, timeout=DEADLINE)
    assert Visit(lab).finding("ucx-variables", "ok")


@pytest.mark.parametrize("variable", ["UCX_TLS=sm", "UCX_NET_DEVICES=nic9"])
def test_variables_under_which_nothing_connects_are_errors(lab, variable):
    env = dict([variable.split("=")])
    cause = f"nothing can connect: it has {variable}"
    assert cause in Visit(lab, env=env, status=1).finding("ucx-variables", "error")
    relay = lab.relay(SMALL, source=UDP, output=SERVED, env=env)
    for process in (relay, lab.recv(free_address(), env=env)):
        process.finish(2)
        assert cause in process.err


def test_a_misspelt_variable_is_found(lab, shared_memory):
    assert "UCX_TLS?" in Visit(lab, env={"UCX_TSL": "tcp"}).finding("ucx-variables", "warning")


def test_old_protocols_at_the_relay_are_named(lab, shared_memory):
    relay = lab.relay(SMALL, source=generator(5), output=SERVED, env={"UCX_PROTO_ENABLE": "n"})
    visit = Visit(lab, relay.address, "--memory=host")
    assert {trial["operation"] for trial in visit.json["trials"]} == {"active message"}
    assert "unset UCX_PROTO_ENABLE" in visit.finding("relay-variables", "warning")
    report = lab.recv(relay.address, env={"UCX_TLS": "tcp"}).finish()
    assert report["path"] == {"transport": "tcp", "zero_copy": False}
    assert "the relay has UCX_PROTO_ENABLE=n" in report["path_detail"]["why_slow"]


def test_a_doctor_that_fails_does_not_keep_out_the_next(lab, shared_memory):
    relay = lab.relay(SMALL, source=UDP, output=SERVED)
    visit = Visit(lab, relay.address, "--memory=host", env={"UCX_RNDV_THRESH": "inf"}, status=1)
    assert "unset UCX_RNDV_THRESH" in visit.finding("ucx-variables", "warning")
    assert Visit(lab, relay.address, "--memory=host").finding("path", "ok")


@pytest.mark.parametrize("name", ["two_hosts_spark.yaml", "two_hosts_connectx.yaml"])
def test_the_examples_for_two_hosts_lack_only_their_hardware(lab, name):
    if not (ROOT / "examples").exists():
        pytest.skip("it takes a checkout")
    check = lab.check_example(name)
    check.finish()
    assert "192.0.2.1:13341" in check.out


def test_an_emulated_put_is_found(lab, shared_memory):
    env = {"UCX_TLS": "tcp", "UCX_TCP_PUT_ENABLE": "n"}
    relay = lab.relay(SMALL, source=UDP, output=SERVED, env=env)
    visit = Visit(lab, relay.address, "--memory=host", env=env)
    assert "unset UCX_TCP_PUT_ENABLE" in visit.finding("emulation", "warning")
    ways = {(t["operation"], t["path_detail"]["movement"]) for t in visit.json["trials"]}
    assert ways == {("put", "emulated"), ("active message", "copied")}


def test_a_second_libucp_is_found_on_the_path_and_when_loaded(lab):
    relay = lab.relay(SMALL, source=UDP, output=SERVED)
    relay.line("listening")
    maps = Path(f"/proc/{relay.popen.pid}/maps").read_text().split()
    wheel = lab.folder / "venv/lib/python3.12/site-packages/other.libs"
    wheel.mkdir(parents=True)
    copy = shutil.copy(next(m for m in maps if "/libucp.so" in m), wheel / "libucp-1a2b.so.0")
    visit = Visit(lab, env={"VIRTUAL_ENV": str(lab.folder / "venv")})
    assert str(copy) in visit.finding("libucp", "warning")
    if any("libtsan.so" in name for name in maps):  # tsan.supp knows libucp only by its real name.
        return
    # Under a name of its own, as in a wheel, or the loader would take it for the first.
    copy.write_bytes(copy.read_bytes().replace(b"libucp.so.0\0", b"libucp-1a2b\0"))
    visit = Visit(lab, env={"LD_PRELOAD": str(copy)}, status=1)
    assert "2 copies of libucp are loaded" in visit.finding("libucp", "error")


def test_ucx_without_cuda_is_an_error_for_device_memory(lab):
    visit = Visit(lab, "--memory=device", env={"UCX_TLS": "tcp,sm"}, status=1)
    assert "leaves out CUDA | unset UCX_TLS" in visit.finding("ucx-cuda", "error")


def test_a_relay_that_is_absent_is_an_error(lab):
    visit = Visit(lab, free_address(), status=1)
    assert "Connection refused" in visit.finding("relay", "error")
    assert visit.json["path"] == {"transport": "", "zero_copy": False}


@pytest.mark.parametrize(
    ("change", "name", "cause"),
    [
        ("source.listen=192.0.2.77:4096", "pipeline-address", "cannot be bound"),
        ("output.require=rdma", "pipeline-require", "every consumer would be refused"),
        ("output.pool=1000GiB", "pipeline", "do not fit"),
        ("output.devices=[nic9]", "pipeline", "no device 'nic9'"),
        ("compute.device=cuda:99", "pipeline", "write `auto`"),
        ("placement.cores=1000", "pipeline", "may use only cores"),
    ],
)
def test_a_pipeline_is_checked_against_the_machine(lab, change, name, cause):
    pipeline = lab.pipeline(DQRI, source=UDP, output=SERVED)
    visit = Visit(lab, f"--pipeline={pipeline}", f"--set={change}", status=1)
    assert cause in visit.finding(name, "error")


def two_sockets(first, second):
    """hwloc's account of a machine whose second socket has the loopback interface."""

    def sets(cores, nodes):
        cpus = hex(sum(1 << core for core in cores))
        return (
            f'cpuset="{cpus}" complete_cpuset="{cpus}" nodeset="{nodes}" complete_nodeset="{nodes}"'
        )

    def socket(index, core, more):
        own = sets([core], hex(1 << index))
        return (
            f'<object type="Package" os_index="{index}" {own}>'
            f'<object type="NUMANode" os_index="{index}" {own}/>'
            f'<object type="PU" os_index="{core}" {own}/>{more}</object>'
        )

    nic = (
        '<object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0200 [15b3:101b] [15b3:0007] 00">'
        '<object type="OSDev" name="lo" osdev_type="2"/></object>'
    )
    return (
        '<?xml version="1.0"?>\n<topology version="2.0">'
        f'<object type="Machine" os_index="0" {sets([first, second], "0x3")}>'
        f"{socket(0, first, '')}{socket(1, second, nic)}</object></topology>"
    )


@pytest.mark.parametrize("cores", ["auto", "named", "any"])
def test_threads_go_near_the_nic_or_where_the_file_says(lab, cores):
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2 or sorted(allowed)[1] > 31:
        pytest.skip("it takes two low-numbered cores")
    first, second = sorted(allowed)[:2]
    (lab.folder / "machine.xml").write_text(two_sockets(first, second))
    os.sched_setaffinity(0, {first, second})
    try:
        relay = lab.relay(
            SMALL,
            source=UDP,
            output={"listen": "127.0.0.1:0"},
            placement={"cores": first if cores == "named" else cores},
            env={"HWLOC_XMLFILE": "machine.xml"},
        )
    finally:
        os.sched_setaffinity(0, allowed)
    relay.line("ready")
    ours = []
    for task in Path(f"/proc/{relay.popen.pid}/task").iterdir():
        # A thread that only served the start may be ending.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if (task / "comm").read_text().startswith("hr-"):
                ours.append(os.sched_getaffinity(int(task.name)))
    expected = {"auto": {second}, "named": {first}, "any": {first, second}}[cores]
    assert len(ours) >= 2 and all(affinity == expected for affinity in ours)

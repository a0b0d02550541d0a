"""Flags, exit statuses, reports, metrics and routes."""

import http.client
import json
import re

import numpy as np
import pytest
from harness import DEADLINE, clean, until
from pins import Each, assert_has_all, assert_keeps

from .released import (
    FRAME_KEYS,
    GROUP_KEYS,
    PACKET_KEYS,
    TCP_PATH,
    counts,
    scan_frames,
    scan_report,
)

TCP = {"UCX_TLS": "tcp"}
TOKEN = "--token-file=inputs/token"
SCAN = "pipelines/scan.yaml"
LISTEN = "--set=output.listen=127.0.0.1:0"

# The flags that take a value end in `=`.
FLAGS = {
    "demo": "frames= rate= live= report=",
    "run": "set= save= force report= duration= check",
    "send": "set= frames= rate= threads= capture= port= mac= drop= reorder= duplicate= seed="
    " report=",
    "recv": "save= force report= metadata= verify group= by-id= run= latest capacity= memory= gpu="
    " copy require= connect-timeout= token-file= delay=",
    "inspect": "json suggest port=",
    "doctor": "pipeline= set= memory= gpu= token-file= json",
    "bench": "json quick cpu only= ports= set= listen= connect= memory=",
}

METRICS = {
    **{f"packets_{key}_total": "counter" for key in PACKET_KEYS},
    **{f"port_packets_{key}_total": "counter port" for key in PACKET_KEYS},
    **{f"frames_{key}_total": "counter" for key in FRAME_KEYS},
    **{f"group_frames_{key}_total": "counter group" for key in GROUP_KEYS},
    "health": "gauge state",
    "bottleneck": "gauge step",
    "port_frames_behind": "gauge port",
    "sender_restarts_total": "counter",
    "processed_bytes_total": "counter",
    "published_bytes_total": "counter",
    "pool_bytes": "gauge",
    "pool_in_use_bytes": "gauge",
    "pool_quarantined_bytes": "gauge",
    "assembly_latency_seconds": "histogram",
    "consumer_latency_seconds": "histogram",
    "consumer_info": "gauge consumer group transport zero_copy",
}
STATES = ["waiting", "idle", "flowing", "unclaimed", "held_back", "losing"]


def output_of(lab, *words, status=0, env=None):
    process = lab.start(*words, report=False, env=env)
    process.finish(status)
    return process.out


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_has_its_flags(lab, command):
    text = output_of(lab, command, "--help")
    listed = re.findall(r"^ {1,10}(?:-\w, *)?--([a-z-]+)( [A-Z][A-Z:/.=]*\b)?", text, re.MULTILINE)
    flags = [name + "=" * bool(value) for name, value in listed]
    assert_has_all(flags, ["help", *FLAGS[command].split()])


def test_the_version_and_the_exit_statuses(lab):
    assert re.match(r"headrace \d+\.\d+\.\d+", output_of(lab, "--version"))
    output_of(lab, "run", SCAN, "--no-such-flag", status=2)
    output_of(lab, "run", SCAN, "--set=version=999", status=2)
    relay = lab.start("run", SCAN, LISTEN)
    lab.recv(relay.address, "--require=rdma", env=TCP).finish(1)


def test_the_reports_of_run_and_recv(lab):
    (lab.folder / "out.npy").write_text("in the way")
    relay = lab.start("run", SCAN, LISTEN, "--set=output.wait_for=2", "--save=out.npy", "--force")
    options = ["--group=odd", "--by-id=1/2", "--run=1", "--capacity=8", "--copy", "--gpu=0"]
    options += ["--delay=1us", f"--connect-timeout={DEADLINE}s", "--save=odd.npy"]
    odd = lab.recv(relay.address, *options, env=TCP)
    odd.line("connected")
    preview = lab.recv(relay.address, "--latest", env=TCP)

    each = {"reconnects": 0, "restarts": 0, "in_place": False, "capacity": 8, **TCP_PATH}
    frames = {"received": 3, "gaps": int}
    whole = {"frames": {**frames, "invalid": 0}, "relays": [{**each, "frames": frames}]}
    rate = {"seconds": float, "gbit_per_s": float}
    assert_keeps(odd.finish(), {**each, **whole, **rate, "memory": "host"})
    assert np.array_equal(np.load(lab.folder / "odd.npy"), scan_frames()[[0, 2, 3]])
    preview.finish()
    groups = {"default": 0, "file": 4, "odd": 3, "preview": int}
    connections = Each({"consumer": str, "group": str, **TCP_PATH})
    assert_keeps(relay.finish(), scan_report(groups, connections))
    assert np.array_equal(np.load(lab.folder / "out.npy"), scan_frames())


def test_the_report_of_send(lab):
    live = "--set=source={type: udp, listen: 127.0.0.1:0, ring: 16MiB}"
    relay = lab.start("run", SCAN, live, f"--duration={DEADLINE}s")
    aim = f"--set=source={{type: udp, listen: {relay.ports[0]}}}"
    replay = lab.start("send", SCAN, aim, "--capture=inputs/scan.pcap", "--port=5000").finish()
    assert replay["packets"]["sent"] == 15
    faults = "--drop=0.2", "--reorder=20%", "--duplicate=0.2", "--seed=3"
    report = lab.start(
        "send", SCAN, aim, "--frames=50", "--threads=1", "--rate=max", *faults
    ).finish()
    packets = counts(["sent", "dropped", "reordered", "duplicated"])
    rate = {"seconds": float, "gbit_per_s": float}
    assert_keeps(report, {"frames": {"sent": 50, "hit": int}, "packets": packets, **rate})
    assert all(report["packets"][key] > 0 for key in packets)
    assert relay.stop()["packets"]["received"] > 0


def test_the_report_of_inspect(lab):
    flow = {"source": str, "destination": str, "datagrams": int, "bytes": int, "gbit_per_s": float}
    flow |= {"sizes": counts(["least", "usual", "most"]), "vlan": list}
    stream = {
        "preset": "sls",
        "summary": str,
        "ports": [5000],
        "bytes": int,
        "shape": Each(int),
        "dtype": str,
        "frames": {"complete": 3, "incomplete": 0, "missing": 0},
        "packets": {"placed": 12, "lost": 0, "duplicate": 0},
        "restarts": 0,
    }
    report = json.loads(output_of(lab, "inspect", "inputs/preset_sls.pcap.gz", "--json"))
    whole = counts(["packets", "truncated", "unjoined", "unlisted"], packets=12)
    whole |= {"damaged": False, "seconds": float, "other_flows": []}
    assert_keeps(report, {**whole, "flows": [{**flow, "stream": 0}], "streams": [stream]})
    report = json.loads(output_of(lab, "inspect", "inputs/tagged.pcap.gz", "--json"))
    assert_keeps(report["other_flows"], [{**flow, "stream": int, "ethertype": 0xAEFE}])


def test_a_suggested_pipeline_runs(lab):
    text = output_of(lab, "inspect", "inputs/preset_gvsp.pcap.gz", "--suggest", "--port=5000")
    (lab.folder / "suggested.yaml").write_text(text)
    small = "--set=compute.device=cpu", "--set=output.pool=16MiB"
    assert lab.start("run", "suggested.yaml", *small).finish()["frames"]["complete"] == 3


def test_the_report_of_doctor(lab):
    relay = lab.start("run", "pipelines/udp.yaml")
    options = "--pipeline=pipelines/udp.yaml", "--set=output.rails=null", "--memory=host", "--gpu=0"
    doctor = lab.start("doctor", relay.address, *options, TOKEN, "--json", report=False, env=TCP)
    status = doctor.popen.wait(DEADLINE)
    report = json.loads(doctor.out)
    trial = {"memory": "host", "operation": str, "bytes": int, "gbit_per_s": float, **TCP_PATH}
    finding = {"id": str, "level": str, "message": str, "fix": str}
    assert_keeps(report, {"findings": Each(finding), "trials": Each(trial), **TCP_PATH})
    assert {trial["operation"] for trial in report["trials"]} >= {"active message", "put"}
    levels = {finding["level"] for finding in report["findings"]}
    assert levels <= {"ok", "warning", "error"} and status == ("error" in levels)
    # The other findings depend on the machine.
    expected = {"ucx-version", "ucx-variables", "libucp", "gpu", "socket-buffer", "path"}
    expected |= {"ucx-cuda", "ucx-verbs", "both-ends", "pipeline-address", "pipeline-memory"}
    assert {finding["id"] for finding in report["findings"]} >= expected


def fetch(relay, route):
    # Only the address is taken from the line, since its wording is free to change.
    site = until(lambda: re.search(r"http://([\d.:]+)\S*\s", relay.err), "the page's address")[1]
    connection = http.client.HTTPConnection(site, timeout=DEADLINE)
    try:
        connection.request("GET", route)
        answer = connection.getresponse()
        return answer.status, answer.getheader("Content-Type"), answer.read().decode()
    finally:
        connection.close()


def test_the_routes_and_the_metrics(lab):
    relay = lab.start("run", "pipelines/udp.yaml")
    relay.pipeline = "pipelines/udp.yaml"
    consumer = lab.recv(relay.address, TOKEN, "--verify", env=TCP)
    lab.send(relay, "--frames=6", "--rate=100Mbit").finish()
    delivered = 'headrace_group_frames_delivered_total{group="default"} 6\n'
    until(lambda: delivered in fetch(relay, "/metrics")[2], "the frames to be counted")

    status, kind, text = fetch(relay, "/metrics")
    assert status == 200 and kind.startswith("text/plain; version=0.0.4")
    types = dict(re.findall(r"^# TYPE headrace_(\w+) (\w+)$", text, re.MULTILINE))
    assert_has_all(types, METRICS)
    samples = {}
    for name, labels, value in re.findall(r"^headrace_(\w+)(\{.*\})? (\S+)$", text, re.MULTILINE):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', labels))
        samples.setdefault(name, []).append((labels, float(value)))
    for name, pin in METRICS.items():
        kind, *labels = pin.split()
        assert types[name] == kind, name
        if kind == "histogram":
            assert samples[f"{name}_bucket"][-1][0]["le"] == "+Inf"
            assert samples[f"{name}_count"][0][1] > 0 and samples[f"{name}_sum"][0][1] > 0
        else:
            assert_has_all(samples[name][0][0], labels, f"the labels of {name}")
    assert_has_all([labels["state"] for labels, _ in samples["health"]], STATES)
    steps = [labels["step"] for labels, _ in samples["bottleneck"]]
    assert_has_all(steps, ["receive", "assemble", "process", "deliver"])
    ((about, _),) = samples["consumer_info"]
    assert (about["group"], about["transport"], about["zero_copy"]) == ("default", "tcp", "false")

    status, kind, text = fetch(relay, "/health")
    assert status == 200 and kind.startswith("application/json")
    assert_keeps(json.loads(text), {"state": str, "bottleneck": str, "text": str})
    assert json.loads(text)["state"] in STATES
    status, kind, text = fetch(relay, "/")
    assert status == 200 and kind.startswith("text/html") and text
    relay.stop()
    assert_keeps(consumer.finish()["frames"], clean(6))


@pytest.mark.slow
def test_the_report_of_bench(lab):
    options = "--json", "--quick", "--cpu", "--only=from memory", "--ports=1"
    report = json.loads(output_of(lab, "bench", "process", *options, "--set=compute.batch=16"))
    machine = {"cpu": str, "cores": int, "gpu": "", "kernel": str, "ucx": str, "socket_buffer": int}
    measured = {"name": str, "gbit_per_s": float, "runs": Each(float), "spread": float}
    row = {**measured, "baseline": measured, "transport": str, "frame_bytes": int, "cores": float}
    row |= {"frames_per_s": float, "packets_per_s": float}
    row["latency_us"] = {"p50": float, "p99": float, "p99.9": float}
    assert_keeps(report, {"machine": machine, "results": Each(row)})


@pytest.mark.slow
def test_the_report_of_demo(lab):
    report = lab.start("demo", "--frames=4", "--rate=100Mbit", "--live=127.0.0.1:0").finish()
    assert_keeps(report["groups"], {"default": counts(GROUP_KEYS, delivered=4)})

#!/usr/bin/env python3
"""Measure sender, relay and verifying consumer as three processes over loopback, at a set rate.

These are the cases that `headrace bench` has no row for. docs/performance.md explains them.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

DEADLINE_S = 300
HIT_PIXELS = 20_000


@dataclass(frozen=True)
class Scenario:
    ports: int  # 0 takes the packets from the generator.
    gbit: float  # 0 is unpaced.
    frames: int
    memory: str = "device"
    drop: float = 0
    threads: int = 0
    source: str = "udp"
    hit_every: int = 0  # Above 0, four Jungfrau modules with a hit in so many frames.


SCENARIOS = {
    "udp-loss": Scenario(ports=6, gbit=110, frames=1_600_000, drop=0.0001),
    "daqiri": Scenario(ports=1, gbit=8, frames=60_000, source="daqiri"),
    "jungfrau-udp": Scenario(ports=8, gbit=67.2, frames=40_000, threads=4, hit_every=10),
    "jungfrau-generator": Scenario(ports=0, gbit=0, frames=100_000, hit_every=10),
}


def daqiri_file(ports: int) -> dict[str, Any]:
    region = {"name": "rx", "kind": "host", "affinity": 0, "num_bufs": 4096, "buf_size": 8256}
    queue = {"name": "q", "id": 0, "cpu_core": 0, "batch_size": 1, "memory_regions": ["rx"]}
    interfaces = []
    for index in range(ports):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"udp://127.0.0.1:{probe.getsockname()[1]}"
        server = {"mode": "server", "local_addr": address, "max_payload_size": 8256}
        interfaces.append(
            {
                "name": f"in{index}",
                "address": "127.0.0.1",
                "socket_config": server,
                "rx": {"queues": [queue]},
            }
        )
    common = {"version": 1, "stream_type": "socket", "master_core": 0}
    return {"daqiri": {"cfg": {**common, "memory_regions": [region], "interfaces": interfaces}}}


def free_ports(count: int) -> list[str]:
    """Neighbouring ones, below those that the kernel hands out."""
    for first in range(20000, 30000, count):
        with ExitStack() as stack, suppress(OSError):
            for port in range(first, first + count):
                stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
            return [f"127.0.0.1:{first + index}" for index in range(count)]
    raise RuntimeError("no ports are free")


def jungfrau(scenario: Scenario, source: dict[str, Any]) -> dict[str, Any]:
    layout: dict[str, Any] = {"preset": "sls", "parts": [4, 1]}
    if scenario.ports:
        # As on the detector, each port carries its own part of every frame.
        source = {**source, "listen": free_ports(scenario.ports)}
        first = source["listen"][0].split(":")[1]
        position = f"offset + (port - {first}) * {4 * 2**20 // scenario.ports}"
        layout = {"preset": "sls", "position": position}
    spots = {"background": 3000, "noise": 40, "height": 508, "pixels": HIT_PIXELS}
    return {
        "source": source,
        "frame": {"shape": [2048, 1024], "dtype": "uint16"},
        "layout": layout,
        "stages": [
            {"type": "jungfrau", "pedestal": [3000, 15000, 15000], "gain": [41, -1.439, -0.1145]},
            {"type": "veto", "threshold": 6, "min_pixels": 10},
            {"type": "sparsify", "threshold": 6},
        ],
        "test_pattern": {"signal": {"type": "spots", "every": scenario.hit_every, **spots}},
    }


def wrong_hits(metadata: Path, every: int) -> int:
    frames = map(json.loads, metadata.read_text().splitlines())
    return sum(frame["id"] % every != 0 or frame["values"] != HIT_PIXELS for frame in frames)


def pipeline(scenario: Scenario, folder: Path) -> dict[str, Any]:
    source: dict[str, Any] = {"type": "generator", "frames": scenario.frames}
    if scenario.source == "daqiri":
        (folder / "daqiri.yaml").write_text(json.dumps(daqiri_file(scenario.ports)))
        names = [f"in{index}" for index in range(scenario.ports)]
        source = {"type": "daqiri", "config": "daqiri.yaml", "interface": names}
    elif scenario.ports:
        listen = ["127.0.0.1:0"] * scenario.ports
        source = {"type": "udp", "listen": listen}
    elif scenario.threads:
        source["threads"] = scenario.threads
    return {
        "source": source,
        "frame": {"shape": [256, 256], "dtype": "uint16"},
        "layout": {"preset": "dqri"},
        "compute": {"device": "cpu" if scenario.memory == "host" else "cuda:0"},
        "stages": [{"type": "scale_offset", "scale": 1.25, "offset": -32}],
        "output": {"listen": "127.0.0.1:0", "memory": scenario.memory, "wait_for": 1},
        **(jungfrau(scenario, source) if scenario.hit_every else {}),
    }


class Trial:
    """One run of a scenario. Each process leaves its log and its report in `folder`."""

    def __init__(self, program: str, folder: Path, stack: ExitStack) -> None:
        self.program = program
        self.folder = folder
        self.stack = stack

    def start(
        self, command: str, *arguments: object, launcher: list[str] | None = None
    ) -> subprocess.Popen[bytes]:
        with (self.folder / f"{command}.log").open("w") as log:
            report = self.folder / f"{command}.json"
            line = [
                *(launcher or [self.program]),
                command,
                *map(str, arguments),
                "--report",
                str(report),
            ]
            process = subprocess.Popen(line, stdout=log, stderr=log)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def relay_says(self, relay: subprocess.Popen[bytes], start: str) -> str:
        deadline = time.monotonic() + DEADLINE_S
        while relay.poll() is None and time.monotonic() < deadline:
            for line in (self.folder / "run.log").read_text().splitlines():
                if line.startswith(start):
                    return line
            time.sleep(0.02)
        raise RuntimeError(f"the relay never said `{start}`:\n{self.logs()}")

    def logs(self) -> str:
        return "".join(log.read_text() for log in sorted(self.folder.glob("*.log")))

    def measure(self, scenario: Scenario) -> dict[str, Any]:
        file = self.folder / "pipeline.yaml"
        file.write_text(json.dumps(pipeline(scenario, self.folder)))
        relay = self.start("run", file)
        address = self.relay_says(relay, "listening").split()[-1]
        metadata = self.folder / "frames.jsonl"
        checking = f"--metadata={metadata}" if scenario.hit_every else "--verify"
        consumer = self.start("recv", address, checking, "--memory", scenario.memory)
        if scenario.ports:
            ports = self.relay_says(relay, "ready").split("reading ")[1].split()
            sender = self.start(
                "send",
                file,
                *([f"--set=source.listen={json.dumps(ports)}"] * (scenario.source == "udp")),
                f"--frames={scenario.frames}",
                f"--rate={scenario.gbit}Gbit" if scenario.gbit else "--rate=max",
                f"--drop={scenario.drop}",
                f"--threads={scenario.threads}",
            )
            sender.wait(DEADLINE_S)
            relay.send_signal(signal.SIGINT)
        if relay.wait(DEADLINE_S) != 0 or consumer.wait(DEADLINE_S) != 0:
            raise RuntimeError(self.logs())
        reports = {path.stem: json.loads(path.read_text()) for path in self.folder.glob("*.json")}
        if scenario.hit_every:
            reports["recv"]["frames"]["invalid"] = wrong_hits(metadata, scenario.hit_every)
        return reports


def row(name: str, scenario: Scenario, reports: dict[str, Any]) -> str:
    relay, consumer = reports["run"], reports["recv"]
    frames, packets = consumer["frames"], relay["packets"]
    sent = reports["send"]["gbit_per_s"] if "send" in reports else relay["gbit_per_s"]
    hit = reports["send"]["frames"]["hit"] if "send" in reports else 0
    # The slower of the two, since each one's clock misses a little of the other's time.
    seconds = max(relay["seconds"], consumer["seconds"])
    done = frames["received"] + relay["frames"]["vetoed"]
    rate = relay["gbit_per_s"] * relay["seconds"] / seconds
    rate *= done / (relay["frames"]["published"] + relay["frames"]["vetoed"])
    return (
        f"{name:<34}{sent:>7.1f}{rate:>10.1f}{done / seconds:>10.0f}{frames['received']:>10}"
        f"{scenario.frames - done:>8}{hit:>6}{frames['invalid']:>8}"
        f"{packets['lost_before_receive']:>8}{packets['no_buffer']:>10}"
        f"{relay['groups']['default']['no_credit']:>10}  {consumer['path']['transport']}"
    )


def scenario_of(text: str) -> Scenario:
    name, *changes = text.split(",")
    if name not in SCENARIOS:
        sys.exit(f"there is no scenario '{name}'; choose from {', '.join(SCENARIOS)}")
    values = (change.split("=") for change in changes)
    return replace(SCENARIOS[name], **{key: json.loads(value) for key, value in values})


def main() -> None:
    root = Path(__file__).resolve().parents[1]
    built = root / "build/bin/headrace"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "scenarios", nargs="+", help="such as udp-loss, or udp-loss,gbit=120,ports=8"
    )
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--program", default=built if built.exists() else root / "bin/headrace")
    parser.add_argument("--logs", action="store_true", help="print what the processes said")
    arguments = parser.parse_args()

    print(f"{len(os.sched_getaffinity(0))} cores, loopback; Gbit/s of payload")
    print(
        f"{'':<34}{'sent':>7}{'verified':>10}{'frames/s':>10}{'received':>10}{'lost':>8}{'hit':>6}{'invalid':>8}"
        f"{'kernel':>8}{'no_buffer':>10}{'no_credit':>10}  path"
    )
    for name in arguments.scenarios:
        scenario = scenario_of(name)
        for _ in range(arguments.repeats):
            with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
                trial = Trial(str(arguments.program), Path(folder), stack)
                print(row(name, scenario, trial.measure(scenario)), flush=True)
                if arguments.logs:
                    print(trial.logs())


if __name__ == "__main__":
    main()

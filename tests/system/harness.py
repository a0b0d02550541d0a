"""Real headrace processes, with deadlines, and packets made without any of the product's code."""

import atexit
import contextlib
import functools
import json
import os
import random
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(
    os.environ.get("HEADRACE_BIN", ROOT / ("bin" if (ROOT / "bin").exists() else "build/bin"))
)
CAPTURES = Path(os.environ.get("HEADRACE_CAPTURES", ROOT.parent / "shared/captures"))
# A sanitizer makes a program about ten times slower.
DEADLINE = 180 if {"asan", "tsan"} & set(BIN.parts) else 60
public = pytest.mark.skipif(not CAPTURES.is_dir(), reason="HEADRACE_CAPTURES names no folder")

UDP = {"type": "udp", "listen": "127.0.0.1:0"}
DQRI = {"frame": {"shape": [256, 256], "dtype": "uint16"}, "layout": {"preset": "dqri"}}
SCALE = [{"type": "scale_offset", "scale": 1.25, "offset": -32}]
SERVED = {"listen": "127.0.0.1:0", "wait_for": 1}

# Frames of four packets, each a 32-bit frame id, a 16-bit packet number and 256 bytes.
SMALL = {
    "frame": {"shape": [4, 256], "dtype": "uint8"},
    "layout": {
        "fields": {"frame": {"at": 0, "type": "u32be"}, "packet": {"at": 4, "type": "u16be"}},
        "frame_id": "frame",
        "position": "packet * 256",
        "payload": {"at": 6},
    },
}


@functools.cache
def has_oldest_ucx():
    return b"UCX 1.13." in subprocess.check_output([BIN / "headrace", "--version"], timeout=60)


def quick_start():
    """Variables that spare each process the 0.2 s for which UCX spins while it patches mmap.

    Only registration caches need that patch, so it is kept where there is a GPU or an RDMA NIC.
    UCX 1.13 keeps it too, since its other mode deadlocks in malloc. The tests of the Python module
    and of the tutorial keep it everywhere.
    """
    registers_memory = any(map(os.path.exists, ("/dev/nvidiactl", "/dev/infiniband")))
    if registers_memory or has_oldest_ucx():
        return {}
    # In this mode UCX would also replace operator new, with one that returns null when it fails.
    return {"UCX_MEM_MMAP_HOOK_MODE": "reloc", "UCX_MEM_MALLOC_RELOC": "no"}


def needs_rig(present, why):
    if not present:
        assert not os.environ.get("HEADRACE_REQUIRE_RIGS"), why
        pytest.skip(why)


def generator(frames, **more):
    return {"type": "generator", "frames": frames, **more}


def clean(count):
    return {"received": count, "gaps": 0, "invalid": 0}


def small_frame(frame):
    return np.random.default_rng(frame).integers(1, 256, (4, 256), dtype=np.uint8)


def small_packet(frame, packet):
    return struct.pack(">IH", frame, packet) + small_frame(frame)[packet].tobytes()


def small_packets(frames):
    return [small_packet(frame, packet) for frame in frames for packet in range(4)]


def ipv4_udp(payload, port=5000, source="10.0.0.1"):
    udp = struct.pack(">HHHH", 4000, port, 8 + len(payload), 0) + payload
    header = struct.pack(">BBHHHBBH", 0x45, 0, 20 + len(udp), 0, 0, 64, 17, 0)
    return header + socket.inet_aton(source) + socket.inet_aton("10.0.0.2") + udp


def ethernet(packet):
    return bytes(12) + b"\x08\x00" + packet


def pcap(frames, link=1, order="<", snap=65535, times=None):
    data = bytearray(struct.pack(order + "IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, snap, link))
    for number, frame in enumerate(frames):
        micros = times[number] if times else number
        sizes = min(len(frame), snap), len(frame)
        data += struct.pack(order + "IIII", 1000 + micros // 10**6, micros % 10**6, *sizes)
        data += frame[:snap]
    return bytes(data)


def pcap_of(payloads, **options):
    return pcap([ethernet(ipv4_udp(payload)) for payload in payloads], **options)


def send_to(address, payloads, interface=None):
    host, port = address.rsplit(":", 1)
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as sender:
        if interface:
            sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 0)
            sender.setsockopt(
                socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(interface)
            )
        for number, payload in enumerate(payloads):
            sender.sendto(payload, (host.strip("[]"), int(port)))
            if number % 64 == 63:
                time.sleep(0.002)  # Socket buffers are small without root.


def reserve_port(port, kind=socket.SOCK_STREAM):
    """Claims a port against all other test processes until this one ends, if the port is free."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0headrace-test-port-{port}")
        with socket.socket(socket.AF_INET, kind) as probe:
            probe.bind(("127.0.0.1", port))
    except OSError:
        claim.close()
        return False
    atexit.register(claim.close)
    return True


def free_address(kind=socket.SOCK_STREAM, ports=1):
    """The first of `ports` in a row, which stay free even while nothing is bound to them.

    They lie below the range from which the kernel serves port 0 and outgoing connections.
    """
    for first in random.SystemRandom().sample(range(10000, 13000), 500):
        if all(reserve_port(first + offset, kind) for offset in range(ports)):
            return f"127.0.0.1:{first}"
    raise AssertionError("no port is free")


def until(condition, what):
    deadline = time.monotonic() + DEADLINE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result


def frames_in(path):
    try:
        return len(np.load(path, mmap_mode="r"))
    except (OSError, ValueError, EOFError):
        return 0


def assert_balanced(report):
    packets, frames = report["packets"], report["frames"]
    fates = ("placed", "filtered", "malformed", "duplicate", "late", "stray", "no_buffer")
    assert packets["received"] == sum(packets[fate] for fate in fates)
    closed = frames["complete"] + frames["incomplete"]
    assert (
        closed
        == frames["discarded"] + frames["vetoed"] + frames.get("merged", 0) + frames["published"]
    )
    assert "default" in report["groups"]
    for group in report["groups"].values():
        assert sum(group.values()) == frames["published"]


class Process:
    def __init__(self, stem, command, env=None):
        self.stem = stem
        self.report_file = stem.with_suffix(".json")
        with stem.with_suffix(".out").open("w") as out, stem.with_suffix(".err").open("w") as err:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                stdout=out,
                stderr=err,
                cwd=stem.parent,
                env={**os.environ, **(env or {})},
            )

    @property
    def out(self):
        return self.stem.with_suffix(".out").read_text()

    @property
    def err(self):
        return self.stem.with_suffix(".err").read_text()

    def line(self, start):
        def find():
            exited = self.popen.poll() is not None
            lines = [line for line in self.err.split("\n")[:-1] if line.startswith(start)]
            assert lines or not exited, f"it exited without `{start}`:\n{self.err}"
            return lines

        return until(find, f"`{start}`")[0]

    @property
    def address(self):
        return self.line("listening").split()[-1]

    @property
    def ports(self):
        return self.line("ready").split("reading ")[1].split()

    def kill(self, number):
        self.popen.send_signal(number)

    def freeze(self):
        self.kill(signal.SIGSTOP)
        tasks = Path(f"/proc/{self.popen.pid}/task")
        until(lambda: all(") T " in (t / "stat").read_text() for t in tasks.iterdir()), "the stop")

    def status(self, key):
        lines = Path(f"/proc/{self.popen.pid}/status").read_text().splitlines()
        return int(next(line for line in lines if line.startswith(key)).split()[1])

    def descriptors(self):
        return len(list(Path(f"/proc/{self.popen.pid}/fd").iterdir()))

    def listening_hosts(self):
        """As /proc/net/tcp writes them."""
        own = set()
        for descriptor in Path(f"/proc/{self.popen.pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                own.add(os.readlink(descriptor))
        tables = Path(f"/proc/{self.popen.pid}/net").glob("tcp*")
        rows = [row.split() for table in tables for row in table.read_text().splitlines()[1:]]
        return {r[1].split(":")[0] for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in own}

    def finish(self, status=0):
        assert self.popen.wait(DEADLINE) == status, self.err
        if not self.report_file.exists():
            return None
        report = json.loads(self.report_file.read_text())
        if "groups" in report:
            assert_balanced(report)
        return report

    def stop(self, number=signal.SIGINT):
        self.kill(number)
        return self.finish()


def has_a_link(namespace):
    return bool(subprocess.check_output(["ip", "-n", namespace, "link", "show", "type", "veth"]))


class Lab:
    """Starts processes in one folder, and ends those that a test leaves."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.namespace = None
        self.launcher = []

    def start(self, command, *arguments, env=None, program="headrace", report=True):
        stem = self.folder / f"{len(self.processes)}-{program}"
        report = ["--report", stem.with_suffix(".json")] if arguments and report else []
        inside = ["ip", "netns", "exec", self.namespace] if self.namespace else []
        line = [*inside, *self.launcher, BIN / program, command, *arguments, *report]
        # UCX 1.13 needs this between hosts, as the manual says. It also rules out shared memory.
        between_hosts = inside and has_oldest_ucx() and has_a_link(self.namespace)
        one_device = {"UCX_CM_USE_ALL_DEVICES": "n"} if between_hosts else {}
        self.processes.append(Process(stem, line, {**quick_start(), **one_device, **(env or {})}))
        return self.processes[-1]

    def python(self, *arguments, env=None):
        stem = self.folder / f"{len(self.processes)}-python"
        self.processes.append(Process(stem, [sys.executable, *arguments], env))
        return self.processes[-1]

    def pipeline(self, *parts, **sections):
        content = {"compute": {"device": "cpu"}}
        for part in (*parts, sections):
            content.update(part)
        path = self.folder / f"pipeline-{len(self.processes)}.yaml"
        path.write_text(json.dumps(content))
        return path

    def relay(self, *parts, options=(), env=None, **sections):
        pipeline = self.pipeline(*parts, **sections)
        relay = self.start("run", pipeline, *options, env=env)
        relay.pipeline = pipeline
        return relay

    def check_example(self, name):
        """`run --check` on a file of examples/, without the hardware that it names."""
        shutil.copytree(ROOT / "examples", self.folder, dirs_exist_ok=True)
        (self.folder / "token").write_text("sesame")
        hardware = ["compute.device=cpu", "output.memory=host", "output.devices=null"]
        return self.start("run", name, "--check", *(f"--set={change}" for change in hardware))

    def recv(self, address, *options, env=None):
        memory = [] if "--memory" in options else ["--memory", "host"]
        return self.start("recv", address, *options, *memory, env=env)

    def send(self, relay, *options):
        listen = f"source.listen={json.dumps(relay.ports)}"
        return self.start("send", relay.pipeline, "--set", listen, *options)

    def replay(self, capture, *parts, status=0, **sections):
        """Runs a capture's bytes through a relay; returns it, its report and its frames."""
        (self.folder / "capture").write_bytes(capture)
        source = {"type": "capture", "path": "capture", **sections.pop("source", {})}
        relay = self.relay(*parts, source=source, options=["--save=out.npy", "--force"], **sections)
        report = relay.finish(status)
        return relay, report, np.load(self.folder / "out.npy") if status == 0 else None

    def close(self):
        for process in self.processes:
            process.popen.kill()
            process.popen.wait()
            print(f"--- {process.popen.args}\n{process.err}{process.out}")
        self.processes = []

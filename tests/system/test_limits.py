"""Past a limit of docs/limits.md comes a refusal that names it, and no large allocation."""

import json
import os
import resource
import struct

import pytest
from harness import BIN, SMALL, UDP, ethernet, ipv4_udp, pcap, small_packet, small_packets, until

GOOD = "".join(
    f"{key}: {json.dumps(value)}\n"
    for key, value in {"source": UDP, "compute": {"device": "cpu"}, **SMALL}.items()
)
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
HUGE = "--set=frame.shape=[32768, 32768]"
FIELDS = ", ".join(f"f{n}: {{at: {n}, type: u8}}" for n in range(47))


def assert_small(process, status, most_mib):
    """By its peak of resident memory."""

    def usage():
        pid, ending, used = os.wait4(process.popen.pid, os.WNOHANG)
        if pid:
            process.popen.returncode = os.waitstatus_to_exitcode(ending)
        return pid and used

    peak = until(usage, "its end").ru_maxrss
    report = process.finish(status)
    if not {"asan", "tsan"} & set(BIN.parts):
        # A child's peak starts from its parent's.
        assert peak <= max(most_mib * 1024, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return report


CASES = {
    "file": ("#" * 2**20, [], "up to 1 MiB"),
    "values": ("a: [" + "1," * 400000 + "]", [], "more than 20,000 keys and values"),
    "documents": ("---\n" * 200000, [], "more than 20,000 keys and values"),
    "nesting": ("a: " + "[" * 100000, [], "nested more than 16 deep"),
    "aliases": (BOMB, [], "more than 20,000 keys and values"),
    "long aliases": (f"a: &a {'x' * 900000}\nb: [{'*a, ' * 9000}]", [], "more than 4 MiB"),
    "long keys": (f"? {'x' * 900000}\n: [{'1, ' * 9000}]", [], "more than 4 MiB"),
    "tags": (f"...\n%TAG ! {'x' * 100000}\n---\n[{'!a 1, ' * 5000}]", [], "256 characters"),
    "long value": (f"assemble: {{window: {'x' * 900000}}}", [], "not a whole number"),
    "deep --set": ("", [f"--set={'a.' * 60000}a=1"], "nested more than 16 deep"),
    "metadata": ("output: {pool: 4GiB}", ["--set=frame.shape=[1]"], "metadata"),
    "stray comma": ("---\n,", [], "belongs to no key or list"),
    "brackets": ("", [f"--set=layout.position={'(' * 17}packet{')' * 17}"], "nest 16 deep"),
    "signs": ("", [f"--set=layout.position={'-' * 900}packet"], "nest 16 deep"),
    "expression": ("", [f"--set=layout.position={'packet + ' * 120}1"], "1000 characters"),
    "fields": ("", [f"--set=layout.fields={{{FIELDS}}}"], "may have 46 fields"),
    "frame": ("", ["--set=frame.shape=[32768, 32769]"], "1 GiB at most"),
    "axes": ("", [f"--set=frame.shape={[1] * 17}"], "1 to 16 lengths"),
    "window": ("assemble: {window: 65537}", [], "not from 1 to 65536"),
    "open frames": ("assemble: {window: 65536}", [HUGE], "for open frames (assemble.window)"),
    "batch": ("", [HUGE, "--set=compute.batch=65536"], "compute.batch"),
    "pool": ("output: {pool: 1025GiB}", [], "to 1024 GiB"),
    "ports": ("", [f"--set=source.listen={['127.0.0.1:0'] * 65}"], "64"),
    "consumers": ("output: {listen: '127.0.0.1:0', max_consumers: 1025}", [], "1 to 1024"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_pipeline_past_a_limit(lab, case):
    more, options, cause = CASES[case]
    (lab.folder / "p.yaml").write_text(GOOD + more)
    relay = lab.start("run", "p.yaml", *options)
    assert_small(relay, 2, 400)
    assert cause in relay.err and len(relay.err) < 2000


def test_ip_pieces_that_never_join_are_counted_and_bounded(lab):
    whole = ipv4_udp(b"")
    pieces = [
        struct.pack(">HHHH", 0x4500, 28, number, 8100) + whole[8:] for number in range(30000)
    ]  # Each asks for 64 KiB.
    good = [ipv4_udp(packet) for packet in small_packets(range(3))]
    (lab.folder / "capture").write_bytes(pcap([ethernet(packet) for packet in pieces + good]))
    source = {"type": "capture", "path": "capture"}
    report = assert_small(lab.relay(SMALL, source=source, output={"pool": "8MiB"}), 0, 400)
    assert report["packets"]["malformed"] == 30000
    assert report["frames"]["published"] == 3


@pytest.mark.parametrize("ports", [34, 64, 100])
def test_a_capture_that_is_dealt_over_many_ports_loses_nothing(lab, ports):
    ids = [*range(1000), *range(1000)]
    times = [n + 10**6 * (n >= 1000) for n in range(2000)]  # The sender pauses, and restarts.
    packets = [ipv4_udp(small_packet(n, 0), port=5000 + n % ports) for n in ids]
    frame = {"shape": [256], "dtype": "uint8"}
    _, report, _ = lab.replay(pcap(map(ethernet, packets), times=times), SMALL, frame=frame)
    assert (report["frames"]["published"], report["restarts"]) == (2000, 1)

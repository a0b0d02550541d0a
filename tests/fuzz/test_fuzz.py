"""Runs each libFuzzer target: a seeded number of times, or for HEADRACE_FUZZ_SECONDS."""

import gzip
import io
import json
import os
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
import stream2_peers
from harness import ROOT, SMALL, ethernet, ipv4_udp, pcap
from image_files import edf, edf_header

TARGETS = ROOT / "build/fuzz"
SECONDS = int(os.environ.get("HEADRACE_FUZZ_SECONDS", 0))


def block(kind, body):
    body += bytes(-len(body) % 4)
    return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)


def captures():
    packet = ipv4_udp(bytes(24))
    udp = packet[20:]
    frame = ethernet(packet)
    halves = [(0x2000, udp[:16]), (2, udp[16:])]
    pieces = [struct.pack(">HHHH", 0x4500, 36, 1, at) + packet[8:20] + half for at, half in halves]
    v6 = struct.pack(">IHBB32x", 6 << 28, 24, 44, 1)
    pieces += [v6 + struct.pack(">BxHI", 17, at, 1) + udp[at & ~1 :][:16] for at in (1, 16)]
    yield pcap([frame, bytes(12) + b"\x81\x00\x00\x05" + frame[12:]])
    yield pcap(pieces, link=101, order=">")
    yield gzip.compress(pcap([frame]), mtime=0)
    yield (
        block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
        + block(1, struct.pack("<HHIHHIHHq", 1, 0, 0, 9, 1, 9, 14, 8, 5))
        + block(6, struct.pack("<5I", 0, 0, 0, len(frame), len(frame)) + frame)
        + block(3, struct.pack("<I", len(frame)) + frame)
    )


def layouts():
    fields = {**SMALL["layout"]["fields"], "n": {"at": 6, "type": "u64le", "shift": 2, "bits": 60}}
    counted = {"sequence": "frame * 4 + (packet - 1) % 4", "sequence_origin": 4, "keep": ["n"]}
    for layout in (
        SMALL["layout"],
        {"fields": fields, "payload": {"at": 14, "size": "packet / 2 + 512"}, "sequence": "n"},
        {"fields": fields, "payload": {"at": 14, "trailer": 2}, "accept": {"n": [1]}, **counted},
        {"preset": "dqri", "frame_step": "any"},
        {"preset": "sls", "parts": [1, 2], "first_packet": 1},
        {"preset": "gvsp", "extended": True},
        {"preset": "spead", "item": 99, "fields": {"t": {"spead_item": 50}}, "frame_id": "t / 8"},
        {"preset": "vita49", "streams": [1, 2]},
        {"preset": "rfc4175", "pgroup": [3, 1]},
    ):
        yield json.dumps({"layout": layout}).replace('"', "").encode() + bytes(range(256))
    yield b"a: &a [1]\nb: |\n  text\nc: *a\nlayout:\n  preset: 'dqri'\n---\n"


def choices(count):
    """Seeds for a target that makes its own packets, of a kind that the last byte chooses."""
    return lambda: (bytes(range(3, 250)) + bytes([kind]) for kind in range(count))


def arrays():
    for array in np.zeros((2, 3), ">f8", "F"), np.zeros(4, "<u2"), np.zeros((), bool):
        np.save(file := io.BytesIO(), array)
        yield file.getvalue()


def edf_files():
    frame = np.zeros((2, 3), "i2")
    plain = {"Compression": "None", "DataValueOffset": 0, "DataRasterConfiguration": 1}
    general = edf_header({"EDF_DataFormatVersion": "2.40", **plain})
    for content in edf(frame) + edf(frame, ">", "\r\n"), general + edf(frame, EDF_BinarySize=12):
        yield content.replace(b"  ", b"")


def chunks():
    """Each has two blocks that are one run, a short block of literals, and a left-over element."""
    for shift in range(5):
        width = 1 << shift
        run = b"\x1f\x07\x01\x00" + bytes([256 - 25]) + b"\x50" + bytes(5)
        size = 8 * width
        literals = (bytes([size << 4]) if size < 15 else bytes([0xF0, size - 15])) + bytes(size)
        blocks = b"".join(struct.pack(">I", len(one)) + one for one in (run, run, literals))
        yield struct.pack(">BQI", shift, 512 + 9 * width, 256) + blocks + bytes(width)


def signals():
    described = {"core:datatype": "ci16_be", "core:num_channels": 2, "core:sample_rate": 1e6}
    first = {"core:sample_start": 0, "core:datetime": "2020-02-29T00:00:01.5Z"}
    second = {"core:sample_start": 9, "core:global_index": 50, "core:header_bytes": 4}
    lost = {"core:label": "incomplete", "core:sample_start": 3, "core:sample_count": 4}
    for more in {"core:trailing_bytes": 1}, {"headrace:samples_per_frame": 4}:
        meta = {"global": described | more, "captures": [first, second], "annotations": [lost]}
        text = json.dumps(meta).encode()
        yield text
    for form in tarfile.PAX_FORMAT, tarfile.GNU_FORMAT:
        member = tarfile.TarInfo("x" * 120 + ".sigmf-meta")
        member.size = len(text)
        yield member.tobuf(form) + text.ljust(1024, b"\0")


def metadata_lines():
    yield (ROOT / "tests/compat/v0_1/recordings/sparse.jsonl").read_bytes()
    stream = {"dtype": "uint16", "shape": [4, 8], "fields": ["a"], "marks_invalid": False}
    stream |= {"stages": [{"type": "bin", "parameters": {}}], "test_pattern": ""}
    line = {"id": 1, "relay": 0, "restarts": 0, "complete": True, "fields": {"a": 1}}
    line |= {"time": 5, "gap": 1, "crc32": 7}
    lines = {**line, "stream": stream}, line, {**line, "meta": "{}", "gaps_at_end": [1]}
    yield "".join(json.dumps(one, separators=(",", ":")) + "\n" for one in lines).encode()


def messages():
    yield from (bytes([kind]) + bytes(160) for kind in range(24) if kind not in (6, 7))
    yield b"\x06" + bytes(16) + b"\1\0\0\0g" + struct.pack("<xIII", 0, 1, 1) + bytes(160)
    yield b"\x07" + bytes(12) + b"\x05\0\0\0uint8" + bytes(160)


def control_requests():
    head = " HTTP/1.1\r\nHost: localhost:1\r\nContent-Type: application/json\r\n\r\n"
    for line, body in (
        ("GET /acquisitions/1?1.5s", {}),
        ("POST /acquisitions", {"file": "a/b.h5", "frames": 1e3, "metadata": {"a": ["\\é"]}}),
        ("POST /dumps", {"file": "./a.h5", "before": "5s", "after": "1ms"}),
        ("PATCH /stages/0", {"threshold": 8}),
    ):
        yield (line + head + json.dumps(body)).encode()


def series():
    start = stream2_peers.start(
        1, 2, shape=(5, 10), arm_date=stream2_peers.DATE, goniometer={"phi": {"start": -1}}
    )
    for codec in None, "lz4", "bslz4":
        data = {"threshold_1": stream2_peers.channel(stream2_peers.pixels(1, shape=(5, 10)), codec)}
        image = stream2_peers.image(1, 1, data=data, user_data=[b"\1", 0.5, None, True])
        for parts in [image], [start, image, stream2_peers.end(1)]:
            yield b"".join(struct.pack("<H", len(part)) + part for part in parts)


@pytest.mark.parametrize(
    ("target", "seeds", "runs"),
    [
        ("capture", captures, 10000),
        ("packets", choices(9), 5000),
        ("gvsp_blocks", choices(3), 3000),
        ("radio", choices(4), 3000),
        ("sensor_bridge", choices(2), 3000),
        ("spead_descriptors", choices(2), 5000),
        ("layout", layouts, 5000),
        ("framing", choices(7), 10000),
        ("protocol", messages, 30000),
        ("control", control_requests, 20000),
        ("stream2", series, 20000),
        ("sigmf", signals, 10000),
        ("npy", arrays, 20000),
        ("edf", edf_files, 20000),
        ("bslz4", chunks, 10000),
        ("metadata_lines", metadata_lines, 10000),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_input_breaks_the_parser(tmp_path, target, seeds, runs):
    for number, seed in enumerate(seeds()):
        (tmp_path / f"seed-{number}").write_bytes(seed)
    accepting = {**os.environ, "HEADRACE_FUZZ_SEEDS": "1"}
    subprocess.run([TARGETS / target, *tmp_path.iterdir()], env=accepting, check=True, timeout=60)
    extent = [f"-max_total_time={SECONDS}"] if SECONDS else ["-seed=1", f"-runs={runs}"]
    limits = [
        "-max_len=4096",
        "-timeout=20",
        "-malloc_limit_mb=64",
        "-close_fd_mask=2",
        "-print_funcs=0",
    ]
    command = [
        TARGETS / target,
        *extent,
        *limits,
        f"-artifact_prefix={TARGETS}/{target}-",
        tmp_path,
    ]
    run = subprocess.run(command, stderr=subprocess.PIPE, timeout=SECONDS + 300)
    said = run.stderr.decode(errors="replace")
    assert run.returncode == 0, said[-6000:]
    print(target, said.splitlines()[-1])

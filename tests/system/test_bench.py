"""That the benchmarks run and say what they measured. No test here judges a speed."""

import json
import socket

import pytest


def bench(lab, *options, **more):
    return lab.start("bench", *options, "--cpu", "--quick", report=False, **more)


def rows_of(process):
    process.finish()
    document = json.loads(process.out)
    assert document["machine"]["cores"] > 0
    for row in document["results"]:
        assert row["name"] in process.err and row["frame_bytes"] > 0
        assert {"name", "gbit_per_s"} <= row["baseline"].keys()
    return document["results"]


def test_transport_stands_beside_perftest(lab):
    rows = rows_of(bench(lab, "transport", "--json"))
    assert [(row["transport"], row["frame_bytes"]) for row in rows] == [
        ("shm", 131072),
        ("tcp", 131072),
    ]
    for row in rows:
        baseline = row["baseline"]
        assert row["gbit_per_s"] > 0 and row["latency_us"]["p50"] <= row["latency_us"]["p99.9"]
        assert baseline["gbit_per_s"] > 0 or "not installed" in baseline["note"]


@pytest.mark.parametrize(
    ("name", "only"),
    [("assemble", "256 B"), ("process", ""), ("pipeline", "from memory")],
)
def test_rows_from_memory(lab, name, only):
    row = rows_of(bench(lab, name, "--json", "--only", only))[0]
    assert row["name"].startswith(name) and row["gbit_per_s"] > 0 and row["cores"] > 0
    assert row["frames_per_s"] * row["frame_bytes"] * 8e-9 == pytest.approx(row["gbit_per_s"])


def test_a_lossless_search_ends_with_a_rate_or_says_why_not(lab):
    (row,) = rows_of(bench(lab, "assemble", "--json", "--ports=1", "--only=8 KiB, 1 port(s), no"))
    assert row["baseline"]["name"] == "bare sockets"
    for one in row, row["baseline"]:
        assert len(one["runs"]) == 2 or "still lost" in one["note"]


def free_pair():
    """ucx_perftest takes the port after ours."""
    while True:
        with socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", 0))
            port = first.getsockname()[1]
            try:
                second.bind(("127.0.0.1", port + 1))
            except OSError:
                continue
            return f"127.0.0.1:{port}"


@pytest.mark.parametrize("name", ["transport", "pipeline"])
def test_the_ends_can_be_started_apart(lab, name):
    address, env = free_pair(), {"UCX_TLS": "tcp"}
    sender = bench(lab, name, "--listen", address, env=env)
    (row,) = rows_of(bench(lab, name, "--connect", address, "--json", env=env))
    assert row["transport"] == "tcp" and row["gbit_per_s"] > 0
    sender.finish()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["transprot"], "transport"),
        (["process", "--only=nothing"], "no row has 'nothing'"),
        (["stages", "--connect=127.0.0.1:1"], "name `transport` or `pipeline`"),
        (["transport", "--set=a.b=1"], "no pipeline"),
        (["process", "--set=compute.bacth=4"], "batch"),
    ],
)
def test_mistakes_are_named(lab, options, words):
    process = bench(lab, *options)
    process.finish(2)
    assert words in process.err

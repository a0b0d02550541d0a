"""That the benchmarks run and say what they measured. No test here judges a speed."""

import json
import os

import pytest
from harness import BIN, ROOT, free_address, needs_rig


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
        ("shm", 131072),
        ("tcp", 131072),
        ("tcp", 131072),
    ]
    for row in rows:
        assert row["gbit_per_s"] > 0 and row["latency_us"]["p50"] <= row["latency_us"]["p99.9"]
    for baseline in (row["baseline"] for row in rows):
        needs_rig("not installed" not in baseline.get("note", ""), "ucx_perftest is not installed")
        assert baseline["gbit_per_s"] > 0, baseline


@pytest.mark.parametrize(
    ("name", "only"),
    [
        ("pairings", "by copy"),
        ("assemble", "256 B"),
        ("assemble", "vita49"),
        ("process", ""),
        ("pipeline", "from memory"),
    ],
)
def test_rows_from_memory(lab, name, only):
    row = rows_of(bench(lab, name, "--json", "--only", only))[0]
    assert row["name"].startswith(name) and row["gbit_per_s"] > 0 and row["cores"] > 0
    assert row["frames_per_s"] * row["frame_bytes"] * 8e-9 == pytest.approx(row["gbit_per_s"])


def test_cpu_rows_check_their_frames(lab):
    (row,) = rows_of(bench(lab, "cpu", "--json", "--only=spectrum", "--set=compute.threads=2"))
    assert row["gbit_per_s"] > 0 and row["baseline"]["name"] == "memcpy on 2 thread(s)"
    wrong = bench(lab, "cpu", "--only=pipeline, jungfrau", "--set=stages.0.gain=[41,1,1]")
    assert wrong.popen.wait(60) == 1 and "is wrong" in wrong.err


@pytest.mark.parametrize(
    ("only", "baseline"), [("8 KiB, 1 port(s)$", "bare sockets"), ("one port", "one thread")]
)
def test_a_lossless_search_finds_a_rate_for_both_sides(lab, only, baseline):
    options = "assemble", "--json", "--ports=1", "--only", only, "--hold=500ms"
    for _ in range(3):  # A search gives up if the machine grows much busier while it runs.
        (row,) = rows_of(bench(lab, *options))
        assert row["baseline"]["name"] == baseline
        failures = [side["note"] for side in (row, row["baseline"]) if not side["runs"]]
        if not failures:
            break
        assert all("still lost" in note for note in failures)
    for side in row, row["baseline"]:
        assert len(side["runs"]) == 2 and min(side["runs"]) > 0 and side["gbit_per_s"] > 0, side
        assert side["held"]["frames"] >= 64 and side["held"]["seconds"] > 0


@pytest.mark.slow
def test_xdp_stands_beside_bare_sockets(lab, oldest_ucx):
    options = "pipeline", "--json", "--ports=2", "--only=AF_XDP"
    env = {}
    if oldest_ucx:
        (row,) = rows_of(bench(lab, *options))
        assert "needs UCX_CM_USE_ALL_DEVICES=n" in row["note"]
        env = {"UCX_CM_USE_ALL_DEVICES": "n"}
    (row,) = rows_of(bench(lab, *options, env=env))
    needs_rig(row["baseline"]["name"], row.get("note"))
    assert row["baseline"]["name"] == "bare AF_XDP sockets"
    for side in row, row["baseline"]:
        assert side["runs"] or "still lost" in side["note"], side


@pytest.mark.parametrize("name", ["transport", "pipeline"])
def test_the_ends_can_be_started_apart(lab, name):
    address = free_address(ports=2)  # ucx_perftest takes the port after ours.
    env = {"UCX_TLS": "tcp"}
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
        (["assemble", "--hold=1ms"], "100ms to 24 hours"),
        (["process", "--set=compute.bacth=4"], "batch"),
    ],
)
def test_mistakes_are_named(lab, options, words):
    process = bench(lab, *options)
    process.finish(2)
    assert words in process.err


def test_the_last_port_leaves_none_for_perftest(lab):
    process = bench(lab, "transport", "--listen=127.0.0.1:65535")
    process.finish(2)
    assert "choose a lower port" in process.err


def test_the_manuals_figures_are_gathered_and_a_failed_step_is_tried_again(lab):
    results = lab.folder / "results"

    def measure(*options):
        env = {"PATH": f"{BIN}:{os.environ['PATH']}"}
        return lab.python(ROOT / "bench/published.py", results, "small", *options, env=env)

    measure("--hold=1ms").finish(1)
    assert "100ms to 24 hours" in (results / "small.log").read_text()
    measure().finish()
    gathered = (results / "machine.json").read_text()
    (row,) = json.loads(gathered)["results"]
    assert row["name"] == "pipeline, frames of one 1 KiB packet" and row["gbit_per_s"] > 0
    measure("--hold=1ms").finish()
    assert (results / "machine.json").read_text() == gathered

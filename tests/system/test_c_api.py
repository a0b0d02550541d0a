"""The C API, through the scenarios of tests/c and the C example."""

import json

import numpy as np
import pytest
from harness import SERVED, SMALL, pcap_of, small_frame, small_packets


def scenario(lab, name, *arguments):
    return lab.start(name, *arguments, program="headrace_c_tests", report=False)


def replaying(lab, packets, *parts, **output):
    name = f"{len(lab.processes)}.pcap"
    (lab.folder / name).write_bytes(pcap_of(packets))
    source = {"type": "capture", "path": name}
    assemble = {"incomplete": "deliver"}
    return lab.relay(SMALL, *parts, source=source, assemble=assemble, output={**SERVED, **output})


@pytest.mark.parametrize(
    "name",
    [
        *("null_arguments", "bad_options", "bad_messages", "other_releases"),
        *("messages", "shards", "full_pool", "own_memory", "replies", "event_loop"),
        *("leaving", "abandoning"),
    ],
)
def test_c_scenario(lab, name):
    scenario(lab, name).finish()


def test_c_gets_the_frames_of_a_dense_and_a_sparse_relay(lab):
    (lab.folder / "token").write_text("sesame")
    packets = small_packets(range(30))
    kept = {"layout": {**SMALL["layout"], "keep": ["packet"]}}
    lossy = packets[:8] + packets[9:]  # Frame 2 lacks its first packet.
    dense = replaying(lab, lossy, kept, token_file="token")
    sparsify = {"stages": [{"type": "sparsify", "threshold": 240}]}
    sparse = replaying(lab, packets, sparsify, token_file="token")
    consumer = scenario(lab, "print_frames", "token", dense.address, sparse.address)
    consumer.finish()
    lines = [json.loads(line) for line in consumer.out.splitlines()]

    for relay in 0, 1:
        assert [line["id"] for line in lines if line["relay"] == relay] == list(range(30))
    for line in lines:
        frame = small_frame(line["id"]).ravel()
        parts = [bytes.fromhex(part) for part in line["parts"]]
        if line["relay"] == 1:
            (indices,) = np.nonzero(frame > 240)
            assert parts == [indices.astype("<u4").tobytes(), frame[indices].tobytes()]
            continue
        lost = line["id"] == 2
        frame[: 256 * lost] = 0
        assert parts == [frame.tobytes()]
        assert (line["missing"], line["packet"]) == (([[0, 256]], 1) if lost else ([], 0))
        # The capture's packets are a microsecond apart, from second 1000 on.
        assert line["time"] == 10**12 + 1000 * (4 * line["id"] - (line["id"] > 2))
    for relay in dense, sparse:
        assert relay.finish()["groups"]["default"]["delivered"] == 30


def test_the_c_example_sums_each_frame(lab):
    relay = replaying(lab, small_packets(range(20))[:-1])
    consumer = lab.start(relay.address, program="example_c_consumer")
    consumer.finish()
    sums = [f"{frame} {small_frame(frame).sum()}" for frame in range(19)]
    assert consumer.out.splitlines() == [*sums, f"19 {small_frame(19)[:3].sum()} incomplete"]


def test_the_c_example_names_a_wrong_address(lab):
    consumer = lab.start("127.0.0.1", program="example_c_consumer")
    consumer.finish(1)
    assert "port" in consumer.err


def test_c_orders_device_memory_by_its_streams(lab, gpu):
    publisher = scenario(lab, "cuda_publish")
    scenario(lab, "cuda_subscribe", publisher.address).finish()
    publisher.finish()

"""The daqiri source, against the real library's socket engine."""

import json
import os
import shutil
import socket

import numpy as np
import pytest
from control_client import CONTROL, Control
from harness import (
    BIN,
    DQRI,
    ROOT,
    SCALE,
    SERVED,
    SMALL,
    clean,
    frames_in,
    free_address,
    send_to,
    small_frame,
    small_packets,
    until,
)

BUILT = (BIN.parent / "lib/libheadrace_daqiri.so").exists()


@pytest.fixture
def daqiri(lab):
    """Writes DAQIRI's file, with a socket for each name, and returns a source for it."""
    if not BUILT:
        assert not os.environ.get("HEADRACE_REQUIRE_DAQIRI")
        pytest.skip("this build has no DAQIRI")

    def write(*names, size=9000):
        region = {"name": "rx", "kind": "host", "affinity": 0, "num_bufs": 4096, "buf_size": size}
        queue = {"name": "q", "id": 0, "cpu_core": 0, "batch_size": 1, "memory_regions": ["rx"]}
        interfaces = [
            {
                "name": name,
                "address": "127.0.0.1",
                "socket_config": {
                    "mode": "server",
                    "local_addr": f"udp://{free_address(socket.SOCK_DGRAM)}",
                    "max_payload_size": size,
                },
                "rx": {"queues": [queue]},
            }
            for name in names
        ]
        common = {"version": 1, "stream_type": "socket", "master_core": 0, "log_level": "warn"}
        content = {"cfg": {**common, "memory_regions": [region], "interfaces": interfaces}}
        (lab.folder / "daqiri.yaml").write_text(json.dumps({"daqiri": content}))
        return {"type": "daqiri", "config": "daqiri.yaml", "interface": names}

    return write


@pytest.mark.skipif(BUILT, reason="this build has DAQIRI")
def test_a_build_without_it_says_how_to_get_one(lab):
    relay = lab.relay(DQRI, source={"type": "daqiri", "config": "daqiri.yaml"})
    relay.finish(2)
    assert "daqiri_ROOT=PREFIX ./dev build" in relay.err


@pytest.mark.parametrize("names", [["a"], ["a", "b"]], ids="+".join)
def test_the_whole_chain(lab, daqiri, compute, names):
    relay = lab.relay(DQRI, source=daqiri(*names), compute=compute, stages=SCALE, output=SERVED)
    consumer = lab.start("recv", relay.address, "--verify")
    relay.line("ready")
    lab.start("send", relay.pipeline, "--frames=501", "--rate=500Mbit").finish()
    assert relay.stop()["packets"]["placed"] == 501 * 16
    assert consumer.finish()["frames"] == clean(501)


def test_fewer_than_32_datagrams_are_not_held_back(lab, daqiri):
    relay = lab.relay(SMALL, source=daqiri("a"), options=["--save=out.npy"])
    send_to(relay.ports[0], small_packets([3, 4]))
    until(lambda: frames_in(lab.folder / "out.npy") == 2, "the frames")
    relay.stop()
    assert np.array_equal(np.load(lab.folder / "out.npy"), [small_frame(3), small_frame(4)])
    assert len(relay.err.splitlines()) < 6


def test_each_acquisition_gets_its_own_frames(lab, daqiri):
    relay = lab.relay(SMALL, source=daqiri("a"), control=CONTROL)
    control = Control(relay)
    for first in 3, 0, 7:
        number = control.arm(file=f"{first}.npy", frames=2, timeout="50s")
        send_to(relay.ports[0], small_packets([first, first + 1]))
        assert control.wait(number)["state"] == "done"
        frames = np.load(lab.folder / f"data/{first}.npy")
        assert np.array_equal(frames, [small_frame(first), small_frame(first + 1)])


def test_it_stops_cleanly_in_mid_stream_with_a_stalled_output(lab, daqiri):
    output = {**SERVED, "when_full": "wait", "pool": "16MiB", "close_timeout": "1s"}
    relay = lab.relay(DQRI, source=daqiri("a"), output=output)
    consumer = lab.recv(relay.address, "--verify", "--delay=20ms", "--capacity=4")
    relay.line("ready")
    lab.start("send", relay.pipeline, "--frames=100000", "--rate=2Gbit")
    until(lambda: "no_buffer" in relay.err, "the overload")
    assert relay.stop()["packets"]["no_buffer"] > 0
    assert consumer.stop()["frames"]["invalid"] == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"config": "absent.yaml"}, "there is no file"),
        ({"config": "pipeline-0.yaml"}, "DAQIRI cannot read it"),
        ({"interface": "c"}, "receives only on: a, b"),
        ({"queues": [3]}, "the queues of a are: 0"),
        ({"port": 7}, "gives only payloads"),
    ],
)
def test_a_mistake_is_named(lab, daqiri, change, cause):
    relay = lab.relay(DQRI, source={**daqiri("a", "b"), **change})
    relay.finish(2)
    assert cause in relay.err


def test_buffers_that_cut_datagrams_are_named(lab, daqiri):
    relay = lab.relay(DQRI, source=daqiri("a", size=2048))
    send_to(relay.ports[0], [bytes(3000)])
    relay.stop()
    assert "fills all 2048 bytes" in relay.err


@pytest.mark.usefixtures("daqiri")
def test_daqiri_reads_the_examples(lab):
    shutil.copytree(ROOT / "examples/daqiri", lab.folder, dirs_exist_ok=True)
    (lab.folder / "token").write_text("sesame")
    options = "--check", "--set=compute.device=cpu", "--set=output=null"
    spark = lab.start("run", "spark.yaml", *options)
    spark.finish()
    assert "on 1 queue(s)" in spark.out
    discrete = lab.start("run", "discrete.yaml", *options)
    discrete.finish(2)
    assert "set compute.device: cuda:0" in discrete.err

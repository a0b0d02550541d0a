"""One relay behind another."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import test_jungfrau_modules as jungfrau
from harness import (
    DEADLINE,
    DQRI,
    SCALE,
    SERVED,
    SMALL,
    UDP,
    clean,
    frames_in,
    free_address,
    generator,
    pcap_of,
    send_to,
    small_frame,
    small_packet,
    small_packets,
    until,
)
from namespaces import Network
from sls_packets import JUNGFRAU, capture_of, datagrams, pipeline_for

KEPT = {**SMALL, "layout": {**SMALL["layout"], "keep": ["frame"]}}
DELIVER = {"incomplete": "deliver"}
IDS = [1000003, 1000004, 1000006, 1000007, 1000008]
# Frame 1000005 is absent, and frame 1000007 lacks its third packet.
DAMAGED = [packet for packet in small_packets(IDS) if packet != small_packet(1000007, 2)]


def behind(relay, **keys):
    return {"type": "relay", "connect": getattr(relay, "address", relay), **keys}


def serve_capture(lab, capture, *parts, **sections):
    source = {"type": "capture", "path": f"{len(lab.processes)}.pcap"}
    (lab.folder / source["path"]).write_bytes(capture)
    return lab.relay(*parts, source=source, **{"output": SERVED, **sections})


def receive(lab, relay, name="out"):
    """Returns the consumer's report, the frames and their metadata."""
    consumer = lab.recv(relay.address, f"--save={name}.npy", f"--metadata={name}.lines")
    report = consumer.finish()
    lines = (lab.folder / f"{name}.lines").read_text().splitlines()
    return report, np.load(lab.folder / f"{name}.npy"), [json.loads(line) for line in lines]


def test_ids_fields_and_losses_survive_two_more_relays(lab, compute):
    first = serve_capture(lab, pcap_of(DAMAGED), KEPT, assemble=DELIVER)
    second = lab.relay(source=behind(first), compute=compute, output={"listen": "127.0.0.1:0"})
    third = lab.relay(source=behind(second), output={"listen": "127.0.0.1:0"})
    report, frames, lines = receive(lab, third)
    expected = np.array([small_frame(frame) for frame in IDS])
    expected[3, 2] = 0
    assert np.array_equal(frames, expected) and report["frames"]["gaps"] == 1
    assert [(line["id"], line["fields"]["frame"]) for line in lines] == [(n, n) for n in IDS]
    assert [line.get("missing") for line in lines] == [None, None, None, [[512, 256]], None]
    for relay in (first, second, third):
        counts = relay.finish()["frames"]
        assert (counts["complete"], counts["incomplete"], counts["missing"]) == (4, 1, 1)


def test_a_later_relay_may_discard_what_is_incomplete(lab):
    first = serve_capture(lab, pcap_of(DAMAGED), SMALL, assemble=DELIVER)
    second = lab.relay(source=behind(first), assemble={"incomplete": "discard"}, output=SERVED)
    report, frames, _ = receive(lab, second)
    assert np.array_equal(frames, [small_frame(frame) for frame in IDS if frame != 1000007])
    assert report["frames"]["gaps"] == 2 and second.finish()["frames"]["discarded"] == 1


FLOATS = {"type": "convert", "dtype": "float32"}
CHAINS = {
    "scale": ([], SCALE),
    "floats": ([], [FLOATS, {"type": "bin", "size": [2, 2]}]),
    "after floats": ([FLOATS], [*SCALE, {"type": "crop", "shape": [3, 100]}]),
    "scale after floats": ([FLOATS], SCALE),
    "sparse": ([], [{"type": "sparsify", "threshold": 200}]),
    "sparse passes on": ([{"type": "sparsify", "threshold": 250}], []),
    "veto": ([], [{"type": "veto", "threshold": 254, "min_pixels": 4}]),
}


@pytest.mark.parametrize("chain", CHAINS)
def test_stages_give_the_same_in_a_later_relay(lab, compute, chain):
    early, late = CHAINS[chain]
    capture = pcap_of([p for i, p in enumerate(small_packets(range(300))) if i % 37 != 20])
    common = {"assemble": DELIVER, "compute": {**compute, "batch": 7}}
    alone = serve_capture(lab, capture, SMALL, stages=early + late, **common)
    _, expected, expected_lines = receive(lab, alone, "alone")
    first = serve_capture(lab, capture, SMALL, stages=early, **common)
    second = lab.relay(source=behind(first), stages=late, compute=compute, output=SERVED)
    _, frames, lines = receive(lab, second)
    assert len(frames) > 20 and frames.tobytes() == expected.tobytes()
    assert lines == expected_lines


def test_raw_frames_keep_their_modules_and_their_gain_mode(lab, compute):
    sent = datagrams(jungfrau.RAW, (2, 2), JUNGFRAU, 8192, daq_info=jungfrau.HIGH)
    first = serve_capture(lab, capture_of(sent), pipeline_for(jungfrau.RAW, (2, 2)))
    second = lab.relay(source=behind(first), output=SERVED)
    stage = {
        "type": "jungfrau",
        "pedestal": jungfrau.by_id(jungfrau.files_for_modules(lab, "pedestal", jungfrau.PEDESTAL)),
        "gain": jungfrau.by_id(jungfrau.files_for_modules(lab, "gain", jungfrau.GAIN)),
    }
    third = lab.relay(
        source=behind(second), stages=[stage], compute=compute, options=["--save=out.npy"]
    )
    third.finish()
    assert np.array_equal(np.load(lab.folder / "out.npy"), jungfrau.energies(jungfrau.HIGH))


def test_each_later_relay_and_each_consumer_gets_every_frame_in_place(lab, compute):
    memory = "host" if compute["device"] == "cpu" else "device"
    output = {**SERVED, "wait_for": 3}
    first = lab.relay(DQRI, source=generator(3000), compute=compute, output=output)
    later = [
        lab.relay(source=behind(first), stages=SCALE, compute=compute, output=SERVED)
        for _ in range(2)
    ]
    consumers = [lab.recv(r.address, "--verify", "--memory", memory) for r in (first, *later)]
    assert [consumer.finish()["frames"] for consumer in consumers] == [clean(3000)] * 3
    paths = [connection["path_detail"] for connection in first.finish()["connections"]]
    assert [path["protocol"] for path in paths] == ["in place"] * 3
    assert "doctor" not in first.err


def test_a_relay_waits_for_its_source_and_can_be_stopped_meanwhile(lab):
    address = free_address()
    waiting = [lab.relay(source=behind(address), output=SERVED) for _ in range(2)]
    for relay in waiting:
        relay.line("waiting for a relay")
    waiting[0].stop()
    lab.relay(DQRI, source=generator(50), output={**SERVED, "listen": address})
    assert lab.recv(waiting[1].address, "--verify").finish()["frames"] == clean(50)


def test_a_check_takes_no_frames_and_does_not_wait(lab):
    first = lab.relay(DQRI, source=generator(50), output=SERVED)
    check = lab.relay(source=behind(first), stages=[FLOATS], options=["--check"])
    check.finish()
    assert "[256, 256] uint16" in check.out and "[256, 256] float32" in check.out
    assert lab.recv(first.address, "--verify").finish()["frames"] == clean(50)
    check = lab.relay(source=behind(free_address()), options=["--check"])
    check.finish(2)
    assert "start it first" in check.err


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_replaced_source_is_a_restart(lab, ending):
    output = {**SERVED, "listen": free_address()}
    second = lab.relay(source=behind(output["listen"], follow=True), output=SERVED)
    first = lab.relay(SMALL, source=UDP, output=output)
    consumer = lab.recv(second.address, "--save=out.npy", "--metadata=out.lines")
    send_to(first.ports[0], small_packets(range(5)))
    until(lambda: frames_in(lab.folder / "out.npy") == 5, "the first frames")
    first.kill(ending)
    first.popen.wait()
    first = lab.relay(SMALL, source=UDP, output=output)
    send_to(first.ports[0], small_packets(range(3)))
    until(lambda: frames_in(lab.folder / "out.npy") == 8, "the later frames")
    assert second.stop()["restarts"] == consumer.finish()["restarts"] == 1
    lines = [json.loads(line) for line in (lab.folder / "out.lines").read_text().splitlines()]
    assert [(line["restarts"], line["id"]) for line in lines] == [
        *((0, frame) for frame in range(5)),
        *((1, frame) for frame in range(3)),
    ]


def test_a_replaced_source_whose_ids_go_on_leaves_a_gap(lab):
    output = {"listen": free_address()}
    first = lab.relay(SMALL, source=UDP, output=output)
    second = lab.relay(source=behind(first), options=["--save=out.npy"])
    # The first relay does not wait, so this also shows that `ready` means subscribed.
    second.line("ready")
    send_to(first.ports[0], small_packets(range(5)))
    until(lambda: frames_in(lab.folder / "out.npy") == 5, "the first frames")
    first.kill(signal.SIGKILL)
    first.popen.wait()
    first = lab.relay(SMALL, source=UDP, output={**SERVED, **output})
    send_to(first.ports[0], small_packets(range(12, 15)))
    first.stop()
    report = second.finish()
    assert (report["restarts"], report["frames"]["complete"]) == (0, 8)
    assert report["frames"]["missing"] == 7


def test_joined_modules_may_differ_in_their_calibration_and_start_late(lab):
    addresses = [free_address(), free_address()]

    def start_module(index):
        stages = [{"type": "scale_offset", "offset": index}]
        output = {**SERVED, "listen": addresses[index]}
        serve_capture(lab, pcap_of(small_packets(range(9))), SMALL, stages=stages, output=output)

    start_module(1)
    joiner = lab.relay(source=behind(addresses), assemble={"timeout": "60s"})
    joiner.line("ready")
    start_module(0)
    assert joiner.finish()["frames"]["complete"] == 9


def test_a_source_that_comes_back_with_other_frames_ends_the_run(lab):
    output = {**SERVED, "listen": free_address()}
    first = lab.relay(SMALL, source=UDP, output=output)
    second = lab.relay(source=behind(first), output=SERVED)
    consumer = lab.recv(second.address)
    first.line("ready")
    first.kill(signal.SIGKILL)
    first.popen.wait()
    lab.relay(DQRI, source=generator(10), output=output)
    assert second.finish(1)["frames"]["published"] == 0
    consumer.finish(1)
    assert "from [4, 256] uint8" in second.err and "to [256, 256] uint16" in consumer.err


def test_a_failure_upstream_reaches_the_last_consumer_after_the_frames(lab):
    first = lab.relay(SMALL, source=UDP, output=SERVED, options=["--save=gone.npy"])
    second = lab.relay(source=behind(first), output=SERVED)
    consumer = lab.recv(second.address)
    first.line("ready")
    (lab.folder / "gone.npy").unlink()
    send_to(first.ports[0], small_packets(range(3)))
    published = first.finish(1)["frames"]["published"]
    assert second.finish(1)["frames"]["published"] == published > 0
    assert consumer.finish(1)["frames"]["received"] == published and "gone.npy" in consumer.err


def test_a_slow_consumer_holds_back_a_source_that_waits(lab):
    small = {**SERVED, "pool": "32MiB"}
    first = lab.relay(DQRI, source=generator(1500), output=small)
    second = lab.relay(source=behind(first), output=small)
    assert lab.recv(second.address, "--verify", "--delay=1ms").finish()["frames"] == clean(1500)


def test_the_token_is_needed(lab):
    (lab.folder / "token").write_text("sesame")
    first = lab.relay(DQRI, source=generator(20), output={**SERVED, "token_file": "token"})
    refused = lab.relay(source=behind(first))
    refused.finish(2)
    assert "source.token_file" in refused.err
    assert lab.relay(source=behind(first, token_file="token")).finish()["frames"]["complete"] == 20


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"layout": {"preset": "dqri"}}, "whole frames"),
        ({"frame": DQRI["frame"]}, "remove `frame`"),
        ({"assemble": {"window": 4}}, "whole frames"),
        ({"source": behind("etcd://127.0.0.1:1/name")}, "HOST:PORT"),
        ({"source": behind(["127.0.0.1:1", "127.0.0.1:1"])}, "each relay once"),
        ({"source": behind([])}, "1 to 64"),
        ({"source": behind("127.0.0.1:1", group="a b")}, "letters, digits"),
    ],
)
def test_what_cannot_work_is_refused(lab, sections, message):
    first = lab.relay(DQRI, source=generator(1), output=SERVED)
    refused = lab.relay({"source": behind(first)}, sections)
    refused.finish(2)
    assert message in refused.err


def test_joined_modules_are_calibrated_each_in_its_own_gain_mode(lab, compute):
    relays = []
    for row in range(2):
        raw, high = jungfrau.RAW[:, 8 * row : 8 * row + 8], jungfrau.HIGH[:, row : row + 1]
        capture = capture_of(datagrams(raw, (1, 2), JUNGFRAU, 8192, daq_info=high))
        relays.append(serve_capture(lab, capture, pipeline_for(raw, (1, 2))).address)
    halves = [array.reshape(4, 2, 8, 2048) for array in (jungfrau.PEDESTAL, jungfrau.GAIN)]
    stages = [jungfrau.whole_files(lab, *halves)]
    options = ["--save=out.npy"]
    lab.relay(source=behind(relays), stages=stages, compute=compute, options=options).finish()
    frames = np.load(lab.folder / "out.npy").reshape(jungfrau.RAW.shape)
    assert np.array_equal(frames, jungfrau.energies(jungfrau.HIGH))


def test_recv_joins_and_follows(lab):
    addresses = [free_address(), free_address()]
    consumer = lab.recv(*addresses, "--join", "--join-timeout=60s", "--follow", "--save=out.npy")
    for run in (1, 2):
        outputs = [{**SERVED, "listen": address} for address in addresses]
        for relay in [lab.relay(SMALL, source=generator(20), output=one) for one in outputs]:
            relay.finish()
        until(lambda count=20 * run: frames_in(lab.folder / "out.npy") == count, "the frames")
    report = consumer.stop()
    assert [relay["parts"]["absent"] for relay in report["relays"]] == [0, 0]
    frames = np.load(lab.folder / "out.npy")
    assert frames.shape == (40, 2, 4, 256) and np.array_equal(frames[:, 0], frames[:, 1])


HOSTS = ["192.0.2.2", "198.51.100.2"]


@pytest.fixture
def hosts():
    with Network() as network:
        *modules, joiner = map(network.add, ("module0", "module1", "joiner"))
        for index, module in enumerate(modules):
            near = HOSTS[index][:-1] + "1"
            network.join((module, "out0", HOSTS[index]), (joiner, f"in{index}", near))
        yield network.hosts


def test_a_relay_joins_two_other_hosts_across_a_wrap_and_a_restart(lab, hosts):
    """The second module's relay is replaced after the 16-bit counter has wrapped."""
    env = {"UCX_TLS": "tcp", "UCX_CM_USE_ALL_DEVICES": "n"}  # The namespaces do share memory.
    fields = {**SMALL["layout"]["fields"], "frame": {"at": 2, "type": "u16be"}}
    narrow = {**SMALL, "layout": {**SMALL["layout"], "fields": fields}}
    addresses = [f"{host}:13341" for host in HOSTS]

    def start_module(index):
        lab.namespace = hosts[index]
        source = {"type": "udp", "listen": f"{HOSTS[index]}:4096"}
        output = {"listen": addresses[index], "wait_for": 1}
        return lab.relay(narrow, source=source, output=output, env=env)

    def expose(ids, modules):
        lines = [f"send_to('{HOSTS[index]}:4096', small_packets({ids}))" for index in modules]
        script = ";".join(["from harness import *", *lines])
        command = ["ip", "netns", "exec", hosts[2], sys.executable, "-c", script]
        subprocess.run(command, cwd=Path(__file__).parent, check=True, timeout=DEADLINE)

    modules = [start_module(0), start_module(1)]
    lab.namespace = hosts[2]
    saved = lab.folder / "out.npy"
    source, options = behind(addresses), ["--save=out.npy"]
    joiner = lab.relay(source=source, assemble={"timeout": "5s"}, options=options, env=env)
    for module in modules:
        module.line("ready")
    expose(range(65530, 65540), [0, 1])
    until(lambda: frames_in(saved) == 10, "the whole frames")
    modules[1].kill(signal.SIGKILL)
    modules[1].popen.wait()
    expose(range(65540, 65545), [0])
    until(lambda: frames_in(saved) == 15, "the frames that lack a part")
    start_module(1).line("ready")
    expose(range(65545, 65555), [0, 1])
    until(lambda: frames_in(saved) == 25, "whole frames again")

    report = joiner.stop()
    assert (report["frames"]["complete"], report["frames"]["incomplete"]) == (20, 5)
    assert report["restarts"] == report["frames"]["missing"] == 0
    assert "5 frames lack the part from 198.51.100.2" in report["notes"][0]
    expected = np.array([[small_frame(frame)] * 2 for frame in range(65530, 65555)])
    expected[10:15, 1] = 0
    assert np.array_equal(np.load(saved), expected)

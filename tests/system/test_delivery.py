"""Relay to consumer, over real UCX."""

import itertools
import signal
import socket
import time
from pathlib import Path

import numpy as np
import pytest
from harness import (
    BIN,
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
    small_packets,
    until,
)

KINDS = ["host", "pinned", "device"]


def test_demo_loses_nothing(lab):
    demo = lab.start("demo", "--frames=300")
    assert demo.finish()["groups"]["default"]["delivered"] == 300
    assert "No frame was lost" in demo.out and " 0 invalid" in demo.out


@pytest.mark.parametrize(
    ("env", "options", "transport", "zero_copy"),
    [({}, [], "shm", True), ({}, ["--copy"], "shm", False), ({"UCX_TLS": "tcp"}, [], "tcp", False)],
)
def test_the_path_is_reported_as_it_is(lab, env, options, transport, zero_copy):
    relay = lab.relay(DQRI, source=generator(200, threads=3), stages=SCALE, output=SERVED, env=env)
    consumer = lab.recv(relay.address, "--verify", *options, env=env)
    report = consumer.finish()
    assert report["frames"] == clean(200)
    assert report["path"] == {"transport": transport, "zero_copy": zero_copy}
    assert ("slower than shared memory" in consumer.err) == (transport == "tcp")
    assert relay.finish()["groups"]["default"]["delivered"] == 200


@pytest.mark.parametrize(("ours", "theirs"), list(itertools.product(KINDS, KINDS)))
def test_any_pairing_of_memory_kinds(lab, gpu, ours, theirs):
    output = {**SERVED, "memory": ours, "wait_for": 2}
    relay = lab.relay(
        DQRI, source=generator(1000), stages=SCALE, output=output, compute={"device": "cuda:0"}
    )
    options = ["--verify", "--memory", theirs, "--capacity=100"]
    usual = lab.recv(relay.address, *options)
    copying = lab.recv(relay.address, *options, "--copy", "--group=copying")
    for report in usual.finish(), copying.finish():
        assert report["frames"] == clean(1000)
        assert report["path"]["transport"] in ("shm", "cuda_ipc")
        if "device" in (ours, theirs):
            transport = "cuda_ipc" if ours == "device" else "shm"
            assert report["path"] == {"transport": transport, "zero_copy": True}
    assert usual.finish()["in_place"] == ((ours == "device") == (theirs == "device"))
    assert not copying.finish()["in_place"]
    assert relay.finish()["groups"]["default"]["delivered"] == 1000


@pytest.mark.parametrize(("connections", "transport"), [("2", "tcp"), ("0", "shm")])
def test_a_consumer_that_sees_no_gpu_gets_device_memory(lab, gpu, connections, transport):
    output = {**SERVED, "memory": "device"}
    relay = lab.relay(DQRI, source=generator(1000), output=output, compute={"device": "cuda:0"})
    env = {"CUDA_VISIBLE_DEVICES": "", "HEADRACE_TCP_CONNECTIONS": connections}
    report = lab.recv(relay.address, "--verify", env=env).finish()
    assert report["frames"] == clean(1000)
    assert report["path"] == {"transport": transport, "zero_copy": False}
    assert report["path_detail"]["movement"] == "staged"


@pytest.mark.parametrize("theirs", ["pinned", "device"])
def test_a_cpu_relay_feeds_a_gpu_consumer(lab, gpu, theirs):
    relay = lab.relay(DQRI, source=generator(200), stages=SCALE, output=SERVED)
    assert lab.recv(relay.address, "--verify", "--memory", theirs).finish()["frames"] == clean(200)


def test_ucx_without_cuda_is_refused_for_device_memory(lab, gpu):
    consumer = lab.recv(free_address(), "--memory", "device", env={"UCX_TLS": "tcp,sm"})
    consumer.finish(2)
    assert "cannot move device memory" in consumer.err


@pytest.mark.parametrize("capacity", [1, 7])
def test_batches_are_cut_to_the_credit(lab, capacity):
    (lab.folder / "in.pcap").write_bytes(pcap_of(small_packets(range(100))))
    source = {"type": "capture", "path": "in.pcap"}
    relay = lab.relay(SMALL, source=source, output={"listen": "127.0.0.1:0"})
    consumer = lab.recv(relay.address, f"--capacity={capacity}", "--delay=1ms", "--save=out.npy")
    assert consumer.finish()["frames"] == clean(100)
    assert np.array_equal(np.load(lab.folder / "out.npy"), [small_frame(n) for n in range(100)])
    assert relay.finish()["groups"]["default"]["delivered"] == 100


def test_a_slow_consumers_holes_are_the_relays_drops_and_memory_stays_flat(lab):
    total = 60000
    output = {**SERVED, "when_full": "drop", "pool": "4MiB"}
    relay = lab.relay(SMALL, source=generator(total, rate="160Mbit", threads=1), output=output)
    consumer = lab.recv(relay.address, "--capacity=8", "--delay=1ms", "--save=out.npy")
    relay.line("warning: ")
    before = [
        process.status("RssShmem") + process.status("RssAnon") for process in (relay, consumer)
    ]
    time.sleep(1.2)
    after = [
        process.status("RssShmem") + process.status("RssAnon") for process in (relay, consumer)
    ]
    group, seen = relay.finish()["groups"]["default"], consumer.finish()["frames"]

    # The whole stream, from a run that drops nothing, tells which frames these were.
    lab.relay(SMALL, source=generator(total, threads=1), options=["--save=all.npy"]).finish()
    ids = {frame.tobytes(): n for n, frame in enumerate(np.load(lab.folder / "all.npy"))}
    got = [ids[frame.tobytes()] for frame in np.load(lab.folder / "out.npy")]
    assert got == sorted(set(got))
    assert group["no_credit"] == total - len(got) > total / 2
    assert seen["gaps"] == total - got[0] - len(got)
    assert group["delivered"] == seen["received"] == len(got)
    assert relay.err.count("warning: ") == 1
    if not {"asan", "tsan"} & set(BIN.parts):  # Sanitizers keep memory of their own.
        assert all(later - earlier < 8192 for earlier, later in zip(before, after, strict=True))


def test_a_consumer_that_fell_behind_goes_on_with_fresh_frames(lab):
    relay = lab.relay(SMALL, source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, "--capacity=4", "--save=out.npy")
    address = relay.ports[0]
    consumer.freeze()
    send_to(address, small_packets(range(100)))
    relay.line("warning: 96 frames dropped")
    consumer.kill(signal.SIGCONT)
    until(lambda: frames_in(lab.folder / "out.npy") == 4, "what it held")
    send_to(address, small_packets([100]))
    relay.stop()
    consumer.finish()
    expected = [small_frame(frame) for frame in (0, 1, 2, 3, 100)]
    assert np.array_equal(np.load(lab.folder / "out.npy"), expected)


def test_wait_holds_the_stream_and_the_overflow_is_no_buffer(lab):
    output = {**SERVED, "when_full": "wait", "pool": "16MiB", "close_timeout": "200ms"}
    relay = lab.relay(DQRI, source={**UDP, "ring": "16MiB"}, output=output)
    consumer = lab.recv(relay.address, "--capacity=2", "--delay=1h")
    lab.send(relay, "--frames=500", "--rate=400Mbit").finish()
    assert "the output is full" in relay.line("warning: ")
    report = relay.stop()
    assert report["packets"]["no_buffer"] > 0
    assert report["packets"]["received"] + report["packets"]["lost_before_receive"] == 8000
    assert report["groups"]["default"]["unconfirmed"] == 2
    consumer.stop()


def test_groups_each_get_every_frame_and_members_share(lab):
    relay = lab.relay(
        SMALL, source=generator(3000), output={**SERVED, "wait_for": 3}, options=["--save=out.npy"]
    )
    consumers = [
        lab.recv(relay.address, "--verify", "--capacity=16", f"--group={g}") for g in "aab"
    ]
    counts = [consumer.finish()["frames"]["received"] for consumer in consumers]
    assert counts[0] + counts[1] == counts[2] == 3000 and min(counts) > 0
    groups = relay.finish()["groups"]
    assert [groups[name]["delivered"] for name in ("a", "b", "file")] == [3000] * 3
    assert groups["default"]["no_consumer"] == 3000


def test_workers_by_id_read_two_relays(lab):
    relays = [lab.relay(SMALL, source=UDP, output={**SERVED, "wait_for": 2}) for _ in range(2)]
    addresses = [relay.address for relay in relays]
    workers = [lab.recv(*addresses, f"--by-id={k}/2", f"--save={k}.npy") for k in range(2)]
    for relay in relays:
        send_to(relay.ports[0], small_packets(range(10)))
        relay.stop()
    for k, worker in enumerate(workers):
        assert [part["frames"]["received"] for part in worker.finish()["relays"]] == [5, 5]
        expected = [small_frame(n) for n in range(k, 10, 2)] * 2
        assert np.array_equal(np.load(lab.folder / f"{k}.npy"), expected)


def test_a_previews_drops_are_no_loss_and_it_holds_nothing_up(lab):
    output = {**SERVED, "wait_for": 2, "when_full": "wait", "close_timeout": "1h"}
    relay = lab.relay(DQRI, source=generator(5000), output=output)
    preview = lab.recv(relay.address, "--latest", "--delay=1h", "--verify")
    assert lab.recv(relay.address).finish()["frames"] == clean(5000)
    assert relay.finish()["groups"]["preview"]["skipped"] >= 4998
    assert "No frame was lost" in relay.out
    assert preview.stop()["frames"]["gaps"] == 0


def test_every_consumer_hears_that_the_sender_restarted(lab):
    relay = lab.relay(SMALL, source=UDP, output={**SERVED, "wait_for": 3})
    consumers = [lab.recv(relay.address, *more) for more in ([], [], ["--latest"])]
    send_to(relay.ports[0], small_packets([*range(5000, 5010), *range(10)]))
    assert relay.stop()["restarts"] == 1
    for consumer in consumers:
        assert consumer.finish()["restarts"] == 1 and "has restarted" in consumer.err


def test_a_consumer_waits_for_the_relay_and_outlives_it(lab):
    output = {**SERVED, "listen": free_address()}
    consumer = lab.recv(output["listen"], "--save=out.npy")
    consumer.line("waiting for a relay")
    first = lab.relay(SMALL, source=UDP, output=output)
    send_to(first.ports[0], small_packets(range(5)))
    until(lambda: frames_in(lab.folder / "out.npy") == 5, "the first relay's frames")
    first.kill(signal.SIGKILL)
    first.popen.wait()
    second = lab.relay(SMALL, source=UDP, output=output)
    send_to(second.ports[0], small_packets(range(5, 9)))
    second.stop()
    assert consumer.finish()["reconnects"] == 1
    assert np.array_equal(np.load(lab.folder / "out.npy"), [small_frame(n) for n in range(9)])


def test_gaps_count_losses_anywhere_up_to_the_end(lab):
    packets = small_packets([0, 1, 2, 5, 6, 7])
    (lab.folder / "in.pcap").write_bytes(pcap_of(packets[1:-1]))
    relay = lab.relay(SMALL, source={"type": "capture", "path": "in.pcap"}, output=SERVED)
    # Frame 0 is lost before the first one; 3 and 4 are missing and 7 is incomplete.
    assert lab.recv(relay.address).finish()["frames"] == {"received": 4, "gaps": 3, "invalid": 0}


def test_an_empty_stream_ends_and_saves_an_empty_array(lab):
    relay = lab.relay(DQRI, source=generator(0), output=SERVED)
    assert lab.recv(relay.address, "--save=out.npy", "--verify").finish()["frames"] == clean(0)
    assert np.load(lab.folder / "out.npy").shape == (0, 256, 256)
    relay.finish()


def test_an_idle_relay_and_consumer_sleep_also_after_a_disconnect(lab):
    relay = lab.relay(SMALL, source=UDP, output={**SERVED, "wait_for": 3})
    other = lab.relay(SMALL, source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, other.address)
    doomed = lab.recv(relay.address, "--group=doomed")
    lab.recv(relay.address, "--latest", "--delay=1h")
    send_to(relay.ports[0], small_packets(range(5)))
    other.line("ready")
    doomed.kill(signal.SIGKILL)
    other.kill(signal.SIGKILL)
    time.sleep(0.5)

    def ticks():
        stats = [Path(f"/proc/{p.popen.pid}/stat").read_text().split() for p in (relay, consumer)]
        return sum(int(stat[13]) + int(stat[14]) for stat in stats)

    before = ticks()
    time.sleep(1)
    assert ticks() - before < 20  # One spinning thread would make 100.


def test_ipv6_at_both_ends(lab, oldest_ucx):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("there is no IPv6 loopback")
    anywhere = {"listen": "[::1]:0"}
    relay = lab.relay(SMALL, source={**UDP, **anywhere}, output={**SERVED, **anywhere})
    if oldest_ucx:
        relay.finish(2)
        assert "use an IPv4 address" in relay.err
        return
    consumer = lab.recv(relay.address, "--verify")
    lab.send(relay, "--frames=50", "--rate=20Mbit").finish()
    relay.stop()
    assert consumer.finish()["frames"] == clean(50)


def test_the_example_consumer(lab):
    (lab.folder / "in.pcap").write_bytes(pcap_of(small_packets([7, 8])))
    relay = lab.relay(SMALL, source={"type": "capture", "path": "in.pcap"}, output=SERVED)
    example = lab.start(relay.address, program="example_consumer")
    example.finish()
    assert example.out == "".join(f"{n} {small_frame(n).sum()}\n" for n in (7, 8))


def test_the_example_producer_feeds_the_example_consumer(lab):
    producer = lab.start("127.0.0.1:0", program="example_producer")
    consumer = lab.start(producer.address, program="example_consumer")
    consumer.finish()
    producer.finish()
    assert consumer.out == "".join(f"{n} {10 * sum(range(n))} {n}\n" for n in range(10))
    assert producer.out == "10 delivered\n"


@pytest.mark.parametrize(("at_relay", "at_consumer"), [("8k", "1m"), ("1m", "8k"), ("1m", None)])
def test_tcp_segments_are_agreed_whatever_each_end_would_like(
    lab, at_relay, at_consumer, oldest_ucx
):
    if oldest_ucx:
        pytest.skip("this UCX takes its segment sizes from the environment alone")

    def env(size):
        return {"UCX_TLS": "tcp", **({"UCX_TCP_TX_SEG_SIZE": size} if size else {})}

    relay = lab.relay(DQRI, source=generator(200), output=SERVED, env=env(at_relay))
    seen = lab.recv(relay.address, "--verify", env=env(at_consumer)).finish()
    assert (seen["frames"], seen["path"]["transport"]) == (clean(200), "tcp")
    assert relay.finish()["groups"]["default"]["delivered"] == 200

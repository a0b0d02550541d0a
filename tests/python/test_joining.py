"""`join=True`, with real relays and publishers. Every part's content says what it is a part of."""

import asyncio
import contextlib
import json
import socket
import struct
import sys
import threading
import time

import headrace
import numpy as np
import pytest
from ends import subscribe
from harness import DEADLINE, Process, free_address, pcap_of, send_to, until
from namespaces import Network

WORDS = 64


def module(counter="u32be", **more):
    """Frames of two packets, each a counter, a packet number, a tag and half of the words."""
    fields = {
        "frame": {"at": 0, "type": counter},
        "packet": {"at": 4, "type": "u8"},
        "tag": {"at": 5, "type": "u8"},
    }
    layout = {"fields": fields, "frame_id": "frame", "position": f"packet * {2 * WORDS}"}
    return {
        "frame": {"shape": [WORDS], "dtype": "uint32"},
        "layout": {**layout, "payload": {"at": 6}, "keep": ["tag"]},
        **more,
    }


def part(relay, exposure):
    return np.arange(WORDS, dtype=np.uint32) + ((exposure + 1) << 12 | relay << 8)


class Detector:
    """Sends each exposure to its modules' relays in turn. `exposure` never repeats."""

    def __init__(self, lab, count=2, counter="u32be", **sections):
        self.lab, self.pipeline = lab, module(counter, **sections)
        self.format = {"u32be": ">I", "u16be": ">Hxx", "u8": ">Bxxx"}[counter]
        self.period = {"u32be": 1 << 32, "u16be": 1 << 16, "u8": 1 << 8}[counter]
        self.addresses = [free_address() for _ in range(count)]
        self.ports = [free_address(socket.SOCK_DGRAM) for _ in range(count)]
        self.exposure = 0

    def start(self, index):
        source = {"type": "udp", "listen": self.ports[index]}
        relay = self.lab.relay(
            self.pipeline, source=source, output={"listen": self.addresses[index]}
        )
        relay.line("ready")
        return relay

    def attach(self, *indices):
        relays = [self.start(index) for index in indices]
        for relay in relays:
            relay.line("consumer ")
        return relays

    def send(self, ids, to=(0, 1), packets=(0, 1)):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            for number in ids:
                for relay in to:
                    host, port = self.ports[relay].split(":")
                    halves = part(relay, self.exposure).reshape(2, -1)
                    for packet in packets:
                        head = struct.pack(self.format, number % self.period)
                        head += bytes([packet, 10 + relay])
                        sender.sendto(head + halves[packet].tobytes(), (host, int(port)))
                self.exposure += 1
                time.sleep(0.003)


def read(stream, count=None):
    """Returns each frame's epoch, id, exposure and relays, having checked its bytes."""
    frames = []
    while (count is None or len(frames) < count) and (batch := stream.next()) is not None:
        for data, number, missing in zip(batch.numpy(), batch.ids, batch.missing, strict=True):
            present = tuple(relay for relay, words in enumerate(data) if words.any())
            exposure = int(data[present[0], 0] >> 12) - 1
            expected, lost = np.zeros_like(data), np.zeros(data.nbytes, bool)
            for relay in present:
                expected[relay] = part(relay, exposure)
            for offset, size in missing:
                lost[offset : offset + size] = True
            assert np.array_equal(data, expected)
            assert np.array_equal(lost, np.repeat(expected.ravel() == 0, 4))
            frames.append((batch.epoch, int(number), exposure, present))
    assert [frame[:2] for frame in frames] == sorted({frame[:2] for frame in frames})
    return frames


def expect(ids, first_exposure, present=(0, 1), epoch=0):
    return [(epoch, number, first_exposure + i, present) for i, number in enumerate(ids)]


def parts_of(stream):
    return [relay["parts"] for relay in stream.report()["relays"]]


def joined(addresses, **options):
    """Its timeout is so long that a busy machine makes no part late."""
    return subscribe(addresses, join=True, **{"join_timeout": 5, **options})


def test_parts_become_one_frame_and_losses_are_counted_once(lab, memory):
    detector = Detector(lab, 3)
    with joined(detector.addresses, memory=memory) as stream:
        relays = detector.attach(0, 1, 2)
        detector.send(range(100, 120), (0, 1, 2))
        detector.send([120, 121], (0, 2))
        detector.send([125], (1,))
        detector.send(range(126, 140), (0, 1, 2))
        frames = read(stream, 37)
        for relay in relays:
            relay.stop()
        assert stream.next() is None
        assert stream.frame() == ("uint32", (3, WORDS))
    assert frames == (
        expect(range(100, 120), 0, (0, 1, 2))
        + expect([120, 121], 20, (0, 2))
        + expect([125], 22, (1,))
        + expect(range(126, 140), 23, (0, 1, 2))
    )
    assert stream.report()["frames"] == {"received": 37, "gaps": 3}
    assert [parts["absent"] for parts in parts_of(stream)] == [1, 2, 1]


def test_a_parts_own_losses_are_shifted_and_an_absent_one_is_invalid(lab, memory):
    stages = [{"type": "convert", "dtype": "float32"}]
    detector = Detector(lab, assemble={"incomplete": "deliver"}, stages=stages)
    with joined(detector.addresses, memory=memory) as stream:
        relays = detector.attach(0, 1)
        detector.send(range(4))
        detector.send([4], (1,), packets=(1,))
        detector.send(range(5, 8))
        for relay in relays:
            relay.stop()
        batches = list(stream)
    data = np.concatenate([batch.numpy() for batch in batches])
    expected = np.float32([[part(relay, n) for relay in (0, 1)] for n in range(8)])
    expected[4, 0] = expected[4, 1, : WORDS // 2] = np.nan
    assert np.array_equal(data, expected, equal_nan=True)
    missing = [ranges for batch in batches for ranges in batch.missing]
    assert missing[4] == [(0, 6 * WORDS)] and not any(missing[5:])
    tags = np.concatenate([batch.fields["tag"] for batch in batches])
    assert tags.tolist() == [10, 10, 10, 10, 11, 10, 10, 10]


def test_a_relay_is_killed_and_restarted_while_the_sender_restarts(lab):
    detector = Detector(lab)
    with joined(detector.addresses, join_timeout=2) as stream:
        _, doomed = detector.attach(0, 1)
        detector.send(range(20))
        assert read(stream, 20) == expect(range(20), 0)
        doomed.popen.kill()
        detector.send(range(20, 40))
        assert read(stream, 20) == expect(range(20, 40), 20, (0,))
        detector.send(range(10))
        assert read(stream, 10) == expect(range(10), 40, (0,), epoch=1)
        detector.attach(1)
        detector.send(range(10, 40))
        assert read(stream, 30) == expect(range(10, 40), 50, epoch=1)
        report = stream.report()
    assert (report["restarts"], report["reconnects"], report["frames"]["gaps"]) == (1, 1, 0)


def test_a_relay_that_misses_a_restart_joins_the_new_run(lab):
    detector = Detector(lab)
    with joined(detector.addresses) as stream:
        detector.attach(0, 1)
        detector.send(range(5))
        detector.send(range(5, 30), (0,))
        time.sleep(0.5)
        detector.send(range(5), (0,))
        detector.send(range(5, 30))
        assert read(stream, 60) == (
            expect(range(5), 0)
            + expect(range(5, 30), 5, (0,))
            + expect(range(5), 30, (0,), epoch=1)
            + expect(range(5, 30), 35, epoch=1)
        )


@pytest.mark.parametrize("counter", ["u8", "u16be"])
@pytest.mark.parametrize("early", [0, 1])
def test_relays_start_on_either_side_of_a_wrap(lab, counter, early):
    detector = Detector(lab, counter=counter)
    before = range(detector.period - 20, detector.period + 300)
    after = range(before.stop, before.stop + 300)
    with joined(detector.addresses, join_timeout=2) as stream:
        detector.attach(early)
        detector.send(before, (early,))
        assert read(stream, len(before)) == expect(before, 0, (early,))
        detector.attach(1 - early)
        detector.send(after)
        assert read(stream, len(after)) == expect(after, len(before))


def test_counted_packets_join_across_a_wrap_of_their_counter(lab):
    """The counter has 256 values and a frame has two packets, so ids differ by turns of 128."""
    layout = {
        "fields": {"counter": {"at": 0, "type": "u8"}},
        "sequence": "counter",
        "sequence_origin": 0,
        "payload": {"at": 1, "size": 2 * WORDS},
    }
    detector = Detector(lab, layout=layout)

    def send(frames, to):
        for number in frames:
            for relay in to:
                halves = enumerate(part(relay, number).reshape(2, -1))
                packets = [bytes([(2 * number + i) % 256]) + half.tobytes() for i, half in halves]
                send_to(detector.ports[relay], packets)
            time.sleep(0.005)

    with joined(detector.addresses, join_timeout=2) as stream:
        detector.attach(0)
        send(range(140), (0,))
        assert read(stream, 140) == expect(range(140), 0, (0,))
        detector.attach(1)
        send(range(140, 300), (0, 1))
        assert read(stream, 160) == expect(range(140, 300), 140)


def test_a_frozen_relay_does_not_hold_the_others_to_the_timeout(lab):
    detector = Detector(lab)
    with joined(detector.addresses, capacity=16, join_timeout=3600) as stream:
        relay, frozen = detector.attach(0, 1)
        frozen.freeze()
        sending = threading.Thread(target=detector.send, args=(range(300), (0,)))
        sending.start()
        frames = read(stream, 200)
        sending.join()
    assert {frame[3] for frame in frames} == {(0,)}
    assert relay.stop()["groups"]["default"]["delivered"] >= 200


def test_follow_outlasts_both_relays(lab):
    detector = Detector(lab)
    with joined(detector.addresses, follow=True) as stream:
        for scan in range(2):
            relays = detector.attach(0, 1)
            detector.send(range(10))
            assert read(stream, 10) == expect(range(10), 10 * scan, epoch=scan)
            for relay in relays:
                assert relay.stop()["groups"]["default"]["delivered"] == 10
        stream.leave()
        assert stream.next() is None


def test_shards_spread_a_joined_detector_over_consumers(lab):
    detector = Detector(lab)
    with contextlib.ExitStack() as stack:
        streams = [
            stack.enter_context(joined(detector.addresses, by_id=(shard, 2), run=4))
            for shard in (0, 1)
        ]
        for relay in detector.attach(0, 1):
            until(lambda relay=relay: relay.err.count("joined group") == 2, "both consumers")
        detector.send(range(32))
        for shard, stream in enumerate(streams):
            assert read(stream, 16) == [(0, n, n, (0, 1)) for n in range(32) if n // 4 % 2 == shard]
            assert stream.report()["frames"]["gaps"] == 0


def test_captures_join_across_a_wrap_and_a_restart_whenever_they_start(lab):
    """The second capture lacks the first run, and the next run's first turn of the counter."""
    exposures = [(n, n * 1000) for n in range(100)] + [(n, 600_000 + n * 1000) for n in range(700)]
    addresses = [free_address(), free_address()]
    with joined(addresses, capacity=16, join_timeout=1) as stream:
        for relay, first in enumerate([0, 400]):
            packets, times = [], []
            for exposure, (number, micros) in list(enumerate(exposures))[first:]:
                for packet, half in enumerate(part(relay, exposure).reshape(2, -1)):
                    packets.append(struct.pack(">BxxxBB", number % 256, packet, 0) + half.tobytes())
                    times.append(micros + 20 * relay + packet)
            (lab.folder / f"{relay}.pcap").write_bytes(pcap_of(packets, times=times))
            time.sleep(2 * relay)
            source = {"type": "capture", "path": f"{relay}.pcap"}
            lab.relay(
                module("u8"), source=source, output={"listen": addresses[relay], "wait_for": 1}
            )
        assert read(stream) == (
            expect(range(100), 0, (0,))
            + expect(range(300), 100, (0,), epoch=1)
            + expect(range(300, 700), 400, epoch=1)
        )


@contextlib.contextmanager
def publishers(count=2, shapes=None, **options):
    with contextlib.ExitStack() as stack:
        options = {"dtype": "uint32", "wait_for": 1, "timeout": DEADLINE, **options}
        yield [
            stack.enter_context(
                headrace.publish("127.0.0.1:0", pool="8MiB", shape=shape, **options)
            )
            for shape in shapes or [(WORDS,)] * count
        ]


def publish(out, relay, ids, first_exposure=0):
    for i, number in enumerate(ids):
        out.set_next_id(number)
        out.send(part(relay, first_exposure + i))


def test_publishers_join_completely_though_one_starts_late(memory):
    with publishers() as outs:
        addresses = [out.address for out in outs]
        with joined(addresses, capacity=4, join_timeout=2, memory=memory) as stream:

            def produce(relay):
                time.sleep(3 * relay)
                publish(outs[relay], relay, range(200))
                publish(outs[relay], relay, range(50), 200)
                outs[relay].close()

            threads = [threading.Thread(target=produce, args=(relay,)) for relay in (0, 1)]
            for thread in threads:
                thread.start()
            assert read(stream) == expect(range(200), 0) + expect(range(50), 200, epoch=1)
            for thread in threads:
                thread.join()


def test_a_part_times_out_and_is_then_late(capfd):
    with publishers() as (a, b), joined([a.address, b.address], join_timeout=0.5) as stream:
        publish(b, 1, [0])
        publish(a, 0, range(3))
        assert read(stream, 3) == expect([0], 0) + expect([1, 2], 1, (0,))
        with pytest.raises(TimeoutError):
            stream.next(0.05)
        publish(b, 1, range(1, 4), 1)
        b.close()
        publish(a, 0, range(3, 5), 3)
        a.close()
        assert read(stream) == expect([3], 3) + expect([4], 4, (0,))
        assert parts_of(stream)[1] == {"absent": 3, "late": 2, "unmatched": 0}
    assert capfd.readouterr().err.count("came after its frame had gone") == 1


def test_publishers_whose_times_lie_far_apart_are_warned_of(capfd):
    with publishers() as outs, joined([out.address for out in outs]) as stream:
        start = time.time_ns()
        for number, seconds_apart in enumerate([1, 60, 60]):
            for relay, out in enumerate(outs):
                out.send(part(relay, number), times=start + relay * seconds_apart * 10**9)
            assert read(stream, 1) == expect([number], number)
            assert capfd.readouterr().err.count("it has missed a run") == (number == 1)


def test_a_replaced_worker_goes_on_in_its_sources_run():
    with contextlib.ExitStack() as stack:
        source, *workers = stack.enter_context(publishers(3))
        addresses = [worker.address for worker in workers]
        feed = stack.enter_context(subscribe(source.address))
        stream = stack.enter_context(joined(addresses, follow=True))

        def pass_on(ids, first_exposure, epoch):
            for exposure, number in enumerate(ids, first_exposure):
                publish(source, 0, [number])
                batch = feed.next()
                for relay, worker in enumerate(workers):
                    worker.send(part(relay, exposure)[None], like=batch)
            assert read(stream, len(ids)) == expect(ids, first_exposure, epoch=epoch)

        pass_on(range(5), 0, 0)
        pass_on(range(5), 5, 1)
        workers[1].close()
        options = {"shape": (WORDS,), "dtype": "uint32", "wait_for": 1, "timeout": DEADLINE}
        workers[1] = stack.enter_context(headrace.publish(addresses[1], pool="8MiB", **options))
        pass_on(range(5, 20), 10, 1)


def test_a_wild_id_is_dropped():
    with publishers() as (a, b), joined([a.address, b.address]) as stream:
        publish(b, 1, range(5))
        publish(b, 1, [10**12], 999)
        publish(b, 1, range(5, 10), 5)
        publish(a, 0, range(10))
        assert read(stream, 10) == expect(range(10), 0)
        assert parts_of(stream)[1]["unmatched"] == 1


def test_one_address_with_asyncio_and_meta():
    async def first_batch(stream):
        return await anext(stream)

    with publishers(1) as (out,), joined([out.address]) as stream:
        out.send(part(0, 0)[None], meta={"step": 3})
        batch = asyncio.run(first_batch(stream))
        assert (batch.shape, batch.meta) == ((1, 1, WORDS), [{"step": 3}])
        assert np.array_equal(batch.numpy()[0, 0], part(0, 0))


def test_holding_the_whole_capacity_is_reported():
    with publishers(1) as (out,), joined([out.address], capacity=4, hold_timeout=0.2) as stream:
        publish(out, 0, range(6))
        held = []
        with pytest.raises(headrace.CapacityError):
            held.extend(stream)
        assert sum(map(len, held)) == 4
        held.clear()
        assert read(stream, 2) == expect([4, 5], 4, (0,))


def test_kernels_may_outlast_a_joined_batch(gpu):
    cupy = pytest.importorskip("cupy")
    with (
        publishers(memory="device") as outs,
        joined([out.address for out in outs], memory="device", capacity=8) as stream,
    ):
        sums = []
        for first in range(0, 200, 4):
            for relay, out in enumerate(outs):
                out.send(np.stack([part(relay, first + i) for i in range(4)]))
            while sum(map(len, sums)) < first + 4:
                sums.append(cupy.from_dlpack(stream.next()).sum(axis=2))
    expected = [[part(relay, n).sum() for relay in (0, 1)] for n in range(200)]
    assert cupy.concatenate(sums).get().tolist() == expected


def assert_refused(addresses, why):
    with joined(addresses) as stream, pytest.raises(headrace.InputError, match=why):
        stream.next()


def test_what_cannot_be_joined_is_refused(lab):
    for options, why in [
        ({"latest": True}, "latest-only"),
        ({"accept": bool}, "`accept` or `allocate`"),
    ]:
        with pytest.raises(headrace.InputError, match=why):
            joined([free_address()], **options)
    with pytest.raises(headrace.InputError, match="no order"):
        joined([f"etcd://{free_address()}/name"])
    with pytest.raises(headrace.InputError, match="from 1 to 64"):
        joined([free_address() for _ in range(65)])
    with publishers(shapes=[(4,), (5,)], wait_for=0) as outs:
        assert_refused([out.address for out in outs], r"relay 0 .* shape: \[4\] and \[5\]")
    with headrace.publish("127.0.0.1:0") as out:
        assert_refused([out.address], "vary in shape")
    detector = Detector(lab, layout={"sequence": "arrival", "payload": {"at": 0}})
    detector.start(0)
    assert_refused(detector.addresses, "from the first packet")


JOINER = """
import json, sys, headrace
with headrace.subscribe(sys.argv[1:], join=True, join_timeout=10, memory="host") as stream:
    for batch in stream:
        for number, whole, data in zip(batch.ids, batch.complete, batch.numpy()):
            print(json.dumps([int(number), bool(whole), data.tolist()]), flush=True)
"""
SENDER = """
import json, socket, sys, time
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
for host, port, packet in json.load(open(sys.argv[1])):
    sender.sendto(bytes.fromhex(packet), (host, port))
    time.sleep(0.001)
"""


def test_two_relays_and_their_joiner_on_three_hosts(lab):
    env = {"UCX_TLS": "tcp"}  # The namespaces do share memory.
    nets = "192.0.2", "198.51.100"

    def python_on(host, name, *arguments):
        command = ["ip", "netns", "exec", host, sys.executable, "-c", *arguments]
        lab.processes.append(Process(lab.folder / name, command, env))
        return lab.processes[-1]

    with Network() as network:
        *hosts, middle = map(network.add, ("left", "right", "joiner"))
        relays = []
        for index, (host, net) in enumerate(zip(hosts, nets, strict=True)):
            network.join((host, "eth0", f"{net}.1"), (middle, f"eth{index}", f"{net}.2"))
            lab.namespace = host
            source = {"type": "udp", "listen": f"{net}.1:4096"}
            relays.append(
                lab.relay(module(), source=source, output={"listen": f"{net}.1:0"}, env=env)
            )
        joiner = python_on(middle, "joiner", JOINER, *(relay.address for relay in relays))
        for relay in relays:
            relay.line("consumer ")
        packets = [
            (f"{net}.1", 4096, (struct.pack(">IBB", number, packet, 0) + half.tobytes()).hex())
            for number in range(100)
            for relay, net in enumerate(nets)
            for packet, half in enumerate(part(relay, number).reshape(2, -1))
            if (relay, number) != (1, 50)
        ]
        (lab.folder / "packets").write_text(json.dumps(packets))
        python_on(middle, "sender", SENDER, "packets").finish()
        until(lambda: joiner.out.count("\n") == 100, "the joined frames")
        for relay in relays:
            assert [c["path"]["transport"] for c in relay.stop()["connections"]] == ["tcp"]
        joiner.finish()
    expected = [[n, n != 50, [part(0, n).tolist(), part(1, n).tolist()]] for n in range(100)]
    expected[50][2][1] = [0] * WORDS
    assert list(map(json.loads, joiner.out.splitlines())) == expected


def test_a_sum_that_lacks_its_first_frames_does_not_keep_later_sums_apart(lab):
    detector = Detector(lab, stages=[{"type": "integrate", "frames": 8}])
    with joined(detector.addresses, join_timeout=0.25) as stream:
        detector.attach(0, 1)
        for number in range(48):
            detector.send([number], to=(0,) if 16 <= number < 22 else (0, 1))
            time.sleep(0.1)
        whole = set()
        while 5 not in (batch := stream.next()).ids:
            whole.update(batch.ids[batch.complete].tolist())
        assert 4 in whole and batch.complete[-1]

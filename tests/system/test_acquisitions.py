"""Acquisitions of a real relay, judged by their files. Each payload names its acquisition."""

import functools
import itertools
import json
import random
import resource
import signal
import socket
import struct
import threading
import time
import urllib.request

import h5py
import numpy as np
import pytest
from control_client import CONTROL, Control
from harness import BIN, DQRI, SMALL, UDP, free_address, generator, pcap_of, until

PATIENT = "50s"


def frame_of(tag, frame):
    return np.random.default_rng([tag, frame]).integers(1, 255, (4, 256), dtype=np.uint8)


def packets_of(tag, frames):
    return [
        struct.pack(">IH", frame, row) + payload.tobytes()
        for frame in frames
        for row, payload in enumerate(frame_of(tag, frame))
    ]


class Station:
    """A relay, its control client, and one socket that sends to it."""

    def __init__(self, lab, *parts, **sections):
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.data = lab.folder / "data"
        self.data.mkdir(exist_ok=True)
        sections = {"source": UDP, "control": CONTROL, **sections}
        self.relay = lab.relay(*(parts or [SMALL]), **sections)
        self.control = Control(self.relay)

    def __del__(self):
        self.socket.close()

    @functools.cached_property
    def ports(self):
        return [(name.split(":")[0], int(name.split(":")[1])) for name in self.relay.ports]

    def send(self, packets):
        """Each port gets its own rows of a frame. Returns the longest pause."""
        times = [time.monotonic()]
        for packet in packets:
            self.socket.sendto(packet, self.ports[packet[5] % len(self.ports)])
            times.append(time.monotonic())
        return max(after - before for before, after in zip(times, times[2:] or times, strict=False))

    def acquire(self, name, count, packets, **keys):
        number = self.control.arm(file=name, frames=count, **keys)
        self.send(packets)
        return self.control.wait(number)

    def frames(self, name):
        return np.load(self.data / name)

    def assert_holds(self, name, tag, ids):
        assert np.array_equal(self.frames(name), [frame_of(tag, frame) for frame in ids])


def ledger(status):
    frames = status["frames"]
    return status["state"], frames["written"], frames["incomplete"], frames["missing"]


def run_scan(lab, count, ports, seed):
    timeout = 0.05
    listen = [f"127.0.0.{port + 1}:0" for port in range(ports)]
    station = Station(
        lab, source={"type": "udp", "listen": listen}, assemble={"timeout": f"{timeout}s"}
    )
    rng = random.Random(seed)
    ids, earlier, judged, written = [0], [], 0, 0
    for tag in range(1, count + 1):
        first = rng.choice([0, 0, ids[0], ids[-1], ids[-1] + 1, rng.randrange(1 << 30)])
        ids = range(first, first + rng.randint(1, 3))
        sent = packets_of(tag, ids)
        if rng.random() < 0.12:
            start = rng.randrange(len(sent))
            del sent[start : start + rng.randint(1, len(sent) - 1)]
        arrived = [sum(p[:4] == struct.pack(">I", frame) for p in sent) for frame in ids]
        wire = list(sent)
        for _ in range(rng.choice([0, 0, 1, 5])):
            packet = rng.choice(sent)
            wire.insert(rng.randint(wire.index(packet) + 1, len(wire)), packet)
        if earlier and rng.random() < 0.3:
            wire.insert(rng.randint(0, len(wire)), rng.choice(earlier))
        earlier = sent

        number = station.control.arm(file=f"{tag}.npy", frames=len(ids))
        pause = station.send(wire)
        status = station.control.wait(number)
        frames = station.frames(f"{tag}.npy")
        whole = [
            frame_of(tag, frame) for frame, rows in zip(ids, arrived, strict=True) if rows == 4
        ]
        assert all(any(np.array_equal(got, own) for own in whole) for got in frames), tag
        counts = status["frames"]
        assert len(frames) + counts["incomplete"] + counts["missing"] == len(ids), (tag, status)
        written += len(frames)
        # A busy machine may stop this process for so long that the relay rightly gives up.
        if pause > timeout / 3:
            continue
        judged += 1
        partial = sum(0 < rows < 4 for rows in arrived)
        assert ledger(status) == ("done", len(whole), partial, arrived.count(0)), (tag, status)
        assert np.array_equal(frames.ravel(), np.ravel(whole)), tag
    report = station.relay.stop()
    assert judged > 0.8 * count
    assert report["restarts"] == 0
    totals = report["acquisitions"]
    assert (totals["done"], totals["failed"], totals["written"]) == (count, 0, written)


@pytest.mark.parametrize("ports", [1, 2])
def test_a_scan_with_restarting_ids_duplicates_and_loss(lab, ports):
    run_scan(lab, 100, ports, seed=ports)


@pytest.mark.slow
def test_a_thousand_acquisitions_in_a_row(lab):
    run_scan(lab, 1000, ports=1, seed=1000)


def test_the_count_ends_it_without_any_timeout_and_other_frames_are_no_loss(lab):
    station = Station(lab, assemble={"timeout": "10min", "grace": "10min"})
    station.send(packets_of(0, range(7, 10)))
    for tag, ids in enumerate([[5], [5], [0, 1, 2], [900, 901]], 1):
        status = station.acquire(f"{tag}.npy", len(ids), packets_of(tag, ids))
        assert ledger(status) == ("done", len(ids), 0, 0)
        assert status["packets"]["placed"] == status["packets"]["received"] == 4 * len(ids)
        station.assert_holds(f"{tag}.npy", tag, ids)
        station.send(packets_of(tag, [ids[-1] + 1]))
    report = station.relay.stop()
    assert (report["frames"]["published"], report["frames"]["missing"]) == (14, 0)
    assert "No frame was lost." in station.relay.out
    assert "warning" not in station.relay.err


def test_frames_beyond_the_count_stay_out_and_a_gap_counts_only_up_to_it(lab):
    station = Station(lab)
    assert ledger(station.acquire("a.npy", 2, packets_of(1, range(6)))) == ("done", 2, 0, 0)
    station.assert_holds("a.npy", 1, [0, 1])
    status = station.acquire("b.npy", 3, packets_of(2, [0, 5, 6]), timeout=PATIENT)
    assert ledger(status) == ("done", 1, 0, 2)
    station.assert_holds("b.npy", 2, [0])


@pytest.mark.parametrize("threads", [1, 2])
def test_what_waits_in_the_socket_or_is_half_assembled_belongs_to_before(lab, threads):
    station = Station(lab, source={**UDP, "threads": threads}, assemble={"timeout": "10min"})
    station.send(packets_of(1, [0]))
    station.relay.freeze()
    station.send(packets_of(1, range(1, 12))[:-2])
    station.relay.kill(signal.SIGCONT)
    number = station.control.arm(file="a.npy", frames=2)
    assert station.control.status(number)["state"] == "armed"
    station.send(packets_of(2, [11])[2:] + packets_of(2, [12]))
    assert ledger(station.control.end(number)) == ("done", 1, 1, 0)
    station.assert_holds("a.npy", 2, [12])


def test_a_sender_with_the_same_data_every_time_loses_nothing(lab, compute):
    station = Station(lab, compute=compute)
    for number, count in enumerate([1, 1, 3, 2, 3, 1, 3]):
        status = station.acquire(f"{number}.npy", count, packets_of(0, range(count)))
        assert ledger(status) == ("done", count, 0, 0)
        station.assert_holds(f"{number}.npy", 0, range(count))


def test_dark_and_constant_packets_among_new_ones_are_no_late_copies(lab):
    station = Station(lab)
    for tag, first in enumerate([0, 0, 1, 0, 0], 1):
        packets = packets_of(tag, [first, first + 1])
        for row in 0, 2, 4:
            packets[row] = packets[row][:6] + bytes(256)
        # It costs one acquisition to learn that a payload is constant.
        packets[3] = packets[3][:6] + bytes(range(256))
        status = station.acquire(f"{tag}.npy", 2, packets)
        if tag != 2:
            assert ledger(status) == ("done", 2, 0, 0), tag
            assert station.frames(f"{tag}.npy").tobytes() == b"".join(p[6:] for p in packets)


def with_payloads(packets, payloads):
    return [packet[:6] + payload for packet, payload in zip(packets, payloads, strict=True)]


@pytest.mark.parametrize("ports", [1, 2])
def test_a_dark_detector_whose_hot_pixels_repeat_by_chance_loses_nothing(lab, ports):
    listen = [f"127.0.0.{port + 1}:0" for port in range(ports)]
    station = Station(lab, source={"type": "udp", "listen": listen}, assemble={"timeout": "10s"})
    rng = random.Random(1)
    for tag in range(20):
        count = rng.randint(1, 3)
        payloads = [bytes([rng.randrange(3), 255]) + bytes(254) for _ in range(4 * count)]
        packets = with_payloads(packets_of(0, range(count)), payloads)
        assert ledger(station.acquire(f"{tag}.npy", count, packets)) == ("done", count, 0, 0), tag
        assert station.frames(f"{tag}.npy").tobytes() == b"".join(payloads)


def test_a_late_copy_of_a_dark_packet_does_not_take_the_place_of_a_new_one(lab):
    station = Station(lab, assemble={"timeout": "10s"})
    dark = with_payloads(packets_of(0, range(2)), [bytes(256)] * 8)
    for tag, (copy, at) in enumerate([(0, 0), (2, 1), (5, 1), (1, 3), (4, 4), (3, 0)], 1):
        assert ledger(station.acquire(f"dark{tag}.npy", 2, dark)) == ("done", 2, 0, 0)
        packets = packets_of(tag, range(2))
        packets.insert(at, dark[copy])
        status = station.acquire(f"{tag}.npy", 2, packets)
        assert (*ledger(status), status["packets"]["late"]) == ("done", 2, 0, 0, 1), tag
        station.assert_holds(f"{tag}.npy", tag, range(2))


def test_an_armed_acquisition_waits_and_a_slow_one_has_a_timeout_of_its_own(lab):
    station = Station(lab, assemble={"timeout": "100ms"})
    station.acquire("a.npy", 1, packets_of(1, [0]))
    number = station.control.arm(file="b.npy", frames=2, timeout=PATIENT)
    station.send(packets_of(1, [0])[3:])
    assert station.control.get(f"/acquisitions/{number}?wait=250ms")["state"] == "armed"
    station.send(packets_of(2, [0]))
    until(lambda: station.control.status(number)["frames"]["written"] == 1, "the first frame")
    assert station.control.get(f"/acquisitions/{number}?wait=250ms")["state"] == "running"
    station.send(packets_of(2, [1]))
    assert ledger(station.control.wait(number)) == ("done", 2, 0, 0)


def test_a_lost_end_is_a_gap_in_the_file_and_for_consumers_once(lab):
    station = Station(lab, output={"listen": "127.0.0.1:0", "wait_for": 1})
    consumer = lab.recv(station.relay.address)
    assert ledger(station.acquire("a.h5", 3, packets_of(1, [0]))) == ("done", 1, 0, 2)
    assert ledger(station.acquire("b.h5", 1, packets_of(1, [3]))) == ("done", 1, 0, 0)
    assert station.relay.stop()["frames"]["missing"] == 2
    consumer.popen.wait(60)
    assert json.loads(consumer.report_file.read_text())["frames"]["gaps"] == 2
    for name, missing in ("a.h5", 2), ("b.h5", 0):
        replay = lab.relay(source={"type": "recording", "path": f"data/{name}"})
        assert replay.finish()["frames"]["missing"] == missing


def test_a_flowing_stream_is_cut_between_frames(lab, compute):
    station = Station(
        lab, DQRI, compute=compute, source=generator(10**9, threads=2, rate="200Mbit")
    )
    for name in "abcde":
        status = station.control.wait(station.control.arm(file=f"{name}.npy", frames=3))
        assert ledger(status) == ("done", 3, 0, 0)
    report = station.relay.stop()
    assert (report["frames"]["incomplete"], report["frames"]["missing"]) == (0, 0)


def test_arming_waits_for_the_rest_of_a_slow_stream_s_frame(lab):
    station = Station(lab, assemble={"timeout": "10min"})
    station.acquire("a.npy", 1, packets_of(1, [0]))
    packets = packets_of(1, [1])
    station.send(packets[:2])
    rest = threading.Timer(0.1, station.send, [packets[2:]])
    rest.start()
    number = station.control.arm(file="b.npy", frames=1)
    rest.join()
    station.send(packets_of(1, [2]))
    assert ledger(station.control.wait(number)) == ("done", 1, 0, 0)
    assert station.relay.stop()["frames"]["incomplete"] == 0


def test_stages_are_in_its_ledger(lab):
    veto = {"type": "veto", "threshold": 254}
    station = Station(lab, stages=[veto])
    packets = packets_of(1, range(3))
    packets[5] = packets[5][:-1] + b"\xff"
    frames = station.acquire("a.npy", 3, packets, timeout=PATIENT)["frames"]
    assert (frames["written"], frames["vetoed"], frames["missing"]) == (1, 2, 0)


def test_a_stage_that_holds_frames_is_flushed_at_each_end(lab):
    pairs = {"type": "plugin", "path": str(BIN.parent / "lib/libslow_sum.so")}
    station = Station(lab, stages=[{**pairs, "options": {"frames": 2, "delay": 0}}])
    for tag in 1, 2:
        frames = station.acquire(f"{tag}.npy", 3, packets_of(tag, range(3)), timeout=PATIENT)[
            "frames"
        ]
        assert (frames["written"], frames["merged"]) == (2, 1)
        first, second, third = (frame_of(tag, frame).astype(np.uint32) for frame in range(3))
        assert np.array_equal(station.frames(f"{tag}.npy"), [first + second, third])


def test_refusals_change_nothing_and_a_stop_closes_the_file(lab):
    station = Station(lab)
    (station.data / "old.h5").write_text("precious")
    assert station.control.ask("POST", "/acquisitions", {"file": "old.h5"})[0] == 409
    assert station.control.ask("POST", "/acquisitions", {"file": "new.doc"})[0] == 400
    assert station.control.arm(file="new.h5") == 1
    assert station.control.ask("POST", "/acquisitions", {"file": "other.h5"})[0] == 409
    assert sorted(path.name for path in station.data.iterdir()) == ["new.h5", "old.h5"]
    assert (station.data / "old.h5").read_text() == "precious"
    station.send(packets_of(1, range(2)))
    assert station.relay.stop()["acquisitions"]["latest"]["state"] == "done"
    with h5py.File(station.data / "new.h5") as file:
        assert np.array_equal(file["entry/data/data"], [frame_of(1, 0), frame_of(1, 1)])


def test_a_file_that_cannot_grow_fails_its_acquisition_and_the_relay_goes_on(lab):
    station = Station(lab)
    station.relay.line("ready")
    resource.prlimit(station.relay.popen.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    number = station.control.arm(file="a.npy")
    station.send(packets_of(1, range(3)))
    until(lambda: station.control.status(number)["frames"]["written"] == 3, "the first frames")
    station.send(packets_of(1, range(3, 30)))
    status = station.control.wait(number)
    assert status["state"] == "failed"
    assert "File too large" in status["error"]
    station.assert_holds("a.npy", 1, range(status["frames"]["written"]))
    assert ledger(station.acquire("b.npy", 2, packets_of(2, range(2)))) == ("done", 2, 0, 0)
    totals = station.relay.stop()["acquisitions"]
    assert (totals["done"], totals["failed"]) == (1, 1)


def test_arming_is_refused_while_no_file_can_be_written(lab):
    station = Station(lab)
    station.relay.line("ready")
    resource.prlimit(station.relay.popen.pid, resource.RLIMIT_FSIZE, (10, 10))
    status, answer = station.control.ask("POST", "/acquisitions", {"file": "a.npy"})
    assert status == 409 and "File too large" in answer["error"]


def test_a_capture_is_armed_before_its_source_opens(lab):
    (lab.folder / "capture").write_bytes(pcap_of(packets_of(1, range(5))))
    served = {"listen": "127.0.0.1:0", "wait_for": 1}
    station = Station(lab, source={"type": "capture", "path": "capture"}, output=served)
    station.control.arm(file="a.npy", frames=3)
    lab.recv(station.relay.address).finish()
    assert station.relay.finish()["acquisitions"]["written"] == 3
    station.assert_holds("a.npy", 1, range(3))


def test_a_recording_fills_an_armed_acquisition_and_its_series_are_listed(lab):
    first = Station(lab, options=["--save=all.h5"])
    for tag in 1, 2:
        first.acquire(f"{tag}.npy", 2, packets_of(tag, range(2)), metadata={"point": tag})
    first.relay.stop()
    served = {"listen": "127.0.0.1:0", "wait_for": 1}
    second = Station(lab, {}, source={"type": "recording", "path": "all.h5"}, output=served)
    second.control.arm(file="again.npy")
    lab.recv(second.relay.address).finish()
    totals = second.relay.finish()["acquisitions"]
    assert (totals["done"], totals["written"]) == (2, 2)
    assert totals["latest"]["metadata"] == {"point": 2}
    second.assert_holds("again.npy", 1, range(2))


def test_a_later_relay_shows_upstream_acquisitions_and_records_the_next_when_armed(lab):
    first = Station(lab, output={"listen": "127.0.0.1:0", "wait_for": 1})
    second = Station(lab, {}, source={"type": "relay", "connect": first.relay.address})
    first.relay.line("ready")
    first.acquire("a.npy", 2, packets_of(1, range(2)), metadata={"point": 1})
    until(lambda: second.control.ask("GET", "/acquisitions/1")[0] == 200, "the series")
    passed = second.control.wait(1)
    assert (passed["frames"]["published"], passed["metadata"]) == (2, {"point": 1})

    number = second.control.arm(file="copy.npy", metadata={"by": "second"})
    first.acquire("b.npy", 3, packets_of(2, range(2)), metadata={"point": 2})
    filled = second.control.wait(number)
    assert ledger(filled) == ("done", 2, 0, 1)
    assert filled["metadata"] == {"point": 2, "by": "second"}
    second.assert_holds("copy.npy", 2, range(2))

    number = second.control.arm(file="c.npy", frames=2, timeout=PATIENT)
    first.send(packets_of(3, range(4)))
    assert ledger(second.control.wait(number)) == ("done", 2, 0, 0)
    second.assert_holds("c.npy", 3, range(2))
    assert second.relay.stop()["frames"]["missing"] == 1


def test_the_rest_of_a_series_stays_out_of_the_next_acquisition(lab):
    first = Station(lab, output={"listen": "127.0.0.1:0", "wait_for": 1})
    second = Station(lab, {}, source={"type": "relay", "connect": first.relay.address})
    first.relay.line("ready")
    number = second.control.arm(file="a.npy", frames=2)
    series = first.control.arm(frames=4, timeout=PATIENT)
    first.send(packets_of(1, range(3)))
    assert ledger(second.control.wait(number)) == ("done", 2, 0, 0)
    number = second.control.arm(file="b.npy")
    first.send(packets_of(1, [3]))
    first.control.wait(series)
    first.acquire("c.npy", 2, packets_of(2, range(2)))
    assert ledger(second.control.wait(number)) == ("done", 2, 0, 0)
    second.assert_holds("b.npy", 2, range(2))


def test_radio_packets_are_numbered_anew_for_each_acquisition(lab):
    def vita(tag, count):
        return struct.pack(">II", 0x10000000 | count % 16 << 16 | 66, 7) + bytes([tag, count] * 128)

    radio = {"frame": {"shape": [4, 256], "dtype": "uint8"}, "layout": {"preset": "vita49"}}
    station = Station(lab, radio)
    for tag, count in enumerate([3, 1, 2], 1):
        packets = [vita(tag, number) for number in range(4 * count)]
        assert ledger(station.acquire(f"{tag}.npy", count, packets)) == ("done", count, 0, 0)
        assert station.frames(f"{tag}.npy").tobytes() == b"".join(p[8:] for p in packets)


def test_frames_that_end_with_a_marker_begin_an_acquisition_whole(lab):
    fields = {"count": {"at": 0, "type": "u32be"}, "last": {"at": 4, "type": "u16be"}}
    layout = {"fields": fields, "sequence": "count", "ends_frame": {"last": 1}}
    station = Station(lab, SMALL, layout={**layout, "payload": {"at": 6}})
    counter = itertools.count()
    for tag in range(1, 5):
        if tag == 3:
            counter = itertools.count()
        packets = [struct.pack(">IH", next(counter), end) + bytes([tag]) * 256 for end in (0, 1)]
        assert ledger(station.acquire(f"{tag}.npy", 1, packets)) == ("done", 1, 0, 0)
        assert station.frames(f"{tag}.npy").tobytes() == bytes([tag]) * 512 + bytes(512)


def test_the_page_and_the_metrics_show_the_acquisition(lab):
    address = free_address()
    station = Station(lab, output={"metrics": address})

    def get(path):
        with urllib.request.urlopen(f"http://{address}/{path}", timeout=60) as answer:
            return answer.read().decode()

    metadata = {"sample": "<script>alert(1)</script>"}
    station.control.arm(file="a.npy", frames=5, metadata=metadata, timeout=PATIENT)
    station.send(packets_of(1, range(2)))
    until(lambda: 'headrace_acquisition_frames{count="written"} 2\n' in get("metrics"), "metrics")
    assert 'headrace_acquisition_state{state="running"} 1\n' in get("metrics")
    status = json.loads(get("page/status"))
    latest = status["report"]["acquisitions"]["latest"]
    assert (latest["file"], latest["metadata"]) == ("a.npy", metadata)
    assert latest["frames"]["expected"] == 5
    assert status["health"]["state"] in ("flowing", "idle")
    assert "innerHTML" not in get("page.js")


@pytest.mark.parametrize("kind", ["npy", "h5"])
def test_a_run_that_loses_its_only_frame_is_saved_with_a_gap(lab, kind):
    served = {"listen": "127.0.0.1:0", "wait_for": 1}
    (lab.folder / "capture").write_bytes(pcap_of(packets_of(1, [0])[1:]))
    source = {"type": "capture", "path": "capture"}
    relay = lab.relay(SMALL, source=source, output=served, options=[f"--save=relay.{kind}"])
    counts = lab.recv(relay.address, f"--save=consumer.{kind}").finish()["frames"]
    assert (counts["received"], counts["gaps"]) == (0, 1)
    relay.finish()
    for name in "relay", "consumer":
        replay = lab.relay(source={"type": "recording", "path": f"{name}.{kind}"})
        counts = replay.finish()["frames"]
        assert (counts["published"], counts["missing"]) == (0, 1), name

"""NVIDIA's Holoscan Sensor Bridge: packets made here from its description, and `send`'s own."""

import json
import random
import socket
import struct

import numpy as np
import pytest
from flows import pcap_of_flows
from harness import SERVED, UDP, clean, generator, pcap_of, send_to
from test_presets import noise, only_true_frames, stream

SIZE, PAYLOAD = 2000, 256
EACH = 9  # Eight data packets and the metadata.


def board(
    frames,
    sequence=2**24 - 20,
    number=65533,
    page=3,
    pages=5,
    base=0x7F12_3456_0080,
    stride=2176 + 384,
    page_bits=12,
    with_data=False,
    queue_pair=17,
    payloads=(PAYLOAD,),
):
    """A list of packets for each frame. Every counter wraps within the first few."""

    def write(address, data, immediate=None):
        nonlocal sequence
        opcode, extra = (0x2A, b"") if immediate is None else (0x2B, struct.pack(">I", immediate))
        header = struct.pack(
            ">BxHIIQII", opcode, 0xFFFF, 0xFF << 24 | queue_pair, sequence, address, 7, len(data)
        )
        sequence = (sequence + 1) % 2**24
        return header + extra + data + b"icrc"

    window = -(-max(map(len, frames)) // 128) * 128
    result = []
    for index, frame in enumerate(map(bytes, frames)):
        own_page = (page + index) % pages
        start, parts, at = base + own_page * stride, [], 0
        while at < len(frame):
            parts.append((at, frame[at : at + payloads[len(parts) % len(payloads)]]))
            at += len(parts[-1][1])
        at, last = parts.pop() if with_data else (window, b"")
        packets = [write(start + offset, part) for offset, part in parts]
        early = len(frame) < max(map(len, frames))
        values = (early, sequence, 0, 2**33 + index, 5, len(frame), (number + index) % 65536, 9, 6)
        metadata = struct.pack(">IIIQIQxxHQI80x", *values)
        immediate = (sequence << page_bits | own_page) % 2**32
        packets.append(write(start + at, last + bytes(-len(last) % 128) + metadata, immediate))
        result.append(packets)
    return result


def flat(frames):
    return [packet for frame in frames for packet in frame]


def replay(lab, packets, size=SIZE, **sections):
    return lab.replay(pcap_of(packets), stream([size], preset="sensor_bridge"), **sections)


def fates(report):
    return tuple(report["frames"][fate] for fate in ("complete", "incomplete", "missing"))


BOARDS = {
    "metadata alone": {},
    "metadata after data": {"with_data": True},
    "one page": {"pages": 1, "base": 0},
    "pages that continue each other": {"with_data": True, "stride": 8 * PAYLOAD + PAYLOAD},
    "pages as far apart as frames are long": {"stride": EACH * PAYLOAD},
    "many pages": {"pages": 4096, "page": 4090},
}


@pytest.mark.parametrize("name", BOARDS)
def test_a_board_gives_every_frame_wherever_its_counters_start(lab, name):
    frames = noise(12, SIZE)
    relay, report, saved = replay(lab, flat(board(frames, **BOARDS[name])))
    assert np.array_equal(saved, frames)
    assert (fates(report), report["restarts"]) == ((12, 0, 0), 0) and "warning" not in relay.err


@pytest.mark.parametrize("page_bits", [8, 12])
def test_the_metadata_reaches_the_consumer(lab, page_bits):
    packets = flat(board(noise(5, SIZE), page_bits=page_bits, sequence=0x123457))
    keep = {"keep": ["page", "frame_number"]} if page_bits == 8 else {}
    relay = lab.relay(stream([SIZE], preset="sensor_bridge", **keep), source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, "--metadata=frames.jsonl")
    send_to(relay.ports[0], packets)
    relay.stop()
    consumer.finish()
    lines = list(map(json.loads, (lab.folder / "frames.jsonl").read_text().splitlines()))
    assert [line["id"] for line in lines] == list(range(5))
    for index, line in enumerate(lines):
        times = {"start_seconds": 2**33 + index, "start_nanoseconds": 5}
        times |= {"end_seconds": 9, "end_nanoseconds": 6}
        rest = {"page": (3 + index) % 5} if keep else times
        assert line["fields"] == {"frame_number": (65533 + index) % 65536, "bytes": SIZE, **rest}


@pytest.mark.parametrize("name", BOARDS)
def test_a_loss_costs_only_its_own_frames(lab, name):
    frames = noise(40, SIZE)
    packets = board(frames, **BOARDS[name])
    del packets[1][0], packets[3][4], packets[5][-1], packets[7][-3:], packets[8][:2]
    del packets[24][4:], packets[30][:4]  # The ring of pages comes round in between.
    lost = [11, 12, 13, 14, 15, 25, 26, 27, 28, 29]
    _, report, saved = replay(lab, flat(p for n, p in enumerate(packets) if n not in lost))
    assert np.array_equal(saved, np.delete(frames, [1, 3, 5, 7, 8, 24, 30, *lost], axis=0))
    assert (fates(report), report["restarts"]) == ((23, 7, 10), 0)


@pytest.mark.parametrize("missed", [1, 7, 8])
def test_the_relay_may_join_in_the_middle_of_a_frame(lab, missed):
    frames = noise(5, SIZE)
    _, report, saved = replay(lab, flat(board(frames))[missed:])
    assert np.array_equal(saved, frames[1:])
    assert (report["frames"]["missing"], report["packets"]["malformed"]) == (0, 0)


def disturbed(packets, chance, loss=0.0):
    places = [
        (index + (chance.uniform(0, 12) if index and chance.random() < 0.2 else 0), packet)
        for index, packet in enumerate(packets)
        for _ in range(chance.choices([0, 1, 2], [loss, 0.9, 0.1])[0])
    ]
    return [packet for _, packet in sorted(places)]


@pytest.mark.parametrize("name", BOARDS)
def test_reordering_and_duplicates_cost_nothing(lab, name):
    frames = noise(60, SIZE)
    _, report, saved = replay(lab, disturbed(flat(board(frames, **BOARDS[name])), random.Random(1)))
    assert np.array_equal(saved, frames) and fates(report) == (60, 0, 0)


def of_many_lengths(count, chance):
    frames = noise(count, SIZE)
    lengths = [SIZE, *(chance.choice([1, 256, 257, 1024, 1900, SIZE]) for _ in range(count - 1))]
    for frame, length in zip(frames, lengths, strict=True):
        frame[length:] = 0
    return frames, [frame[:length] for frame, length in zip(frames, lengths, strict=True)]


@pytest.mark.parametrize("with_data", [False, True])
def test_frames_that_end_early_are_padded_and_lost_ones_are_counted(lab, with_data):
    padded, frames = of_many_lengths(40, random.Random(2))
    packets = board(frames, with_data=with_data)
    del packets[10:19]
    relay, report, saved = replay(lab, flat(packets))
    assert np.array_equal(saved, np.delete(padded, range(10, 19), axis=0))
    assert fates(report) == (31, 0, 9) and "padded" not in relay.err


@pytest.mark.parametrize("name", BOARDS)
def test_no_mix_of_faults_completes_a_wrong_frame(lab, name):
    chance = random.Random(name)
    padded, frames = of_many_lengths(600, chance)
    packets = disturbed(flat(board(frames, **BOARDS[name])), chance, loss=0.03)
    for _ in range(20):
        at = chance.randrange(len(packets))
        del packets[at : at + chance.randrange(20)]
    assert only_true_frames(replay(lab, packets)[2], padded) > 350


def test_payloads_may_differ_in_size(lab):
    frames = noise(8, SIZE)
    packets = board(frames, payloads=(256, 256, 104))
    del packets[4][3]
    _, report, saved = replay(lab, flat(packets))
    assert np.array_equal(saved, np.delete(frames, 4, axis=0)) and fates(report) == (7, 1, 0)


@pytest.mark.parametrize("size", [1024, 1999])
def test_a_shape_that_is_too_small_is_explained(lab, size):
    relay, _, saved = replay(lab, flat(board(noise(6, SIZE))), size)
    assert len(saved) == 0
    assert (
        relay.err.count(f"frame of {SIZE} bytes, but frame.shape and frame.dtype make {size}") == 1
    )


def test_metadata_that_never_agrees_is_explained(lab):
    packets = board(noise(12, SIZE))
    for frame in packets:
        frame[-1] = frame[-1][:56] + struct.pack(">Q", 1000) + frame[-1][64:]
    relay, _, saved = replay(lab, flat(packets))
    assert len(saved) == 0 and "its metadata counts 1000 bytes" in relay.err


def test_a_shape_that_is_too_large_is_explained(lab):
    frames = noise(6, SIZE)
    relay, _, saved = replay(lab, flat(board(frames)), 9000)
    assert np.array_equal(saved[:, :SIZE], frames) and not saved[:, SIZE:].any()
    assert relay.err.count("did not mark as ended early") == 1


@pytest.mark.parametrize(
    ("again", "pause"),
    [({"sequence": 0, "number": 0}, 0), ({"queue_pair": 18}, 0), ({}, 10**6)],
    ids=["a reset", "another queue pair", "the same counters after a pause"],
)
def test_a_restart_loses_nothing(lab, again, pause):
    frames, first = noise(12, SIZE), {"sequence": 2**23 + 99}
    packets = flat(board(frames[:6], **first) + board(frames[6:], **first | again))
    times = [n + (pause if n >= 6 * EACH else 0) for n in range(len(packets))]
    layout = stream([SIZE], preset="sensor_bridge")
    _, report, saved = lab.replay(pcap_of(packets, times=times), layout)
    assert np.array_equal(saved, frames) and (fates(report), report["restarts"]) == ((12, 0, 0), 1)


def test_two_sensors_on_one_port_are_never_mixed(lab):
    frames = noise(2, 20, SIZE)
    sensors = [flat(board(frames[n], queue_pair=20 + n)) for n in (0, 1)]
    capture = pcap_of_flows(
        [(packet, {}) for pair in zip(*sensors, strict=True) for packet in pair]
    )
    chosen = stream([SIZE], preset="sensor_bridge", accept={"queue_pair": 20})
    assert np.array_equal(lab.replay(capture, chosen)[2], frames[0])
    relay, _, saved = lab.replay(capture, stream([SIZE], preset="sensor_bridge"))
    assert only_true_frames(saved, frames.reshape(40, SIZE)) > 15 and "`queue_pair`" in relay.err


@pytest.mark.parametrize("with_data", [False, True])
def test_inspect_finds_the_size(lab, with_data):
    frames = noise(8, 4000)
    packets = flat(board(frames, with_data=with_data, stride=8192, payloads=(1408,)))[1:]
    (lab.folder / "in.pcap").write_bytes(pcap_of(packets))
    inspect = lab.start("inspect", "in.pcap", "--suggest", report=False)
    inspect.finish()
    assert "preset: sensor_bridge" in inspect.out and "shape: [4000]" in inspect.out


@pytest.mark.parametrize("size", [100, 4096, 30001])
def test_the_generator_speaks_it(lab, compute, size):
    layout = stream([size], preset="sensor_bridge")
    relay = lab.relay(layout, source=generator(3000), compute=compute, output=SERVED)
    assert lab.recv(relay.address, "--verify").finish()["frames"] == clean(3000)


def test_what_send_drops_is_all_that_is_lost(lab):
    relay = lab.relay(stream([30001], preset="sensor_bridge"), source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, "--verify")
    faults = "--drop=0.02", "--reorder=0.05", "--duplicate=0.05"
    sent = lab.send(relay, "--frames=200", "--rate=200Mbit", *faults).finish()["frames"]
    assert relay.stop()["frames"]["complete"] == 200 - sent["hit"] < 200
    consumer.finish()


def test_send_writes_what_a_board_would(lab):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(30)
        source = {"type": "udp", "listen": f"127.0.0.1:{receiver.getsockname()[1]}"}
        pipeline = lab.pipeline(stream([5000], preset="sensor_bridge"), source=source)
        lab.start("send", pipeline, "--frames=2").finish()
        packets = [receiver.recv(9000) for _ in range(6)]
    assert [(len(p), *struct.unpack(">B7xIQ4xI", p[:28])) for p in packets[3:]] == [
        (4128, 0x2A, 3, 5248, 4096),
        (936, 0x2A, 4, 5248 + 4096, 904),
        (164, 0x2B, 5, 5248 + 5120, 128),
    ]
    assert struct.unpack(">I4xI16xQ2xH", packets[5][28:68]) == (5 << 12 | 1, 5, 5000, 1)

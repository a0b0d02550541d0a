"""VITA 49's padding, link frames, odd timestamps and redundant paths."""

import struct

import numpy as np
import pytest
from flows import over_two_paths, pcap_of_flows
from harness import pcap_of
from test_presets import noise, only_true_frames, stream

SAMPLES, PICOSECONDS = 1, 2
FOUR_PACKETS = stream([4, 64], preset="vita49")


def packet(number, payload, seconds=0, fraction=None, kind=SAMPLES, pad_bits=0):
    payload += b"\xee" * (-len(payload) % 4)
    word = 0x1C400000 | kind << 20 | number % 16 << 16 | (32 + len(payload)) // 4
    fraction = 32 * number if fraction is None else fraction
    header = struct.pack(">IIIIIQ", word, 7, pad_bits << 27 | 0x6A621E, 0, seconds, fraction)
    return header + payload + bytes(4)


def link_frame(number, *packets):
    body = b"".join(packets)
    return b"VRLP" + struct.pack(">I", number << 20 | 3 + len(body) // 4) + body + b"VEND"


@pytest.mark.parametrize("pad_bytes", [1, 2, 3])
def test_padding_is_not_samples(lab, pad_bytes):
    samples = noise(40, 64 - pad_bytes)
    packets = [packet(n, row.tobytes(), pad_bits=8 * pad_bytes) for n, row in enumerate(samples)]
    _, _, frames = lab.replay(pcap_of(packets), stream([4, 64 - pad_bytes], preset="vita49"))
    assert frames.tobytes() == samples.tobytes()


def test_samples_that_end_within_a_byte_are_refused(lab):
    packets = [packet(n, bytes(64), pad_bits=4) for n in range(8)]
    relay, report, _ = lab.replay(pcap_of(packets), FOUR_PACKETS)
    assert report["packets"]["malformed"] == 8 and "4 pad bits" in relay.err


def test_link_frames_are_unwrapped(lab):
    samples = noise(40, 64)
    packets = [link_frame(n, packet(n, row.tobytes())) for n, row in enumerate(samples)]
    packets.insert(9, link_frame(0, struct.pack(">II", 0x40000002, 7)))
    _, report, frames = lab.replay(pcap_of(packets), FOUR_PACKETS)
    assert frames.tobytes() == samples.tobytes() and report["packets"]["filtered"] == 1


def test_link_frames_of_several_packets_are_named(lab):
    packets = [link_frame(n, packet(n, bytes(64)), packet(n + 1, bytes(64))) for n in (0, 2, 4)]
    relay, report, _ = lab.replay(pcap_of(packets), FOUR_PACKETS)
    assert report["packets"]["malformed"] == 3 and "one packet in each" in relay.err


@pytest.mark.parametrize("lost", [(), range(20, 36), range(70, 118)], ids=str)
@pytest.mark.parametrize(
    ("kind", "first", "step"),
    [
        (SAMPLES, 4097, 1),
        (SAMPLES, 2**40, 32),
        (PICOSECONDS, 5, 1),
        (PICOSECONDS, 10**12 // 2, 2 * 10**10),
    ],
    ids=["packets", "samples", "packets flagged as picoseconds", "picoseconds"],
)
def test_a_fraction_that_never_resets_invents_no_loss_and_hides_none(lab, kind, first, step, lost):
    samples = noise(200, 64)
    packets = [
        packet(n, row.tobytes(), 100 + (n + 25) // 50, first + n * step, kind)
        for n, row in enumerate(samples)
        if n not in lost
    ]
    _, report, frames = lab.replay(pcap_of(packets), FOUR_PACKETS)
    whole = sorted(set(range(50)) - {n // 4 for n in lost})
    assert np.array_equal(frames, samples.reshape(50, 4, 64)[whole])
    assert report["frames"]["missing"] + report["frames"]["incomplete"] == 50 - len(whole)


def test_a_seconds_loss_is_not_taken_for_a_fraction_that_never_resets(lab):
    samples = noise(200, 64)
    packets = [packet(n, row.tobytes(), n // 50, n % 50 * 32) for n, row in enumerate(samples)]
    _, _, frames = lab.replay(pcap_of(packets[:10] + packets[60:]), FOUR_PACKETS)
    rows = {row.tobytes(): n for n, row in enumerate(samples)}
    assert len(frames) > 30
    assert all(rows[frame[3].tobytes()] - rows[frame[0].tobytes()] == 3 for frame in frames)


@pytest.mark.parametrize("lag", [0, 3, 21])
@pytest.mark.parametrize("clock", ["samples in each second", "bursts"])
def test_copies_on_a_lagging_path_get_the_same_numbers(lab, clock, lag):
    samples = noise(200, 64)
    payloads = [
        packet(n, row.tobytes(), 5, n * 10**9 + n // 40 * 77_500_000_000, PICOSECONDS)
        if clock == "bursts"
        else packet(n, row.tobytes(), n // 50, n % 50 * 32)
        for n, row in enumerate(samples)
    ]
    packets = over_two_paths(payloads, lag, lost=lambda path, n: n % 20 == 5 + 7 * path)
    _, report, frames = lab.replay(pcap_of_flows(packets), FOUR_PACKETS, assemble={"window": 16})
    assert frames.tobytes() == samples.tobytes() and report["restarts"] == 0


def test_a_sender_may_restart_from_a_new_port(lab):
    runs = noise(2, 80, 64)
    packets = [
        (packet(n, row.tobytes()), {"source_port": 4000 + run})
        for run in range(2)
        for n, row in enumerate(runs[run])
    ]
    times = [n + n // 80 * 2 * 10**6 for n in range(160)]
    _, report, frames = lab.replay(pcap_of_flows(packets, times=times), FOUR_PACKETS)
    assert only_true_frames(frames, runs.reshape(40, 4, 64)) == 40 and report["restarts"] == 1


def test_two_paths_without_timestamps_merge_with_a_warning(lab):
    samples = noise(40, 64)
    payloads = [struct.pack(">I", n % 16 << 16 | 17) + r.tobytes() for n, r in enumerate(samples)]
    relay, _, frames = lab.replay(pcap_of_flows(over_two_paths(payloads, 2)), FOUR_PACKETS)
    assert frames.tobytes() == samples.tobytes()
    assert relay.err.count("within 7 packets") == 1

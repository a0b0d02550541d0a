"""VITA 49's context, time, padding, link frames, odd timestamps and redundant paths."""

import json
import signal
import struct

import numpy as np
import pytest
from flows import over_two_paths, pcap_of_flows
from harness import CAPTURES, SERVED, UDP, pcap_of, public, send_to
from reference import pack
from test_inspect import inspect, run_suggestion
from test_presets import noise, only_true_frames, stream
from test_vdif import recorded, times_in

SAMPLES, PICOSECONDS = 1, 2
FREE_RUNNING = 3
BANDWIDTH, FREQUENCY, OFFSET, RATE, FORMAT = 29, 27, 26, 21, 15
FOUR_PACKETS = stream([4, 64], preset="vita49")


def packet(number, payload, seconds=0, fraction=None, kind=SAMPLES, pad_bits=0, stream_id=7):
    payload += b"\xee" * (-len(payload) % 4)
    word = 0x1C400000 | kind << 20 | number % 16 << 16 | (32 + len(payload)) // 4
    fraction = 32 * number if fraction is None else fraction
    header = struct.pack(
        ">IIIIIQ", word, stream_id, pad_bits << 27 | 0x6A621E, 0, seconds, fraction
    )
    return header + payload + bytes(4)


def context(fields, seconds=0, fraction=0, kind=SAMPLES, stream_id=7, indicators=()):
    """`fields` maps bits of CIF0 to hertz, or to bytes. `indicators` are CIF1 and so on."""
    present = sum(1 << bit for bit in [*fields, *indicators])
    body = struct.pack(f">{1 + len(indicators)}I", present, *dict(indicators).values())
    for _, value in sorted(fields.items(), reverse=True):
        body += value if isinstance(value, bytes) else struct.pack(">q", round(value * 2**20))
    word = 0x40400000 | kind << 20 | 5 + len(body) // 4
    return struct.pack(">IIIQ", word, stream_id, seconds, fraction) + body


def difi_format(bits):
    return struct.pack(">II", 0xA0000000 | bits - 1 << 6 | bits - 1, 0)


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


def test_link_frames_may_hold_several_packets_and_context(lab):
    samples = noise(40, 64)
    packets = [packet(n, row.tobytes()) for n, row in enumerate(samples)]
    for at, frequency in (24, 2e9), (0, 1e9):
        packets.insert(at, context({FREQUENCY: frequency}, fraction=32 * at))
    linked = [link_frame(n, *packets[3 * n : 3 * n + 3]) for n in range(14)]
    report, frames, _, fields = recorded(lab, linked, FOUR_PACKETS)
    assert frames.tobytes() == samples.tobytes() and report["packets"]["placed"] == 14
    assert fields["frequency"] == [10**9] * 6 + [2 * 10**9] * 4
    assert "in link frames" in inspect(lab, pcap_of(linked))
    assert run_suggestion(lab, pcap_of(linked))[1].tobytes() == samples.tobytes()


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ([packet(1, bytes(64))[:-8]], "has a packet of 96 bytes at byte 104"),
        ([bytes(4)], "has a packet of 0 bytes"),
        ([struct.pack(">II", 0x50000002, 7)] * 256, "more than 256"),
    ],
)
def test_a_link_frame_that_its_packets_do_not_fill_is_malformed(lab, rest, cause):
    capture = pcap_of([link_frame(0, packet(0, bytes(64)), *rest)])
    relay, report, _ = lab.replay(capture, FOUR_PACKETS)
    assert report["packets"]["malformed"] == 1 and cause in relay.err


@pytest.mark.parametrize(
    ("more", "indicators", "attribute"),
    [
        ({}, {}, b""),
        ({31: b"", 30: bytes(4), 28: 5, 25: 6, 24: bytes(4), 23: bytes(4), 22: bytes(4)}, {}, b""),
        ({}, {1: 0, 3: 0}, b""),
        ({}, {1: 0, 7: 0xC0100000}, b"\x11" * 12),
    ],
    ids=["few fields", "many fields", "more indicators", "attributes"],
)
def test_context_travels_with_the_frames_once_it_is_known(lab, more, indicators, attribute):
    hertz = {BANDWIDTH: 8e5, FREQUENCY: 1.95e9, OFFSET: -1000, RATE: 999_999.75}
    given = {bit: struct.pack(">q", round(x * 2**20)) + attribute for bit, x in hertz.items()}
    packets = [packet(n, bytes(64)) for n in range(16)]
    packets.insert(8, context(given | more, fraction=32 * 8, indicators=indicators))
    packets.insert(2, context({FREQUENCY: 5e9}, stream_id=8))
    fields = recorded(lab, packets, FOUR_PACKETS)[3]
    assert fields["sample_rate"] == [0, 0, 10**6, 10**6]
    assert fields["frequency"] == [0, 0, 1_949_999_000, 1_949_999_000]
    assert fields["bandwidth"] == [0, 0, 800_000, 800_000]


def test_a_context_that_is_cut_short_changes_nothing(lab):
    cut = context({FREQUENCY: 2e9, RATE: b""})
    packets = [context({FREQUENCY: 1e9}), cut, *(packet(n, bytes(64)) for n in range(8))]
    assert recorded(lab, packets, FOUR_PACKETS)[3]["frequency"] == [10**9] * 2
    assert "shorter than the fields" in lab.processes[-1].err


@pytest.mark.parametrize(
    ("stamp", "first"),
    [
        ({"seconds": 1, "fraction": 32 * 8}, 7),
        ({"seconds": 1, "fraction": 32 * 9}, 8),
        ({"seconds": 1, "fraction": 5, "kind": PICOSECONDS}, 3),
        ({"seconds": 9999}, 3),
    ],
    ids=["at a frame", "within a frame", "another kind of timestamp", "another clock"],
)
def test_a_retune_shows_from_its_timestamp_or_else_from_its_arrival(lab, stamp, first):
    packets = [packet(n, bytes(64), n // 20, n % 20 * 32) for n in range(40)]
    packets.insert(12, context({FREQUENCY: 2e9}, **stamp))
    packets.insert(0, context({FREQUENCY: 1e9, RATE: 640}))
    fields = recorded(lab, packets, FOUR_PACKETS)[3]
    assert fields["frequency"] == [10**9] * first + [2 * 10**9] * (10 - first)
    assert fields["sample_rate"] == [640] * 10


def test_a_lagging_copy_of_old_context_does_not_undo_a_retune(lab):
    packets = [packet(n, bytes(64)) for n in range(16)]
    packets.insert(8, context({FREQUENCY: 1e9}))
    packets.insert(4, context({FREQUENCY: 2e9}, fraction=32 * 4))
    fields = recorded(lab, [context({FREQUENCY: 1e9}), *packets], FOUR_PACKETS)[3]
    assert fields["frequency"] == [10**9] + [2 * 10**9] * 3


def test_an_early_retune_does_not_undo_a_change_that_is_announced_later(lab):
    contexts = [
        context({FREQUENCY: 1e9, RATE: 1000}),
        context({FREQUENCY: 2e9}, fraction=32 * 8),
        context({RATE: 2000}, fraction=32 * 4),
    ]
    fields = recorded(lab, contexts + [packet(n, bytes(64)) for n in range(12)], FOUR_PACKETS)[3]
    assert fields["frequency"] == [10**9, 10**9, 2 * 10**9]
    assert fields["sample_rate"] == [1000, 2000, 2000]


def test_the_context_of_an_earlier_run_does_not_come_back(lab):
    run = [packet(n, bytes(64)) for n in range(64)]
    first = [context({FREQUENCY: 1e9}), context({FREQUENCY: 3e9}, fraction=32 * 8), *run]
    fields = recorded(lab, [*first, context({FREQUENCY: 1e9}), *run], FOUR_PACKETS)[3]
    assert fields["frequency"] == [10**9] * 2 + [3 * 10**9] * 14 + [10**9] * 16


def test_a_retune_shows_within_a_run_of_live_packets(lab):
    # The short cut for runs begins once the rate has held for 1,024 packets.
    packets = [packet(n, bytes(4)) for n in range(1200)]
    retunes = [context({FREQUENCY: 1e9}), context({FREQUENCY: 2e9}, fraction=32 * 1172)]
    relay = lab.relay(stream([4, 4], preset="vita49"), source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, "--metadata=frames.jsonl")
    send_to(relay.ports[0], retunes + packets[:1140])
    relay.freeze()
    send_to(relay.ports[0], packets[1140:])
    relay.kill(signal.SIGCONT)
    relay.stop()
    consumer.finish()
    lines = map(json.loads, (lab.folder / "frames.jsonl").read_text().splitlines())
    assert [line["fields"]["frequency"] for line in lines] == [10**9] * 293 + [2 * 10**9] * 7


def test_each_stream_has_its_frequency_whichever_packets_arrive(lab):
    packets = [
        context({FREQUENCY: 1e9, RATE: 1000, FORMAT: difi_format(8)}, stream_id=1),
        context({FREQUENCY: 2e9}, stream_id=2),
        context({FREQUENCY: 3e9}, fraction=32 * 8, stream_id=2),
    ]
    lost = {(8, 1), (9, 1), (8, 2)}
    pairs = [(n, each) for n in range(12) for each in (1, 2) if (n, each) not in lost]
    packets += [packet(n, bytes(64), stream_id=each) for n, each in pairs]
    layout = stream([2, 128], preset="vita49", streams=[1, 2], clock={})
    fields = recorded(lab, packets, layout, assemble={"incomplete": "deliver"})[3]
    assert fields["frequency"] == fields["frequency_1"] == [10**9] * 6
    assert fields["frequency_2"] == [2 * 10**9] * 4 + [3 * 10**9] * 2
    assert times_in(fields) == [64 * 10**9 * frame for frame in range(6)]


@pytest.mark.parametrize("kind", [SAMPLES, PICOSECONDS])
@pytest.mark.parametrize(
    ("given", "shape", "keys"),
    [
        ({RATE: 1600, FORMAT: difi_format(8)}, [160], {"clock": {}}),
        ({RATE: 1600}, [80, 2], {"keep": ["time_seconds", "time_picoseconds"]}),
        ({}, [80, 2], {"clock": {"sample_rate": 1600}}),
        ({RATE: 5}, [160], {"clock": {"sample_rate": 1600, "sample_bits": 16}}),
    ],
    ids=["all from context", "rate from context", "no context", "the file overrides"],
)
def test_frames_have_the_time_of_their_first_sample(lab, kind, given, shape, keys):
    # Frames straddle packets, and the fifth has lost its first.
    step = 32 if kind == SAMPLES else 2 * 10**10
    numbers = [n for n in range(100) if n != 10]
    packets = [packet(n, bytes(64), 70 + n // 50, n % 50 * step, kind) for n in numbers]
    packets.insert(0, context(given, 70, kind=kind))
    layout = stream(shape, preset="vita49", **keys)
    fields = recorded(lab, packets, layout, assemble={"incomplete": "deliver"})[3]
    assert times_in(fields) == [70 * 10**12 + frame * 5 * 10**10 for frame in range(40)]


@pytest.mark.parametrize(
    ("kind", "first", "given", "known"),
    [
        (PICOSECONDS, 0, {}, [True, False] * 2),
        (PICOSECONDS, 0, {RATE: 1000}, [True, False] * 2),
        (SAMPLES, 32, {}, [False] * 4),
        (SAMPLES, 2**40, {RATE: 1000, FORMAT: difi_format(8)}, [False] * 4),
        (FREE_RUNNING, 0, {RATE: 1000, FORMAT: difi_format(8)}, [False] * 4),
    ],
    ids=["no rate", "no sample size", "samples without a rate", "never reset", "free-running"],
)
def test_a_time_that_cannot_be_known_is_not_made_up(lab, kind, first, given, known):
    step = 32 * 10**9 if kind == PICOSECONDS else 32
    packets = [packet(n, bytes(64), 70, first + n * step, kind) for n in range(10)]
    layout = stream([160], preset="vita49", clock={})
    fields = recorded(lab, [context(given, 70), *packets], layout)[3]
    assert [time is not None for time in times_in(fields)] == known


@pytest.mark.parametrize("bits", [4, 8, 12, 16])
def test_inspect_reports_context_and_suggests_what_gives_the_samples(lab, bits):
    samples = np.random.default_rng(bits).integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (40, 64))
    packets = [packet(n, row.tobytes()) for n, row in enumerate(pack(samples, bits, "big"))]
    packets.insert(20, context({FREQUENCY: 1.95e9, RATE: 2.5e6, FORMAT: difi_format(bits)}))
    assert f"{bits}-bit complex samples, 2.5 MS/s, at 1950 MHz" in inspect(lab, pcap_of(packets))
    frames = run_suggestion(lab, pcap_of(packets))[1]
    if bits % 8 == 0:
        assert np.array_equal(frames, samples.reshape(10, -1, 2))
    else:
        assert frames.tobytes() == pack(samples, bits, "big").tobytes()
        assert f"from: int{bits}, packing: big" in inspect(lab, pcap_of(packets), "--suggest")


@public
def test_inspect_reads_the_context_of_the_difi_consortium(lab):
    said = inspect(lab, CAPTURES / "difi-12bit/capture.pcapng")
    assert "12-bit complex samples, 100 MS/s, at 1300 MHz, 80 MHz wide" in said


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

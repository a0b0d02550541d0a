"""VDIF packets made here from the format's description, and `send`'s own."""

import json
import signal
import struct
from datetime import UTC, datetime

import h5py
import numpy as np
import pytest
from harness import SERVED, UDP, clean, generator, pcap_of, send_to
from test_inspect import inspect, run_suggestion
from test_presets import noise, stream

RATE = 10
PAYLOAD = 64


def packet(count, thread, payload, *, invalid=False, legacy=False, extension=bytes(16), **setup):
    setup = {"epoch": 48, "station": 7, "bits": 2, "log_channels": 0, "complex": 0} | setup
    seconds, number = divmod(count, RATE)
    payload = (b"" if legacy else extension) + bytes(payload)
    words = (
        invalid << 31 | legacy << 30 | seconds,
        setup["epoch"] << 24 | number,
        1 << 29 | setup["log_channels"] << 24 | (16 + len(payload)) // 8,
        setup["complex"] << 31 | setup["bits"] - 1 << 26 | thread << 16 | setup["station"],
    )
    return struct.pack("<4I", *words) + payload


def packets_of(samples, first=0, threads=(0, 1), **options):
    """`samples` has the axes time, thread and byte."""
    return [
        packet(first + count, thread, payload, **options)
        for count, moment in enumerate(samples)
        for thread, payload in zip(threads, moment, strict=True)
    ]


def in_vtp(packets):
    return [struct.pack("<Q", 900 + number) + each for number, each in enumerate(packets)]


def vdif(packets=1, threads=(0, 1), **keys):
    shape = [len(threads), packets * PAYLOAD]
    return stream(shape, **{"preset": "vdif", "threads": threads, "frames_per_second": RATE} | keys)


def framed(samples, packets):
    runs = samples.reshape(-1, packets, *samples.shape[1:])
    return runs.transpose(0, 2, 1, 3).reshape(len(runs), samples.shape[1], -1)


def recorded(lab, packets, *parts, **sections):
    """The relay's report, and its recording's frames, their ids and their kept fields."""
    (lab.folder / "capture").write_bytes(pcap_of(packets))
    source = {"type": "capture", "path": "capture"}
    options = ["--save=out.h5", "--force"]
    report = lab.relay(*parts, source=source, options=options, **sections).finish()
    with h5py.File(lab.folder / "out.h5") as file:
        entry = file["entry"]
        fields = {name: values[:].tolist() for name, values in entry["fields"].items()}
        return report, entry["data/data"][:], entry["frames/id"][:].tolist(), fields


def times_in(fields):
    """In picoseconds, and None where the time is not known."""
    pairs = zip(fields["time_seconds"], fields["time_picoseconds"], strict=True)
    return [None if whole == 2**64 - 1 else whole * 10**12 + part for whole, part in pairs]


def unix(*date):
    return int(datetime(*date, tzinfo=UTC).timestamp())


@pytest.mark.parametrize(("legacy", "vtp"), [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize("span", [1, 3])
def test_threads_fill_the_first_axis_and_frames_have_their_time(lab, span, legacy, vtp):
    samples = noise(24, 3, PAYLOAD)
    packets = packets_of(samples, 6000, (1, 5, 900), legacy=legacy)
    layout = vdif(span, (900, 1), vtp=vtp)
    report, frames, ids, fields = recorded(lab, in_vtp(packets) if vtp else packets, layout)
    assert np.array_equal(frames, framed(samples[:, [2, 0]], span))
    assert report["packets"]["filtered"] == 24 and report["restarts"] == 0
    assert ids == list(range(6000 // span, 6024 // span))
    start = unix(2024, 1, 1) * 10**12
    assert times_in(fields) == [start + count * 10**11 for count in range(6000, 6024, span)]


def test_time_leaves_out_the_leap_seconds_since_the_reference_epoch(lab):
    elapsed = unix(2020, 3, 1) - unix(2008, 7, 1) + 4
    packets = packets_of(noise(4, 2, PAYLOAD), elapsed * RATE, epoch=17)
    assert recorded(lab, packets, vdif())[3]["time_seconds"] == [unix(2020, 3, 1)] * 4


def test_invalid_data_is_missing_and_its_frame_still_has_its_time(lab):
    samples = noise(12, 2, PAYLOAD)
    packets = packets_of(samples)
    packets[8] = packet(4, 0, samples[4, 0], invalid=True)
    report, frames, _, fields = recorded(lab, packets, vdif(2), assemble={"incomplete": "deliver"})
    samples[4, 0] = 0
    assert np.array_equal(frames, framed(samples, 2))
    assert (report["frames"]["complete"], report["frames"]["incomplete"]) == (5, 1)
    assert fields["time_picoseconds"][2] == 4 * 10**11


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"station": 8}, "station 8"),
        ({"bits": 4}, "4-bit"),
        ({"log_channels": 3}, "8 channel"),
        ({"complex": 1}, "complex"),
        ({"epoch": 49}, "reference epoch 49"),
    ],
)
def test_a_change_of_setup_is_never_joined_to_what_came_before(lab, change, shown):
    samples = noise(32, 2, PAYLOAD)
    packets = packets_of(samples[:14]) + packets_of(samples[14:], 14, **change)
    relay, report, frames = lab.replay(pcap_of(packets), vdif(4))
    assert np.array_equal(frames, np.delete(framed(samples, 4), 3, axis=0))
    assert report["restarts"] == 1 and shown in relay.err


def test_two_stations_at_once_are_named_and_one_can_be_chosen(lab):
    samples = noise(2, 20, 2, PAYLOAD)
    each = [packets_of(samples[station], station=station) for station in (0, 1)]
    capture = pcap_of([one for pair in zip(*each, strict=True) for one in pair])
    relay, _, frames = lab.replay(capture, vdif())
    assert "layout.accept" in relay.err
    assert {frame.tobytes() for frame in frames} <= {x.tobytes() for run in samples for x in run}
    assert np.array_equal(lab.replay(capture, vdif(accept={"station": 1}))[2], samples[1])


def test_without_threads_only_one_is_taken(lab):
    samples = noise(8, 2, PAYLOAD)
    layout = stream([PAYLOAD], preset="vdif", frames_per_second=RATE)
    relay, _, frames = lab.replay(pcap_of(packets_of(samples, threads=(3, 4))), layout)
    assert np.array_equal(frames, samples[:, 0]) and "layout.threads: [3, 4]" in relay.err


def test_a_file_may_place_the_packets_itself(lab):
    samples = noise(8, 2, PAYLOAD)
    keys = {"frame_id": f"seconds * {RATE} + number", "position": f"thread * {PAYLOAD}"}
    layout = stream([2, PAYLOAD], preset="vdif", frames_per_second=RATE, **keys)
    assert np.array_equal(lab.replay(pcap_of(packets_of(samples, 5)), layout)[2], samples)


@pytest.mark.parametrize(
    ("wrap", "layout", "advice"),
    [
        (in_vtp, vdif(), "set layout.vtp: true"),
        (list, vdif(vtp=True), "remove layout.vtp"),
        (list, vdif(frames_per_second=8), "frame 8 of its second"),
        (list, vdif() | {"frame": {"shape": [2, 96], "dtype": "uint8"}}, "change frame.shape"),
        (lambda packets: [each[:-8] for each in packets], vdif(), "says 96 bytes"),
    ],
)
def test_packets_that_do_not_fit_say_why(lab, wrap, layout, advice):
    relay, report, _ = lab.replay(pcap_of(wrap(packets_of(noise(10, 2, PAYLOAD)))), layout)
    assert report["packets"]["malformed"] > 0 and advice in relay.err


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        (stream([64], preset="vdif"), "`frames_per_second` is missing"),
        (vdif(frames_per_second=2**24 + 1), "16777216"),
        (vdif(threads=(1, 1)), "listed twice"),
        (vdif(threads=(0, 1024)), "1023"),
        (stream([4, 64], **vdif()["layout"]), "first axis of frame.shape has 4"),
        (stream([2, 60], **vdif()["layout"]), "multiple of 8 bytes"),
        (vdif(clock={"sample_rate": 5}), "give the time"),
    ],
)
def test_wrong_keys_are_refused(lab, layout, cause):
    relay = lab.relay(layout, source=UDP, options=["--check"])
    relay.finish(2)
    assert cause in relay.err.replace(",", "")


@pytest.mark.parametrize("span", [1, 4])
def test_runs_of_live_packets_end_at_each_oddity(lab, span):
    samples = noise(40, 1, PAYLOAD)
    packets = packets_of(samples, threads=[2])
    for count, oddity in (9, {"invalid": True}), (18, {"station": 1}), (30, {"bits": 1}):
        packets[count] = packet(count, 2, samples[count, 0], **oddity)
    relay = lab.relay(vdif(span, [2]), source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, "--save=got.npy")
    port = relay.ports[0]
    relay.freeze()
    send_to(port, packets)
    relay.kill(signal.SIGCONT)
    relay.stop()
    consumer.finish()
    whole = np.delete(framed(samples, span), [count // span for count in (9, 18, 30)], axis=0)
    assert np.array_equal(np.load(lab.folder / "got.npy"), whole)


@pytest.mark.parametrize("vtp", [False, True])
def test_send_speaks_it(lab, compute, vtp):
    layout = vdif(3, (4, 2), vtp=vtp) | {"test_pattern": {"payload": PAYLOAD}}
    relay = lab.relay(layout, source=UDP, compute=compute, output=SERVED)
    consumer = lab.recv(relay.address, "--verify", "--metadata=frames.jsonl")
    lab.send(relay, "--frames=50", "--rate=20Mbit").finish()
    assert relay.stop()["packets"]["malformed"] == 0
    assert consumer.finish()["frames"] == clean(50)
    last = json.loads((lab.folder / "frames.jsonl").read_text().splitlines()[-1])
    assert last["fields"] == {"time_seconds": unix(2000, 1, 1) + 14, "time_picoseconds": 7 * 10**11}


@pytest.mark.parametrize(("span", "rate"), [(1, 7), (4, 10), (5, 1001), (8, 1024), (8, 5004)])
def test_the_generator_passes_many_seconds(lab, span, rate):
    layout = vdif(span, frames_per_second=rate) | {"test_pattern": {"payload": PAYLOAD}}
    relay = lab.relay(layout, source=generator(3000), output=SERVED)
    consumer = lab.recv(relay.address, "--verify")
    assert relay.finish()["packets"]["malformed"] == 0
    assert consumer.finish()["frames"] == clean(3000)


@pytest.mark.parametrize("wrap", [list, in_vtp])
def test_inspect_finds_threads_rate_and_levels(lab, wrap):
    samples = noise(25, 2, PAYLOAD)
    capture = pcap_of(wrap(packets_of(samples, 1004, (6, 8), log_channels=2)))
    assert "4 channel(s) of 2-bit real samples" in inspect(lab, capture)
    report, frames = run_suggestion(lab, capture)
    codes = samples[..., None] >> np.arange(0, 8, 2) & 3
    assert np.array_equal(frames, np.float32([-3.316505, -1, 1, 3.316505])[codes])
    assert report["frames"]["missing"] == 0


@pytest.mark.parametrize("declared", [RATE, 2 * RATE])
def test_a_rate_that_is_too_high_is_warned_of(lab, declared):
    packets = packets_of(noise(5 * RATE, 2, PAYLOAD))
    del packets[4 * RATE - 2 : 4 * RATE]
    packets += packets_of(noise(2 * RATE, 2, PAYLOAD), first=5 * RATE)
    relay, _, _ = lab.replay(pcap_of(packets), vdif(frames_per_second=declared))
    assert (f"has {RATE} frames in each second" in relay.err) == (declared != RATE)


def test_a_rate_that_one_packet_shows_is_a_guess(lab):
    packets = packets_of(noise(RATE + 5, 1, PAYLOAD), threads=[0])
    assert "Guess: the highest frame number" in inspect(lab, pcap_of(packets), "--suggest")


def test_inspect_needs_a_change_of_second_or_a_stated_rate(lab):
    samples = noise(8, 2, 1000)
    assert "no change of second" in inspect(lab, pcap_of(packets_of(samples)))
    # Five kilohertz of complex 8-bit samples fill ten packets.
    extension = struct.pack("<II8x", 1 << 24 | 5, 0xACABFEED)
    capture = pcap_of(packets_of(samples, extension=extension, bits=8, complex=1))
    assert "frames_per_second: 10 " in inspect(lab, capture, "--suggest")
    assert np.array_equal(run_suggestion(lab, capture)[1], samples.reshape(8, 2, 500, 2) - 128.0)

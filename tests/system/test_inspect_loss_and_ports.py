"""Neither heavy loss nor an odd set of ports leads `inspect` to suggest a wrong layout."""

import json
import struct

import numpy as np
import pytest
from harness import ipv4_udp, pcap, pcap_of
from test_inspect import inspect, run_suggestion
from test_inspect_honesty import assert_faultless, noise

FRAMES = 60


def losses(kind, count):
    frame, packet = np.indices((FRAMES, count))
    chance = np.random.default_rng(count).random(frame.shape)
    return {
        "last": (packet == count - 1) & (frame % 3 > 0),
        "nearly every last": (packet == count - 1) & (frame % 20 != 19),
        "first": (packet == 0) & (frame % 3 > 0),
        "tail": (packet >= count // 3) & (frame % 5 > 0),
        "30%": chance < 0.3,
        "50%": chance < 0.5,
        "70%": chance < 0.7,
    }[kind]


def lossy_capture(lost, spacing, counted=False):
    count = lost.shape[1]
    data = noise(lost.size, 256).reshape(FRAMES, count, 256)
    kept = np.argwhere(~lost).tolist()
    packets = [
        struct.pack("<II", frame, n)
        + struct.pack("<I", 777 + frame * count + n) * counted
        + data[frame, n].tobytes()
        for frame, n in kept
    ]
    return pcap_of(packets, times=[100 * count * frame + spacing * n for frame, n in kept]), data


@pytest.mark.parametrize("spacing", [2, 100])
@pytest.mark.parametrize("count", [10, 16, 100])
@pytest.mark.parametrize(
    "kind", ["last", "nearly every last", "first", "tail", "30%", "50%", "70%"]
)
def test_heavy_loss_gives_the_true_layout_or_none(lab, kind, count, spacing):
    lost = losses(kind, count)
    capture, _ = lossy_capture(lost, spacing)
    stream = json.loads(inspect(lab, capture, "--json"))["streams"][0]
    if stream["doubts"]:
        assert "cannot tell" in inspect(lab, capture, "--suggest", status=1)
    else:
        assert stream["shape"] == [count, 256]
        assert stream["packets"]["lost"] == lost.sum()


def test_a_running_counter_shows_that_short_frames_are_losses(lab):
    capture, data = lossy_capture(losses("last", 16), 2, counted=True)
    report, frames = run_suggestion(lab, capture)
    assert report["frames"]["incomplete"] == 40
    assert np.array_equal(frames, data[::3])


def on_ports(ports, counts):
    data = noise(FRAMES * sum(counts), 256).reshape(FRAMES, -1, 256)
    places = [(port, n) for port, count in zip(ports, counts, strict=True) for n in range(count)]
    packets = [
        ipv4_udp(struct.pack("<II", frame, n) + data[frame, at].tobytes(), port)
        for frame in range(FRAMES)
        for at, (port, n) in enumerate(places)
    ]
    return pcap(packets, link=101), data


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(
    "ports",
    [[5000, 5001, 5010, 5011], [2000, 2002, 60000], [7000 + n * n for n in range(64)]],
    ids=len,
)
def test_unevenly_spaced_ports_are_all_suggested(lab, ports, count):
    capture, data = on_ports(ports, [count] * len(ports))
    report, frames = run_suggestion(lab, capture)
    assert_faultless(report)
    assert (len(frames), frames.tobytes()) == (FRAMES, data.tobytes())


def test_ports_that_share_ids_but_cannot_be_joined_are_declined(lab):
    capture, _ = on_ports([5000, 5001, 5010], [4, 2, 4])
    message = inspect(lab, capture, "--suggest", status=1)
    assert "cannot tell" in message and "5010" in message and "--port" in message
    assert "shape: [2, 256]" in inspect(lab, capture, "--suggest", "--port=5001")

"""Ids made of several fields, and fields that step by more than 1."""

import struct

import numpy as np
import pytest
from harness import SERVED, UDP, clean, generator, pcap_of


def clock(second_bits, frame_id="second * 200 + number"):
    fields = {"second": {"at": 0, "type": "u32le", "bits": second_bits}}
    fields["number"] = {"at": 4, "type": "u32le", "bits": 24}
    layout = {"fields": fields, "frame_id": frame_id, "position": 0, "payload": {"at": 8}}
    return {"frame": {"shape": [64], "dtype": "uint8"}, "layout": layout}


@pytest.mark.parametrize("bits", [6, 30])
@pytest.mark.parametrize("first", [0, 1])
def test_a_loss_at_the_wrap_of_the_leading_field_is_counted(lab, bits, first):
    ticks = [tick for tick in range(-300, 300) if tick not in (-3, -2, 1)]
    packets = [
        struct.pack("<II", tick // 200 % 2**bits, first + tick % 200) + bytes([tick % 251]) * 64
        for tick in ticks
    ]
    _, report, frames = lab.replay(pcap_of(packets), clock(bits))
    assert frames[:, 0].tolist() == [tick % 251 for tick in ticks]
    assert (report["frames"]["missing"], report["restarts"]) == (3, 0)


def test_the_generator_wraps_such_an_id_too(lab):
    relay = lab.relay(clock(2), source=generator(2000), output=SERVED)
    assert lab.recv(relay.address, "--verify").finish()["frames"] == clean(2000)
    assert relay.finish()["restarts"] == 0


def channels(count):
    items = {"time": 0x1600, "antenna": 0x4101, "channel": 0x4103}
    layout = {
        "preset": "spead",
        "fields": {name: {"spead_item": item} for name, item in items.items()},
        "frame_id": "time",
        "position": f"antenna * {count * 64} + channel * 64 + offset",
    }
    return {"frame": {"shape": [2, count, 64], "dtype": "uint8"}, "layout": layout}


def heaps(data, starts, length):
    """Each heap has `length` channels, or those that are left, in packets of 96 bytes."""
    counter = 0
    for time, frame in enumerate(data):
        for antenna, spectrum in enumerate(frame):
            for start in starts:
                counter += 1
                heap = spectrum[start : start + length].tobytes()
                for at in range(0, len(heap), 96):
                    part = heap[at : at + 96]
                    items = {1: counter, 2: len(heap), 3: at, 4: len(part)}
                    items |= {0x1600: time, 0x4101: antenna, 0x4103: start}
                    words = [(0x8000 | item) << 48 | value for item, value in items.items()]
                    yield struct.pack(">Q8Q", 0x5304020600000008, *words, 0x4300 << 48) + part


@pytest.mark.parametrize(("count", "step"), [(12, 4), (11, 4), (12, 12)])
def test_a_heap_spans_the_step_of_its_first_channel(lab, count, step):
    data = np.random.default_rng(1).integers(0, 256, (5, 2, count, 64), np.uint8)
    capture = pcap_of(heaps(data, range(0, count, step), step))
    _, report, frames = lab.replay(capture, channels(count))
    assert np.array_equal(frames, data) and report["packets"]["malformed"] == 0


def test_heaps_that_overlap_give_no_frame(lab):
    data = np.random.default_rng(2).integers(0, 256, (80, 2, 8, 64), np.uint8)
    relay, report, _ = lab.replay(pcap_of(heaps(data, [0, 2, 1, 3], 2)), channels(4))
    assert report["frames"]["complete"] == 0 and "layout.position" in relay.err


def test_send_makes_heaps_that_span_a_step(lab):
    relay = lab.relay(channels(12), test_pattern={"payload": 256}, source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, "--verify")
    lab.send(relay, "--frames=50", "--rate=10Mbit").finish()
    assert relay.stop()["packets"]["placed"] == 50 * 6
    assert consumer.finish()["frames"] == clean(50)

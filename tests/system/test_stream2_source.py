"""The `stream2` source, fed by pyzmq and cbor2."""

import json
import socket
import struct
import urllib.request

import h5py
import numpy as np
import pytest
from control_client import CONTROL, Control
from harness import DEADLINE, frames_in, free_address, until
from stream2_peers import (
    DATE,
    SHAPE,
    Detector,
    Viewer,
    array_of,
    cbor2,
    channel,
    chunk_of,
    compressed,
    end,
    image,
    pixels,
    series_of,
    start,
)

PLAIN = {"dtype": "uint16", "shape": SHAPE, "compression": "none"}
ONWARDS = {"stream2": "tcp://127.0.0.1:0", "when_full": "wait"}


@pytest.fixture
def detector():
    with Detector() as made:
        yield made


def saving(lab, source, **sections):
    return lab.relay(source=source, options=["--save=out.npy"], **sections)


def saved(lab, relay, count):
    """Returns the report, the frames and their metadata, once there are so many."""
    until(lambda: frames_in(lab.folder / "out.npy") >= count, f"{count} frames")
    report = relay.stop()
    lines = map(json.loads, (lab.folder / "out.npy.jsonl").read_text().splitlines())
    return report, np.load(lab.folder / "out.npy"), [line for line in lines if "id" in line]


@pytest.mark.parametrize("codec", [None, "lz4"])
def test_images_become_frames_with_their_ids_and_times(lab, detector, codec):
    relay = saving(lab, detector.source())
    relay.line("waiting for a series")
    detector.send(start(7, 3), image(7, 0, codec), image(7, 1, codec, user_data={"x": [1, -2.5]}))
    detector.send(image(7, 2, codec), end(7), *series_of(8, 1, "bslz4"))
    report, frames, lines = saved(lab, relay, 4)
    assert np.array_equal(frames, [pixels(seed) for seed in (700, 701, 702, 800)])
    assert [(line["id"], line["restarts"]) for line in lines] == [(0, 0), (1, 0), (2, 0), (0, 1)]
    assert lines[2]["fields"] == {
        "series_id": 7,
        "start_time": 20_000_000,
        "stop_time": 28_000_000,
        "real_time": 7_999_980,
        "time_seconds": int(DATE.timestamp()),
        "time_picoseconds": 270 * 10**9,
    }
    assert json.loads(lines[1]["meta"]) == {"user_data": {"x": [1, -2.5]}}
    assert report["frames"]["missing"] == 0 and "warning" not in relay.err


def test_a_series_passes_through_a_relay_unchanged(lab, detector, compute):
    relay = lab.relay(
        source=detector.source(), compute=compute, output=ONWARDS, options=["--save=out.h5"]
    )
    described = {
        "arm_date": DATE,
        "beam_center_x": 37.0,
        "goniometer": {"omega": {"start": 0.0, "increment": 0.1}},
        "threshold_energy": {"threshold_1": 6750.5},
        "user_data": {"sample": "lysozyme"},
        "vendor_field": [1, "two"],
    }
    mask = {"threshold_1": channel(pixels(1, "uint32"))}
    sent = [image(7, 0, "bslz4"), image(7, 2, "bslz4", user_data="note")]
    # Older firmware does not give the type, so it comes from the first image.
    detector.send(start(7, 3, None, pixel_mask=mask, **described), *sent, end(7))
    with Viewer(relay) as viewer:
        first, images = viewer.series()
    assert first == cbor2.loads(start(7, 3, **described)[3:])
    for found, expected in zip(images, (cbor2.loads(raw[3:]) for raw in sent), strict=True):
        for key in "start_time", "stop_time", "real_time":
            (ticks, base), (their_ticks, their_base) = found.pop(key), expected.pop(key)
            assert ticks * their_base == their_ticks * base
        assert found == expected
    assert relay.stop()["groups"]["output:stream2"]["delivered"] == 2
    with h5py.File(lab.folder / "out.h5") as file:
        frames = file["entry/data/data"]
        assert np.array_equal(frames, [pixels(700), pixels(702)])
        assert frames.id.read_direct_chunk((1, 0, 0))[1] == chunk_of(images[1])


def test_stages_get_plain_frames_and_masked_pixels_stay_invalid(lab, detector, compute):
    stages = [{"type": "convert", "dtype": "float32"}]
    relay = saving(lab, detector.source(), stages=stages, compute=compute)
    masked = pixels(1)
    masked[3, 4] = 0xFFFF
    detector.send(start(1, 1), image(1, 0, data={"threshold_1": channel(masked, "bslz4")}), b"bad")
    detector.send(end(1), *series_of(2, 1, "bslz4"))
    report, frames, _ = saved(lab, relay, 2)
    assert np.array_equal(frames[0], np.where(masked == 0xFFFF, np.nan, masked), equal_nan=True)
    assert report["packets"]["malformed"] == 1


def test_an_armed_detector_is_enough_to_start_and_other_images_are_compressed(lab, detector):
    relay = lab.relay(source=detector.source(), output=ONWARDS)
    detector.send(start(1, 2))
    with Viewer(relay) as viewer:
        assert viewer.next()["type"] == "start"
        detector.send(image(1, 0), image(1, 1, "lz4"))
        for seed in 100, 101:
            message = viewer.next()
            assert len(chunk_of(message)) < pixels(seed).nbytes / 2
            assert np.array_equal(array_of(message), pixels(seed))
        # The end is not needed once every image has come.
        assert viewer.next()["type"] == "end"


@pytest.mark.parametrize(
    ("keys", "seeds"),
    [({}, [1, 2]), ({"channel": ["high", "low"]}, [2, 1]), ({"channel": "high"}, [2])],
)
def test_thresholds_are_stacked_or_chosen(lab, detector, keys, seeds):
    relay = saving(lab, detector.source(**keys))
    data = {"low": channel(pixels(1), "lz4"), "high": channel(pixels(2), "lz4")}
    detector.send(start(1, 1, channels=list(data)), image(1, 0, data=data), end(1))
    frame = saved(lab, relay, 1)[1][0]
    assert np.array_equal(frame, np.squeeze([pixels(seed) for seed in seeds]))


def test_losses_and_other_shapes_are_counted_and_a_detector_may_restart(lab):
    with Detector() as detector:
        relay = saving(lab, detector.source(**PLAIN))
        relay.line("ready")
        other = {"threshold_1": channel(pixels(0, "uint32"))}
        detector.send(start(1, 5), image(1, 0), image(1, 0), image(1, 2))
        detector.send(start(2, 2, "uint32"), image(2, 0, data=other), image(2, 1, data=other))
        detector.send(end(2), image(3, 1), end(3), start(4, 3), image(4, 0))
        until(lambda: frames_in(lab.folder / "out.npy") == 4, "the frames")
    relay.line("lost the connection")
    with Detector(detector.endpoint) as restarted:
        name = {"series_unique_id": "after the restart"}
        restarted.send(start(4, 1, **name), image(4, 0, **name), end(4, **name))
        report, frames, lines = saved(lab, relay, 5)
    assert np.array_equal(frames, [pixels(seed) for seed in (100, 102, 301, 400, 400)])
    assert [line.get("gap", 0) for line in lines] == [0, 1, 5, 0, 2]
    assert [line["restarts"] for line in lines] == [0, 0, 2, 3, 4]
    assert (report["frames"]["missing"], report["frames"]["complete"]) == (8, 5)
    assert (report["packets"]["malformed"], report["packets"]["duplicate"]) == (2, 1)
    for warning in (
        "the end message of series 1 did not come",
        "series 2 will be lost: its pixels are [67, 75] uint32",
        "the start message of series 3 did not come",
    ):
        assert warning in relay.err


def test_series_are_acquisitions_that_control_can_record(lab, detector):
    relay = lab.relay(source=detector.source(dtype="uint16", shape=SHAPE), control=CONTROL)
    control = Control(relay)
    relay.line("ready")
    number = control.arm(file="scan.h5", metadata={"sample": "lysozyme"})
    detector.send(start(5, 3, count_time=0.25), image(5, 0, "bslz4"), image(5, 2, "bslz4"), end(5))
    status = control.wait(number)
    assert status["state"] == "done"
    assert status["frames"].items() >= {"expected": 3, "written": 2, "missing": 1}.items()
    assert status["packets"]["placed"] >= 2
    assert status["metadata"].items() >= {"sample": "lysozyme", "count_time": 0.25}.items()
    with h5py.File(lab.folder / "data/scan.h5") as file:
        assert np.array_equal(file["entry/data/data"], [pixels(500), pixels(502)])
    number = control.arm()
    detector.send(start(4, 2), image(4, 1), image(4, 2), end(4))
    status = control.wait(number)
    assert status["frames"].items() >= {"expected": 3, "complete": 2, "missing": 1}.items()
    assert "announced 2 frames" in status["warning"]
    number = control.arm(file="other.h5")
    detector.send(start(6, 1, shape=(8, 8)), end(6))
    status = control.wait(number)
    assert status["state"] == "failed" and "planned for [67, 75] uint16" in status["error"]
    relay.stop()


def bad_messages():
    def holding(data):
        return image(1, 1, data={"threshold_1": data})

    chunk = compressed(pixels(1), "bslz4")
    (stored,) = struct.unpack_from(">I", chunk, 12)
    noise = chunk[:16] + b"\x0f" * stored + chunk[16 + stored :]
    short = cbor2.CBORTag(40, [list(SHAPE), cbor2.CBORTag(69, bytes(100))])
    return {
        "it is empty": b"",
        "not valid CBOR at byte 0": b"\xff",
        "not a CBOR map": cbor2.dumps([1]),
        "its CBOR is cut short: the item at byte 9 of 9": b"\x9b" + b"\x7f" * 8,
        "its CBOR is cut short: the item at byte 0 of 9": b"\x5b" + b"\xff" * 8,
        "nested more than": b"\x81" * 100_000,
        "more than 262144 items": b"\x9f" + bytes(300_000) + b"\xff",
        "its CBOR ends at byte": image(1, 1) + b"\0",
        "several parts": [b'{"htype":"dimage-1.0"}', b"pixels"],
        "it is JSON": b'{"htype":"dseries_end-1.0"}',
        "it has no `image_id`": image(1, 1, image_id=None),
        "`start_time` is not a ratio": image(1, 1, start_time=[1, 0]),
        "100 bytes of pixels": holding(short),
        "cut short or damaged": holding(channel(pixels(1), "bslz4", chunk[:-99])),
        "block for byte 0 is not valid LZ4": holding(channel(pixels(1), "bslz4", noise)),
        'compression is "zstd\\n"': holding(channel(pixels(1), "zstd\n", b"x")),
        "images of 1099511627776 by": start(2, 1, shape=(2**40, 2**40)),
    }


def test_bad_messages_are_counted_and_explained(lab, detector):
    bad = bad_messages()
    metrics = free_address()
    relay = lab.relay(source=detector.source(), output={**ONWARDS, "metrics": metrics})
    detector.send(b"\x1c", start(1, 3), image(1, 0, "bslz4"), *bad.values())
    detector.send(cbor2.dumps({"type": "calibration"}), image(1, 2, "bslz4"), end(1))
    with Viewer(relay) as viewer:
        assert [message["image_id"] for message in viewer.series()[1]] == [0, 2]

    def exported():
        with urllib.request.urlopen(f"http://{metrics}/metrics", timeout=DEADLINE) as page:
            return f"headrace_packets_malformed_total {len(bad) + 1}\n" in page.read().decode()

    until(exported, "the metric")
    report = relay.stop()
    assert (report["packets"]["malformed"], report["packets"]["filtered"]) == (len(bad) + 1, 1)
    assert (report["frames"]["complete"], report["frames"]["missing"]) == (2, 1)
    assert [why for why in bad if why not in relay.err] == []


def test_a_message_past_the_size_limit_does_not_silence_the_source(lab):
    address = free_address()
    greeting = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
    ready = b"\x05READY\x0bSocket-Type\0\0\0\x04PUSH"
    with socket.create_server(("127.0.0.1", int(address.split(":")[1]))) as server:
        server.settimeout(DEADLINE)
        relay = saving(lab, {"type": "stream2", "connect": f"tcp://{address}", **PLAIN})
        with server.accept()[0] as peer:
            peer.sendall(greeting + bytes([4, len(ready)]) + ready + struct.pack(">BQ", 2, 2**40))
            assert "larger than" in relay.line("warning: a bad message")
    with Detector(f"tcp://{address}") as detector:
        detector.send(*series_of(1, 1))
        assert saved(lab, relay, 1)[0]["packets"]["malformed"] >= 1


def test_the_wait_for_a_series_can_be_interrupted_and_a_check_takes_no_message(lab, detector):
    check = lab.relay(source=detector.source(), options=["--check"])
    check.finish()
    assert "does not connect" in check.err and f"stream2 {detector.endpoint}" in check.out
    relay = lab.relay(source=detector.source())
    relay.line("waiting for a series")
    relay.stop()
    assert "stopped before" in relay.err


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"connect": "127.0.0.1:31001"}, "tcp://HOST:PORT"),
        ({"shape": [2, 4, 4], "channel": "one"}, "number of names in source.channel"),
        ({"dtype": "complex64"}, "stream2 has no such type"),
        ({"dtype": "uint32", "shape": [100000, 100000]}, "may have 1 GiB at most"),
    ],
)
def test_wrong_keys_are_refused(lab, detector, keys, why):
    relay = lab.relay(source=detector.source(**keys))
    relay.finish(2)
    assert why in relay.err

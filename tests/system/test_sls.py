"""Where the parts of SLS detectors go: tiled, flipped or stacked."""

import time

import numpy as np
import pytest
from harness import SERVED, UDP, clean, generator, send_to
from sls_packets import EIGER, JUNGFRAU, MOENCH, capture_of, datagrams, pipeline_for, stacked

# The shape, type, parts, detector and payload, and the first packet of even and of odd rows.
DETECTORS = {
    "eiger-4-bit": ((512, 512), "uint8", [2, 2], EIGER, 4096, (0, 0)),
    "eiger-8-bit-1-GbE": ((512, 1024), "uint8", [2, 2], EIGER, 1024, (0, 0)),
    "eiger-12-bit": ((512, 1536), "uint8", [2, 2], EIGER, 4096, (0, 0)),
    "eiger-16-bit-four-modules": ((1024, 2048), "uint16", [4, 4], EIGER, 4096, (0, 0)),
    "eiger-32-bit-1-GbE": ((256, 1024), "uint32", [1, 2], EIGER, 1024, (0, 0)),
    "eiger-quad": ((512, 512), "uint16", [2, 1], EIGER, 4096, (0, 0)),
    "eiger-20-rows": ((40, 1024), "uint16", [2, 2], EIGER, 4096, (0, 0)),
    "jungfrau-side-by-side": ((512, 2048), "uint16", [1, 2], JUNGFRAU, 8192, (0, 0)),
    "jungfrau-two-ports": ((512, 2048), "uint16", [2, 2], JUNGFRAU, 8192, (0, 0)),
    "jungfrau-32-rows": ((64, 3072), "uint16", [2, 3], JUNGFRAU, 8192, (60, 60)),
    "jungfrau-32-rows-two-ports": ((64, 2048), "uint16", [4, 2], JUNGFRAU, 8192, (60, 0)),
    "jungfrau-384-rows-two-ports": ((384, 1024), "uint16", [2, 1], JUNGFRAU, 8192, (16, 0)),
    "moench": ((400, 400), "uint16", [1, 1], MOENCH, 6400, (0, 0)),
    "moench-32-rows-two-ports": ((32, 800), "uint16", [2, 2], MOENCH, 6400, (23, 0)),
}


def images_of(shape, dtype="uint16", count=2):
    return np.random.default_rng(shape).integers(1, np.iinfo(dtype).max, (count, *shape), dtype)


def recorded(name):
    shape, dtype, parts, kind, payload, first = DETECTORS[name]
    images = images_of(shape, dtype)
    capture = capture_of(datagrams(images, parts, kind, payload, first))
    return images, capture, pipeline_for(images, parts, first_packet=first[0])


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_gives_its_image(lab, compute, name):
    images, capture, pipeline = recorded(name)
    _, report, frames = lab.replay(capture, pipeline, compute=compute)
    assert np.array_equal(frames, images)
    assert report["packets"]["placed"] == report["packets"]["received"]


def suggested_frames(lab, capture):
    (lab.folder / "capture.pcap").write_bytes(capture)
    inspect = lab.start("inspect", "capture.pcap", "--suggest", report=False)
    inspect.finish()
    (lab.folder / "suggested.yaml").write_text(inspect.out)
    lab.start("run", "suggested.yaml", "--save=out.npy", "--force").finish()
    return np.load(lab.folder / "out.npy")


@pytest.mark.parametrize("name", DETECTORS)
def test_inspect_knows_each_detectors_image(lab, name):
    images, capture, _ = recorded(name)
    frames = suggested_frames(lab, capture)
    assert frames.dtype == images.dtype and np.array_equal(frames, images)


def test_a_relay_takes_its_share_of_a_larger_detector(lab):
    images = images_of((40, 1024))
    capture = capture_of(datagrams(images, [2, 2], EIGER, 4096, origin=(3, 2)))
    assert np.array_equal(suggested_frames(lab, capture), images)
    relay, report, _ = lab.replay(capture, pipeline_for(images, [2, 2], first_part=[3, 0]))
    assert report["packets"]["placed"] == 0 and "from column 2" in relay.err


@pytest.mark.parametrize("lines", [16, 512], ids=["in an Eiger's shape", "whole"])
def test_other_shapes_are_stacked(lab, lines):
    images = images_of((2 * lines, 2048))
    capture = capture_of(datagrams(images, [2, 2], JUNGFRAU, 8192))
    expected = stacked(images, [2, 2])
    for frames in expected, expected.reshape(2, 4, lines, 1024):
        assert np.array_equal(lab.replay(capture, pipeline_for(frames, [2, 2]))[2], frames)


def test_a_file_that_places_payloads_itself_gets_no_tiles(lab):
    images = images_of((16, 2048))
    capture = capture_of(datagrams(images, [1, 2], JUNGFRAU, 8192))
    frames = lab.replay(capture, pipeline_for(images, [1, 2], position="column * 32768 + offset"))[
        2
    ]
    assert frames.tobytes() == stacked(images, [1, 2]).tobytes()


def test_a_lost_packet_leaves_holes_in_its_own_lines(lab, compute):
    images = images_of((32, 1024), count=3)
    sent = list(datagrams(images, [2, 2], EIGER, 4096))
    del sent[16 + 1]  # This is the first packet of the second frame's upper right tile.
    sections = {"assemble": {"incomplete": "deliver"}, "compute": compute}
    _, report, frames = lab.replay(capture_of(sent), pipeline_for(images, [2, 2]), **sections)
    images[1, 12:16, 512:] = 0
    assert np.array_equal(frames, images) and report["frames"]["incomplete"] == 1


def test_an_eiger_with_more_bits_than_the_frame_gives_no_frame(lab):
    deep = images_of((16, 1024), "uint32", count=80)
    capture = capture_of(datagrams(deep, [2, 2], EIGER, 4096))
    relay, report, _ = lab.replay(capture, pipeline_for(deep.astype("uint16"), [2, 2]))
    assert report["frames"]["complete"] == 0 and "dynamic range" in relay.err


def test_nor_does_one_that_changes_to_more_bits_in_a_pause(lab):
    images, deep = images_of((8, 1024), count=3), images_of((8, 1024), "uint32")
    assemble = {"timeout": "500ms", "grace": "500ms"}
    relay = lab.relay(pipeline_for(images, [1, 2]), source=UDP, assemble=assemble)
    send_to(relay.ports[0], [packet for _, packet in datagrams(images, [1, 2], EIGER, 4096)])
    time.sleep(1)
    send_to(relay.ports[0], [packet for _, packet in datagrams(deep, [1, 2], EIGER, 4096, start=4)])
    assert relay.stop()["frames"]["complete"] == 3


def test_parts_from_different_kinds_of_detector_make_no_frame(lab):
    images = images_of((16, 1024))
    sent = [
        (port, packet if port < 2 else packet[:46] + bytes([JUNGFRAU]) + packet[47:])
        for port, packet in datagrams(images, [2, 2], EIGER, 4096)
    ]
    relay, report, _ = lab.replay(
        capture_of(sent), pipeline_for(images, [2, 2], agree=["exposure"])
    )
    assert report["frames"]["complete"] == 0 and "`detector_type`" in relay.err


@pytest.mark.parametrize("parts", [[1, 2], [2, 2]], ids=["all flipped", "half flipped"])
@pytest.mark.parametrize("silence", [0, 2_000_000])
def test_a_short_run_of_flipped_tiles_is_seen_as_a_restart(lab, parts, silence):
    images = images_of((32, 1024), count=5)
    first = list(datagrams(images[:3], parts, EIGER, 4096, start=5000))
    second = list(datagrams(images[3:], parts, EIGER, 4096))
    first.insert(20, first[18])
    times = [n + silence * (n >= len(first)) for n in range(len(first + second))]
    _, report, frames = lab.replay(capture_of(first + second, times), pipeline_for(images, parts))
    assert np.array_equal(frames, images)
    assert (report["restarts"], report["packets"]["duplicate"]) == (1, 1)


def test_tiles_arrive_live_on_a_port_each(lab, compute):
    images = images_of((16, 1024), count=4)
    source = {"type": "udp", "listen": ["127.0.0.1:0"] * 4}
    sections = {"compute": compute, "output": SERVED, "assemble": {"timeout": "30s"}}
    relay = lab.relay(pipeline_for(images, [2, 2]), source=source, **sections)
    consumer = lab.recv(relay.address, "--save=out.npy")
    ports = relay.ports
    for port, packet in datagrams(images, [2, 2], EIGER, 4096):
        send_to(ports[port], [packet])
    relay.stop()
    consumer.finish()
    assert np.array_equal(np.load(lab.folder / "out.npy"), images)


def played(name):
    shape, dtype, parts, _, payload, first = DETECTORS[name]
    pipeline = pipeline_for(np.empty((0, *shape), dtype), parts, first_packet=first[0])
    return {**pipeline, "test_pattern": {"payload": payload}} if payload == 1024 else pipeline


@pytest.mark.parametrize("name", DETECTORS)
def test_the_generator_plays_each_detector(lab, compute, name):
    # These frames go round the generator's ring, so packets are also rewritten in place.
    count = 15 + 2**25 // np.empty(*DETECTORS[name][:2]).nbytes
    source = generator(count, ring="16MiB")
    relay = lab.relay(played(name), source=source, compute=compute, output=SERVED)
    assert lab.recv(relay.address, "--verify").finish()["frames"] == clean(count)


@pytest.mark.parametrize("name", ["eiger-20-rows", "jungfrau-32-rows-two-ports"])
def test_send_plays_tiles_in_packets_of_the_real_size(lab, compute, name):
    relay = lab.relay(played(name), source=UDP, compute=compute, output=SERVED)
    consumer = lab.recv(relay.address, "--verify")
    lab.send(relay, "--frames=20", "--rate=100Mbit").finish()
    (height, width), _, _, _, payload, _ = DETECTORS[name]
    assert relay.stop()["packets"]["placed"] == 20 * height * width * 2 // payload
    assert consumer.finish()["frames"] == clean(20)


def test_a_signal_is_played_through_tiles(lab):
    images = images_of((32, 1536), "uint8")
    np.save(lab.folder / "images.npy", images)
    pattern = {"signal": {"type": "file", "path": "images.npy"}}
    sections = {"source": generator(2), "test_pattern": pattern, "options": ["--save=out.npy"]}
    lab.relay(pipeline_for(images, [2, 2]), **sections).finish()
    assert np.array_equal(np.load(lab.folder / "out.npy"), images)

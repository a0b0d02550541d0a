"""Messages from a real EIGER2 16M, which come with Diamond Light Source's tickit-devices."""

import importlib.metadata

import cbor2
import h5py
import numpy as np
import pytest
from harness import frames_in, until
from stream2_peers import Detector, Viewer, array_of, chunk_of


@pytest.fixture
def samples():
    folder = importlib.metadata.distribution("tickit-devices").locate_file(
        "tickit_devices/eiger/data/stream2"
    )
    return [(folder / f"{kind}.cbor").read_bytes() for kind in ("start", "image", "end")]


def test_the_series_reaches_a_file_and_a_viewer_as_it_was_sent(lab, samples):
    start, image, _ = map(cbor2.loads, samples)
    with Detector() as detector:
        output = {"stream2": "tcp://127.0.0.1:0", "when_full": "wait"}
        relay = lab.relay(source=detector.source(), output=output, options=["--save=out.h5"])
        detector.send(*samples, *samples)
        with Viewer(relay) as viewer:
            series = [viewer.series(), viewer.series()]
        report = relay.stop()
    for table in "flatfield", "pixel_mask", "countrate_correction_lookup_table":
        del start[table]
    for first, (only,) in series:
        assert first == start | {"image_dtype": "uint16"}
        assert only["data"] == image["data"] and only["series_date"] == image["series_date"]
        assert only["real_time"] == [20 * image["real_time"][0], 20 * image["real_time"][1]]
    assert (report["frames"]["complete"], report["frames"]["missing"]) == (2, 0)
    assert report["packets"]["placed"] == report["packets"]["received"] == 6
    with h5py.File(lab.folder / "out.h5") as file:
        frames = file["entry/data/data"]
        assert frames.shape == (2, 4362, 4148) and np.array_equal(frames[1], array_of(image))
        assert frames.id.read_direct_chunk((0, 0, 0))[1] == chunk_of(image)


def test_the_image_decompresses_as_the_bitshuffle_library_does(lab, samples):
    with Detector() as detector:
        relay = lab.relay(source=detector.source(compression="none"), options=["--save=out.npy"])
        detector.send(*samples)
        until(lambda: frames_in(lab.folder / "out.npy") == 1, "the frame")
        relay.stop()
    assert np.array_equal(np.load(lab.folder / "out.npy")[0], array_of(cbor2.loads(samples[1])))

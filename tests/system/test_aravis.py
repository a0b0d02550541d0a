"""Aravis's fake camera as a live sender. It broadcasts, so it runs in a network namespace."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import DEADLINE, SERVED, UDP, Process, needs_rig
from namespaces import Network

PROGRAM = "arv-fake-gv-camera-0.8"
MONO8, BAYER8, MONO16 = 0x01080001, 0x01080009, 0x01100007
USUAL = {"width": 128, "height": 64, "x": 0, "format": MONO8}


@pytest.fixture
def film(lab):
    """Gives a function that has the camera take one image with each of some settings."""
    needs_rig(shutil.which(PROGRAM), "Aravis's tools are not installed")
    with Network() as network:
        lab.namespace = network.add("camera")
        inside = ["ip", "netns", "exec", lab.namespace]
        lab.processes.append(Process(lab.folder / "camera", [*inside, PROGRAM, "-i", "127.0.0.1"]))

        def take(relay, settings):
            script = Path(__file__).with_name("fake_camera.py")
            arguments = [relay.ports[0].split(":")[1], json.dumps(settings)]
            subprocess.run(
                [*inside, sys.executable, script, *arguments], check=True, timeout=DEADLINE
            )

        yield take
        lab.close()


def record(lab, film, settings, dtype, compute):
    """Returns the relay, each frame's block id and kept fields, and the frames."""
    relay = lab.relay(
        frame={"shape": [64, 128], "dtype": dtype},
        layout={"preset": "gvsp", "keep": ["block", "timestamp", "x_offset"]},
        source=UDP,
        compute=compute,
        output=SERVED,
    )
    consumer = lab.recv(relay.address, "--save=frames.npy", "--metadata=frames.jsonl")
    film(relay, [USUAL | setting for setting in settings])
    assert relay.stop()["restarts"] == 0
    consumer.finish()
    lines = (lab.folder / "frames.jsonl").read_text().splitlines()
    return relay, [json.loads(line)["fields"] for line in lines], np.load(lab.folder / "frames.npy")


def ramp(block):
    """The camera's picture is a diagonal ramp that moves with the block id."""
    return np.add.outer(np.arange(64), np.arange(128)) + block


def test_16_bit_images_arrive_pixel_for_pixel(lab, film, compute):
    relay, fields, frames = record(lab, film, [{"format": MONO16}] * 6, "uint16", compute)
    assert len(frames) == 6 and "warning" not in relay.err
    assert np.array_equal(frames, [256 * ramp(kept["block"]) % 65535 for kept in fields])


def test_the_region_and_the_pixel_format_change_in_a_run(lab, film, compute):
    settings = [
        {},
        {},
        {"width": 64, "height": 128},
        {"x": 32},
        {"format": BAYER8},
        {"format": MONO16, "width": 64},
        {"height": 32},
        {"height": 128},
        {},
        {},
    ]
    relay, fields, frames = record(lab, film, settings, "uint8", compute)
    assert [kept["block"] - fields[0]["block"] for kept in fields] == [0, 1, 3, 8, 9]
    assert np.array_equal(frames, [ramp(kept["block"]) % 255 for kept in fields])
    assert [kept["x_offset"] for kept in fields] == [0, 0, 32, 0, 0]
    times = [kept["timestamp"] for kept in fields]
    assert times[0] > 0 and times == sorted(set(times))
    assert relay.err.count("the camera announces") == 5 and "region has moved" in relay.err

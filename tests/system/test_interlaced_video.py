"""RTP video in two fields: each is a frame, however the sender numbers and stamps them."""

import json
import shutil
import struct
import subprocess

import numpy as np
import pytest
from flows import over_two_paths, pcap_of_flows
from harness import SERVED, UDP, clean, needs_rig, pcap_of, send_to
from test_presets import noise, stream


def rtp_packets(fields, within="picture", shared=False, size=64, first=0, interlaced=True):
    """Each packet has `size` bytes of a field, in one segment for each line that they touch."""
    packets, width = [], fields.shape[2]
    for number, field in enumerate(fields):
        second = number % 2 if interlaced else 0
        timestamp = (first + 1800 * (number - second * shared)) % 2**32
        for start in range(0, field.size, size):
            end = min(start + size, field.size)
            marker = 0x80 if end == field.size else 0
            header = struct.pack(
                ">BBHIIH", 0x80, marker | 96, len(packets) % 2**16, timestamp, 9, 0
            )
            for row in range(start // width, (end - 1) // width + 1):
                left, right = max(start, row * width), min(end, (row + 1) * width)
                line = 2 * row + second if within == "picture" else row
                more = right < end
                header += struct.pack(
                    ">3H", right - left, second << 15 | line, more << 15 | left % width // 2
                )
            packets.append(header + field.ravel()[start:end].tobytes())
    return packets


def video(lines=12, width=64):
    return stream([lines, width], preset="rfc4175", pgroup=[4, 2])


@pytest.mark.parametrize("size", [32, 64, 200])
@pytest.mark.parametrize("shared", [False, True], ids=["two timestamps", "one timestamp"])
@pytest.mark.parametrize("within", ["field", "picture"])
def test_each_field_is_a_frame(lab, within, shared, size):
    fields = noise(10, 12, 64)
    packets = rtp_packets(fields, within, shared, size, first=2**32 - 3601)
    relay, report, frames = lab.replay(pcap_of(packets), video())
    assert np.array_equal(frames, fields) and "warning" not in relay.err
    assert (report["packets"]["placed"], report["restarts"]) == (len(packets), 0)


@pytest.mark.parametrize("count", [3, 8])
def test_fields_of_many_packets_that_share_a_timestamp(lab, count):
    fields = noise(count, 540, 640)
    packets = rtp_packets(fields, "field", shared=True, size=128)
    assert np.array_equal(lab.replay(pcap_of(packets), video(540, 640))[2], fields)


@pytest.mark.parametrize("skipped", [1, 7, 11, 12, 13, 20])
@pytest.mark.parametrize("within", ["field", "picture"])
def test_joining_midway_costs_only_that_field(lab, within, skipped):
    fields = noise(8, 12, 64)
    packets = rtp_packets(fields, within, shared=True)[skipped:]
    _, _, frames = lab.replay(pcap_of(packets), video())
    assert np.array_equal(frames, fields[(skipped + 11) // 12 :])


def test_lines_placed_before_the_numbering_was_known_are_not_delivered(lab):
    fields = noise(6, 12, 64)
    packets = rtp_packets(fields)
    del packets[1]
    _, _, frames = lab.replay(pcap_of(packets), video(), assemble={"incomplete": "deliver"})
    assert np.array_equal(frames[-5:], fields[1:])
    assert ((frames == fields[-len(frames) :]) | (frames == 0)).all()


def test_a_second_path_fills_holes(lab):
    fields = noise(6, 12, 64)
    packets = over_two_paths(rtp_packets(fields, shared=True), 5, lambda p, n: n % 9 == 4 + p)
    assert np.array_equal(lab.replay(pcap_of_flows(packets), video())[2], fields)


def test_a_frame_sized_for_the_whole_picture_is_explained(lab):
    relay, _, frames = lab.replay(pcap_of(rtp_packets(noise(4, 12, 64))), video(lines=24))
    assert len(frames) == 0 and "its second field has 12 lines" in relay.err


@pytest.mark.parametrize(("interlaced", "ids"), [(False, [5, 1805, 3605]), (True, [5, 6, 3605])])
def test_the_id_is_the_timestamp_plus_the_field_bit(lab, interlaced, ids):
    relay = lab.relay(video(), source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, "--metadata=frames.jsonl")
    packets = rtp_packets(noise(3, 12, 64), "field", True, first=5, interlaced=interlaced)
    send_to(relay.ports[0], packets)
    relay.stop()
    consumer.finish()
    lines = (lab.folder / "frames.jsonl").read_text().splitlines()
    assert [json.loads(line)["id"] for line in lines] == ids


def test_gstreamers_fields_arrive_pixel_for_pixel(lab, compute):
    needs_rig(shutil.which("gst-launch-1.0"), "GStreamer is not installed")
    relay = lab.relay(video(48, 640), source=UDP, compute=compute, output=SERVED)
    consumer = lab.recv(relay.address, "--save=video.npy")
    line = (
        "gst-launch-1.0 -q videotestsrc pattern=snow num-buffers=10 is-live=true"
        " ! video/x-raw,format=UYVY,width=320,height=96,framerate=25/1,interlace-mode=interleaved"
        " ! tee name=both both. ! queue ! filesink location=video.raw"
        f" both. ! queue ! rtpvrawpay ! udpsink host=127.0.0.1 port={relay.ports[0].split(':')[1]}"
    )
    subprocess.run(line.split(), cwd=lab.folder, check=True, timeout=60)
    relay.stop()
    assert consumer.finish()["frames"] == clean(20)
    pictures = np.fromfile(lab.folder / "video.raw", np.uint8).reshape(10, 48, 2, 640)
    assert np.load(lab.folder / "video.npy").tobytes() == pictures.swapaxes(1, 2).tobytes()

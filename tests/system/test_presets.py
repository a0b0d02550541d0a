"""The field's formats: packets made here from their descriptions, and `send`'s own."""

import json
import random
import shutil
import struct
import subprocess

import numpy as np
import pytest
from harness import SERVED, SMALL, UDP, clean, generator, needs_rig, pcap_of, send_to, small_packets


def stream(shape, **layout):
    return {"frame": {"shape": shape, "dtype": "uint8"}, "layout": layout}


def noise(*shape):
    return np.random.default_rng(shape).integers(1, 256, shape, dtype=np.uint8)


SPOKEN = {
    "sls": stream([64, 2048], preset="sls", parts=[2, 2], first_packet=60),
    "gvsp": stream([100, 333], preset="gvsp"),
    "gvsp-extended": stream([100, 333], preset="gvsp", extended=True),
    "spead": stream([30000], preset="spead"),
    "spead-items": stream(
        [4, 16384],
        preset="spead",
        fields={"time": {"spead_item": 0x1600}, "antenna": {"spead_item": 0x4101}},
        frame_id="time",
        frame_step=4096,
        position="antenna * 16384 + offset",
    ),
    "sensor_bridge": stream([30000], preset="sensor_bridge"),
    "vita49": stream([8, 4096], preset="vita49"),
    "vita49-streams": stream([2, 16384], preset="vita49", streams=[5, 6]),
    "rfc4175": stream([24, 1600], preset="rfc4175", pgroup=[5, 2]),
}


@pytest.mark.parametrize("name", SPOKEN)
def test_send_speaks_it(lab, compute, name):
    relay = lab.relay(SPOKEN[name], source=UDP, compute=compute, output=SERVED)
    consumer = lab.recv(relay.address, "--verify")
    lab.send(relay, "--frames=100", "--rate=200Mbit").finish()
    assert relay.stop()["packets"]["malformed"] == 0
    assert consumer.finish()["frames"] == clean(100)


def test_kept_fields_reach_the_consumer(lab):
    def packet(frame, number):
        header = struct.pack("<QIIQQ14xBB", frame, 0, number, 2**63 + frame, 0, 3, 2)
        return header + bytes(512)

    layout = stream([2, 512], preset="sls", keep=["bunch_id", "packet"])
    relay = lab.relay(layout, source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, "--metadata=frames.jsonl")
    send_to(relay.ports[0], [packet(frame, number) for frame in (7, 8) for number in (1, 0)])
    relay.stop()
    consumer.finish()
    lines = map(json.loads, (lab.folder / "frames.jsonl").read_text().splitlines())
    assert [(line["id"], line["fields"]) for line in lines] == [
        (frame, {"bunch_id": 2**63 + frame, "packet": 0}) for frame in (7, 8)
    ]
    again = lab.recv("127.0.0.1:1", "--metadata=frames.jsonl")
    again.finish(2)
    assert "--force" in again.err


def test_keep_names_the_nearest_field(lab):
    layout = {**SMALL["layout"], "keep": ["pakcet"]}
    relay, _, _ = lab.replay(pcap_of(small_packets([0])), SMALL, layout=layout, status=2)
    assert "packet" in relay.err.split("pakcet")[1]


def vita(stream_id, number, payload, jitter=0, kind=1):
    """With a trailer, and a clock that passes a whole second."""
    seconds, picoseconds = divmod(10**12 - 5 * 10**9 + number * 10**9 + jitter, 10**12)
    word = kind << 28 | 0x04600000 | number % 16 << 16 | (24 + len(payload)) // 4
    return struct.pack(">IIIQ", word, stream_id, seconds, picoseconds) + payload + bytes(4)


def two_vita_streams(samples, lost=()):
    context = struct.pack(">II", 0x40000002, 1)
    packets = [context]
    for number in range(samples.shape[1]):
        for index in random.Random(number).sample([0, 1], 2):
            if (index, number) not in lost:
                packets.append(vita(index + 1, number, samples[index, number].tobytes()))
    return pcap_of(packets)


def test_two_interleaved_vita_streams_fill_one_frame(lab):
    samples = noise(2, 60, 64)
    layout = stream([2, 10, 64], preset="vita49", streams=[1, 2])
    # A loss of 16 leaves the count as it would have been.
    capture = two_vita_streams(samples, lost={(1, number) for number in range(22, 38)})
    _, report, frames = lab.replay(capture, layout, assemble={"incomplete": "deliver"})
    samples[1, 22:38] = 0
    assert np.array_equal(frames, samples.reshape(2, 6, 10, 64).swapaxes(0, 1))
    assert (report["frames"]["incomplete"], report["packets"]["filtered"]) == (2, 1)


def test_one_of_two_vita_streams_is_chosen_and_they_are_never_mixed(lab):
    samples = noise(2, 40, 64)
    chosen = stream([10, 64], preset="vita49", accept={"stream_id": 2})
    assert lab.replay(two_vita_streams(samples), chosen)[2].tobytes() == samples[1].tobytes()
    relay, report, frames = lab.replay(two_vita_streams(samples), stream([10, 64], preset="vita49"))
    assert frames.tobytes() in (samples[0].tobytes(), samples[1].tobytes())
    assert report["packets"]["malformed"] == 40 and "layout.streams" in relay.err


def only_true_frames(saved, truth):
    """How many there are."""
    assert {frame.tobytes() for frame in saved} <= {frame.tobytes() for frame in truth}
    return len(saved)


@pytest.mark.parametrize(
    ("lost", "jitter", "timed", "whole"),
    [(range(41, 57), 10**8, True, 25), (range(1, 17), 0, True, 25), (range(41, 48), 0, False, 28)],
    ids=["a clock that jitters", "after the first packet", "seven without timestamps"],
)
def test_a_vita_loss_is_never_spliced_over(lab, lost, jitter, timed, whole):
    samples, chance = noise(120, 64), random.Random(1)
    packets = [
        vita(1, n, samples[n].tobytes(), chance.randint(0, jitter))
        if timed
        else struct.pack(">I", n % 16 << 16 | 17) + samples[n].tobytes()
        for n in range(120)
        if n not in lost
    ]
    packets.insert(70, vita(1, 87, bytes(64), kind=3))  # Extension data has its own count.
    _, _, frames = lab.replay(pcap_of(packets), stream([4, 64], preset="vita49"))
    assert only_true_frames(frames, samples.reshape(30, 4, 64)) == whole


def test_vita_picoseconds_without_seconds_wrap(lab):
    samples = noise(40, 64)
    packets = [
        struct.pack(">IQ", 2 << 20 | n % 16 << 16 | 19, (10**12 + (n - 9) * 10**9) % 10**12)
        + row.tobytes()
        for n, row in enumerate(samples)
    ]
    assert (
        lab.replay(pcap_of(packets), stream([4, 64], preset="vita49"))[2].tobytes()
        == samples.tobytes()
    )


def test_vita_streams_verify_when_reordered(lab):
    relay = lab.relay(SPOKEN["vita49-streams"], source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, "--verify")
    lab.send(relay, "--frames=50", "--rate=200Mbit", "--reorder=0.1", "--seed=3").finish()
    relay.stop()
    assert consumer.finish()["frames"] == clean(50)


def test_the_generator_keeps_vita_streams_on_one_thread(lab):
    layout = SPOKEN["vita49-streams"]
    refused = lab.relay(layout, source=generator(50, threads=2))
    refused.finish(2)
    assert "source.threads" in refused.err
    relay = lab.relay(layout, source=generator(50), output=SERVED)
    assert lab.recv(relay.address, "--verify").finish()["frames"] == clean(50)


def test_a_second_sls_module_is_not_mixed_in(lab):
    packets = [struct.pack("<Q4xI18xH10xBB", 1, 0, row, 3, 2) + bytes([row] * 8) for row in (4, 5)]
    relay, _, frames = lab.replay(pcap_of(packets), stream([8], preset="sls"))
    assert frames.tolist() == [[4] * 8] and "layout.parts" in relay.err


def spead_heap(counter, data, items, size, address_bytes=6, starts=None, with_length=True):
    """Only its first packet lists the items."""
    packets = []
    for at in range(0, len(data), size):
        part = data[at : at + size]
        immediate = {1: counter, 2: len(data), 3: at, 4: len(part), **(items if at == 0 else {})}
        if not with_length:
            del immediate[2]
        words = [1 << 63 | key << 8 * address_bytes | value for key, value in immediate.items()]
        listed = (starts or {0x4300: 0}).items() if at == 0 else []
        words += [key << 8 * address_bytes | start for key, start in listed]
        random.Random(counter).shuffle(words)
        header = struct.pack(">BBBBHH", 0x53, 4, 8 - address_bytes, address_bytes, 0, len(words))
        packets.append(header + struct.pack(f">{len(words)}Q", *words) + part)
    return packets


@pytest.mark.parametrize("address_bytes", [5, 6])
def test_many_spead_heaps_make_a_time_antenna_channel_frame(lab, address_bytes):
    cube = noise(5, 4, 3, 512)  # Frame, time, antenna, channel.
    packets = []
    for time, antennas in enumerate(cube.reshape(20, 3, 512)):
        heaps = [
            spead_heap(
                1000 * antenna + time,
                channels.tobytes(),
                {0x1600: 2048 * (400 + time), 0x4101: antenna},
                200,
                address_bytes,
            )
            for antenna, channels in enumerate(antennas)
        ]
        packets += [packet for turn in zip(*heaps, strict=True) for packet in turn]
    layout = stream(
        [4, 3, 512],
        preset="spead",
        fields={"timestamp": {"spead_item": 0x1600}, "antenna": {"spead_item": 0x4101}},
        frame_id="timestamp / 8192",
        position="timestamp / 2048 % 4 * 1536 + antenna * 512 + offset",
    )
    _, report, frames = lab.replay(pcap_of(packets), layout)
    assert np.array_equal(frames, cube)
    assert report["packets"]["placed"] == len(packets)


@pytest.mark.parametrize("with_length", [True, False])
@pytest.mark.parametrize("other_bytes", [16, 400, 800])
def test_a_spead_heap_without_its_list_of_items_gives_no_wrong_frame(lab, other_bytes, with_length):
    data, starts = noise(6, 800), {0x4300: 0, 0x4400: 800}
    packets = []
    for number, frame in enumerate(data):
        heap = frame.tobytes() + bytes(other_bytes)
        packets += spead_heap(number, heap, {}, 200, 6, starts, with_length)[number in (0, 3) :]
    item = {"item": 0x4300} if other_bytes == 800 else {}
    _, _, frames = lab.replay(pcap_of(packets), stream([800], preset="spead", **item))
    assert np.array_equal(frames, data[[1, 2, 4, 5]])


def test_spead_packets_may_overtake_the_descriptors(lab):
    data = noise(2, 800)
    first = spead_heap(1, bytes(90) + data[0].tobytes(), {}, 200, starts={5: 0, 0x4300: 90})
    packets = first[::-1] + spead_heap(2, data[1].tobytes(), {}, 200)[::-1]
    assert np.array_equal(lab.replay(pcap_of(packets), stream([800], preset="spead"))[2], data)


def test_spead_heaps_without_a_length_that_are_too_large_are_named(lab):
    packets = spead_heap(1, bytes(800), {}, 200, with_length=False)
    relay, report, _ = lab.replay(pcap_of(packets), stream([400], preset="spead"))
    assert report["packets"]["malformed"] == 2 and "more data than the 400 bytes" in relay.err


def gvsp_block(block, image, size, extended):
    def header(kind, packet):
        if extended:
            return struct.pack(">HHB3xQI", 0, 0, 0x80 | kind, block, packet)
        return struct.pack(">HHI", 0, block, kind << 24 | packet)

    data = image.tobytes()
    leader = struct.pack(">HHQ5I4x", 0, 1, 0, 0x01080001, *image.shape[::-1], 0, 0)
    parts = [data[at : at + size] for at in range(0, len(data), size)]
    packets = [header(3, number) + part for number, part in enumerate(parts, 1)]
    return [header(1, 0) + leader, *packets, header(2, len(parts) + 1) + bytes(8)]


@pytest.mark.parametrize("extended", [False, True])
def test_gvsp_ids_pass_65535(lab, extended):
    images = noise(4, 30, 50)
    blocks = [65534, 65535, 65536, 65537] if extended else [65534, 65535, 1, 2]
    packets = [
        packet
        for block, image in zip(blocks, images, strict=True)
        for packet in gvsp_block(block, image, 400, extended)
    ]
    _, report, frames = lab.replay(pcap_of(packets), stream([30, 50], preset="gvsp"))
    assert np.array_equal(frames, images)
    assert (report["frames"]["missing"], report["restarts"]) == (0, 0)


def test_a_gvsp_image_of_another_size_is_named(lab):
    packets = gvsp_block(1, noise(30, 50), 400, False)
    relay, _, frames = lab.replay(pcap_of(packets), stream([20, 40], preset="gvsp"))
    assert len(frames) == 0 and "30 lines of 50 pixels" in relay.err


@pytest.mark.parametrize(
    ("pixels", "pgroup", "line_bytes"), [("RGB", [3, 1], 960), ("UYVY", [4, 2], 640)]
)
def test_gstreamer_arrives_pixel_for_pixel(lab, compute, pixels, pgroup, line_bytes):
    needs_rig(shutil.which("gst-launch-1.0"), "GStreamer is not installed")
    layout = stream([90, line_bytes], preset="rfc4175", pgroup=pgroup)
    relay = lab.relay(layout, source=UDP, compute=compute, output=SERVED)
    consumer = lab.recv(relay.address, "--save=video.npy")
    line = (
        "gst-launch-1.0 -q videotestsrc pattern=snow num-buffers=20 is-live=true"
        f" ! video/x-raw,format={pixels},width=320,height=90,framerate=30/1 ! tee name=both"
        " both. ! queue ! filesink location=video.raw"
        f" both. ! queue ! rtpvrawpay ! udpsink host=127.0.0.1 port={relay.ports[0].split(':')[1]}"
    )
    subprocess.run(line.split(), cwd=lab.folder, check=True, timeout=60)
    relay.stop()
    assert consumer.finish()["frames"] == clean(20)
    assert np.load(lab.folder / "video.npy").tobytes() == (lab.folder / "video.raw").read_bytes()

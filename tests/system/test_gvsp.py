"""What GigE Vision's leaders and trailers say about a frame, and what happens without them."""

import json
import struct

import numpy as np
import pytest
from flows import pcap_of_flows
from harness import SERVED, UDP, pcap_of, send_to
from test_presets import noise, stream

MONO8, BAYER8, MONO16, RGB8 = 0x01080001, 0x01080009, 0x01100007, 0x02180014
CAMERA = stream([48, 64], preset="gvsp")
DELIVER = {"assemble": {"incomplete": "deliver"}}
IMAGES = noise(8, 48, 64)


def block(number, data=None, *, size=1000, extended=False, payload_type=1, lines=None, **leader):
    """A leader, data packets and a trailer. By default it has the image of that number."""
    said = {"time": 1000 + number, "format": MONO8, "width": 64, "height": 48, "x": 0, "y": 0}
    said |= leader
    data = IMAGES[number - 1].tobytes() if data is None else data

    def header(kind, packet):
        if extended:
            return struct.pack(">HHB3xQI", 0, 0, 0x80 | kind, number, packet)
        return struct.pack(">HHI", 0, number, kind << 24 | packet)

    first = struct.pack(">HHQ5I4x", 0, payload_type, *said.values())
    lines = said["height"] if lines is None else lines
    last = struct.pack(">HHI", 0, payload_type, lines)
    if payload_type in (4, 5):
        last = struct.pack(">HHIII", 0, payload_type, len(data), lines, 1)
    if payload_type == 4:
        first, last = first[:12], last[:8]
    parts = [header(3, at // size + 1) + data[at : at + size] for at in range(0, len(data), size)]
    return [header(1, 0) + first, *parts, header(2, len(parts) + 1) + last]


def run(count=6, **changed):
    """Blocks 1 to `count`, of which `b3=...` replaces the third."""
    return [packet for n in range(1, count + 1) for packet in changed.get(f"b{n}", block(n))]


def with_leader(packets, where):
    leader, *rest = packets
    return {
        "first": packets,
        "lost": rest,
        "twice": [leader, rest[0], leader, *rest[1:]],
        "after a packet": [rest[0], leader, *rest[1:]],
        "after the data": [*rest[:-1], leader, rest[-1]],
        "after the trailer": [*rest, leader],
    }[where]


def with_chunks(image):
    return image.tobytes() + struct.pack(">II1200xII", 1, image.size, 2, 1200)


def images(*numbers):
    return IMAGES[[number - 1 for number in numbers]]


ARRIVING = ["first", "twice", "after a packet", "after the data", "after the trailer"]
OTHER_KINDS = {
    "turned": ({"width": 48, "height": 64}, "64 lines of 48 pixels"),
    "bayer": ({"format": BAYER8}, "BayerRG8"),
    "16 bits, half as wide": ({"format": MONO16, "width": 32}, "Mono16"),
}


@pytest.mark.parametrize("where", ARRIVING)
@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_another_kind_of_image_with_the_same_size_is_no_frame(lab, kind, where):
    leader, words = OTHER_KINDS[kind]
    other = {f"b{n}": with_leader(block(n, lines=0, **leader), where) for n in (4, 5)}
    relay, _, frames = lab.replay(pcap_of(run(7, **other)), CAMERA)
    assert np.array_equal(frames, images(1, 2, 3, 6, 7))
    assert relay.err.count(words) == 1


@pytest.mark.parametrize("where", [*ARRIVING, "lost"])
@pytest.mark.parametrize("extended", [False, True])
def test_a_good_image_needs_no_punctual_leader(lab, where, extended):
    blocks = {f"b{n}": with_leader(block(n, extended=extended), where) for n in (1, 4, 6)}
    relay, _, frames = lab.replay(pcap_of(run(**blocks)), CAMERA)
    assert np.array_equal(frames, IMAGES[:6]) and "warning" not in relay.err


def test_a_late_leader_saves_the_first_good_image_after_others(lab):
    packets = run(b3=block(3, format=BAYER8), b4=with_leader(block(4), "after a packet"))
    assert np.array_equal(lab.replay(pcap_of(packets), CAMERA)[2], images(1, 2, 4, 5, 6))


def test_an_old_leader_that_comes_again_changes_nothing(lab):
    bayer = block(2, format=BAYER8)
    packets = run(b2=bayer, b4=[bayer[0], *block(4)[1:]])
    assert np.array_equal(lab.replay(pcap_of(packets), CAMERA)[2], images(1, 3, 4, 5, 6))


@pytest.mark.parametrize("lost", [3, 4, 5])
def test_a_block_without_a_leader_beside_another_kind_is_no_frame(lab, lost):
    other = {f"b{n}": block(n, format=BAYER8)[n == lost :] for n in (3, 4, 5)}
    assert np.array_equal(lab.replay(pcap_of(run(**other)), CAMERA)[2], images(1, 2, 6))


@pytest.mark.parametrize("number", [1, 4])
@pytest.mark.parametrize(
    "make",
    [
        lambda n: block(n, bytes(6144), lines=0)[1:],
        lambda n: block(n, bytes(6144), size=1024)[1:-1],
        lambda n: block(n, bytes(6144), size=1024)[1:4] + block(n, bytes(6144), size=1024)[-1:],
        lambda n: block(n, width=48, height=64)[1:],
        lambda n: block(n, width=96, height=32)[1:],
        lambda n: block(n, bytes(6144)),
    ],
    ids=["larger", "no trailer either", "the excess lost", "higher", "lower", "a false leader"],
)
def test_data_or_a_trailer_can_show_another_kind(lab, make, number):
    _, _, frames = lab.replay(pcap_of(run(**{f"b{number}": make(number)})), CAMERA)
    assert np.array_equal(frames, images(*(n for n in range(1, 7) if n != number)))


def test_a_slightly_larger_block_without_a_leader_is_no_frame(lab):
    relay, _, frames = lab.replay(pcap_of(run(b4=block(4, bytes(3120))[1:])), CAMERA)
    assert np.array_equal(frames, images(1, 2, 3, 5, 6)) and "at least 3120 bytes" in relay.err


@pytest.mark.parametrize(("data_bytes", "count"), [(3072, 6), (6144, 0)])
def test_a_stream_without_leaders(lab, data_bytes, count):
    packets = [p for n in range(1, 7) for p in block(n, bytes(data_bytes), size=1024)[1:-1]]
    assert lab.replay(pcap_of(packets), CAMERA)[1]["frames"]["complete"] == count


def test_a_last_packet_may_be_padded(lab):
    blocks = {
        f"b{n}": block(n, IMAGES[n - 1].tobytes() + bytes(928))[n == 3 :] for n in range(1, 7)
    }
    assert np.array_equal(lab.replay(pcap_of(run(**blocks)), CAMERA)[2], IMAGES[:6])


@pytest.mark.parametrize("payload_type", [1, 5])
@pytest.mark.parametrize("sent", [20 * 64, 48 * 64], ids=["ended early", "filled up"])
def test_lines_beyond_the_trailers_height_are_missing(lab, compute, sent, payload_type):
    short = block(4, IMAGES[3].tobytes()[:sent], lines=20, payload_type=payload_type)
    _, report, frames = lab.replay(pcap_of(run(b4=short)), CAMERA, DELIVER, compute=compute)
    expected = IMAGES[:6].copy()
    expected[3, 20:] = 0
    assert np.array_equal(frames, expected)
    assert (report["frames"]["incomplete"], report["packets"]["malformed"]) == (1, 0)


@pytest.mark.parametrize("payload_type", [4, 5, 0x4001])
def test_chunks_are_left_out(lab, payload_type):
    blocks = {
        f"b{n}": block(n, with_chunks(IMAGES[n - 1]), payload_type=payload_type)[n == 2 :]
        for n in range(1, 7)
    }
    blocks["b4"] = block(4, with_chunks(noise(48, 128)), payload_type=payload_type, format=MONO16)
    _, _, frames = lab.replay(pcap_of(run(**blocks)), CAMERA)
    assert np.array_equal(frames, images(1, 2, 3, 5, 6))


@pytest.mark.parametrize(
    ("shape", "fits"),
    [
        ([48, 64, 3], 1),
        ([48, 192], 1),
        ([9216], 1),
        ([3072, 3], 1),
        ([64, 48, 3], 0),
        ([96, 96], 0),
    ],
    ids=str,
)
def test_a_shape_fits_if_it_keeps_the_lines_whole(lab, shape, fits):
    packets = block(1, bytes(9216), format=RGB8)
    assert len(lab.replay(pcap_of(packets), stream(shape, preset="gvsp"))[2]) == fits


def test_accept_chooses_the_pixel_format(lab):
    layout = stream([48, 64], preset="gvsp", accept={"pixel_format": MONO8})
    packets = run(b1=block(1, format=BAYER8), b4=block(4, format=BAYER8))
    assert np.array_equal(lab.replay(pcap_of(packets), layout)[2], images(2, 3, 5, 6))


def test_warnings_are_bounded(lab):
    packets = [block(n, b"", width=n)[0] for n in range(100, 200)]
    relay, _, _ = lab.replay(pcap_of(packets), CAMERA)
    assert relay.err.count("the camera announces") == 16 and "get no warning" in relay.err


def test_kept_fields_are_the_blocks_own_or_zero(lab):
    layout = stream([48, 64], preset="gvsp", keep=["timestamp", "width", "x_offset", "y_offset"])
    relay = lab.relay(layout, source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, "--metadata=frames.jsonl")
    first = run(b2=block(2, x=8, y=4), b3=block(3)[1:], b5=[block(1)[0], *block(5)[1:]])
    again = run(b1=block(1, time=2**63), b2=block(2)[1:])
    send_to(relay.ports[0], first + again)
    relay.stop()
    consumer.finish()
    lines = (lab.folder / "frames.jsonl").read_text().splitlines()
    kept = [json.loads(line)["fields"] for line in lines]
    times = [1001, 1002, 0, 1004, 0, 1006, 2**63, 0, 1003, 1004, 1005, 1006]
    assert [fields["timestamp"] for fields in kept] == times
    assert [fields["width"] for fields in kept] == [64 * bool(time) for time in times]
    assert (kept[1]["x_offset"], kept[1]["y_offset"]) == (8, 4)
    assert relay.err.count("region has moved") == 1


def test_two_cameras_keep_their_own_packet_size_and_pixel_format(lab):
    packets = []
    for n in range(1, 5):
        left = [(p, {"port": 5000}) for p in block(n, size=1000)]
        data = IMAGES[n + 3].tobytes()
        right = [(p, {"port": 5001}) for p in block(n, data, size=800, format=BAYER8)]
        packets += [packet for pair in zip(left, right, strict=True) for packet in pair]
    layout = stream([2, 48, 64], preset="gvsp", position="(port - 5000) * 3072 + offset")
    _, _, frames = lab.replay(pcap_of_flows(packets), layout)
    assert np.array_equal(frames, IMAGES.reshape(2, 4, 48, 64).swapaxes(0, 1))


@pytest.mark.parametrize(
    ("kind", "name"),
    [(4, "all-in"), (5, "H.264"), (6, "multi-zone"), (8, "GenDC")],
)
def test_packet_formats_that_are_not_read_are_named(lab, kind, name):
    packet = struct.pack(">HHB3xQI", 0, 0, 0x80 | kind, 1, 1) + bytes(100)
    relay, report, _ = lab.replay(pcap_of([packet]), CAMERA)
    assert report["packets"]["malformed"] == 1 and f"GVSP {name} packet" in relay.err

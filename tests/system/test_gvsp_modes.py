"""GigE Vision's multi-part and chunk modes and its pixel formats, in the relay and in `inspect`."""

import struct

import numpy as np
import pytest
from harness import pcap_of
from test_gvsp import ARRIVING, CAMERA, DELIVER, IMAGES, MONO8, block, images, with_leader
from test_inspect import inspect, run_suggestion
from test_presets import noise, stream

IMAGE, RANGE, CONFIDENCE, CHUNKS = 1, 5, 9, 10
OTHERS = IMAGES[::-1] ^ 0x55


def multi_part(number, parts, *, size=1000, lines=48, from_part=False, padded=False, counted=True):
    """A block whose `parts` are pairs of a data type and bytes. Those with pixels are 64 x 48."""

    def header(kind, packet, count=0):
        return struct.pack(">HHB2xBQI", 0, 0, 0x80 | kind, count, number, packet)

    leader = header(1, 0, len(parts) * counted) + struct.pack(">HHQ", 0, 10, 1000 + number)
    trailer = struct.pack(">HH", 0, 10)
    packets, start = [], 0
    for index, (data_type, data) in enumerate(parts):
        pixels = (MONO8, 64, 48) if data_type != CHUNKS else (0, 0, 0)
        leader += struct.pack(">HHII12xII16x", data_type, 0, len(data), *pixels)
        trailer += struct.pack(">HHII4x", data_type, 0, len(data), lines)
        for at in range(0, len(data), size):
            place = struct.pack(">BBHI", index, 0, 0, at if from_part else start + at)
            piece = data[at : at + size].ljust(size * padded, b"\xee")
            packets.append(header(7, len(packets) + 1) + place + piece)
        start += len(data)
    return [leader, *packets, header(2, len(packets) + 1) + trailer]


def three_parts(n, first=CONFIDENCE, second=IMAGE, junk=b"", chunks=1200, **how):
    data = {CONFIDENCE: OTHERS[n - 1].tobytes(), IMAGE: IMAGES[n - 1].tobytes() + junk}
    return multi_part(
        n, [(CHUNKS, bytes([n]) * chunks), *((t, data[t]) for t in (first, second))], **how
    )


def blocks(make=three_parts, **changed):
    return pcap_of([p for n in range(1, 7) for p in changed.get(f"b{n}", make(n))])


@pytest.mark.parametrize(
    "how",
    [{}, {"junk": b"\xee" * 2704}, {"padded": True}, {"size": 64}, {"counted": False}],
    ids=lambda how: "".join(how),
)
def test_the_first_image_among_the_parts_is_the_frame(lab, compute, how):
    capture = blocks(lambda n: three_parts(n, **how))
    relay, report, frames = lab.replay(capture, CAMERA, compute=compute)
    assert np.array_equal(frames, IMAGES[:6])
    assert report["packets"]["malformed"] == 0 and "warning" not in relay.err


def test_a_key_chooses_another_part(lab):
    confidence = lab.replay(blocks(), stream([48, 64], preset="gvsp", part=1))[2]
    assert np.array_equal(confidence, OTHERS[:6])
    chunks = lab.replay(blocks(), stream([1200], preset="gvsp", part=0))[2]
    assert chunks.tolist() == [[n] * 1200 for n in range(1, 7)]


@pytest.mark.parametrize(
    ("make", "part", "words"),
    [
        (three_parts, 3, "without the part that layout.part names"),
        (block, 1, "without the part that layout.part names"),
        (three_parts, 0, "1200 bytes that is no image"),
    ],
)
def test_a_wrong_part_is_named(lab, make, part, words):
    relay, _, frames = lab.replay(blocks(make), stream([48, 64], preset="gvsp", part=part))
    assert len(frames) == 0 and relay.err.count(words) == 1


@pytest.mark.parametrize("where", [*ARRIVING, "lost"])
def test_parts_need_no_punctual_leader_after_the_first(lab, where):
    frames = lab.replay(blocks(b4=with_leader(three_parts(4), where)), CAMERA)[2]
    assert np.array_equal(frames, IMAGES[:6])


@pytest.mark.parametrize(
    "where", ["after the data", "after the trailer", "lost", "with the trailer"]
)
@pytest.mark.parametrize(
    "change", [{"first": IMAGE, "second": CONFIDENCE}, {"chunks": 1000}, {"chunks": 1400}], ids=str
)
def test_parts_that_move_unannounced_give_no_frame(lab, change, where):
    moved = {f"b{n}": three_parts(n, **change) for n in (4, 5, 6)}
    moved["b4"] = (
        moved["b4"][1:-1] if where == "with the trailer" else with_leader(moved["b4"], where)
    )
    assert np.array_equal(lab.replay(blocks(**moved), CAMERA)[2], images(1, 2, 3, 5, 6))


def test_offsets_that_count_from_the_part_give_no_frame(lab):
    capture = blocks(lambda n: three_parts(n, junk=bytes(5000), from_part=True))
    relay, _, frames = lab.replay(capture, CAMERA)
    assert len(frames) == 0 and "8072 bytes from byte 4272" in relay.err


def test_only_losses_in_the_chosen_part_spoil_a_frame(lab):
    other, own = three_parts(2), three_parts(3)
    del other[3], own[8]
    capture = blocks(b2=other, b3=own, b5=three_parts(5, lines=20))
    _, report, frames = lab.replay(capture, CAMERA, DELIVER)
    expected = IMAGES[:6].copy()
    expected[2].flat[1000:2000] = expected[4, 20:] = 0
    assert np.array_equal(frames, expected) and report["frames"]["incomplete"] == 2


def test_a_camera_may_change_between_plain_and_multi_part_blocks(lab):
    plain = {f"b{n}": block(n, extended=True) for n in (1, 2, 5)}
    plain["b6"] = three_parts(6)[1:]
    assert np.array_equal(lab.replay(blocks(**plain), CAMERA)[2], IMAGES[:5])


def test_inspect_lists_the_parts_and_chooses_the_image(lab):
    assert "part 0 has 1200 bytes of data type 10; part 1 has 64 x 48" in inspect(lab, blocks())
    assert np.array_equal(run_suggestion(lab, blocks())[1], IMAGES[:6])


def among_chunks(n, before, size=1000, order=">"):
    chunks = [bytes(before), IMAGES[n - 1].tobytes(), bytes(40)]
    data = b"".join(c + struct.pack(f"{order}II", 7, len(c)) for c in chunks if c)
    return block(n, data, payload_type=4, size=size)


@pytest.mark.parametrize("before", [0, 16, 992, 2400])
@pytest.mark.parametrize("order", "<>")
def test_inspect_finds_the_image_among_chunks(lab, before, order):
    capture = blocks(lambda n: among_chunks(n, before, 200, order))
    assert np.array_equal(run_suggestion(lab, capture)[1], IMAGES[:6].reshape(6, -1))


@pytest.mark.parametrize("chunk_at", [0, 20])
def test_a_wrong_chunk_gives_no_frame_even_if_its_length_is_lost(lab, chunk_at):
    size = (3072 + chunk_at) // 4
    capture = blocks(lambda n: among_chunks(n, 16, size), b4=among_chunks(4, 16, size)[:5])
    relay, _, frames = lab.replay(capture, stream([48, 64], preset="gvsp", chunk_at=chunk_at))
    assert len(frames) == 0 and "set layout.chunk_at" in relay.err


def packed_low_bits_first(pixels, bits):
    each = pixels.reshape(-1, 1) >> np.arange(bits) & 1
    return np.packbits(each.astype(np.uint8), bitorder="little").tobytes()


def packed_in_pairs(pixels, bits):
    high, low = np.divmod(pixels.reshape(-1, 2).T, 2 ** (bits - 8))
    return np.stack([high[0], low[0] | low[1] << 4, high[1]], 1).astype("u1").tobytes()


@pytest.mark.parametrize(
    ("name", "code", "bits", "pack", "width"),
    [
        ("Mono4p", 0x01040039, 4, packed_low_bits_first, 64),
        ("Mono10p", 0x010A0046, 10, packed_low_bits_first, 64),
        ("Mono10p", 0x010A0046, 10, packed_low_bits_first, 63),
        ("Mono10Packed", 0x010C0004, 10, packed_in_pairs, 64),
        ("Mono12Packed", 0x010C0006, 12, packed_in_pairs, 64),
        ("BayerRG10p", 0x010A0058, 10, packed_low_bits_first, 64),
        ("BayerGB12p", 0x010C0055, 12, packed_low_bits_first, 64),
        ("BayerBG12Packed", 0x010C002D, 12, packed_in_pairs, 64),
        ("BayerGR14p", 0x010E0105, 14, packed_low_bits_first, 64),
    ],
)
def test_inspect_unpacks_pixels(lab, name, code, bits, pack, width):
    pixels = np.random.default_rng(1).integers(0, 2**bits, (6, 48, width))
    capture = blocks(lambda n: block(n, pack(pixels[n - 1], bits), format=code, width=width))
    assert f"({name})" in inspect(lab, capture)
    assert np.array_equal(run_suggestion(lab, capture)[1], pixels)


@pytest.mark.parametrize(
    ("words", "code", "shape", "dtype"),
    [
        ("BayerRG8: each pixel has one colour", 0x01080009, (48, 64), "u1"),
        ("BayerBG12: each pixel has one colour", 0x01100013, (48, 64), "u2"),
        ("BGR10", 0x02300019, (48, 64, 3), "u2"),
        ("RGB8_Planar", 0x02180021, (3, 48, 64), "u1"),
        ("Coord3D_C32f", 0x012000BF, (48, 64), "f4"),
        ("0x81100007", 0x81100007, (48, 64), "u2"),
    ],
)
def test_inspect_gives_a_pixel_format_its_shape_and_type(lab, words, code, shape, dtype):
    pixels = noise(6, *shape).astype(dtype)
    capture = blocks(lambda n: block(n, pixels[n - 1].tobytes(), format=code))
    assert words in inspect(lab, capture, "--suggest")
    frames = run_suggestion(lab, capture)[1]
    assert frames.dtype == dtype and np.array_equal(frames, pixels)

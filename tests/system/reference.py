"""The stages in NumPy, from their formulas, and a way to take arrays through the real ones."""

import json
import struct

import numpy as np
from harness import pcap_of

INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
# After a 5-byte header, so that nothing is aligned, and elements are split.
PAYLOAD = 333
LAYOUT = {
    "fields": {"frame": {"at": 0, "type": "u16be"}, "packet": {"at": 2, "type": "u16be"}},
    "frame_id": "frame",
    "position": f"packet * {PAYLOAD}",
    "payload": {"at": 5},
}


def capture_of(frames, order="little", lose=()):
    """`lose` has pairs of a frame's and a packet's number."""
    packets = []
    for number, frame in enumerate(frames):
        data = frame.astype(frame.dtype.newbyteorder(">" if order == "big" else "<")).tobytes()
        for packet, at in enumerate(range(0, len(data), PAYLOAD)):
            if (number, packet) not in lose:
                packets.append(struct.pack(">HHx", number, packet) + data[at : at + PAYLOAD])
    frame = {"shape": frames.shape[1:], "dtype": frames.dtype.name, "byte_order": order}
    return pcap_of(packets), {"frame": frame, "layout": LAYOUT}


def through(lab, compute, frames, *stages, order="little"):
    return lab.replay(*capture_of(frames, order), stages=stages, compute=compute)[2]


def delivered(lab, compute, frames, *stages, lose=(), options=()):
    """What a consumer gets: its frames, their metadata, and the relay's report."""
    capture, sections = capture_of(frames, lose=lose)
    (lab.folder / "capture").write_bytes(capture)
    relay = lab.relay(
        sections,
        source={"type": "capture", "path": "capture"},
        assemble={"incomplete": "deliver"},
        compute={**compute, "batch": 3},
        stages=stages,
        output={"listen": "127.0.0.1:0", "memory": "host"},
    )
    files = ["--save=got.npy", "--metadata=got.jsonl", "--force"]
    assert lab.recv(relay.address, *files, *options).finish()["frames"]["gaps"] == 0
    lines = (lab.folder / "got.jsonl").read_text().splitlines()
    return np.load(lab.folder / "got.npy"), [json.loads(line) for line in lines], relay.finish()


def save(lab, **arrays):
    for name, array in arrays.items():
        np.save(lab.folder / f"{name}.npy", array)
    return {name: f"{name}.npy" for name in arrays}


def sample(random, dtype, shape):
    """Of every size that the type has."""
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        values = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        values >>= random.integers(0, limits.bits, shape).astype(dtype)
        values.flat[:2] = limits.min, limits.max
        return values
    reach = 4 if dtype == "float16" else 20
    values = random.normal(size=shape) * 10 ** random.uniform(-9, reach, shape)
    values.flat[:20] = [np.nan, np.inf, -np.inf, -0.0, *np.arange(-8, 8) + 0.5]
    return values.astype(dtype)


def pack(samples, bits, packing):
    """The bytes of samples that are packed along the last axis."""
    if packing == "gige":
        first, second, low = samples[..., 0::2], samples[..., 1::2], bits - 8
        between = first % 2**low | second % 2**low << 4
        triples = np.stack([first >> low, between, second >> low], -1)
        return triples.astype(np.uint8).reshape(*samples.shape[:-1], -1)
    places = np.arange(bits) if packing == "little" else np.arange(bits)[::-1]
    stream = (samples[..., None] >> places & 1).reshape(*samples.shape[:-1], -1)
    return np.packbits(stream.astype(np.uint8), axis=-1, bitorder=packing)


def to_bfloat16(values):
    """As float32: 8 significant bits, rounded to even."""
    fraction, exponent = np.frexp(values.astype(np.float32).astype(np.float64))
    return np.ldexp(np.rint(fraction * 256), exponent - 8).astype(np.float32)


def convert(values, dtype, mark=False):
    if values.dtype == np.float64:
        values = values.astype(np.float32)
    if dtype == "bfloat16":
        return to_bfloat16(values)
    if dtype not in INTEGERS:
        with np.errstate(over="ignore"):
            return values.astype(np.float32).astype(dtype)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    invalid = (least or most) if mark else 0
    least, most = least + (mark and least < 0), most - (mark and least == 0)
    # Python's integers have no limit, and it rounds to even.
    whole = [
        invalid if x != x else round(min(max(x, least), most)) for x in values.ravel().tolist()
    ]
    return np.array(whole, dtype).reshape(values.shape)


def scale_offset(values, scale, offset):
    # Long double holds these products and sums exactly, so this rounds once, as an fma does.
    exact = values.astype(np.float32).astype(np.longdouble) * np.float32(scale) + np.float32(offset)
    return convert(exact.astype(np.float32), values.dtype.name)


def jungfrau(raw, pedestal, gain, mask):
    """In float32, as docs/stages.md defines it."""
    plane = np.array([0, 1, 0, 2])[raw >> 14]
    pick = [np.choose(plane, constants[:3]).astype(np.float32) for constants in (pedestal, gain)]
    invalid = (raw >> 14 == 2) | (raw == 0xFFFF) | (raw == 0x4000) | (mask != 0)
    return np.where(invalid, np.float32("nan"), ((raw & 0x3FFF).astype("f4") - pick[0]) / pick[1])


def binned(frames, size):
    split = [len(frames)]
    for length, terms in zip(frames.shape[1:], [*size, *[1] * frames.ndim], strict=False):
        split += [length // terms, terms]
    wide = {"u": np.uint64, "i": np.int64, "f": np.float64}[frames.dtype.kind]
    return frames.reshape(split).sum(axis=tuple(range(2, len(split), 2)), dtype=wide)


def spectrum(samples, size, window="hann", overlap=0, average=None):
    shapes = {"hann": np.hanning, "hamming": np.hamming, "blackman": np.blackman}
    weights = shapes.get(window, np.ones)(size + 1)[:-1]
    segments = np.lib.stride_tricks.sliding_window_view(samples, size, axis=-1)
    segments = segments[..., :: size - overlap, :] * weights
    if np.iscomplexobj(samples):
        power = np.abs(np.fft.fftshift(np.fft.fft(segments), axes=-1)) ** 2
    else:
        power = np.abs(np.fft.rfft(segments)) ** 2
    if average is None:
        return power.mean(axis=-2)
    return power.reshape(*power.shape[:-2], -1, average, power.shape[-1]).mean(axis=-2)


def assert_same(result, expected):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(result, expected)


def filter_bank(samples, channels, taps, weights=None):
    """`samples` is [..., time]. Spectra that reach back beyond its start are NaN."""
    block = channels * (1 if np.iscomplexobj(samples) else 2)
    if weights is None:
        length = block * taps
        weights = np.hanning(length) * np.sinc((np.arange(length) + 0.5) / block - taps / 2)
    blocks = samples.reshape(*samples.shape[:-1], -1, block)
    before = np.full((*blocks.shape[:-2], taps - 1, block), np.nan)
    padded = np.concatenate([before, blocks], -2)
    filtered = sum(
        tap * padded[..., first : first + blocks.shape[-2], :]
        for first, tap in enumerate(weights.reshape(taps, block))
    )
    return np.fft.fft(filtered)[..., :channels]

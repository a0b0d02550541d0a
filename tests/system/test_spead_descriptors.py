"""SPEAD's descriptors: what `inspect` takes from them, what the relay checks, and `send`'s own."""

import numpy as np
import pytest
from flows import pcap_of_flows
from harness import pcap_of
from test_presets import noise, spead_heap

DATA = 0x4300


def descriptor(item, shape, dtype=None, fields=(), address_bytes=6, fortran=False, about=b""):
    parts = {0x10: b"name", 0x11: about}
    if dtype:
        parts[0x15] = repr({"descr": dtype, "fortran_order": fortran, "shape": shape}).encode()
    else:
        lengths = [bytes([n is None]) + (n or 0).to_bytes(address_bytes, "big") for n in shape]
        bits = [kind.encode() + n.to_bytes(8 - address_bytes, "big") for kind, n in fields]
        parts |= {0x12: b"".join(lengths), 0x13: b"".join(bits)}
    values = [part for part in parts.values() if part]
    ids = [key for key, part in parts.items() if part]
    starts = {key: sum(map(len, values[:n])) for n, key in enumerate(ids)}
    return spead_heap(1, b"".join(values), {0x14: item}, 9000, address_bytes, starts)[0]


def described(value, data, address_bytes=6, apart=True):
    """The descriptor comes twice, in a heap of its own or ahead of the data."""
    heaps = []
    for number, frame in enumerate(map(bytes, data)):
        if number % 3 != 1:
            heaps.append((frame, {DATA: 0}))
        elif apart:
            heaps += [(value, {5: 0}), (frame, {DATA: 0})]
        else:
            heaps.append((value + frame, {5: 0, DATA: len(value)}))
    return [
        packet
        for counter, (heap, starts) in enumerate(heaps)
        for packet in spead_heap(counter, heap, {}, 700, address_bytes, starts)
    ]


def suggested(lab, capture):
    (lab.folder / "in.pcap").write_bytes(capture)
    inspect = lab.start("inspect", "in.pcap", "--suggest", report=False)
    inspect.finish()
    assert "warning" not in inspect.err
    (lab.folder / "suggested.yaml").write_text(inspect.out)
    relay = lab.start("run", "suggested.yaml", "--save=out.npy", "--set=compute.device=cpu")
    relay.finish()
    assert "warning" not in relay.err
    return np.load(lab.folder / "out.npy")


@pytest.mark.parametrize(
    ("words", "shape", "dtype"),
    [
        ({"shape": (16, 32, 2), "dtype": ">i2", "about": bytes(1500)}, (16, 32, 2), ">i2"),
        ({"shape": (8, 64), "dtype": "<u4", "fortran": True}, (64, 8), "<u4"),
        ({"shape": (None, 4), "fields": [("u", 32)], "address_bytes": 5}, (128, 4), ">u4"),
        ({"shape": (1024,), "fields": [("i", 8), ("i", 8)]}, (1024, 2), "i1"),
        ({"shape": (4096,), "fields": [("i", 4)]}, (2048,), "u1"),
        ({"shape": (7, 9), "dtype": "<u2"}, (2048,), "u1"),
    ],
    ids=["numpy", "Fortran", "format", "pairs", "packed", "of another size"],
)
def test_inspect_takes_the_frame_from_the_descriptor(lab, words, shape, dtype):
    data = noise(8, 2048)
    value, flavour = descriptor(DATA, **words), words.get("address_bytes", 6)
    frames = suggested(lab, pcap_of(described(value, data, flavour, apart="dtype" in words)))
    assert frames.dtype.name == np.dtype(dtype).name
    assert np.array_equal(frames, data.view(dtype).reshape(8, *shape))


def antennas(cube):
    value = descriptor(DATA, (64, 2), ">i2")
    packets = [(spead_heap(999, value, {}, 700, starts={5: 0})[0], {})]
    for time, row in enumerate(cube):
        for antenna, data in enumerate(row):
            heap = spead_heap(time, data.tobytes(), {0x1600: time, 0x4101: antenna}, 700)
            packets.append((heap[0], {"source_port": 4000 + antenna}))
    return pcap_of_flows(packets)


def test_inspect_puts_the_described_axes_after_those_of_the_heaps(lab):
    cube = noise(20, 3, 256)
    assert np.array_equal(suggested(lab, antennas(cube)), cube.view(">i2").reshape(20, 3, 64, 2))

"""SPEAD's descriptors: what `inspect` takes from them, what the relay checks, and `send`'s own."""

import importlib.util
import socket
import struct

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


def frame(shape, dtype, order="big"):
    return {"frame": {"shape": shape, "dtype": dtype, "byte_order": order}}


def warnings_of(relay):
    return [line for line in relay.err.splitlines() if "SPEAD descriptor" in line]


@pytest.mark.parametrize(
    ("dtype", "declared", "advice"),
    [
        (">i2", frame([16, 32, 2], "int16"), None),
        (">i2", frame([512, 2], "int16"), None),
        (">i2", frame([4, 512], "uint8"), None),
        (">f4", frame([16, 32], "complex64"), None),
        ("|i1", frame([1024], "uint8"), None),
        ("|i1", frame([16, 32, 2], "uint8"), "set frame.dtype to int8"),
        (">i2", frame([16, 32, 2], "int16", "little"), "set frame.byte_order to big"),
        (">i2", frame([16, 32, 2], "uint16"), "set frame.dtype to int16"),
        (">i2", frame([32, 16, 2], "int16"), "set frame.shape to [16, 32, 2]"),
        (">i2", frame([100], "uint8"), "set frame.shape to [16, 32, 2] and frame.dtype to int16"),
    ],
)
def test_the_relay_warns_once_of_a_declaration_that_is_wrong(lab, dtype, declared, advice):
    packets = described(descriptor(DATA, (16, 32, 2), dtype), noise(8, 1024 * int(dtype[2])))
    capture = pcap_of(packets, times=[n * 10**5 for n in range(len(packets))])
    relay, _, _ = lab.replay(capture, declared, layout={"preset": "spead"})
    assert [line.split("; ")[-1] for line in warnings_of(relay)] == ([advice] if advice else [])


ANTENNAS = {
    "preset": "spead",
    "fields": {"time": {"spead_item": 0x1600}, "antenna": {"spead_item": 0x4101}},
    "frame_id": "time",
    "position": "antenna * 256 + offset",
}


@pytest.mark.parametrize(("shape", "wrong"), [([3, 64, 2], 0), ([192, 2], 0), ([3, 2, 64], 1)])
def test_only_a_heaps_part_of_the_frame_is_compared(lab, shape, wrong):
    relay, report, _ = lab.replay(
        antennas(noise(5, 3, 256)), frame(shape, "int16"), layout=ANTENNAS
    )
    assert (len(warnings_of(relay)), report["frames"]["complete"]) == (wrong, 5)


def sent(lab, declared, layout, *options):
    """Gives the datagrams of `send` as they come."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(30)
        source = {"type": "udp", "listen": f"127.0.0.1:{receiver.getsockname()[1]}"}
        lab.start("send", lab.pipeline(declared, layout=layout, source=source), *options)
        while True:
            yield receiver.recv(9000)


def until_described_again(datagrams):
    """What a receiver gets that has missed the first descriptors."""
    late = []
    for datagram in datagrams:
        if struct.unpack_from(">H", datagram, 40)[0] != 5 or late:
            late.append(datagram)
        if len(late) > 12 and b"'descr'" in late[-12]:
            return late
        assert len(late) < 5000


def test_send_repeats_descriptors_from_which_inspect_finds_the_frame(lab):
    datagrams = sent(lab, frame([4, 8, 2], "uint16"), {"preset": "spead"}, "--rate=100kbit")
    frames = suggested(lab, pcap_of(until_described_again(datagrams)))
    assert (frames.shape[1:], frames.dtype) == ((4, 8, 2), np.uint16)
    assert "byte_order: big" in (lab.folder / "suggested.yaml").read_text()


@pytest.mark.parametrize(
    ("declared", "layout", "shape", "dtype"),
    [
        (frame([4, 8], "float32", "little"), {"preset": "spead"}, (4, 8), "<f4"),
        (frame([3, 64, 2], "int16"), ANTENNAS, (64, 2), ">i2"),
    ],
    ids=["whole frames", "antennas"],
)
def test_spead2_decodes_what_send_sends_even_if_it_joins_late(lab, declared, layout, shape, dtype):
    if not importlib.util.find_spec("spead2"):
        pytest.skip("spead2 is not installed")
    import spead2.recv

    datagrams = until_described_again(sent(lab, declared, layout, "--rate=200kbit"))
    heaps = spead2.recv.Stream(spead2.ThreadPool())
    heaps.add_buffer_reader(b"".join(datagrams))
    items = spead2.ItemGroup()
    for heap in heaps:
        items.update(heap)
    last = datagrams[-1]
    expected = np.frombuffer(last[8 + 8 * last[7] :], dtype).reshape(shape)
    assert items["data"].value.shape == shape
    assert np.array_equal(items["data"].value, expected, equal_nan=True)
    if "fields" in layout:
        time, antenna = (int.from_bytes(last[at : at + 6], "big") for at in (42, 50))
        assert (items["time"].value, items["antenna"].value) == (time, antenna) and time > 0

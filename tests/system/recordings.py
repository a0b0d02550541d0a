"""Makes and replays recordings, and reads them with h5py and NumPy alone."""

import json
import struct

import numpy as np
import pytest
from harness import SMALL, pcap_of, small_packet, small_packets

h5py = pytest.importorskip("h5py")

# The stream keeps its fields in an order that is not alphabetical.
SCAN = {
    **SMALL,
    "layout": {**SMALL["layout"], "keep": ["packet", "frame"]},
    "assemble": {"incomplete": "deliver"},
}
# Frame 9 lacks a packet, and three frames are missing.
SCAN_IDS = [7, 8, 9, 11, 14]
SCAN_PACKETS = [
    *small_packets([7, 8]),
    *(small_packet(9, packet) for packet in (0, 1, 3)),
    *small_packets([11, 14]),
]


def record(lab, name, capture=None, pipeline=SCAN, **sections):
    (lab.folder / "capture").write_bytes(capture or pcap_of(SCAN_PACKETS))
    source = {"type": "capture", "path": "capture"}
    options = [f"--save={name}", "--force"]
    return lab.relay(pipeline, source=source, options=options, **sections).finish()


def start_replay(lab, path, save="replayed.h5", keys=None, **sections):
    source = {"type": "recording", "path": str(path), **(keys or {})}
    options = [f"--save={save}", "--force"] if save else []
    return lab.relay(source=source, options=options, **sections)


def replay(lab, path, keys=None, **sections):
    """Returns the relay's report, what it published, and its messages."""
    relay = start_replay(lab, path, keys=keys, **sections)
    return relay.finish(), contents(lab.folder / "replayed.h5"), relay.err


def refusal(lab, path, keys=None, status=2):
    relay = start_replay(lab, path, None, keys)
    relay.finish(status)
    return relay.err


def contents(path):
    """Every dataset below /entry by its path, and the stream's description."""
    found = {}
    with h5py.File(path) as file:
        file["entry"].visititems(
            lambda name, item: found.update({name: item[()]} if hasattr(item, "shape") else {})
        )
        if "stream" in file["entry"]:
            found["description"] = json.loads(file["entry/stream"].attrs["description"])
    return found


def assert_same_bits(found, expected):
    """`found` may have more datasets."""
    for name, value in expected.items():
        if name == "description":
            for key in "dtype", "shape", "fields", "stages", "marks_invalid":
                assert found[name][key] == value[key], key
        else:
            assert (found[name].dtype, found[name].shape) == (value.dtype, value.shape), name
            assert found[name].tobytes() == value.tobytes(), name


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def rewrite(path, **datasets):
    """Replaces datasets below /entry, with `__` for each slash. None deletes one."""
    with h5py.File(path, "r+") as file:
        for key, values in datasets.items():
            name = "entry/" + key.replace("__", "/")
            dtype = getattr(file[name], "dtype", None)
            del file[name]
            if values is not None:
                file[name] = values if isinstance(values, np.ndarray) else np.array(values, dtype)


def tiny_frames(ids, times=None):
    """A capture of frames of one packet, and its pipeline. Times are in microseconds."""
    packets = [struct.pack(">IHI", number, 0, number) for number in ids]
    return pcap_of(packets, times=times), {**SMALL, "frame": {"shape": [4], "dtype": "uint8"}}

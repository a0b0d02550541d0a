"""What inputs/scan.pcap holds, and the reports that the release gave."""

import gzip
import io
from pathlib import Path

import numpy as np
import pytest
from pins import Each

RECORDINGS = Path(__file__).with_name("recordings")
IDS = [7, 8, 9, 11]
TIMES = [10**12 + 1000 * packet for packet in (0, 4, 8, 11)]
SHUTTERS = [3 * frame for frame in IDS]
MISSING = [[], [], [[32, 16]], []]
SPARSIFY = "--set=stages=[{type: sparsify, threshold: 828}]"


def scan_frames():
    frames = np.add.outer(100 * np.array(IDS), np.arange(32)).astype(np.uint16).reshape(4, 4, 8)
    frames[2, 2] = 0
    return frames


def unpacked(name):
    """HDF5 recordings are kept compressed, since their chunks are a mebibyte of padding."""
    return gzip.decompress((RECORDINGS / f"{name}.h5.gz").read_bytes())


def open_hdf5(content):
    return pytest.importorskip("h5py").File(io.BytesIO(content))


def counts(names, **known):
    return {name: known.get(name, int) for name in names}


PACKET_KEYS = ["received", "placed", "filtered", "malformed", "duplicate", "late", "stray"]
PACKET_KEYS += ["no_buffer", "lost_before_receive"]
FRAME_KEYS = ["complete", "incomplete", "missing", "discarded", "vetoed", "published"]
GROUP_KEYS = ["delivered", "no_consumer", "no_credit", "skipped", "declined", "unconfirmed"]

TCP_PATH = {
    "path": {"transport": "tcp", "zero_copy": False},
    "path_detail": {
        "movement": str,
        "protocol": str,
        "rails": Each({"transport": str, "device": str, "percent": int}),
        "why_slow": str,
    },
}


def scan_report(groups, connections):
    """The relay's, for pipelines/scan.yaml. `groups` gives the frames that each group took."""
    packets = counts(PACKET_KEYS, received=15, placed=15)
    return {
        "packets": packets,
        "frames": counts(FRAME_KEYS, complete=3, incomplete=1, missing=1, vetoed=0, published=4),
        "restarts": 0,
        "groups": {name: counts(GROUP_KEYS, delivered=taken) for name, taken in groups.items()},
        "pool": counts(["bytes", "in_use", "quarantined"]),
        "ports": [{"name": str, "packets": packets, "frames_behind": 0}],
        "device": "cpu",
        "memory": "host",
        "cores": str,
        "connections": connections,
        "seconds": float,
        "gbit_per_s": float,
        "bytes": {"processed": 256, "published": int},
        "notes": list,
    }

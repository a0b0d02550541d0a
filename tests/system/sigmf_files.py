"""Reads and makes SigMF files with the standard library and NumPy alone."""

import io
import json
import tarfile

import numpy as np
from harness import pcap_of
from test_vita49 import FREQUENCY, PICOSECONDS, RATE, context, packet

NAMES = ["x.sigmf", "x.sigmf-meta"]
SECOND = 1_700_000_000
# A frame has four packets of 16 samples, at 1 MS/s.
RADIO = {
    "frame": {"shape": [64, 2], "dtype": "int16", "byte_order": "big"},
    "layout": {"preset": "vita49", "clock": {}},
    "assemble": {"incomplete": "deliver"},
}
IQ = np.random.default_rng(1).integers(-30000, 30000, (48 * 16, 2)).astype(np.int16)
# Frames 2 and 3 are missing, frame 5 lacks its second packet, and frame 8 is retuned.
LOST_PACKETS = {*range(8, 16), 21}
KEPT_FRAMES = [0, 1, *range(4, 12)]


def radio_packets():
    def at(number):
        return {"seconds": SECOND, "fraction": 16 * 10**6 * number, "kind": PICOSECONDS}

    yield context({FREQUENCY: 2.4e9, RATE: 1e6}, **at(0))
    for number, samples in enumerate(IQ.reshape(48, 16, 2)):
        if number == 32:
            yield context({FREQUENCY: 915e6}, **at(number))
        if number not in LOST_PACKETS:
            yield packet(number, samples.astype(">i2").tobytes(), **at(number))


def radio_samples():
    samples = IQ.copy()
    samples[21 * 16 : 22 * 16] = 0
    return samples.reshape(12, 64, 2)[KEPT_FRAMES].reshape(-1, 2)


def save(lab, name, packets, *parts, status=0, **sections):
    (lab.folder / "capture").write_bytes(pcap_of(packets))
    source = {"type": "capture", "path": "capture"}
    relay = lab.relay(*parts, source=source, options=[f"--save={name}"], **sections)
    relay.finish(status)
    return relay


def members_of(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def read(path):
    """The metadata, and the bytes of the samples."""
    if path.suffix != ".sigmf":
        meta, data = (path.with_suffix(f".sigmf-{part}").read_bytes() for part in ("meta", "data"))
    else:
        members = members_of(path)
        meta, data = (members[f"{path.stem}/{path.stem}.sigmf-{part}"] for part in ("meta", "data"))
    return json.loads(meta), data


def write(path, data, captures=(), form=tarfile.PAX_FORMAT, **keys):
    """`keys` and those of the captures are in the namespace `core`."""

    def core(entry):
        return {f"core:{key}": value for key, value in entry.items()}

    described = {"global": core({"version": "1.0.0", **keys}), "annotations": []}
    meta = json.dumps({**described, "captures": [core(one) for one in captures]}).encode()
    if path.suffix != ".sigmf":
        path.with_suffix(".sigmf-meta").write_bytes(meta)
        path.with_name(keys.get("dataset", f"{path.stem}.sigmf-data")).write_bytes(data)
        return
    with tarfile.open(path, "w", format=form) as archive:
        for extension, content in (".sigmf-meta", meta), (".sigmf-data", data):
            member = tarfile.TarInfo(f"{'folder' * 20}/{path.stem}{extension}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))

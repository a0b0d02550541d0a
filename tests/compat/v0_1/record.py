"""How inputs/ and recordings/ were made, once, with HEADRACE_BIN naming the released build.

It is kept for the folder of the next release to start from. Running it here with any later build
would replace the release's own files, and the tests would then compare that build with itself.
"""

import gzip
import socket
import struct
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE.parent), str(HERE.parents[1] / "system")]
from harness import Lab, ipv4_udp, pcap, pcap_of  # noqa: E402

from v0_1.released import IDS, RECORDINGS, SPARSIFY, scan_frames  # noqa: E402

INPUTS, PIPELINES = HERE / "inputs", HERE / "pipelines"
# Each preset's frames, and the payload that cuts them into several packets.
PRESETS = {
    "dqri": ((64, 64), "uint16", 8192),
    "sls": ((8, 16), "uint16", 64),
    "gvsp": ((8, 16), "uint8", 48),
    "spead": ((8, 16), "uint8", 64),
    "vita49": ((64, 2), "int16", 64),
    "rfc4175": ((8, 20), "uint8", 40),
}


def store_compressed(path, content):
    path.write_bytes(gzip.compress(content, mtime=0))


def tagged(kind, packet, tags):
    labels = b"".join(struct.pack(">HH", 0x8100, tag) for tag in tags)
    return bytes(12) + labels + struct.pack(">H", kind) + packet


def write_captures():
    packets = [
        struct.pack(">IH", frame, row) + struct.pack("<H", 3 * frame) + pixels[row].tobytes()
        for frame, pixels in zip(IDS, scan_frames(), strict=True)
        for row in range(4)
        if (frame, row) != (9, 2)
    ]
    (INPUTS / "scan.pcap").write_bytes(pcap_of(packets))

    def to_group(payload, tags=(5, 6), group="239.1.2.3", **options):
        packet = ipv4_udp(payload, **options)
        return tagged(0x0800, packet[:16] + socket.inet_aton(group) + packet[20:], tags)

    # Each of these would take the place of the first packet if one of the source's keys failed.
    decoy = packets[0][:8] + bytes(16)
    frames = [to_group(decoy, tags=(5, 7)), to_group(decoy, group="239.1.2.4")]
    frames += [to_group(decoy, source="10.0.0.9"), to_group(decoy, port=5002)]
    frames += [to_group(packet) for packet in packets]
    for count in range(7):
        payload = struct.pack(">H", count) + bytes(range(14 * count, 14 * count + 14))
        frames.append(tagged(0xAEFE, payload + bytes(44), [5]))
    store_compressed(INPUTS / "tagged.pcap.gz", pcap(frames))


def write_constants():
    ramp = np.arange(32).reshape(4, 8)
    with h5py.File(INPUTS / "constants.h5", "w") as file:
        file["gains"] = np.stack([2 + ramp / 64, ramp - 40.0, ramp - 50.0]).astype("f4")
        file["pixel_mask"] = (ramp == 5).astype("u4")
        file["dark"], file["flat"] = ramp.astype("i2"), 1 + ramp.astype("f4") / 32
        file["gains_of_one_plane"] = ramp.astype("u1")[::-1]
    np.save(INPUTS / "half.npy", np.asfortranarray(ramp[:2], ">f4"))
    (INPUTS / "dark.raw").write_bytes(b"head" + (2 * ramp).astype(">u2").tobytes())
    (INPUTS / "flat.bin").write_bytes((0.25 + ramp / 128).astype("<f8").tobytes())
    (INPUTS / "mask.bin").write_bytes((ramp == 9).astype("u1").tobytes())


def capture_preset(lab, name, shape, dtype, payload):
    frames = np.add.outer([0, 1, 2], np.arange(np.prod(shape)) % 101).astype(dtype)
    np.save(lab.folder / "signal.npy", frames.reshape(3, *shape))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as catcher:
        catcher.bind(("127.0.0.1", 0))
        source = f"{{type: udp, listen: 127.0.0.1:{catcher.getsockname()[1]}, offload: false}}"
        signal = f"{{type: file, path: {lab.folder}/signal.npy}}"
        changes = [f"source={source}", f"test_pattern={{payload: {payload}, signal: {signal}}}"]
        pipeline = PIPELINES / f"preset_{name}.yaml"
        sent = lab.start("send", pipeline, "--frames=3", *(f"--set={c}" for c in changes)).finish()
        catcher.settimeout(10)
        packets = [catcher.recv(65536) for _ in range(sent["packets"]["sent"])]
    store_compressed(INPUTS / f"preset_{name}.pcap.gz", pcap_of(packets))


def record(lab):
    write_captures()
    write_constants()
    for name, frames in PRESETS.items():
        capture_preset(lab, name, *frames)
    for pattern in "scan", "layout_*", "preset_*", "stages_*":
        for pipeline in PIPELINES.glob(f"{pattern}.yaml"):
            lab.start("run", pipeline, "--save=out.h5", "--force").finish()
            content = (lab.folder / "out.h5").read_bytes()
            store_compressed(RECORDINGS / f"{pipeline.stem}.h5.gz", content)
    for name, changes in ("dense", []), ("sparse", [SPARSIFY]):
        listen = "--set=output.listen=127.0.0.1:0"
        relay = lab.start("run", PIPELINES / "scan.yaml", listen, *changes)
        files = f"--save={RECORDINGS / name}.npy", f"--metadata={RECORDINGS / name}.jsonl"
        lab.recv(relay.address, *files, "--force").finish()
        relay.finish()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        made = Lab(Path(folder))
        try:
            record(made)
        finally:
            made.close()

"""What `--save` keeps beside the frames, read back by h5py and NumPy."""

import json
import os
import resource
import signal
import zlib

import numpy as np
import pytest
from harness import (
    DQRI,
    SERVED,
    SMALL,
    UDP,
    frames_in,
    free_address,
    generator,
    pcap_of,
    send_to,
    small_packet,
    small_packets,
    until,
)
from recordings import SCAN, SCAN_IDS, SCAN_PACKETS, contents, lines_of, record

# Frames 9 and 15 are incomplete, so they are discarded.
ENDING_BADLY = pcap_of([*SCAN_PACKETS, small_packet(15, 0)])
DISCARDING = {**SCAN, "assemble": {"incomplete": "discard"}}


def test_hdf5_has_the_gaps_and_the_stream_s_description(lab):
    stages = [{"type": "convert", "dtype": "bfloat16"}]
    record(lab, "out.h5", ENDING_BADLY, DISCARDING, stages=stages)
    saved = contents(lab.folder / "out.h5")
    assert saved["frames/id"].tolist() == [7, 8, 11, 14]
    assert saved["stream/gaps"].tolist() == [[2, 0, 2], [3, 0, 2], [4, 0, 1]]
    assert saved["stream/meta"].size == saved["stream/meta_text"].size == 0
    described = saved["description"]
    assert (described["dtype"], described["fields"]) == ("bfloat16", ["packet", "frame"])


def test_a_sidecar_has_a_line_for_each_frame(lab):
    record(lab, "out.npy")
    frames, lines = np.load(lab.folder / "out.npy"), lines_of(lab.folder / "out.npy.jsonl")
    assert [line["id"] for line in lines] == SCAN_IDS
    assert [line["crc32"] for line in lines] == [zlib.crc32(frame) for frame in frames]
    assert [line["time"] for line in lines] == [10**12 + 1000 * n for n in (0, 4, 8, 11, 15)]
    assert [line.get("gap", 0) for line in lines] == [0, 0, 0, 1, 2]
    assert [line.get("missing") for line in lines] == [None, None, [[512, 256]], None, None]
    assert lines[2]["fields"] == {"packet": 0, "frame": 9} and not lines[2]["complete"]
    assert lines[0]["stream"]["shape"] == [4, 256]


@pytest.mark.parametrize("name", ["out.h5", "out.npy"])
def test_a_consumer_records_the_gaps_and_the_origin(lab, name):
    (lab.folder / "capture").write_bytes(ENDING_BADLY)
    relay = lab.relay(DISCARDING, source={"type": "capture", "path": "capture"}, output=SERVED)
    consumer = lab.recv(relay.address, f"--save={name}", "--metadata=out.jsonl")
    assert consumer.finish()["frames"]["gaps"] == 5
    assert [line.get("gap", 0) for line in lines_of(lab.folder / "out.jsonl")] == [0, 0, 2, 2]
    if name == "out.h5":
        saved = contents(lab.folder / name)
        assert saved["stream/gaps"].tolist() == [[2, 0, 2], [3, 0, 2], [4, 0, 1]]
        described = saved["description"]
    else:
        lines = lines_of(lab.folder / "out.npy.jsonl")
        assert [line.get("gaps_at_end") for line in lines] == [None, None, None, [1]]
        described = lines[0]["stream"]
    assert described["origin"]["id_period"] == 2**32


def test_the_first_batch_decides_what_the_file_holds(lab):
    silent = lab.relay(SMALL, source=UDP, output=SERVED)
    address = free_address()
    consumer = lab.recv(silent.address, address, "--save=out.h5")
    until((lab.folder / "out.h5").exists, "the file")
    lab.relay(SCAN, source=generator(3), output={**SERVED, "listen": address}).finish()
    silent.stop()
    consumer.finish()
    assert contents(lab.folder / "out.h5")["fields/frame"].tolist() == [0, 1, 2]


def test_frames_that_the_file_itself_drops_are_gaps(lab):
    output = {"when_full": "drop", "pool": "3MiB"}
    report = lab.relay(DQRI, source=generator(400), output=output, options=["--save=out.h5"])
    dropped = report.finish()["groups"]["file"]["no_credit"]
    saved = contents(lab.folder / "out.h5")
    skips = np.diff([-1, *saved["frames/id"].tolist(), 400]) - 1
    assert saved["stream/gaps"].tolist() == [[at, 0, n] for at, n in enumerate(skips) if n]
    assert skips.sum() == dropped


def test_a_sidecar_replaces_only_its_own_kind_without_force(lab):
    def save():
        (lab.folder / "out.npy").unlink(missing_ok=True)
        return lab.relay(SMALL, source=generator(3), options=["--save=out.npy"])

    record(lab, "out.npy")
    save().finish()
    assert [line["id"] for line in lines_of(lab.folder / "out.npy.jsonl")] == [0, 1, 2]
    (lab.folder / "out.npy.jsonl").write_text("my notes")
    refused = save()
    refused.finish(2)
    assert "out.npy.jsonl exists" in refused.err and "--force" in refused.err
    assert (lab.folder / "out.npy.jsonl").read_text() == "my notes"


def test_a_device_gets_no_sidecar(lab):
    (lab.folder / "out.npy").symlink_to(os.devnull)
    record(lab, "out.npy")
    assert not (lab.folder / "out.npy.jsonl").exists()


def test_metadata_may_name_the_sidecar(lab):
    relay = lab.relay(SMALL, source=generator(50), output=SERVED)
    lab.recv(relay.address, "--save=out.npy", "--metadata=./out.npy.jsonl").finish()
    assert [line["id"] for line in lines_of(lab.folder / "out.npy.jsonl")] == [*range(50)]


def test_after_a_kill_every_frame_has_its_line(lab):
    relay = lab.relay(SMALL, source=generator(10**5, rate="20Mbit"), options=["--save=out.npy"])
    until(lambda: frames_in(lab.folder / "out.npy") > 300, "some frames")
    relay.kill(signal.SIGKILL)
    relay.popen.wait()
    frames = np.load(lab.folder / "out.npy")
    lines = (lab.folder / "out.npy.jsonl").read_text().splitlines()[: len(frames)]
    assert [json.loads(line)["crc32"] for line in lines] == [zlib.crc32(f) for f in frames]


def test_a_sidecar_that_fills_the_disk_fails_the_run_and_stays_whole(lab):
    frame = {"shape": [4], "dtype": "uint8"}
    relay = lab.relay(SMALL, frame=frame, source=UDP, options=["--save=out.npy"])
    address = relay.ports[0]
    resource.prlimit(relay.popen.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    send_to(address, [packet[:10] for packet in small_packets(range(1000))[::4]])
    delivered = relay.finish(1)["groups"]["file"]["delivered"]
    assert f"File too large; its first {delivered:,} frames" in relay.err
    assert len(lines_of(lab.folder / "out.npy.jsonl")) == frames_in(lab.folder / "out.npy")
    assert frames_in(lab.folder / "out.npy") == delivered

"""The `recording` source gives back what `--save` wrote."""

import gzip
import shutil
import signal
import time

import numpy as np
import pytest
import sls_packets
from harness import ROOT, SERVED, SMALL, UDP, free_address, generator, pcap_of, small_packet, until
from recordings import (
    SCAN,
    SCAN_IDS,
    SCAN_PACKETS,
    assert_same_bits,
    contents,
    h5py,
    lines_of,
    record,
    refusal,
    replay,
    rewrite,
    start_replay,
    tiny_frames,
)
from reference import INTEGERS, capture_of, sample

RELEASED = ROOT / "tests/compat/v0_1/recordings"
FORMATS = pytest.mark.parametrize("name", ["scan.h5", "scan.npy"])
FLOAT = {"type": "convert", "dtype": "float32"}
BFLOAT = {"type": "convert", "dtype": "bfloat16"}
SPARSIFY = {"type": "sparsify", "threshold": 200}
JUNGFRAU = {"type": "jungfrau", "pedestal": [1, 2, 3, 4], "gain": [5, 6, 7, 8]}


def counts(report):
    return [report["frames"][key] for key in ("complete", "incomplete", "missing")]


@FORMATS
@pytest.mark.parametrize(
    "stages",
    [[], [BFLOAT], [{"type": "crop", "start": [0, 0], "shape": [2, 256]}]],
    ids=["raw", "bfloat16", "losses cropped away"],
)
def test_a_frame_keeps_its_identity(lab, compute, name, stages):
    record(lab, name, stages=stages)
    record(lab, "live.h5", stages=stages)
    report, replayed, said = replay(lab, name, compute=compute)
    assert counts(report) == [4, 1, 3] and "warning" not in said
    assert replayed["frames/id"].tolist() == SCAN_IDS
    assert_same_bits(replayed, contents(lab.folder / "live.h5"))


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "int64"])
def test_sparse_frames_stay_sparse(lab, compute, dtype):
    empty = [small_packet(15, packet)[:6] + bytes(256) for packet in range(4)]
    capture = pcap_of([*SCAN_PACKETS, *empty, *(small_packet(16, n) for n in range(4))])
    record(lab, "hits.h5", capture, stages=[{"type": "convert", "dtype": dtype}, SPARSIFY])
    _, replayed, _ = replay(lab, "hits.h5", compute=compute)
    assert_same_bits(replayed, contents(lab.folder / "hits.h5"))
    assert np.diff(replayed["data/indptr"]).tolist().count(0) == 1


@FORMATS
def test_a_consumer_of_a_replay_hears_of_every_loss(lab, name):
    capture = pcap_of([*SCAN_PACKETS, small_packet(15, 0)])
    assert record(lab, name, capture, assemble={})["frames"]["discarded"] == 2
    relay = start_replay(lab, name, None, output={"listen": "127.0.0.1:0"})
    frames = lab.recv(relay.address, "--metadata=got.jsonl").finish()["frames"]
    assert (frames["received"], frames["gaps"]) == (4, 5)
    assert [line.get("gap", 0) for line in lines_of(lab.folder / "got.jsonl")] == [0, 0, 2, 2]
    assert counts(relay.finish()) == [4, 0, 5]


CHAINS = {
    "scale_offset": ("float32", "little", [{"type": "scale_offset", "scale": 1.5, "offset": 7}]),
    "big-endian": ("int32", "big", [{"type": "scale_offset", "scale": 0.5}, FLOAT]),
    "jungfrau": ("uint16", "little", [{**JUNGFRAU, "pedestal": [1, 2, 3], "gain": [5, 6, 7]}]),
    "veto": ("uint16", "big", [{"type": "veto", "threshold": 200, "min_pixels": 5}]),
    "sparsify": ("int16", "little", [FLOAT, SPARSIFY]),
    "bin": ("float16", "little", [{"type": "bin", "size": [2, 4]}]),
}


@FORMATS
@pytest.mark.parametrize("chain", CHAINS)
def test_raw_frames_replayed_through_a_chain_equal_its_live_output(lab, compute, name, chain):
    dtype, order, stages = CHAINS[chain]
    frames = sample(np.random.default_rng(3), dtype, (12, 16, 40))
    frames[[2, 7]] = 1
    lose = {(1, 0), (4, 1), (4, 3), (11, 2), *((6, packet) for packet in range(8))}
    capture, pipeline = capture_of(frames, order, lose)
    pipeline |= {"assemble": {"incomplete": "deliver"}, "compute": compute}
    record(lab, name, capture, pipeline)
    live = record(lab, "live.h5", capture, pipeline, stages=stages)
    report, replayed, _ = replay(lab, name, stages=stages, compute=compute)
    assert report["frames"] == live["frames"] and counts(live) == [8, 3, 1]
    assert live["frames"]["vetoed"] == 2 * (chain == "veto")
    assert_same_bits(replayed, contents(lab.folder / "live.h5"))


@FORMATS
def test_a_jungfrau_s_high_gain_survives(lab, compute, name):
    raw = np.random.default_rng(9).integers(1, 0x3FFF, (4, 16, 2048), np.uint16)
    high = (np.array([0, 15, 2, 9])[:, None] >> np.arange(4) & 1).reshape(-1, 2, 2)
    sent = list(sls_packets.datagrams(raw, (2, 2), sls_packets.JUNGFRAU, 8192, daq_info=high))
    del sent[8 + 3]
    capture = sls_packets.capture_of(sent)
    pipeline = {**sls_packets.pipeline_for(raw, (2, 2)), "assemble": SCAN["assemble"]}
    record(lab, name, capture, pipeline, compute=compute)
    record(lab, "live.h5", capture, pipeline, stages=[JUNGFRAU], compute=compute)
    _, replayed, _ = replay(lab, name, stages=[JUNGFRAU], compute=compute)
    live = contents(lab.folder / "live.h5")
    assert np.array_equal(live["data/data"][3, 0, 0], (raw[3, 0, 0] - np.float32(4)) / 8)
    assert_same_bits(replayed, live)


@pytest.mark.parametrize("dtype", [*INTEGERS[::3], "float16", "float64", "complex64"])
def test_a_plain_numpy_file_counts_from_zero(lab, dtype):
    frames = np.arange(90).reshape(5, 6, 3).astype(dtype)
    np.save(lab.folder / "plain.npy", frames)
    report, replayed, said = replay(lab, "plain.npy")
    assert said.count("ids, times and losses are unknown") == 1 and counts(report) == [5, 0, 0]
    assert_same_bits(replayed, {"data/data": frames, "frames/id": np.arange(5, dtype="u8")})
    shutil.move(lab.folder / "replayed.h5", lab.folder / "again.h5")
    assert_same_bits(replay(lab, "again.h5")[1], replayed)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.h5.gz")), ids=lambda path: path.name[:-6])
def test_the_files_of_release_0_1_replay(lab, path):
    (lab.folder / "old.h5").write_bytes(gzip.decompress(path.read_bytes()))
    report, replayed, said = replay(lab, "old.h5")
    old, name = contents(lab.folder / "old.h5"), path.name[:-6]
    assert_same_bits(replayed, old)
    # Frame 10 is absent from `stages_hits` too, but a veto could have taken it.
    lost = {7: 11 - 6 - len(old["frames/id"])}.get(old["frames/id"][0], 0)
    assert report["frames"]["missing"] == lost
    assert ("may have vetoed" in said) == (name == "stages_hits")
    assert ("steps of 3000" in said) == (name == "preset_rfc4175")
    described = replayed["description"]
    assert described["marks_invalid"] == (name in ("stages_hits", "stages_files"))
    assert (described["dtype"] == "bfloat16") == (name == "stages_packed")


def test_an_old_file_keeps_the_order_of_its_fields(lab):
    record(lab, "scan.h5")
    rewrite(lab.folder / "scan.h5", stream=None)
    report, replayed, _ = replay(lab, "scan.h5")
    assert replayed["description"]["fields"] == ["packet", "frame"] and counts(report) == [4, 1, 3]


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_the_metadata_of_release_0_1_can_be_named(lab, kind):
    keys = {"metadata": str(RELEASED / f"{kind}.jsonl")}
    report, replayed, said = replay(lab, RELEASED / f"{kind}.npy", keys)
    assert counts(report) == [3, 1, 0] and "do not count as lost" in said
    assert np.array_equal(replayed["data/data"], np.load(RELEASED / f"{kind}.npy"))
    assert replayed["frames/id"].tolist() == [7, 8, 9, 11]
    assert replayed["frames/missing"].tolist() == [[2, 16, 8]]
    assert replayed["fields/shutter"].tolist() == [21, 24, 27, 33]
    assert "has no times" in refusal(lab, RELEASED / f"{kind}.npy", {**keys, "pace": "recorded"})


def test_old_metadata_of_bfloat16_frames_counts_their_narrow_bytes(lab):
    frames = np.ones((4, 4, 8), "f4")
    frames[2, 2] = np.nan
    np.save(lab.folder / "old.npy", frames)
    _, replayed, _ = replay(lab, "old.npy", {"metadata": str(RELEASED / "dense.jsonl")})
    assert replayed["frames/missing"].tolist() == [[2, 16, 8]]


def test_metadata_that_a_kill_cut_short_gives_the_frames_that_it_describes(lab):
    (lab.folder / "cut.jsonl").write_text((RELEASED / "dense.jsonl").read_text()[:-20])
    _, replayed, said = replay(lab, RELEASED / "dense.npy", {"metadata": "cut.jsonl"})
    assert replayed["frames/id"].tolist() == [7, 8, 9] and said.count("only 3 of the 4") == 1


@FORMATS
def test_an_empty_recording_replays(lab, name):
    relay = lab.relay(SMALL, source=UDP, options=[f"--save={name}"])
    relay.line("ready")
    relay.stop()
    report, replayed, _ = replay(lab, name)
    assert counts(report) == [0, 0, 0] and replayed["data/data"].shape == (0, 4, 256)


@FORMATS
def test_a_killed_writer_s_file_replays(lab, name):
    source = generator(10**6, rate="20Mbit")
    relay = lab.relay(SMALL, source=source, options=[f"--save={name}"])
    path = lab.folder / name
    until(lambda: path.exists() and path.stat().st_size > 3 << 20, "the file to grow")
    assert "still recording" in refusal(lab, name)
    relay.kill(signal.SIGKILL)
    relay.popen.wait()
    frames = np.load(path) if name == "scan.npy" else contents(path)["data/data"]
    ids = np.arange(len(frames), dtype="u8")
    assert_same_bits(replay(lab, name)[1], {"data/data": frames, "frames/id": ids})


def test_what_lies_beyond_the_last_whole_frame_is_ignored(lab):
    record(lab, "scan.h5")
    with h5py.File(lab.folder / "scan.h5", "r+") as file:
        file["entry/data/data"].resize(2, axis=0)
    record(lab, "scan.npy")
    array = lab.folder / "scan.npy"
    array.write_bytes(array.read_bytes().replace(b" 5, 4,", b" 2, 4,", 1)[:-100])
    for name in "scan.h5", "scan.npy":
        report, replayed, _ = replay(lab, name)
        assert counts(report) == [2, 0, 0] and replayed["frames/id"].tolist() == [7, 8]


@FORMATS
def test_one_of_several_relays_is_chosen(lab, name):
    relays = [lab.relay(SMALL, source=generator(n), output=SERVED) for n in (40, 60)]
    lab.recv(relays[0].address, relays[1].address, f"--save={name}").finish()
    assert "several relays" in refusal(lab, name)
    assert "no frames of relay 2" in refusal(lab, name, {"relay": 2})
    lab.relay(SMALL, source=generator(60), options=["--save=all.npy"]).finish()
    for relay, count in enumerate((40, 60)):
        _, replayed, _ = replay(lab, name, {"relay": relay})
        assert replayed["frames/id"].tolist() == [*range(count)]
        assert np.array_equal(replayed["data/data"], np.load(lab.folder / "all.npy")[:count])


@FORMATS
def test_a_consumer_that_follows_records_two_runs(lab, name):
    output = {**SERVED, "listen": free_address()}
    consumer = lab.recv(output["listen"], "--follow", f"--save={name}")
    for count in 3, 2:
        lab.relay(SMALL, source=generator(count), output=output).finish()
    consumer.stop()
    _, replayed, _ = replay(lab, name)
    assert replayed["frames/id"].tolist() == [0, 1, 2, 0, 1]
    assert replayed["frames/restarts"].tolist() == [0, 0, 0, 1, 1]


def test_a_consumer_records_joined_replays(lab):
    record(lab, "scan.h5")
    relays = [start_replay(lab, "scan.h5", None, output=SERVED) for _ in range(2)]
    options = "--join", "--join-timeout=30s", "--save=joined.h5"
    lab.recv(relays[0].address, relays[1].address, *options).finish()
    report, replayed, _ = replay(lab, "joined.h5")
    part = contents(lab.folder / "scan.h5")["data/data"]
    assert np.array_equal(replayed["data/data"], np.stack([part, part], axis=1))
    assert replayed["frames/id"].tolist() == SCAN_IDS and counts(report) == [4, 1, 3]


def test_a_relay_that_was_replaced_is_a_restart(lab):
    record(lab, "scan.h5")
    rewrite(lab.folder / "scan.h5", frames__id=[7, 8, 0, 1, 5], frames__restarts=[2, 2, 2, 3, 0])
    report, replayed, _ = replay(lab, "scan.h5")
    assert replayed["frames/restarts"].tolist() == [2, 2, 3, 4, 5] and report["restarts"] == 3


def test_a_file_that_was_compressed_afterwards_replays(lab):
    record(lab, "scan.h5")
    before = contents(lab.folder / "scan.h5")
    with h5py.File(lab.folder / "scan.h5", "r+") as file:
        del file["entry/data/data"]
        file.create_dataset(
            "entry/data/data", data=before["data/data"], chunks=(2, 3, 100), compression="gzip"
        )
    assert_same_bits(replay(lab, "scan.h5")[1], before)


def test_millions_of_frames_and_gigabytes_take_little_memory(lab):
    """Most of the file is a hole, so it takes little of the disk."""
    count = 1_200_000
    record(lab, "scan.h5", *tiny_frames([0]))
    ids = np.arange(count, dtype="u8") * 3
    zeros = {name: np.zeros(count, "u4") for name in ("frames__restarts", "frames__relay")}
    rewrite(
        lab.folder / "scan.h5",
        **zeros,
        stream=None,
        frames__id=ids + 3 * (ids > 3_500_000).astype("u8"),
        frames__time=np.zeros(count, "i8"),
        frames__complete=np.ones(count, bool),
        data__data=None,
    )
    with h5py.File(lab.folder / "scan.h5", "r+") as file:
        file.create_dataset("entry/data/data", (count, 3600), "u1")[-1] = 9
    assert (lab.folder / "scan.h5").stat().st_size > 2**32
    veto = [{"type": "veto", "threshold": 1}]
    relay = start_replay(lab, "scan.h5", stages=veto, output={"pool": "16MiB"})
    relay.line("ready")
    peaks = []
    while relay.popen.poll() is None and len(peaks) < 6000:
        try:
            peaks.append(relay.status("RssAnon"))
        except (StopIteration, OSError):
            break
        time.sleep(0.05)
    assert counts(relay.finish()) == [count, 0, 1] and max(peaks, default=0) < 1 << 20
    last = contents(lab.folder / "replayed.h5")
    assert last["frames/id"].tolist() == [3 * count] and (last["data/data"] == 9).all()
    (lab.folder / "scan.h5").unlink()


@pytest.mark.parametrize(("pace", "least"), [("recorded", 0.6), (0.5, 1.2)])
def test_a_paced_replay_is_never_early(lab, pace, least):
    record(lab, "scan.h5", *tiny_frames(range(5)))
    # The clock was set back by a day before the fourth frame.
    seconds = np.array([0, 0.1, 0.4, -86400, -86399.8]) + 10**6
    rewrite(lab.folder / "scan.h5", frames__time=(seconds * 1e9).astype("i8"))
    began = time.monotonic()
    report, _, _ = replay(lab, "scan.h5", {"pace": pace})
    assert time.monotonic() - began >= least and counts(report) == [5, 0, 0]


def test_a_long_pause_does_not_delay_a_stop(lab):
    record(lab, "scan.h5", *tiny_frames([0, 1, 5]))
    rewrite(lab.folder / "scan.h5", frames__time=[-(2**63), -(2**63), 2**63 - 1])
    relay = start_replay(lab, "scan.h5", "out.npy", {"pace": "recorded"})
    sidecar = lab.folder / "out.npy.jsonl"
    until(lambda: sidecar.exists() and sidecar.read_text().count("\n") == 2, "two frames")
    other = lab.relay(SMALL, source=UDP, options=["--save=scan.h5", "--force"])
    other.finish(2)
    assert "is being replayed" in other.err
    assert counts(relay.stop()) == [2, 0, 0]

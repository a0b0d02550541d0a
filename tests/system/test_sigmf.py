"""SigMF recordings, and their replay. tests/peers reads them with the `sigmf` package."""

import json
import resource
import signal
import tarfile

import numpy as np
import pytest
import test_vdif
from control_client import CONTROL, Control
from harness import SERVED, SMALL, UDP, pcap_of, send_to, small_frame, small_packets, until
from recordings import assert_same_bits, refusal, replay
from recordings import contents as hdf5_contents
from sigmf_files import NAMES, RADIO, members_of, radio_packets, radio_samples, read, save, write
from test_presets import noise


def column(entries, key):
    return [entry.get(key) for entry in entries]


@pytest.mark.parametrize("name", NAMES)
def test_gaps_and_retunes_begin_segments_and_the_replay_is_the_stream(lab, name):
    stated = {"sample_rate": 5, "author": 'A "B"', "antenna": {"gain": 3}}
    save(lab, name, radio_packets(), RADIO, record={"metadata": stated})
    meta, data = read(lab.folder / name)
    assert data == radio_samples().tobytes()
    expected = {"datatype": "ci16_le", "num_channels": 1, "sample_rate": 1e6, "author": 'A "B"'}
    assert {key: meta["global"][f"core:{key}"] for key in expected} == expected
    assert meta["global"]["headrace:metadata"] == stated
    captures = meta["captures"]
    assert column(captures, "core:sample_start") == [0, 128, 384]
    assert column(captures, "core:global_index") == [0, 256, 512]
    assert column(captures, "core:frequency") == [2.4e9, 2.4e9, 915e6]
    assert column(captures, "core:datetime") == [
        f"2023-11-14T22:13:20.{micros:06}Z" for micros in (0, 256, 512)
    ]
    (lost,) = meta["annotations"]
    assert [lost[f"core:{key}"] for key in ("label", "sample_start", "sample_count")] == [
        "incomplete",
        3 * 64 + 16,
        16,
    ]
    assert len(list(lab.folder.glob("x.*"))) == (1 if name == "x.sigmf" else 3)

    save(lab, "x.h5", radio_packets(), RADIO)
    original = hdf5_contents(lab.folder / "x.h5")
    report, replayed, _ = replay(lab, name)
    assert_same_bits(replayed, original)
    assert (report["frames"]["missing"], report["frames"]["incomplete"]) == (2, 1)

    # SigMF's own metadata has all of that but the arrival times.
    _, replayed, _ = replay(lab, name, {"metadata": "none"})
    for key in "data/data", "frames/id", "frames/missing", "fields/time_picoseconds":
        assert np.array_equal(replayed[key], original[key]), key


def test_vdif_threads_become_channels_at_a_consumer_too(lab):
    samples = noise(12, 2, 64)
    packets = test_vdif.packets_of(samples, bits=8)
    (lab.folder / "capture").write_bytes(pcap_of(packets[:13] + packets[14:]))
    relay = lab.relay(
        test_vdif.vdif(3),
        source={"type": "capture", "path": "capture"},
        assemble={"incomplete": "deliver"},
        output=SERVED,
    )
    lab.recv(relay.address, "--save=x.sigmf").finish()
    relay.finish()
    samples[6, 1] = 0
    meta, data = read(lab.folder / "x.sigmf")
    assert data == samples.transpose(0, 2, 1).tobytes()
    keys = "datatype", "num_channels", "sample_rate"
    assert [meta["global"][f"core:{key}"] for key in keys] == ["ru8", 2, 640]
    (capture,) = meta["captures"]
    assert capture["core:datetime"] == "2024-01-01T00:00:00.000000Z"
    assert "core:frequency" not in capture
    (lost,) = meta["annotations"]
    assert (lost["core:sample_start"], lost["core:sample_count"]) == (6 * 64, 64)
    frames = replay(lab, "x.sigmf")[1]["data/data"]
    assert np.array_equal(frames, test_vdif.framed(samples, 3))


def test_a_kept_vdif_header_goes_before_the_shape(lab):
    packets = test_vdif.packets_of(noise(4, 2, 64), bits=8, log_channels=2, complex=1)
    keep = ["bits", "channels", "complex", "time_seconds", "time_picoseconds"]
    save(lab, "x.sigmf", packets, test_vdif.vdif(keep=keep))
    described = read(lab.folder / "x.sigmf")[0]["global"]
    keys = "datatype", "num_channels", "sample_rate"
    assert [described[f"core:{key}"] for key in keys] == ["cu8", 8, 80]


def test_the_metadata_gives_what_stages_have_made_unknown(lab):
    halved = [{"type": "bin", "size": [2, 1]}]
    assert "has no sample rate" in save(lab, "a.sigmf", radio_packets(), RADIO, stages=halved).err
    meta, _ = read(lab.folder / "a.sigmf")
    assert "core:sample_rate" not in meta["global"] and "core:frequency" not in meta["captures"][0]
    stated = {"core:sample_rate": 5e5, "frequency": -7, "num_channels": 2}
    save(lab, "b.sigmf", radio_packets(), RADIO, stages=halved, record={"metadata": stated})
    meta, _ = read(lab.folder / "b.sigmf")
    keys = "datatype", "num_channels", "sample_rate"
    assert [meta["global"][f"core:{key}"] for key in keys] == ["ri32_le", 2, 5e5]
    assert column(meta["captures"], "core:frequency") == [-7] * 3


@pytest.mark.parametrize(
    ("sections", "fix"),
    [
        ({"stages": [{"type": "convert", "dtype": "float16"}]}, "dtype: float32"),
        ({"stages": [{"type": "sparsify", "threshold": 1}]}, "remove the `sparsify`"),
        ({"record": {"metadata": {"sample_rate": "fast"}}}, "SigMF needs a number"),
        ({"record": {"metadata": {"num_channels": 3}}}, "whole samples"),
    ],
)
def test_what_sigmf_cannot_hold_is_refused_and_leaves_no_file(lab, sections, fix):
    relay = save(
        lab, "x.sigmf-meta", small_packets([0]), SMALL, status=2, output=SERVED, **sections
    )
    assert fix in relay.err and not list(lab.folder.glob("x.*"))
    lab.start("run", relay.pipeline, "--check", "--save=x.sigmf").finish(2)


def test_an_acquisition_keeps_its_metadata_and_events(lab):
    scale = [{"type": "convert", "dtype": "float32"}, {"type": "scale_offset", "scale": 2}]
    relay = lab.relay(SMALL, source=UDP, control=CONTROL, stages=scale)
    control = Control(relay)
    (lab.folder / "data/taken.sigmf-data").write_text("mine")
    control.expect(409, "POST", "/acquisitions", {"file": "taken.sigmf-meta"})
    number = control.arm(file="x.sigmf", frames=3, metadata={"frequency": 1e9})
    send_to(relay.ports[0], small_packets(range(3)))
    assert control.wait(number)["frames"]["written"] == 3
    meta, data = read(lab.folder / "data/x.sigmf")
    assert np.array_equal(
        np.frombuffer(data, "<f4"), np.ravel([2.0 * small_frame(n) for n in range(3)])
    )
    assert column(meta["captures"], "core:frequency") == [1e9]
    events = [(one["core:label"], one["core:sample_start"]) for one in meta["annotations"]]
    assert events == [("start", 0), ("end", 12)]
    assert meta["annotations"][1]["headrace:event"]["frames"]["complete"] == 3
    relay.stop()


def assert_has_every_other_frame(lab, name, least):
    meta, data = read(lab.folder / name)
    frames = np.frombuffer(data[: 1024 * least], np.uint8).reshape(least, 4, 256)
    assert all(np.array_equal(frame, small_frame(2 * n)) for n, frame in enumerate(frames))
    assert column(meta["captures"], "core:global_index")[:least] == [8 * n for n in range(least)]
    ids = replay(lab, name)[1]["frames/id"]
    assert ids[:least].tolist() == [2 * n for n in range(least)]


@pytest.mark.parametrize("name", NAMES)
def test_a_kill_leaves_the_frames_and_their_segments(lab, name):
    relay = lab.relay(SMALL, source=UDP, options=[f"--save={name}"])
    for first in range(0, 600, 100):
        send_to(relay.ports[0], small_packets(range(first, first + 100, 2)))
        (lines,) = lab.folder.glob("x.*.jsonl")
        until(lambda: lines.read_text().count("\n") >= first // 2 + 25, "the frames")  # noqa: B023
    relay.kill(signal.SIGKILL)
    relay.popen.wait()
    assert_has_every_other_frame(lab, name, 275)


@pytest.mark.parametrize("name", NAMES)
def test_a_full_disk_leaves_every_delivered_frame(lab, name):
    relay = lab.relay(SMALL, source=UDP, compute={"batch": 8}, options=[f"--save={name}"])
    address = relay.ports[0]
    resource.prlimit(relay.popen.pid, resource.RLIMIT_FSIZE, (300_001, 300_001))
    send_to(address, small_packets(range(0, 800, 2)))
    delivered = relay.finish(1)["groups"]["file"]["delivered"]
    assert delivered > 0 and f"File too large; its first {delivered} frames" in relay.err
    assert len(read(lab.folder / name)[1]) == 1024 * delivered
    assert_has_every_other_frame(lab, name, delivered)


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_another_program_s_archive_is_cut_into_frames(lab, form):
    samples = np.arange(2 * 1500, dtype=">i2").reshape(-1, 2)
    captures = [
        {"sample_start": 0, "frequency": 1e8, "datetime": "2020-02-29T00:00:01.5Z"},
        {"sample_start": 1000, "global_index": 2000, "frequency": 2e8},
    ]
    path = lab.folder / "x.sigmf"
    write(path, samples.tobytes(), captures, form, datatype="ci16_be", sample_rate=1000)
    report, found, _ = replay(lab, path)
    assert np.array_equal(found["data/data"], samples.reshape(3, 500, 2))
    assert found["frames/id"].tolist() == [0, 1, 4] and report["frames"]["missing"] == 2
    assert found["fields/frequency"].tolist() == [10**8, 10**8, 2 * 10**8]
    assert found["fields/time_seconds"].tolist() == [1582934401, 1582934402, 2**64 - 1]


def test_headers_are_skipped_and_a_short_last_frame_is_incomplete(lab):
    samples = np.arange(2 * 250, dtype="<f4").reshape(-1, 2)
    data = b"head" + samples[:100].tobytes() + b"xx" + samples[100:].tobytes() + b"end"
    captures = [{"sample_start": 0, "header_bytes": 4}, {"sample_start": 100, "header_bytes": 2}]
    keys = {"datatype": "rf32_le", "num_channels": 2, "dataset": "raw.bin", "trailing_bytes": 3}
    write(lab.folder / "x.sigmf-meta", data, captures, **keys)
    _, found, said = replay(lab, "x.sigmf-meta", {"samples": 100})
    assert np.array_equal(found["data/data"].reshape(-1, 2), np.pad(samples, [(0, 50), (0, 0)]))
    assert found["frames/missing"].tolist() == [[2, 100, 100]] and "padded with zeros" in said

    source = {"type": "recording", "path": "x.sigmf-meta", "samples": 50}
    lab.relay(source=source, options=["--save=y.sigmf"]).finish()
    meta, data = read(lab.folder / "y.sigmf")
    assert data == samples.tobytes() and meta["global"]["core:datatype"] == "rf32_le"
    assert "core:sample_rate" not in meta["global"] and "core:datetime" not in meta["captures"][0]


def test_damaged_files_are_refused_with_the_cause(lab):
    save(lab, "x.sigmf", radio_packets(), RADIO)
    whole = (lab.folder / "x.sigmf").read_bytes()
    at = whole.index(members_of(lab.folder / "x.sigmf")["x/x.sigmf-data"])
    outside = {"global": {"core:datatype": "ru8", "core:dataset": "../x.sigmf"}}
    for name, content, cause in [
        ("a.sigmf", whole[: at + 100], "cut short"),
        ("b.sigmf", whole[:at] + b"??" + whole[at + 2 :], "checksum"),
        ("c.sigmf", b"text" * 200, "not a tar archive"),
        ("d.sigmf-meta", b"[" * 1000, "nested more than"),
        ("e.sigmf-meta", json.dumps(outside).encode(), "its own folder"),
    ]:
        (lab.folder / name).write_bytes(content)
        assert cause in refusal(lab, name)


def test_a_file_that_spans_acquisitions_has_the_tuning_of_each(lab):
    record = {"metadata": {"frequency": 5}}
    relay = lab.relay(SMALL, source=UDP, control=CONTROL, record=record, options=["--save=a.sigmf"])
    control = Control(relay)
    tunings = [
        {"frequency": 1e8, "sample_rate": 1e6},
        {"frequency": 2e8, "sample_rate": 2e6},
        {},
        {"frequency": "high"},
    ]
    for frame, metadata in enumerate(tunings):
        number = control.arm(frames=1, metadata=metadata, timeout="1min")
        send_to(relay.ports[0], small_packets([frame]))
        control.wait(number)
    relay.stop()
    meta, _ = read(lab.folder / "a.sigmf")
    assert meta["global"]["core:sample_rate"] == 1e6
    assert column(meta["captures"], "core:frequency") == [1e8, 2e8, 5, 5]
    assert column(meta["captures"], "headrace:sample_rate") == [None, 2e6, None, None]
    assert "takes no rate or frequency from acquisition 4" in relay.err

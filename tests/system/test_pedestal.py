"""`headrace pedestal`, against NumPy's mean and standard deviation."""

import json
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
import reference
from harness import BIN, until
from reference import assert_same, through
from sls_packets import JUNGFRAU, capture_of, datagrams, pipeline_for

CPU = {"device": "cpu"}
SHAPE = (64, 96)
GAIN_BITS = (0x0000, 0x4000, 0xC000)
LEVELS, NOISES = (3000, 14000, 15000), (12, 5, 4)
DEAD, NOISY, BAD_SAMPLES, NO_SAMPLES = 2, 16, 512, 1024
PAYLOAD = 1024


def darks(stage, frames=30, shape=SHAPE, level=0):
    pedestals = np.random.default_rng(stage).normal(LEVELS[stage] + level, 100, shape)
    noise = np.random.default_rng([stage, frames]).normal(0, NOISES[stage], (frames, *shape))
    return np.rint(pedestals + noise).astype("u2") | np.uint16(GAIN_BITS[stage])


def save(lab, **arrays):
    return list(reference.save(lab, **arrays).values())


def record(lab, name, words, high_gain=None, lose=(), stages=(), **sections):
    """Records two Jungfrau modules. `high_gain` is indexed by frame and module."""
    info = None if high_gain is None else np.asarray(high_gain)[..., None]
    sent = datagrams(words, [2, 1], JUNGFRAU, PAYLOAD, daq_info=info)
    kept = [packet for index, packet in enumerate(sent) if index not in lose]
    (lab.folder / "capture").write_bytes(capture_of(kept))
    relay = lab.relay(
        pipeline_for(words, [2, 1]),
        sections,
        source={"type": "capture", "path": "capture", "port": [50001, 50002]},
        assemble={"incomplete": "deliver"},
        stages=stages,
        options=[f"--save={name}"],
    )
    relay.finish()
    return name


def pedestal(lab, *arguments, to="pedestal.h5"):
    """Returns the process, with its report and the datasets that it wrote."""
    run = lab.start("pedestal", *arguments, "--save", to)
    run.report = run.finish()
    if to.endswith(".h5"):
        with h5py.File(lab.folder / to) as file:
            run.made = {name: file[name][:] for name in file}
            assert json.loads(file.attrs["report"]) == run.report
    return run


def refusal(lab, *arguments, to="pedestal.h5"):
    before = set(lab.folder.glob("pedestal*"))
    run = lab.start("pedestal", *arguments, "--save", to, "--quiet")
    run.finish(2)
    assert set(lab.folder.glob("pedestal*")) == before
    return run.err


def assert_plane(run, plane, words, where=True):
    adc = words & 0x3FFF
    np.testing.assert_allclose(run.made["gains"][plane], adc.mean(0, where=where), rtol=1e-7)
    np.testing.assert_allclose(run.made["gainsRMS"][plane], adc.std(0, where=where), rtol=1e-6)


def masked(run):
    mask = run.made["pixel_mask"]
    return {tuple(map(int, place)): mask[tuple(place)] for place in np.argwhere(mask)}


def test_a_recording_for_each_gain_stage_gives_a_file_that_jungfrau_reads(lab):
    words = [darks(stage) for stage in range(3)]
    words[0][:, 3, 4] = 3000
    names = [
        record(lab, "g2.npy", words[2]),
        record(lab, "g0.h5", words[0], record={"frames_per_file": 7}),
        record(lab, "g1.h5", words[1], stages=[{"type": "compress"}]),
    ]
    run = pedestal(lab, *names)
    assert "warning" not in run.err and "1 of 6,144 pixels are masked: 1 dead" in run.out
    assert run.made["gains"].shape == (3, *SHAPE) and masked(run) == {(3, 4): DEAD}
    for stage in range(3):
        assert_plane(run, stage, words[stage])

    frames = np.random.default_rng(1).integers(0, 0x10000, (2, *SHAPE), np.uint16)
    gain = [41, -1.4, -0.11]
    stage = {"type": "jungfrau", "pedestal": "pedestal.h5", "mask": "pedestal.h5", "gain": gain}
    gains = np.broadcast_to(np.reshape(gain, (3, 1, 1)), (3, *SHAPE))
    expected = reference.jungfrau(frames, run.made["gains"], gains, run.made["pixel_mask"])
    assert_same(through(lab, CPU, frames, stage), expected)

    pedestal(lab, *names, to="pedestal.npy")
    for ending, name in {"": "gains", ".noise": "gainsRMS", ".mask": "pixel_mask"}.items():
        assert_same(np.load(lab.folder / f"pedestal{ending}.npy"), run.made[name])
    stage |= {"pedestal": "pedestal.npy", "mask": "pedestal.mask.npy"}
    assert_same(through(lab, CPU, frames, stage), expected)


def test_one_recording_may_switch_between_the_gain_stages(lab):
    words = [darks(stage, 50, (2, 33, 101)) for stage in range(3)]
    run = pedestal(lab, *save(lab, all=np.stack(words, 1).reshape(150, 2, 33, 101)), "--skip=6")
    assert run.report["frames"] == {"read": 150, "skipped": 6, "incomplete": 0, "mixed": 0}
    for stage in range(3):
        assert_plane(run, stage, words[stage][2:])
    assert masked(run) == {}


def test_bad_pixels_are_masked_with_their_reasons(lab):
    words = [darks(stage, 200) for stage in range(3)]
    words[0][::2, 0, 1] += 400
    words[1][:, 0, 2] = words[0][:, 0, 2]
    words[0][:3, 0, 3] = 0x8123
    words[2][:, 0, 4] = 0xC000 | 9000
    for one in words:
        one[:, 0, 5], one[:, 0, 6] = 0xFFFF, 0
    run = pedestal(lab, *save(lab, all=np.concatenate(words)))
    reasons = [NOISY, BAD_SAMPLES, BAD_SAMPLES, DEAD, BAD_SAMPLES | NO_SAMPLES, NO_SAMPLES]
    assert masked(run) == {(0, column): why for column, why in enumerate(reasons, 1)}
    counts = {"masked": 6, "dead": 1, "noisy": 1, "bad_samples": 3, "no_samples": 2}
    assert run.report["pixels"] == {"total": 6144, **counts}
    assert np.isnan(run.made["gains"][1, 0, 2])
    run = pedestal(lab, "all.npy", "--max-noise=30", "--max-bad=2%", "--force")
    assert set(masked(run)) == {(0, 2), (0, 4), (0, 5), (0, 6)}


def test_a_rare_bad_word_enters_no_mean_and_masks_nothing(lab):
    words = [darks(stage, 200) for stage in range(3)]
    good = np.ones((3, 200, *SHAPE), bool)
    for column, (stage, word) in enumerate([(0, 0x4100), (0, 0x8100), (1, 0x4000), (2, 0xFFFF)]):
        words[stage][0, 0, column], good[stage, 0, 0, column] = word, False
    switching = np.concatenate([words[0][:1, :32], words[1][:1, 32:]], 1)
    switching[0, 0] = words[2][1, 0]
    run = pedestal(lab, *save(lab, all=np.concatenate([*words, switching])))
    assert masked(run) == {} and run.report["frames"]["mixed"] == 1
    assert [plane["bad_samples"] for plane in run.report["planes"].values()] == [2, 1, 1]
    for stage in range(3):
        assert_plane(run, stage, words[stage], good[stage])


def test_a_gain_stage_without_frames_is_invalid(lab):
    run = pedestal(lab, *save(lab, g0=darks(0), g2=darks(2)))
    assert "warning: no frame is in G1" in run.err and "forceswitchg1" in run.err
    assert np.isnan(run.made["gains"][1]).all() and masked(run) == {}
    frames = np.concatenate([darks(stage, 1) for stage in range(3)])
    stage = {"type": "jungfrau", "pedestal": "pedestal.h5", "gain": [1, 1, 1]}
    assert list(np.isnan(through(lab, CPU, frames, stage)).mean((1, 2))) == [0, 1, 0]


@pytest.mark.parametrize(
    ("name", "stages"), [("a.h5", []), ("a.npy", []), ("a.h5", [{"type": "compress"}])]
)
def test_high_gain_has_the_fourth_plane_and_lost_packets_enter_no_mean(lab, name, stages):
    modes = np.zeros((80, 2), int)
    modes[30:, 0] = modes[45:, 1] = 1
    high = np.broadcast_to(np.repeat(modes, 32, 1)[..., None] == 1, (80, *SHAPE))
    words = np.where(high, darks(0, 80, level=2000), darks(0, 80))
    arrived = np.ones((80, 2, 6, PAYLOAD // 2), bool)
    lost = [(3, 0, 0), (35, 0, 5), (35, 1, 0), (35, 1, 1), (60, 1, 3)]
    for place in lost:
        arrived[place] = False
    arrived = arrived.reshape(words.shape)
    lose = {12 * frame + 2 * packet + module for frame, module, packet in lost}
    record(lab, name, words, modes, lose, stages)
    run = pedestal(lab, name, record(lab, "g1.h5", darks(1), np.ones((30, 2), int)))
    assert run.report["frames"]["incomplete"] == 3 and masked(run) == {}
    assert_plane(run, 0, words, arrived & ~high)
    assert_plane(run, 1, darks(1))
    assert_plane(run, 3, words, arrived & high)
    stage = {"type": "jungfrau", "pedestal": "pedestal.h5", "gain": [1, 1, 1, 1]}
    with h5py.File(lab.folder / record(lab, "energies.h5", words, modes, stages=[stage])) as file:
        pedestals = np.where(high, run.made["gains"][3], run.made["gains"][0])
        assert_same(file["entry/data/data"][:], words.astype("f4") - pedestals)
    # A plain mean has no rule for zeros, so it shows that the listed losses are left out.
    run = pedestal(lab, name, "--plain", "--force")
    np.testing.assert_allclose(run.made["dark"], words.mean(0, where=arrived), rtol=1e-7)


def test_lost_packets_enter_no_mean_without_the_sidecar_either(lab):
    words, arrived = darks(0), np.ones((30, *SHAPE), bool)
    arrived[4, :10] = False
    run = pedestal(lab, *save(lab, bare=words * arrived))
    assert_plane(run, 0, words, arrived)
    assert masked(run) == {}
    assert "does not list its losses" in pedestal(lab, "bare.npy", "--plain", "--force").err


@pytest.mark.parametrize(
    ("dtype", "level", "noise"),
    [("u1", 100, 4), ("i2", -900, 9), ("u4", 4e9, 3), ("f2", 10, 1), ("f8", 1e3, 1e-6)],
)
def test_plain_frames_give_a_dark_for_flat_field(lab, dtype, level, noise):
    frames = np.random.default_rng(2).normal(level, noise, (40, *SHAPE)).astype(dtype)
    frames[:, 5, 6] = frames[0, 5, 6]
    run = pedestal(lab, *save(lab, a=frames[:15], b=frames[15:]), "--plain")
    np.testing.assert_allclose(run.made["dark"], frames.mean(0, "f8"), rtol=1e-7)
    np.testing.assert_allclose(run.made["noise"], frames.std(0, "f8"), rtol=1e-5, atol=1e-11)
    assert masked(run) == {(5, 6): DEAD}
    stage = {"type": "flat_field", "dark": "pedestal.h5", "mask": "pedestal.h5"}
    expected = frames[:1].astype("f4") - run.made["dark"]
    expected[:, 5, 6] = np.nan
    assert_same(through(lab, CPU, frames[:1], stage), expected)


def test_a_counting_detectors_silent_pixels_are_not_dead(lab):
    frames = np.zeros((50, *SHAPE), "u2")
    frames[7, 1, 1] = 1
    frames[:, 2, 2] = np.random.default_rng(3).poisson(500, 50)
    assert masked(pedestal(lab, *save(lab, a=frames), "--plain")) == {(2, 2): NOISY}


def test_invalid_values_enter_no_plain_mean(lab):
    frames = np.random.default_rng(4).normal(5, 1, (200, 8, 8)).astype("f4")
    frames[0, 0, 0], frames[1, 0, 0], frames[:9, 1, 1] = np.nan, np.inf, np.nan
    run = pedestal(lab, *save(lab, a=frames), "--plain")
    expected = frames.mean(0, "f8", where=np.isfinite(frames))
    np.testing.assert_allclose(run.made["dark"], expected, rtol=1e-7)
    assert masked(run) == {(1, 1): BAD_SAMPLES}


def test_one_relays_frames_are_taken_from_a_recording_of_several(lab):
    words = darks(0, 60)
    with h5py.File(lab.folder / record(lab, "both.h5", words), "r+") as file:
        file["entry/frames/relay"][1::2] = 1
    assert "several relays" in refusal(lab, "both.h5")
    assert_plane(pedestal(lab, "both.h5", "--relay=1"), 0, words[1::2])


def test_few_frames_give_a_pedestal_but_no_verdict_on_noise(lab):
    run = pedestal(lab, *save(lab, a=darks(0, 1)))
    assert "too few to find dead or noisy pixels" in run.err and masked(run) == {}


def test_recordings_that_do_not_suit_are_refused(lab):
    noise = np.random.default_rng(5).integers(0, 0x10000, (5, *SHAPE), np.uint16)
    save(lab, good=darks(0), small=darks(1)[:, :32], wide=darks(0).astype("i4"), noise=noise)
    save(lab, none=darks(0)[:0], complex=darks(0).astype("c8"), nan=np.full((2, 3), np.nan))
    record(lab, "scaled.h5", darks(0), stages=[{"type": "scale_offset", "offset": 1}])
    record(lab, "sparse.npy", darks(0), stages=[{"type": "sparsify", "threshold": 3000}])
    (lab.folder / "cut.npy").write_bytes((lab.folder / "good.npy").read_bytes()[:-9])
    for arguments, cause in [
        (["good.npy", "small.npy"], "small.npy has frames of [32, 96] uint16, but good.npy has"),
        (["wide.npy"], "raw words are uint16; for another detector, add --plain"),
        (["scaled.h5"], "`scale_offset` stage, so it is not raw"),
        (["good.npy", "scaled.h5", "--plain"], "other stages than good.npy"),
        (["sparse.npy", "--plain"], "sparse frames"),
        (["complex.npy", "--plain"], "complex64"),
        (["noise.npy"], "no frame has most of its valid pixels in one gain stage"),
        (["nan.npy", "--plain"], "3 of 3 pixels are masked"),
        (["good.npy", "none.npy"], "none.npy has no frames"),
        (["good.npy", "--skip=30"], "--skip leaves none of the 30 frames"),
        (["cut.npy"], "cut short"),
        (["absent.h5"], "absent.h5"),
        (["good.npy", "--max-noise=0.5"], "above 1"),
        (["good.npy", "--max-bad=3"], "--max-bad"),
    ]:
        assert cause in refusal(lab, *arguments)
    assert "end it in .h5 or .npy" in refusal(lab, "good.npy", to="pedestal.tif")


def test_nothing_is_overwritten_without_force_and_never_a_recording(lab):
    save(lab, good=darks(0))
    for taken, to in ("pedestal.h5", "pedestal.h5"), ("pedestal.mask.npy", "pedestal.npy"):
        (lab.folder / taken).write_text("older")
        assert f"{taken} exists" in refusal(lab, "good.npy", to=to)
        refusal(lab, "good.npy", "--skip=99", "--force", to=to)
        assert (lab.folder / taken).read_text() == "older"
        pedestal(lab, "good.npy", "--force", to=to)
    assert "would overwrite good.npy" in refusal(lab, "good.npy", "--force", to="good.npy")
    assert list(lab.folder.glob(".*")) == []


def test_a_failed_write_leaves_the_older_file(lab):
    save(lab, good=darks(0))
    (lab.folder / "pedestal.h5").write_text("older")
    lab.launcher = ["prlimit", "--fsize=20000"]
    run = lab.start("pedestal", "good.npy", "--save=pedestal.h5", "--force")
    run.finish(1)
    assert "cannot write pedestal.h5" in run.err
    assert (lab.folder / "pedestal.h5").read_text() == "older"


def test_a_long_recording_takes_little_memory_and_can_be_interrupted(lab):
    np.lib.format.open_memmap(lab.folder / "long.npy", "w+", "u2", (30_000, 512, 1024))
    run = lab.start("pedestal", "long.npy", "--plain", "--save=pedestal.h5")
    times = Path(f"/proc/{run.popen.pid}/stat")
    until(lambda: int(times.read_text().split()[13]) > 100, "a second of summing")
    if not {"asan", "tsan"} & set(BIN.parts):
        assert run.status("VmRSS") < 256 << 10
    run.kill(signal.SIGINT)
    run.finish(1)
    (lab.folder / "long.npy").unlink()
    assert "nothing was written" in run.err and not (lab.folder / "pedestal.h5").exists()

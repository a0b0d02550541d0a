"""`pfb` against its formula in NumPy, and `convert` to complex64."""

import numpy as np
import pytest
from control_client import CONTROL, Control
from harness import pcap_of, send_to
from reference import (
    LAYOUT,
    PAYLOAD,
    assert_same,
    capture_of,
    delivered,
    filter_bank,
    pack,
    save,
    through,
)
from test_integrate import numbered
from test_stage_losses import LOST, frames_and_losses, marked_in


def pfb(channels, taps, **more):
    return {"type": "pfb", "channels": channels, "taps": taps, **more}


def spectra_of(frames, channels, taps, weights=None):
    """The frames of [..., time] follow each other."""
    spectra = filter_bank(np.concatenate(list(frames), -1), channels, taps, weights)
    return np.stack(np.split(spectra, len(frames), -2))


def assert_close(result, expected):
    assert result.shape == expected.shape
    assert_same(np.isnan(result), np.isnan(expected))
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-6 * np.nanmax(abs(expected)))


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize(
    ("dtype", "shape", "channels", "taps"),
    [
        ("int8", (2, 3, 512), 64, 4),
        ("int16", (8192,), 4096, 3),
        ("float32", (2, 210), 105, 9),  # One spectrum in a frame, from many frames.
        ("uint8", (8 * 37,), 4, 1),
        ("float16", (8 * 70,), 4, 256),
        ("int16", (2, 1024, 2), 256, 16),
        ("complex64", (3 * 75,), 75, 5),
    ],
)
def test_spectra_reach_across_frames_and_batches(lab, compute, dtype, shape, channels, taps, batch):
    parts = np.random.default_rng(1).uniform(0 if dtype == "uint8" else -100, 100, (2, 11, *shape))
    frames = (parts[0] + 1j * parts[1] if dtype == "complex64" else parts[0]).astype(dtype)
    samples = frames[..., 0] + 1j * frames[..., 1] if shape[-1] == 2 else frames
    result = through(lab, compute | {"batch": batch}, frames, pfb(channels, taps))
    assert result.dtype == np.complex64
    assert_close(result, spectra_of(samples, channels, taps))


def test_packed_samples_with_weights_of_their_own_give_power(lab, compute):
    random = np.random.default_rng(2)
    samples = random.integers(-512, 512, (4, 2, 1024))
    weights = random.normal(size=(3, 128))
    unpack = {"type": "convert", "from": "int10", "packing": "big", "dtype": "int16"}
    stage = pfb(64, 3, power=True, **save(lab, weights=weights))
    result = through(lab, compute, pack(samples, 10, "big"), unpack, stage)
    assert result.dtype == np.float32
    assert_close(result, abs(spectra_of(samples, 64, 3, weights)) ** 2)


def test_a_tone_between_two_channels_stays_out_of_all_others(lab, compute):
    tone = np.cos(2 * np.pi * 100.5 / 512 * np.arange(4 * 4096)).astype("f4").reshape(4, -1)
    power = through(lab, compute, tone, pfb(256, 16, power=True))[2:].mean(axis=(0, 1))
    decibels = 10 * np.log10(power / (512 / 2) ** 2 + 1e-30)
    np.testing.assert_allclose(decibels[100:102], -6.02, atol=0.05)
    assert np.delete(decibels, [100, 101]).max() < -90


@pytest.mark.parametrize("taps", [1, 3, 50])
def test_a_loss_marks_exactly_the_spectra_that_reach_into_it(lab, compute, taps):
    frames, holed = frames_and_losses((2, 1280))
    result, metadata, _ = delivered(lab, compute, frames, pfb(16, taps), lose=LOST)
    assert_close(result, spectra_of(holed, 16, taps))
    assert_same(marked_in(metadata, result.shape, 8), np.isnan(result))
    assert [bool(line.get("missing")) for line in metadata] == list(np.isnan(result).any((1, 2, 3)))


def test_no_spectrum_spans_a_missing_or_a_vetoed_frame(lab, compute):
    frames = np.random.default_rng(3).integers(1, 99, (9, 128), np.uint8)
    frames[6] = 0
    stages = {"type": "veto", "threshold": 0}, pfb(16, 3)
    result = lab.replay(*capture_of(frames, lose=[(2, 0)]), stages=stages, compute=compute)[2]
    parts = [spectra_of(frames[first:end], 16, 3) for first, end in ((0, 2), (3, 6), (7, 9))]
    assert_close(result, np.concatenate(parts))


PAIRS = {"frame": {"shape": [4, 2], "dtype": "uint8"}, "layout": LAYOUT}


def test_no_spectrum_spans_a_restart(lab, compute):
    capture = pcap_of(numbered([*range(600), *range(500)]))
    result = lab.replay(capture, PAIRS, stages=[pfb(4, 3)], compute=compute)[2]
    assert list(np.flatnonzero(np.isnan(result[:, 0, 0]))) == [0, 1, 600, 601]


def test_no_spectrum_spans_two_acquisitions(lab, compute):
    source = {"type": "udp", "listen": "127.0.0.1:0"}
    relay = lab.relay(PAIRS, source=source, compute=compute, stages=[pfb(4, 3)], control=CONTROL)
    control = Control(relay)
    for first in (0, 5):
        number = control.arm(frames=5, file=f"{first}.npy")
        send_to(relay.ports[0], numbered(range(first, first + 5)))
        control.wait(number)
        spectra = np.load(lab.folder / f"data/{first}.npy")
        assert list(np.isnan(spectra[:, 0, 0])) == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("stage", "layout", "words"),
    [
        (pfb(48, 4), {}, "a spectrum takes 96 real samples, which does not divide the 256"),
        (pfb(4099, 4), {}, "no prime factor above 4096"),
        (pfb(16, 257), {}, "256"),
        (pfb(16, 2, weights="short.npy"), {}, "need [64] or [2, 32]"),
        (pfb(16, 2, weights="broken.npy"), {}, "weight 0 of"),
        (pfb(16, 2), {"frame_step": "any"}, "no fixed step"),
    ],
)
def test_a_filter_that_cannot_work_is_refused(lab, stage, layout, words):
    save(lab, short=np.ones(32), broken=np.full(64, np.inf))
    capture = capture_of(np.zeros((1, 256), np.int8))
    assert words in lab.replay(*capture, stages=[stage], layout=LAYOUT | layout, status=2)[0].err


COMPLEX = {"type": "convert", "dtype": "complex64"}


@pytest.mark.parametrize(("shape", "joined"), [((50, 2), (50,)), ((3, 70), (3, 35)), ((2,), (1,))])
def test_convert_makes_complex_numbers_of_pairs(lab, compute, shape, joined):
    frames = np.random.default_rng(4).integers(-9999, 9999, (3, *shape), np.int16)
    expected = (2 * frames).astype(np.float32).view(np.complex64).reshape(3, *joined)
    scale = {"type": "scale_offset", "scale": 2}
    assert_same(through(lab, compute, frames, scale, COMPLEX), expected)


def test_a_complex_sample_is_lost_if_either_part_is(lab, compute):
    samples = np.random.default_rng(4).integers(-512, 512, (2, 1000))
    stage = COMPLEX | {"from": "int10", "packing": "big"}
    result, metadata, _ = delivered(lab, compute, pack(samples, 10, "big"), stage, lose=[(1, 1)])
    expected = samples.astype(np.float32).view(np.complex64)
    expected[1, PAYLOAD * 8 // 20 : 2 * PAYLOAD * 8 // 20 + 1] = np.nan
    assert_same(result, expected)
    assert_same(marked_in(metadata, result.shape, 8), np.isnan(expected))


def test_an_odd_last_axis_makes_no_complex_numbers(lab):
    relay = lab.replay(*capture_of(np.zeros((1, 2, 3), np.int8)), stages=[COMPLEX], status=2)[0]
    assert "I and Q in turn" in relay.err

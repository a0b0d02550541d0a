"""The beamformer and the correlator of examples/python survive a dead antenna."""

import struct

import numpy as np
import pytest
from harness import ROOT, pcap_of
from numpy.testing import assert_allclose, assert_array_equal
from staged import Read

EXAMPLES = ROOT / "examples/python"
IDS = range(1003, 1038)
SAMPLES = np.random.default_rng(1).integers(-128, 128, (len(IDS), 8, 1024, 2), np.int8)
VOLTAGES = SAMPLES[..., 0] + 1j * SAMPLES[..., 1]


@pytest.fixture(params=["cpu", "cuda:0"])
def device(request):
    if request.param != "cpu":
        request.getfixturevalue("gpu")
        pytest.importorskip("cupy")
    return request.param


def replay(folder, name, device, alive, changes):
    """Sends the packets of `alive`, which is `[frames, antennas]`, through an example."""
    packets = [
        struct.pack(">IH2x", IDS[frame], antenna) + SAMPLES[frame, antenna].tobytes()
        for frame, antenna in np.argwhere(alive)
    ]
    (folder / "in.pcap").write_bytes(pcap_of(packets))
    changes = {"compute": {"device": device, "batch": 4}, **changes}
    return Read(EXAMPLES / f"{name}.yaml", capture=folder / "in.pcap", changes=changes)


@pytest.mark.parametrize("dies_at", [0, 12])
def test_the_beam_is_formed_from_the_remaining_antennas(tmp_path, device, dies_at):
    alive = np.ones((len(IDS), 8), bool)
    alive[dies_at:, 5] = alive[20, 0] = False
    got = replay(tmp_path, "beamformer", device, alive, {"stages.0.options.angle": 30})
    steered = VOLTAGES * np.exp(-0.5j * np.pi * np.arange(8))[:, None]
    expected = [
        frame[antennas].mean(axis=0) for frame, antennas in zip(steered, alive, strict=True)
    ]
    assert got.ids == list(IDS) and got.data.dtype == np.complex64
    assert_allclose(got.data, expected, atol=1e-3)
    assert got.fields["antennas"] == alive.sum(axis=1).tolist()
    assert got.complete == alive.all(axis=1).tolist()
    assert not any(size for ranges in got.missing for _, size in ranges)


@pytest.mark.parametrize("dies_at", [0, 19])
def test_the_correlator_loses_only_the_dead_antennas_baselines(tmp_path, device, dies_at):
    alive = np.ones((len(IDS), 8), bool)
    alive[dies_at:, 5] = alive[26] = False  # The last frame of an integration is lost as well.
    got = replay(tmp_path, "correlator", device, alive, {})
    assert got.ids == [1000, 1010, 1020, 1030] and got.fields["count"] == [7, 10, 9, 8]
    assert got.complete == [False, dies_at > 0, False, False]
    spectra = np.fft.fft(VOLTAGES.reshape(len(IDS), 8, 16, 64))
    for first, result, ranges in zip(got.ids, got.data, got.missing, strict=True):
        used = (np.array(IDS) // 10 == first // 10) & alive.any(axis=1)
        expected = (spectra[used, :, None] * spectra[used, None].conj()).mean(axis=(0, 3))
        dead = ~alive[used].all(axis=0)
        lost = np.broadcast_to((dead[:, None] | dead)[..., None], expected.shape)
        marked = np.zeros(result.size, bool)
        for offset, size in ranges:
            marked[offset // 8 : (offset + size) // 8] = True
        assert_array_equal(marked.reshape(lost.shape), lost)
        assert_array_equal(np.isnan(result), lost)
        assert_allclose(result[~lost], expected[~lost], rtol=1e-4, atol=1)
    assert got.ledger["merged"] == 30


def run_example(lab, name, device):
    options = f"--set=compute.device={device}", "--save=out.npy"
    lab.python("-m", "headrace", "run", EXAMPLES / f"{name}.yaml", *options).finish()
    return np.load(lab.folder / "out.npy")


def test_the_beamformer_gives_what_its_comment_promises(lab, device):
    beam = run_example(lab, "beamformer", device)
    assert beam.shape == (100, 1024)
    assert_allclose(abs(beam), 100, atol=8)


def test_the_correlator_gives_what_its_comment_promises(lab, device):
    visibilities = run_example(lab, "correlator", device)
    assert visibilities.shape == (10, 8, 8, 64)
    assert set(abs(visibilities).argmax(axis=3).flat) == {8}

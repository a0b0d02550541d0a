"""The simulated examples give the answers that their comments promise."""

import json

import numpy as np
import pytest
from harness import BIN, CAPTURES, ROOT, public
from reference import assert_same


def run_example(lab, compute, name):
    device = f"--set=compute.device={compute['device']}"
    report = lab.start("run", ROOT / "examples" / name, device, "--save=out.npy").finish()
    return report, np.load(lab.folder / "out.npy")


def test_the_detector_keeps_its_rare_hits(lab, compute):
    report, hits = run_example(lab, compute, "jungfrau.yaml")
    assert (report["frames"]["vetoed"], report["bytes"]["published"]) == (180, 20 * 50 * 8)
    assert list(np.count_nonzero(hits, axis=(1, 2))) == [50] * 20
    np.testing.assert_allclose(hits[hits != 0], 12.4, atol=1)


def test_the_radio_finds_its_tone(lab, compute):
    _, spectra = run_example(lab, compute, "radio.yaml")
    assert spectra.shape == (100, 1024)
    assert set(spectra.argmax(axis=1)) == {640}
    np.testing.assert_allclose(spectra[:, 640], (1000 * 1024 / 2) ** 2, rtol=0.01)


def test_the_camera_is_ready_for_a_network(lab, compute):
    _, images = run_example(lab, compute, "vision.yaml")
    assert images.shape == (50, 3, 224, 224)
    bars = (96 + 2 * np.arange(224)) // 80
    colours = bars >> np.arange(3)[:, None] & 1
    expected = (colours - np.array([[0.485], [0.456], [0.406]])) / [[0.229], [0.224], [0.225]]
    np.testing.assert_allclose(images, np.broadcast_to(expected[:, None], images.shape), atol=1e-5)


@public
def test_a_real_radios_packed_samples_unpack(lab, compute):
    pipeline = CAPTURES / "difi-12bit/pipeline.yaml"
    device = f"--set=compute.device={compute['device']}"
    lab.start("run", pipeline, device, "--save=raw.npy").finish()
    stage = "--set=stages=[{type: convert, from: int12, packing: big, dtype: int16}]"
    lab.start("run", pipeline, device, stage, "--save=out.npy").finish()
    raw = np.load(lab.folder / "raw.npy")
    bits = np.unpackbits(raw, axis=1).reshape(len(raw), -1, 12)
    expected = bits @ np.array([-2048, *2 ** np.arange(10, -1, -1)])
    assert_same(np.load(lab.folder / "out.npy"), expected.astype(np.int16))


def test_the_benchmark_checks_its_rows_and_gives_each_a_baseline(lab, compute):
    if BIN.parent.name in ("asan", "tsan"):
        pytest.skip("it takes minutes under a sanitizer")
    cpu = ["--cpu"] if compute["device"] == "cpu" else []
    bench = lab.start("bench", "stages", "--quick", "--json", *cpu, report=False)
    bench.finish()
    results = json.loads(bench.out)["results"]
    assert {"stage, jungfrau keV", "stage, flat_field, convert"} <= {
        result["name"] for result in results
    }
    assert {result["baseline"]["name"] for result in results} == {"copy", "unfused"}

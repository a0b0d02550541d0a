"""`nexus: NXmx`, read by the package that DIALS reads it with."""

import hashlib

import numpy as np
import nxmx
import pytest
from control_client import CONTROL, Control
from harness import SMALL, UDP, send_to, small_packets
from recordings import h5py, record, replay
from stream2_peers import SHAPE, Detector, end, image, start
from test_data_files import COMPRESS, record_with_events, start_saving

GEOMETRY = {
    "sample": "lysozyme",
    "instrument": "MX2",
    "source": "A synchrotron",
    "distance": "150 mm",
    "beam_center": [20, 10.5],
    "sensor_material": "Si",
    "sensor_thickness": "320um",
    "frame_time": "0.5ms",
}


def in_unit(quantity, unit):
    return quantity.to(unit).magnitude


@pytest.mark.parametrize("more", [{}, {"frames_per_file": 2}])
def test_a_calibrated_detector_is_described(lab, more):
    raw = np.random.default_rng(1).integers(1000, 5000, (5, 32, 48), dtype="uint16")
    mask = np.zeros((32, 48), "uint8")
    mask[3, 4] = mask[20:22, 7:30] = 1
    np.save(lab.folder / "mask.npy", mask)
    np.save(lab.folder / "pedestal.npy", np.full((3, 32, 48), 1000.0))
    calibrate = {"pedestal": "pedestal.npy", "gain": [40, -1.5, -0.1], "mask": "mask.npy"}
    stages = [
        {"type": "jungfrau", **calibrate, "energy": "12.4keV"},
        {"type": "crop", "start": [2, 1], "shape": [28, 40]},
        *COMPRESS,
    ]
    options = {"nexus": "NXmx", "metadata": GEOMETRY, **more}
    relay = start_saving(lab, raw, "out.nxs", stages=stages, record=options)
    relay.finish()
    assert "DIALS" not in relay.err
    mask = mask[2:30, 1:41]
    with h5py.File(lab.folder / "out.nxs", swmr=True) as file:
        (entry,) = nxmx.NXmx(file).entries
        (instrument,) = entry.instruments
        (detector,) = instrument.detectors
        (module,) = detector.modules
        assert (entry.samples[0].name, entry.samples[0].depends_on) == ("lysozyme", None)
        assert (instrument.name, entry.source.name) == ("MX2", "A synchrotron")
        assert entry.start_time <= entry.end_time == entry.end_time_estimated
        wavelength = instrument.beams[0].incident_wavelength
        assert in_unit(wavelength, "angstrom") == pytest.approx(0.99987, abs=1e-5)
        assert detector.sensor_material == "Si"
        assert in_unit(detector.sensor_thickness, "mm") == pytest.approx(0.32)
        assert in_unit(detector.frame_time, "s") == pytest.approx(5e-4)
        assert detector.beam_center_y.magnitude == 10.5
        assert module.data_size.tolist() == [28, 40]

        # The beam, which runs along z, must meet the pixel that was named.
        chain = nxmx.get_dependency_chain(module.fast_pixel_direction.depends_on)
        spot = nxmx.get_cumulative_transformation(chain)[0, :3, 3]
        for axis, pixels in (module.fast_pixel_direction, 20), (module.slow_pixel_direction, 10.5):
            assert in_unit(axis[()], "mm") == pytest.approx([0.075])
            spot += 0.075 * pixels * axis.vector
        assert spot == pytest.approx([0, 0, 150])

        data = entry.data[0][entry.data[0].signal]
        assert nxmx.units(data) == nxmx.ureg.counts
        assert np.array_equal(detector.pixel_mask, mask) and detector.pixel_mask_applied
        assert np.array_equal(data[4] == data.attrs["invalid_value"], mask)
        assert np.array_equal(data[4] < detector.underload_value, mask)
        frames = data[:]
        digest = hashlib.sha256((lab.folder / "pedestal.npy").read_bytes()).hexdigest()
        assert detector["calibration/stage0_pedestal_sha256"].asstr()[()] == digest
    assert np.array_equal(replay(lab, "out.nxs")[1]["data/data"], frames)


def test_nothing_is_invented(lab):
    options = {"frames_per_file": 1000, "nexus": "NXmx", "metadata": {"sample": "lysozyme"}}
    relay = lab.relay(SMALL, source=UDP, record=options, options=["--save=out.h5"])
    relay.line("ready")
    relay.stop()
    assert "DIALS will need wavelength, distance, beam_center" in relay.err
    with h5py.File(lab.folder / "out.h5") as file:
        (instrument,) = nxmx.NXmx(file).entries[0].instruments
        (detector,) = instrument.detectors
        assert not list(instrument.beams[0]) and detector.distance is None
        assert not detector.pixel_mask[:].any() and not detector.pixel_mask_applied


def test_lost_frames_keep_their_angles_and_a_given_mask_its_bits(lab):
    mask = np.random.default_rng(2).integers(0, 2**32, (4, 256), dtype="uint32")
    np.save(lab.folder / "mask.npy", mask)
    rotation = {"omega_start": 10, "omega_increment": 0.5, "rotation_axis": [-2, 0, 0]}
    record(lab, "out.h5", record={"nexus": "NXmx", "mask": "mask.npy", "metadata": rotation})
    with h5py.File(lab.folder / "out.h5") as file:
        (entry,) = nxmx.NXmx(file).entries
        omega = entry.samples[0].depends_on
        assert in_unit(omega[()], "deg").tolist() == [10, 10.5, 11, 12, 13.5]
        assert in_unit(omega.end[()] - omega[()], "deg").tolist() == [0.5] * 5
        assert omega.vector.tolist() == [-1, 0, 0]
        detector = entry.instruments[0].detectors[0]
        assert np.array_equal(detector.pixel_mask, mask) and not detector.pixel_mask_applied


def test_a_start_before_the_first_frame_gives_its_metadata(lab):
    record_with_events(lab, "first.h5")
    source = {"type": "recording", "path": "first.h5"}
    options = {"nexus": "NXmx", "metadata": {"wavelength": 1, "sample": "insulin"}}
    lab.relay(source=source, record=options, options=["--save=out.h5"]).finish()
    with h5py.File(lab.folder / "out.h5") as file:
        (entry,) = nxmx.NXmx(file).entries
        assert in_unit(entry.instruments[0].beams[0].incident_wavelength, "angstrom") == 1.5
        assert entry.samples[0].name == "insulin"


def test_each_file_has_the_mask_and_hash_of_its_first_frame(lab):
    masks = np.random.default_rng(3).integers(0, 2, (3, 4, 256), dtype="uint8")
    (lab.folder / "data").mkdir(exist_ok=True)
    for index, mask in enumerate(masks):
        np.save(lab.folder / f"data/{index}.npy", mask)
    stages = [{"type": "flat_field", "mask": "data/0.npy"}, *COMPRESS]
    options = {"nexus": "NXmx", "frames_per_file": 10}
    relay = lab.relay(SMALL, source=UDP, control=CONTROL, stages=stages, record=options)
    control = Control(relay)
    for index, mask in enumerate(masks):
        # The second mask comes before its file is begun, and the third only after.
        if index == 1:
            control.change(0, mask="1.npy")
        number = control.arm(file=f"{index}.h5", frames=1)
        if index == 2:
            control.change(0, mask="2.npy")
        send_to(relay.ports[0], small_packets([0]))
        assert control.wait(number)["state"] == "done"
        digest = hashlib.sha256((lab.folder / f"data/{index}.npy").read_bytes()).hexdigest()
        with h5py.File(lab.folder / f"data/{index}.h5") as file:
            detector = nxmx.NXmx(file).entries[0].instruments[0].detectors[0]
            assert np.array_equal(detector.pixel_mask, mask)
            assert np.array_equal(np.isnan(detector.data[0]), mask)
            assert detector["calibration/stage0_mask_sha256"].asstr()[()] == digest


def test_an_acquisition_replaces_a_value_under_any_of_its_names(lab):
    metadata = {"wavelength": 1, "beam_center_x": 5, "distance": 0.1, "sample": "a"}
    options = {"nexus": "NXmx", "metadata": metadata}
    relay = lab.relay(SMALL, source=UDP, control=CONTROL, record=options)
    control = Control(relay)
    own = {"incident_energy": "6.2keV", "beam_center": [1, 2], "distance": None, "sample_name": "b"}
    control.end(control.arm(file="scan.h5", metadata=own))
    with h5py.File(lab.folder / "data/scan.h5") as file:
        (entry,) = nxmx.NXmx(file).entries
        (instrument,) = entry.instruments
        wavelength = in_unit(instrument.beams[0].incident_wavelength, "angstrom")
        assert wavelength == pytest.approx(2, abs=1e-3) and entry.samples[0].name == "b"
        assert instrument.detectors[0].beam_center_x.magnitude == 1
        assert instrument.detectors[0].distance is None


SETTINGS = {
    "beam_center_x": 30.0,
    "beam_center_y": 40.0,
    "detector_translation": [0.00225, 0.003, -0.2],
    "frame_time": 0.0,
    "goniometer": {"omega": {"start": 5.0, "increment": 0.5}},
    "incident_wavelength": 0.9,
    "saturation_value": 21517,
}


@pytest.mark.parametrize(
    ("stages", "own", "centre", "saturation"),
    [
        ([], {}, 30, 21517),
        ([], {"beam_center": [1, 2]}, 1, 21517),
        ([{"type": "crop", "start": [5, 5], "shape": [9, 9]}], {}, None, 21517),
        ([{"type": "scale_offset", "scale": 2}], {}, 30, 65534),
    ],
)
def test_a_detectors_settings_count_where_they_still_hold(lab, stages, own, centre, saturation):
    options = {"nexus": "NXmx", "metadata": {"rotation_axis": [-1, 0, 0], "wavelength": 1.1}}
    with Detector() as sender:
        source = sender.source(dtype="uint16", shape=SHAPE)
        relay = lab.relay(source=source, control=CONTROL, stages=stages, record=options)
        control = Control(relay)
        number = control.arm(file="scan.h5", metadata=own)
        sender.send(start(1, 2, **SETTINGS), image(1, 0), image(1, 1), end(1))
        control.wait(number)
    with h5py.File(lab.folder / "data/scan.h5") as file:
        (entry,) = nxmx.NXmx(file).entries
        (instrument,) = entry.instruments
        (detector,) = instrument.detectors
        assert getattr(detector.beam_center_x, "magnitude", None) == centre
        assert (detector.saturation_value, detector.frame_time) == (saturation, None)
        assert in_unit(detector.distance, "m") == 0.2
        assert in_unit(instrument.beams[0].incident_wavelength, "angstrom") == 1.1
        assert in_unit(entry.samples[0].depends_on[()], "deg").tolist() == [5, 5.5]

"""What files and messages say of frames that stages have summed or rearranged."""

import json

import h5py
import numpy as np
import pytest
from control_client import CONTROL, Control
from harness import SMALL, UDP, generator, send_to, small_packets
from reference import assert_same, save
from stream2_peers import Viewer
from test_data_files import start_saving

EXPOSURE = {"count_time": 0.25, "frame_time": 0.5}


@pytest.mark.parametrize(("mean", "count_time"), [(False, 1), (True, 0.25)])
def test_nxmx_has_the_angles_and_times_of_the_sums(lab, mean, count_time):
    rotation = {"omega_start": 10, "omega_increment": 0.5, "rotation_axis": [1, 0, 0]}
    record = {"nexus": "NXmx", "metadata": EXPOSURE | rotation}
    stages = [{"type": "integrate", "frames": 4, "mean": mean}]
    start_saving(lab, np.ones((12, 4, 4), "u2"), "out.h5", stages=stages, record=record).finish()
    with h5py.File(lab.folder / "out.h5") as file:
        detector = file["entry/instrument/detector"]
        assert (detector["count_time"][()], detector["frame_time"][()]) == (count_time, 2)
        assert list(file["entry/sample/transformations/omega"]) == [10, 12, 14]
        assert list(file["entry/sample/transformations/omega_end"]) == [12, 14, 16]


def test_nxmx_masks_the_gaps_and_just_the_masked_pixels_after_a_rearrangement(lab):
    mask = np.zeros((1100, 2048), bool)
    mask[::2] = True
    sources = np.arange(mask.size).reshape(mask.shape).T.copy()
    sources[5:9] = -1
    stages = [
        {"type": "flat_field", **save(lab, mask=mask)},
        {"type": "remap", **save(lab, map=sources)},
    ]
    frames = np.ones((1, *mask.shape), "u1")
    start_saving(lab, frames, "out.h5", stages=stages, record={"nexus": "NXmx"}).finish()
    with h5py.File(lab.folder / "out.h5") as file:
        stored = file["entry/instrument/detector/pixel_mask"][:]
        assert_same(stored == 1, mask.T | (sources < 0))
        assert_same(stored == 1, np.isnan(file["entry/data/data"][0]))


def test_stream2_announces_the_number_and_the_times_of_the_sums(lab):
    output = {"stream2": "tcp://127.0.0.1:0", "when_full": "wait"}
    stages = [{"type": "integrate", "frames": 4}]
    relay = lab.relay(SMALL, source=UDP, stages=stages, control=CONTROL, output=output)
    with Viewer(relay) as viewer:
        Control(relay).arm(frames=12, metadata=EXPOSURE)
        send_to(relay.ports[0], small_packets(range(12)))
        first, images = viewer.series()
    assert first["number_of_images"] == len(images) == 3
    assert (first["count_time"], first["frame_time"]) == (1, 2)
    assert images[0]["real_time"][0] == images[0]["real_time"][1]


def test_sigmf_keeps_the_order_of_samples_whose_rows_were_transposed(lab):
    radio = {"frame": {"shape": [4096], "dtype": "int16"}, "layout": {"preset": "dqri"}}
    output = {"listen": "127.0.0.1:0", "wait_for": 1}
    stored = []
    for name, stages in (("rows", []), ("columns", [{"type": "transpose"}])):
        parts = [
            lab.relay(
                radio,
                source=generator(3),
                stages=[{"type": "scale_offset", "offset": n}],
                output=output,
            )
            for n in range(2)
        ]
        source = {"type": "relay", "connect": [part.address for part in parts]}
        lab.relay(source=source, stages=stages, options=[f"--save={name}.sigmf-meta"]).finish()
        meta = json.loads((lab.folder / f"{name}.sigmf-meta").read_text())["global"]
        assert (meta["core:datatype"], meta["core:num_channels"]) == ("ri16_le", 2)
        stored.append((lab.folder / f"{name}.sigmf-data").read_bytes())
    assert stored[0] == stored[1]

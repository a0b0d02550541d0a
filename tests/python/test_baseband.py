"""The vdif preset against baseband's writer and reader. `./dev test --all` installs baseband."""

import io
import socket
from pathlib import Path

import numpy as np
import pytest
from harness import DEADLINE, UDP, pcap_of
from test_inspect import inspect, run_suggestion
from test_vdif import recorded, times_in

vdif = pytest.importorskip("baseband.vdif")
data = pytest.importorskip("baseband.data")
units = pytest.importorskip("astropy.units")
Time = pytest.importorskip("astropy.time").Time
# Otherwise astropy asks the internet for news of leap seconds.
pytest.importorskip("astropy.utils.iers").conf.auto_download = False
pytestmark = pytest.mark.filterwarnings("ignore:leap-second", "ignore:::baseband")

LEVELS = {
    1: [-1, 1],
    2: [-3.316505, -1, 1, 3.316505],
    4: ((np.arange(16) - 8) / 2.95).tolist(),
    8: ((np.arange(256) - 127.5) / 35.5).tolist(),
}


def packets_in(content):
    size = vdif.VDIFHeader.fromfile(io.BytesIO(content)).frame_nbytes
    return [content[at : at + size] for at in range(0, len(content), size)]


def decoding(bits):
    packing = {"from": f"uint{bits}", "packing": "little", "levels": LEVELS[bits]}
    return [{"type": "convert", "dtype": "float32", **packing}]


def by_thread(frames):
    return frames.transpose(1, 0, 2).reshape(frames.shape[1], -1)


def read_by_thread(reader):
    values = np.ascontiguousarray(reader.read().transpose(1, 0, 2))
    return values.view(np.float32).reshape(len(values), -1)


def picoseconds_of(time):
    whole, nanoseconds = Time(time, precision=9).utc.isot.split(".")
    return int(np.datetime64(whole, "s").astype(np.int64)) * 10**12 + int(nanoseconds) * 1000


@pytest.mark.parametrize(
    ("bits", "channels", "is_complex", "edv", "epoch"),
    [(1, 8, False, 0, 0), (2, 1, False, False, 29), (4, 2, True, 1, 38), (8, 1, True, 0, 38)],
)
def test_what_baseband_writes_has_its_values_and_times(lab, bits, channels, is_complex, edv, epoch):
    length, rate, span = 640, 25, 3
    start = Time("2019-06-30T23:59:59", scale="utc")
    shape = {"nchan": channels, "bps": bits, "complex_data": is_complex}
    options = {"sample_rate": length * rate * units.Hz, "squeeze": False}
    header = vdif.VDIFHeader.fromvalues(
        edv=edv, samples_per_frame=length, sample_rate=options["sample_rate"], time=start, **shape
    )
    header["ref_epoch"] = epoch
    header["seconds"] = round((start - header.ref_time).sec) // span * span
    values = np.random.default_rng(bits).normal(0, 2, (60 * length, 2, channels, 2))
    path = lab.folder / "written.vdif"
    with vdif.open(path, "ws", header0=header, nthread=2, **options) as writer:
        writer.write(values[..., 0] + 1j * values[..., 1] if is_complex else values[..., 0])

    _, frames, _, fields = recorded(
        lab,
        packets_in(path.read_bytes()),
        frame={"shape": [2, span * header.payload_nbytes], "dtype": "uint8"},
        layout={"preset": "vdif", "threads": [0, 1], "frames_per_second": rate},
        stages=decoding(bits),
    )
    with vdif.open(path, "rs", **options) as reader:
        np.testing.assert_allclose(by_thread(frames), read_by_thread(reader), 1e-6)
        for number, time in enumerate(times_in(fields)):
            reader.seek(number * span * length)
            assert time == picoseconds_of(reader.tell("time"))


def test_inspect_suggests_what_decodes_a_real_recording(lab):
    capture = pcap_of(packets_in(Path(data.SAMPLE_VDIF).read_bytes()))
    assert "frames_per_second: 1600 " in inspect(lab, capture, "--suggest")
    with vdif.open(data.SAMPLE_VDIF, "rs", squeeze=False) as reader:
        assert np.array_equal(by_thread(run_suggestion(lab, capture)[1]), read_by_thread(reader))


@pytest.mark.parametrize("setup", [{}, {"bits": 4, "channels": 2, "complex": 1, "station": 513}])
def test_baseband_reads_what_send_writes(lab, setup):
    sections = {
        "frame": {"shape": [2, 256], "dtype": "uint8"},
        "layout": {"preset": "vdif", "threads": [3, 4], "frames_per_second": 8},
    }
    if setup:
        sections["layout"]["accept"] = setup
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(DEADLINE)
        source = UDP | {"listen": f"127.0.0.1:{receiver.getsockname()[1]}"}
        lab.start("send", lab.pipeline(sections, source=source), "--frames=20").finish()
        packets = [receiver.recv(65536) for _ in range(40)]

    _, frames, _, fields = recorded(lab, packets, sections, stages=decoding(setup.get("bits", 2)))
    # baseband finds the rate itself, from the frame numbers.
    with vdif.open(io.BytesIO(b"".join(packets)), "rs", squeeze=False) as reader:
        assert reader.sample_shape == (2, setup.get("channels", 1))
        assert reader.header0["station_id"] == setup.get("station", 0)
        assert reader.sample_rate == 8 * reader.samples_per_frame * units.Hz
        assert picoseconds_of(reader.start_time) == times_in(fields)[0]
        np.testing.assert_allclose(by_thread(frames), read_by_thread(reader), 1e-6)

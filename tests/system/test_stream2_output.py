"""`output.stream2`, read by pyzmq and cbor2."""

import time
import urllib.request

import numpy as np
import pytest
from control_client import CONTROL, Control
from harness import (
    DEADLINE,
    DQRI,
    SERVED,
    SMALL,
    UDP,
    frames_in,
    free_address,
    generator,
    pcap_of,
    send_to,
    small_frame,
    small_packet,
    small_packets,
    until,
)
from stream2_peers import SHAPE, Detector, Viewer, array_of, channel, end, image, pixels, start

ANY_PORT = "tcp://127.0.0.1:0"


@pytest.mark.parametrize("stages", [[], [{"type": "compress", "codec": "bslz4"}]])
def test_frames_outside_an_acquisition_form_a_series(lab, compute, stages):
    ids = [40, 41, 43, 44]
    packets = [packet for packet in small_packets(ids) if packet != small_packet(43, 2)]
    (lab.folder / "in.pcap").write_bytes(pcap_of(packets))
    described = {"pixel_size_x": 1, "count_time": 0.002, "detector_serial_number": "17"}
    relay = lab.relay(
        SMALL,
        source={"type": "capture", "path": "in.pcap"},
        assemble={"incomplete": "deliver"},
        stages=stages,
        compute=compute,
        output={"stream2": {"bind": ANY_PORT, "start": described}},
    )
    with Viewer(relay) as viewer:
        first, images = viewer.series()
    assert first.items() >= described.items() and isinstance(first["pixel_size_x"], float)
    assert (first["image_size_y"], first["image_size_x"], first["image_dtype"]) == (4, 256, "uint8")
    assert first["channels"] == ["threshold_1"] and first["number_of_images"] == 0
    expected = np.array([small_frame(frame) for frame in ids])
    expected[2, 2] = 0
    assert np.array_equal([array_of(one) for one in images], expected)
    assert [one["image_id"] for one in images] == [0, 1, 3, 4]
    assert [one["user_data"]["id"] for one in images] == ids
    assert [one["user_data"]["missing"] for one in images] == [[], [], [[512, 256]], []]
    assert images[1]["series_date"].timestamp() == 1000
    assert [images[1][key][0] for key in ("start_time", "real_time")] == [4000, 2_000_000]
    assert relay.finish()["groups"]["output:stream2"]["delivered"] == 4


def test_each_acquisition_is_a_series_with_its_metadata(lab):
    output = {"stream2": ANY_PORT, "when_full": "wait"}
    relay = lab.relay(SMALL, source=UDP, control=CONTROL, output=output)
    control, port = Control(relay), relay.ports[0]
    with Viewer(relay) as viewer:
        for point in 1, 2:
            metadata = {"point": point, "incident_energy": 12400, "count_time": "long"}
            number = control.arm(frames=2, metadata=metadata)
            send_to(port, small_packets([7, 8]))
            first, images = viewer.series()
            control.wait(number)
            assert (first["series_id"], first["number_of_images"]) == (point, 2)
            assert first["user_data"] == metadata and "count_time" not in first
            assert repr(first["incident_energy"]) == "12400.0"
            assert [one["image_id"] for one in images] == [0, 1]
    relay.stop()


def test_thresholds_are_divided_again_and_stale_geometry_is_left_out(lab):
    data = {"low": channel(pixels(1), "bslz4"), "high": channel(pixels(2), "bslz4")}
    with Detector() as detector:
        relay = lab.relay(
            source=detector.source(),
            stages=[{"type": "crop", "start": [0, 0, 0], "shape": [2, 10, SHAPE[1]]}],
            output={"stream2": ANY_PORT, "when_full": "wait"},
        )
        detector.send(start(1, 1, channels=list(data), beam_center_y=30.0, count_time=0.5))
        detector.send(image(1, 0, data=data), end(1))
        with Viewer(relay) as viewer:
            first, (only,) = viewer.series()
    assert first["channels"] == ["low", "high"] and first["image_size_y"] == 10
    assert "beam_center_y" not in first and first["count_time"] == 0.5
    assert np.array_equal(array_of(only, "high"), pixels(2)[:10])


def test_with_wait_a_slow_peer_gets_every_frame(lab):
    output = {"stream2": ANY_PORT, "pool": "16MiB"}
    relay = lab.relay(DQRI, source=generator(600), output=output)
    with Viewer(relay, small_buffers=True) as viewer:
        time.sleep(0.3)
        assert [one["image_id"] for one in viewer.series()[1]] == list(range(600))
    assert relay.finish()["groups"]["output:stream2"]["delivered"] == 600


def test_with_drop_a_stuck_peer_loses_frames_alone_and_cannot_hold_the_end_up(lab):
    output = {**SERVED, "stream2": ANY_PORT, "when_full": "drop", "close_timeout": "1s"}
    relay = lab.relay(DQRI, source=generator(1200, rate="1Gbit"), output=output)
    with Viewer(relay, small_buffers=True):
        consumer = lab.recv(relay.address, "--verify")
        counts = relay.finish()["groups"]["output:stream2"]
    frames = consumer.finish()["frames"]
    assert frames["received"] > counts["delivered"] and frames["invalid"] == 0
    assert counts["no_credit"] > 600 and counts["unconfirmed"] > 0


def test_a_viewer_may_come_late_and_frames_before_it_are_counted(lab):
    output = {"stream2": ANY_PORT, "metrics": free_address()}
    relay = lab.relay(SMALL, source=UDP, output=output, options=["--save=out.npy"])
    send_to(relay.ports[0], small_packets(range(3)))

    def dropped():
        with urllib.request.urlopen(f"http://{output['metrics']}/metrics", None, DEADLINE) as page:
            return 'no_consumer_total{group="output:stream2"} 3\n' in page.read().decode()

    until(dropped, "the loss")
    for frame in 3, 4:
        with Viewer(relay) as viewer:
            assert viewer.next()["type"] == "start"
            send_to(relay.ports[0], small_packets([frame]))
            assert np.array_equal(array_of(viewer.next()), small_frame(frame))
        until(lambda left=frame - 2: relay.err.count("has left") == left, "the viewer to leave")
    until(lambda: frames_in(lab.folder / "out.npy") == 5, "the file")
    counts = relay.stop()["groups"]["output:stream2"]
    assert (counts["no_consumer"], counts["delivered"]) == (3, 2)


def test_a_signal_ends_the_wait_for_a_peer(lab):
    relay = lab.relay(DQRI, source=generator(10**6), output={"stream2": ANY_PORT, "pool": "16MiB"})
    relay.line("waiting for a ZeroMQ peer")
    report = relay.stop()
    assert report["groups"]["output:stream2"]["no_consumer"] == report["frames"]["published"] > 0


@pytest.mark.parametrize(
    ("sections", "why"),
    [
        ({"output": {"stream2": "ipc://x"}}, "tcp://HOST:PORT"),
        ({"output": {"stream2": {"bind": ANY_PORT, "start": {"count_time": "x"}}}}, "another type"),
        ({"stages": [{"type": "sparsify", "threshold": 1}]}, "no sparse images"),
    ],
)
def test_what_stream2_cannot_carry_is_refused(lab, sections, why):
    relay = lab.relay(DQRI, {"output": {"stream2": ANY_PORT}}, sections, source=UDP)
    relay.finish(2)
    assert why in relay.err


def test_a_port_that_is_taken_is_refused(lab):
    with Detector() as other:
        relay = lab.relay(DQRI, source=UDP, output={"stream2": other.endpoint})
        relay.finish(2)
    assert f"cannot listen on {other.endpoint}" in relay.err


@pytest.mark.parametrize("names", [None, ["high"], ["high", "low"]])
def test_a_channel_keeps_its_name_in_any_order(lab, names):
    seeds = {"low": 1, "high": 2}
    data = {name: channel(pixels(seed)) for name, seed in seeds.items()}
    with Detector() as detector:
        source = detector.source(compression="none", **({"channel": names} if names else {}))
        relay = lab.relay(source=source, output={"stream2": ANY_PORT, "when_full": "wait"})
        detector.send(start(1, 2, channels=list(data)), image(1, 0, data=data))
        detector.send(image(1, 1, data=dict(reversed(data.items()))), end(1))
        with Viewer(relay) as viewer:
            first, images = viewer.series()
    assert first["channels"] == (names or list(data)) and len(images) == 2
    for one in images:
        for name in first["channels"]:
            assert np.array_equal(array_of(one, name), pixels(seeds[name]))


def test_the_rest_of_a_series_keeps_its_number(lab):
    with Detector() as detector:
        source = detector.source(dtype="uint16", shape=SHAPE)
        output = {"stream2": ANY_PORT, "when_full": "wait"}
        relay = lab.relay(source=source, control=CONTROL, output=output)
        Control(relay).arm(frames=1)
        detector.send(start(7, 2), image(7, 0), image(7, 1), end(7), start(8, 0), end(8))
        with Viewer(relay) as viewer:
            assert [viewer.series()[0]["series_id"] for _ in range(3)] == [7, 7, 8]


def test_no_consumers_group_shares_its_counts_with_the_relays_own_outputs(lab):
    output = {**SERVED, "wait_for": 2, "stream2": ANY_PORT, "when_full": "drop"}
    relay = lab.relay(SMALL, source=UDP, control=CONTROL, record={"history": "1s"}, output=output)
    names = "stream2", "history"
    consumers = [lab.recv(relay.address, f"--group={name}", "--frames=3") for name in names]
    send_to(relay.ports[0], small_packets(range(3)))
    for consumer in consumers:
        consumer.finish()
    groups = relay.stop()["groups"]
    assert [groups[name]["delivered"] for name in names] == [3, 3]
    assert groups["output:stream2"]["no_consumer"] == 3

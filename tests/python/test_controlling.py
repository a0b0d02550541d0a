"""`headrace.control`, with a relay in the same process."""

import socket
from pathlib import Path

import h5py
import headrace
import numpy as np
import pytest
from harness import DEADLINE, SCALE, SMALL, UDP, free_address, send_to, small_frame, small_packets


def pipeline(folder, **sections):
    control = {"listen": "127.0.0.1:0", "folder": folder, **sections.pop("control", {})}
    return {**SMALL, "source": UDP, "compute": {"device": "cpu"}, "control": control, **sections}


def test_a_shift_from_python(tmp_path):
    port = free_address(socket.SOCK_DGRAM)
    keys = {"source": {"type": "udp", "listen": port}, "record": {"history": "60s"}}
    with headrace.start(pipeline(tmp_path, stages=SCALE, **keys)) as relay:
        control = headrace.control(relay.control_address)
        number = control.arm(Path("one.h5"), np.int64(2), {"angles": np.arange(2), "é": None})
        assert control.set(0, scale=np.float32(2), offset=0) == control.stages()[0]
        with pytest.raises(TimeoutError, match="still armed"):
            control.wait(number, 0.01)
        send_to(port, small_packets([0, 1]))
        status = control.wait(number, DEADLINE)
        assert status["frames"]["written"] == 2
        assert status["metadata"] == {"angles": [0, 1], "é": None}
        assert control.status() == status
        with h5py.File(tmp_path / "one.h5") as file:
            assert np.array_equal(file["entry/data/data"][0], (small_frame(0) * 2.0).clip(0, 255))
        with pytest.raises(headrace.InputError, match="never overwritten"):
            control.arm("one.h5")
        assert control.end(control.arm())["file"] is None
        assert [one["id"] for one in control.latest()] == [1, 2]
        dumped = control.wait(control.dump("event.h5", before=60), DEADLINE, dump=True)
        assert dumped["frames"]["written"] == 2
    with pytest.raises(headrace.Error, match="cannot reach"):
        control.stages()


def test_a_python_stage_cannot_be_changed_even_with_the_token(tmp_path):
    (token := tmp_path / "token").write_text("sesame\n")
    stages = [{"type": "python", "call": lambda frames, info: frames}]
    with headrace.start(pipeline(tmp_path, stages=stages, control={"token_file": token})) as relay:
        with pytest.raises(headrace.InputError, match="token"):
            headrace.control(relay.control_address).stages()
        control = headrace.control(f"http://{relay.control_address}", token_file=token)
        before = control.stages()
        with pytest.raises(headrace.InputError, match=r"(?i)python"):
            control.set(0, call="json:dumps")
        assert control.stages() == before
        assert "sesame" not in repr(control)


def test_wrong_arguments_are_refused_before_anything_is_sent():
    control = headrace.control(address := free_address())
    for call, cause in (
        (lambda: headrace.control("9465"), "HOST:PORT"),
        (lambda: headrace.control(address, token="a\r\nb"), "one word"),
        (lambda: control.arm(metadata={"a": float("nan")}), "JSON"),
        (lambda: control.arm(metadata={"a": object()}), "JSON"),
        (lambda: control.wait("1/../2"), "whole number"),
        (lambda: control.dump("a.h5", before=-1), "before"),
    ):
        with pytest.raises(headrace.InputError, match=cause):
            call()


def test_a_relay_without_the_section_has_no_control_address(tmp_path):
    relay = headrace.start(pipeline(tmp_path), changes={"control": None})
    with relay, pytest.raises(headrace.Error, match="`control` section"):
        headrace.control(relay.control_address)

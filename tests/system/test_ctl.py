"""`headrace ctl` against a real relay."""

import json
import resource

import h5py
import numpy as np
from control_client import CONTROL, Control
from harness import SCALE, SMALL, UDP, free_address, send_to, small_frame, small_packets


def command(lab, address):
    def ctl(*words, status=0):
        """Returns the JSON that it printed, or else its message."""
        process = lab.start("ctl", address, *words, report=False)
        process.finish(status)
        return json.loads(process.out) if process.out else process.err

    return ctl


def test_a_shift_from_the_shell(lab):
    relay = lab.relay(SMALL, source=UDP, stages=SCALE, control=CONTROL, record={"history": "60s"})
    (port,) = relay.ports
    address = Control(relay).address
    ctl = command(lab, address)
    assert "no acquisitions yet" in ctl("status", status=2)
    assert ctl("set", "0", "scale=2", '{"offset": 1}')["type"] == "scale_offset"
    assert ctl("stages")["stages"][0]["parameters"]["scale"] == 2

    notes = "--metadata", 'sample=a "b"', "--metadata", "angles=[1, 2]", "--metadata", "tray=007"
    assert ctl("arm", "one.h5", "--frames", "2", *notes) == {"id": 1}
    assert ctl("wait", "--timeout", "10ms", status=3)["state"] == "armed"
    ctl("arm", status=2)
    send_to(port, small_packets([0, 1]))
    done = ctl("wait", "1")
    assert (done["state"], done["frames"]["written"]) == ("done", 2)
    assert done["metadata"] == {"sample": 'a "b"', "angles": [1, 2], "tray": "007"}
    with h5py.File(lab.folder / "data/one.h5") as file:
        assert np.array_equal(file["entry/data/data"][1], (small_frame(1) * 2.0 + 1).clip(0, 255))
    assert "never overwritten" in ctl("arm", "--file", "one.h5", status=2)

    waiting = lab.start("ctl", f"http://{address}/", "arm", "--wait", report=False)
    waiting.line("armed acquisition 2")
    assert ctl("end")["state"] == "done"
    waiting.finish()
    assert json.loads(waiting.out) == ctl("status", "2")
    assert [one["file"] for one in ctl("list")["acquisitions"]] == ["one.h5", None]

    dumped = ctl("dump", "event.h5", "--before", "60s", "--wait")
    assert dumped["frames"]["written"] == 2
    assert ctl("status", "--dump") == dumped


def test_lost_frames_are_no_failure_but_a_full_disk_is(lab):
    relay = lab.relay(SMALL, source=UDP, control=CONTROL, assemble={"timeout": "100s"})
    (port,) = relay.ports
    ctl = command(lab, Control(relay).address)
    ctl("arm", "--frames", "3", "--timeout", "50ms")
    send_to(port, small_packets([0]))
    assert ctl("wait")["frames"]["missing"] == 2
    ctl("arm", "full.npy", "--frames", "16")
    resource.prlimit(relay.popen.pid, resource.RLIMIT_FSIZE, (8192, 8192))
    send_to(port, small_packets(range(16)))
    assert "too large" in ctl("wait", status=1)["error"]


def test_the_token_and_wrong_words(lab):
    (lab.folder / "token").write_text("sesame\n")
    (lab.folder / "lines").write_text("sesame\r\nName: value\n")
    relay = lab.relay(SMALL, source=UDP, stages=SCALE, control={**CONTROL, "token_file": "token"})
    ctl = command(lab, Control(relay).address)
    assert "--token-file" in ctl("stages", status=2)
    assert ctl("stages", "--token-file", "token") == ctl("--token-file", "token", "stages")
    assert "one word" in ctl("--token-file", "lines", "stages", status=2)
    assert "KEY=VALUE" in ctl("set", "0", "scale", status=2)
    assert "not JSON" in ctl("set", "0", "dark=[a.npy]", status=2)
    assert "subcommand" in ctl(status=2)


def test_a_wrong_address_is_a_failure(lab):
    assert "cannot reach" in command(lab, free_address())("stages", status=1)
    relay = lab.relay(SMALL, source=UDP, output={"metrics": "127.0.0.1:0"})
    page = relay.line("live page").split("http://")[1]
    assert "control.listen" in command(lab, page)("stages", status=1)

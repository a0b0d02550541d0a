"""What the control server refuses, and that a refusal changes nothing."""

import contextlib
import json
import os
import socket

import h5py
import numpy as np
import pytest
from control_client import CONTROL, Control
from harness import BIN, DEADLINE, SMALL, UDP, Lab, until

STAGES = [
    {"type": "flat_field", "dark": "dark.npy"},
    {"type": "plugin", "path": str(BIN.parent / "lib/libcommon_mode.so"), "options": {"below": 9}},
]
POST = b"POST /acquisitions HTTP/1.1\r\nContent-Type: application/json\r\n"


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One relay serves every test that is only refused."""
    lab = Lab(tmp_path_factory.mktemp("guards"))
    data, outside = lab.folder / "data", lab.folder / "data-outside"
    (data / "inner").mkdir(parents=True)
    outside.mkdir()
    for folder in lab.folder, outside:
        np.save(folder / "dark.npy", np.zeros((4, 256), "f4"))
    (data / "old.h5").write_text("precious")
    (data / "out").symlink_to(outside)
    (data / "up").symlink_to("..")
    (data / "loop").symlink_to("loop")
    (data / "nowhere").symlink_to(outside / "absent")
    (data / "dangling.h5").symlink_to(outside / "new.h5")
    (data / "linked.npy").symlink_to(outside / "dark.npy")
    with h5py.File(outside / "dark.h5", "w") as file:
        file["dark"] = np.ones((4, 256), "f4")
    with h5py.File(data / "link.h5", "w") as file:
        file["dark"] = h5py.ExternalLink(outside / "dark.h5", "dark")
    with h5py.File(data / "stored.h5", "w") as file:
        file.create_dataset("dark", (4, 256), "f4", external=[(outside / "dark.npy", 128, 4096)])
    with h5py.File(data / "virtual.h5", "w") as file:
        layout = h5py.VirtualLayout((4, 256), "f4")
        layout[:] = h5py.VirtualSource(outside / "dark.h5", "dark", (4, 256))
        file.create_virtual_dataset("dark", layout)
    os.mkfifo(data / "pipe.npy")
    relay = lab.relay(SMALL, source=UDP, stages=STAGES, control=CONTROL, record={"history": "1s"})
    relay.line("ready")
    relay.folders = data, outside
    yield relay
    lab.close()


@pytest.fixture
def control(shared):
    control = Control(shared)

    def state():
        answers = [control.get(path) for path in ("/acquisitions", "/stages", "/dumps")]
        return answers, [tree(folder) for folder in shared.folders]

    before = state()
    yield control
    assert state() == before


def connect(control):
    host, port = control.address.split(":")
    return socket.create_connection((host, int(port)), DEADLINE)


def answer_on(client):
    with client, client.makefile("rb") as stream:
        head, _, body = stream.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)


def raw(control, request):
    client = connect(control)
    client.sendall(request)
    return answer_on(client)


@pytest.mark.parametrize(
    ("headers", "status", "cause"),
    [
        ({"Origin": "https://example.org"}, 403, "web page"),
        ({"Origin": "null"}, 403, "web page"),
        ({"Sec-Fetch-Site": "cross-site"}, 403, "web page"),
        ({"Host": "example.org:9465"}, 403, "Host"),
        ({"Host": "127.0.0.1.example.org"}, 403, "Host"),
        ({"Host": "localhost.example.org"}, 403, "Host"),
        ({"Content-Type": "text/plain"}, 415, "application/json"),
        ({"Content-Type": "text/plain; application/json"}, 415, "application/json"),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415, "application/json"),
        ({"Content-Type": ""}, 415, "application/json"),
    ],
)
def test_what_a_web_page_could_send_is_refused(control, headers, status, cause):
    for method, path in ("POST", "/acquisitions"), ("POST", "/dumps"), ("PATCH", "/stages/0"):
        got, answer = control.ask(method, path, {"file": "a.h5"}, headers)
        assert (got, cause in answer["error"]) == (status, True), answer
    assert control.ask("GET", "/stages", None, headers)[0] == (403 if status == 403 else 200)


def test_a_browsers_preflight_is_refused_and_a_tunnel_is_not(control):
    assert control.ask("OPTIONS", "/dumps", None, {"Origin": "https://example.org"})[0] == 403
    for host in "localhost:1", "[::1]:1", "127.0.0.1":
        assert control.ask("GET", "/stages", None, {"Host": host})[0] == 200


@pytest.mark.parametrize(
    ("file", "status", "cause"),
    [
        ("../new.h5", 400, "outside"),
        ("inner/../../new.h5", 400, "outside"),
        ("{outside}/new.h5", 400, "outside"),
        ("out/new.h5", 400, "symbolic link"),
        ("out/deeper/new.h5", 400, "symbolic link"),
        ("up/new.h5", 400, "symbolic link"),
        ("nowhere/new.h5", 400, "symbolic link"),
        ("loop/new.h5", 400, "symbolic link"),
        ("dangling.h5", 409, "never overwritten"),
        ("old.h5", 409, "never overwritten"),
        ("old.h5/new.h5", 400, "Not a directory"),
        ("inner/", 400, "folder"),
        ("new.h5\0.h5", 400, "control character"),
        ("a" * 300 + ".h5", 400, "too long"),
        ("a/" * 600 + "a.h5", 400, "1024"),
        ("new/folder/page.html", 400, ".h5"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_nothing_is_written_outside_the_folder_or_over_a_file(shared, control, file, status, cause):
    file = file.format(outside=shared.folders[1])
    for path, body in ("/acquisitions", {}), ("/dumps", {"before": "1s"}):
        assert cause in control.expect(status, "POST", path, {"file": file, **body})["error"]


@pytest.mark.parametrize(
    "file", ["../dark.npy", "{outside}/dark.npy", "out/dark.npy", "linked.npy", "pipe.npy"]
)
def test_nothing_is_read_outside_the_folder(shared, control, file):
    error = control.change(0, 400, dark=file.format(outside=shared.folders[1]))["error"]
    assert ("regular file" if file == "pipe.npy" else "control.folder") in error


@pytest.mark.parametrize("file", ["link.h5", "stored.h5:/dark", "virtual.h5"])
def test_an_hdf5_file_cannot_lead_outside_the_folder(control, file):
    assert "out of the control folder" in control.change(0, 400, dark=file)["error"]


def test_a_recordings_other_files_follow_no_link_and_overwrite_nothing(lab):
    (outside := lab.folder / "outside").mkdir()
    (outside / "old").write_text("precious")
    record = {"frames_per_file": 1, "history": "1s"}
    control = Control(lab.relay(SMALL, source=UDP, control=CONTROL, record=record))
    neighbours = {
        "a.npy": "a.npy.jsonl",
        "b.sigmf-meta": "b.sigmf-data",
        "c.sigmf": "c.sigmf.jsonl",
        "d.h5": "d_data_000002.h5",
    }
    for target in "old", "absent":
        (folder := lab.folder / "data" / target).mkdir()
        for file, neighbour in neighbours.items():
            (folder / neighbour).symlink_to(outside / target)
            for path, body in ("/acquisitions", {}), ("/dumps", {"before": "1s"}):
                control.expect(409, "POST", path, {"file": f"{target}/{file}", **body})
        assert {path.name for path in folder.iterdir()} == set(neighbours.values())
    assert tree(outside) == {outside / "old": b"precious"}


@pytest.mark.parametrize(
    ("index", "keys"),
    [
        (0, STAGES[1]),
        (0, {"type": "python", "call": "json:dumps"}),
        (0, {"path": "old.h5"}),
        (1, {"path": "old.h5"}),
        (1, {"type": "convert", "to": "float32"}),
        (1, {"options": {"below": 1}}),
    ],
)
def test_a_plugin_or_python_stage_is_neither_named_nor_changed(control, index, keys):
    status, answer = control.ask("PATCH", f"/stages/{index}", keys)
    assert status // 100 == 4
    assert ("plugin" if index else "not among the keys") in answer["error"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b'{"frames": 1} x', "not JSON"),
        (b'{"frames": 1}\0x', "not JSON"),
        (b'{"file": "\xff.h5"}', "not JSON"),
        (b'{"frames": 1e999}', "not JSON"),
        (b"[]", "object"),
        (b"[" * 60000, "nested"),
        ({"frame": 1}, "the keys are file, frames, metadata"),
        *(({"frames": bad}, "whole number") for bad in (0, -1, 1.5, "3", True, 2**64)),
        ({"file": 3}, "name"),
        ({"file": ""}, "name"),
        ({"metadata": "text"}, "object"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_wrong_body_is_explained(control, body, cause):
    assert cause in control.expect(400, "POST", "/acquisitions", body)["error"]


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("GET", "/", 404, "/acquisitions"),
        ("GET", "/acquisitions/7?wait=1h", 404, "7"),
        ("DELETE", "/acquisitions/7", 404, "7"),
        ("GET", "/acquisitions/-1", 404, "path"),
        ("GET", "/acquisitions/" + "9" * 30, 404, "path"),
        ("GET", "/acquisitions/1?wait=10", 400, "unit"),
        ("GET", "/acquisitions/1?wait=2h", 400, "1h"),
        ("GET", "/acquisitions/1?wiat=1s", 400, "wait"),
        ("GET", "/stages/2", 404, "numbered from 0"),
        ("DELETE", "/stages/0", 405, "GET and PATCH"),
    ],
)
def test_a_wrong_route_is_explained(control, method, path, status, cause):
    assert cause in control.expect(status, method, path)["error"]


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (POST + b"Content-Length: 65537\r\n\r\n", 413),
        (POST + b"Content-Length: " + b"9" * 30 + b"\r\n\r\n", 413),
        (POST + b"Content-Length: 4000000\r\n\r\n" + b" " * 4000000, 413),
        (POST + b"Content-Length: -1\r\n\r\n{}", 400),
        (POST + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{} ", 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n", 411),
        (POST + b"Name: " + b"x" * 40000 + b"\r\n\r\n", 431),
        (b"\x16\x03\x01\n\n", 400),
    ],
    ids=range(8),
)
def test_a_request_past_a_limit_is_refused_without_waiting_for_the_rest(control, request_, status):
    got, answer = raw(control, request_)
    assert (got, list(answer)) == (status, ["error"])


def test_a_body_may_come_in_pieces_after_100_continue(control):
    client = connect(control)
    body = b'{"colour": 1}'.ljust(65536)
    client.sendall(POST + b"Expect: 100-continue\r\nContent-Length: 65536\r\n\r\n")
    assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    for piece in body[:5], body[5:]:
        control.get("/stages")
        client.sendall(piece)
    assert "colour" in answer_on(client)[1]["error"]


def test_slow_and_waiting_clients_keep_nothing_from_others(lab):
    relay = lab.relay(SMALL, source=UDP, control=CONTROL)
    relay.line("ready")
    control = Control(relay)
    before = relay.descriptors()
    number = control.arm()
    with contextlib.ExitStack() as stack:

        def crowd(size, request):
            clients = []
            for _ in range(size):
                clients.append(stack.enter_context(connect(control)))
                clients[-1].sendall(request)
            return clients

        path = f"/acquisitions/{number}"
        waiting = crowd(512, f"GET {path}?wait=1h HTTP/1.1\r\n\r\n".encode())
        until(lambda: relay.descriptors() >= before + 512, "the waiting clients")
        assert "waiting already" in control.get(f"{path}?wait=1h", 429)["error"]
        crowd(300, POST + b"Content-Length: 100\r\n\r\n{")
        assert control.status(number)["state"] == "armed"
        assert relay.descriptors() <= before + 512 + 257
        waiting.pop().close()
        until(lambda: control.ask("GET", f"{path}?wait=1ms")[0] == 200, "room to wait")
        control.expect(200, "DELETE", path)
        assert {answer_on(client)[1]["state"] for client in waiting} == {"done"}


def test_with_a_token_every_request_needs_it(lab):
    (lab.folder / "token").write_text("sesame\n")
    relay = lab.relay(SMALL, source=UDP, control={**CONTROL, "token_file": "token"})
    stranger, owner = Control(relay), Control(relay, "sesame")
    for shown in "", "Bearer", "Bearer sesam", "Bearer sesame1", "Basic sesame", "sesame":
        for method, path, body in ("GET", "/openapi.json", None), ("POST", "/acquisitions", {}):
            status, answer = stranger.ask(method, path, body, {"Authorization": shown})
            assert status == 401
            assert "sesame" not in answer["error"]
    assert owner.ask("GET", "/stages", None, {"Host": "relay.example.org"})[0] == 200
    assert owner.ask("GET", "/stages", None, {"Origin": "https://example.org"})[0] == 403
    assert owner.get("/acquisitions") == {"acquisitions": []}
    relay.stop()
    assert "sesame" not in relay.err + relay.out


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"listen": "0.0.0.0:0"}, "needs control.token_file"),
        ({"listen": "[::]:0"}, "needs control.token_file"),
        ({"token_file": "empty"}, "control.token_file"),
        ({"folder": "empty"}, "is not a folder"),
    ],
)
def test_an_unsafe_section_is_refused(lab, keys, cause):
    (lab.folder / "empty").touch()
    check = lab.relay(SMALL, source=UDP, control={**CONTROL, **keys}, options=["--check"])
    check.finish(2)
    assert cause in check.err


def test_links_and_new_folders_within_the_folder_are_allowed(lab):
    (lab.folder / "disk/visit").mkdir(parents=True)
    (lab.folder / "data").symlink_to("disk")
    (lab.folder / "disk/current").symlink_to("visit")
    np.save(lab.folder / "dark.npy", np.zeros((4, 256), "f4"))
    np.save(lab.folder / "disk/visit/dark.npy", np.ones((4, 256), "f4"))
    relay = lab.relay(SMALL, source=UDP, stages=STAGES[:1], control=CONTROL)
    relay.line("ready")
    control = Control(relay)
    assert control.get("/stages/0") != control.change(0, dark="current/dark.npy")
    assert control.end(control.arm(file="current/new/a b.h5"))["state"] == "done"
    assert (lab.folder / "disk/visit/new/a b.h5").is_file()


def test_without_a_folder_or_a_history_the_refusal_names_the_key(lab):
    control = Control(lab.relay(SMALL, source=UDP, control={"listen": "127.0.0.1:0"}))
    refusal = control.expect(400, "POST", "/acquisitions", {"file": "a.h5"})
    assert "control.folder" in refusal["error"]
    refusal = control.expect(409, "POST", "/dumps", {"file": "a.h5", "before": "1s"})
    assert "history" in refusal["error"]

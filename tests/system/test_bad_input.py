"""What is wrong is named with its place and cure, and exits with 2."""

import resource
import socket
import subprocess

import numpy as np
import pytest
from harness import BIN, DQRI, ROOT, SERVED, SMALL, UDP, pcap_of, send_to, small_packets

GOOD = """\
source:
  type: udp
  listen: 127.0.0.1:0
frame: {shape: [4, 256], dtype: uint8}
layout:
  fields:
    frame: {at: 0, type: u32be}
    packet: {at: 4, type: u16be}
  frame_id: frame
  position: packet * 256
  payload: {at: 6}
compute: {device: cpu}
"""


def check(lab, text, *options):
    (lab.folder / "p.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return lab.start("run", "p.yaml", "--check", *options)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("  listen", "  lisen", 3, "did you mean 'listen'"),
        ("layout:", "Layout:", 5, "did you mean 'layout'"),
        ("  listen", "  zzz", 3, "'zzz'. (Known here"),
        ("  type: udp", "  <<: {type: udp}", 2, "merge keys"),
        ("udp", "tcp", 2, "not one of: udp, capture, ethernet, xdp, daqiri, generator"),
        (":0\n", ":70000\n", 3, "port up to 65535"),
        (":0\n", ":0\n  path: x\n", 4, "of type udp has no such key"),
        ("  listen: 127.0.0.1:0\n", "", 1, "`listen` is missing"),
        ("uint8", "uint12", 4, "not one of"),
        ("[4, 256]", "[4, 0]", 4, "0 is not from 1"),
        ("[4, 256]", "[65536, 65536]", 4, "1 GiB at most"),
        ("u32be", "u32", 7, "needs a byte order"),
        ("u16be", "u16be, shift: 8, bits: 9", 8, "9 is not from 1 to 8"),
        ("    packet:", "    frame:", 8, "given twice"),
        ("id: frame", "id: fram", 9, "did you mean 'frame'"),
        ("id: frame", "id: 5", 9, "must depend on a field"),
        ("packet * 256", "packet / frame", 10, "needs a constant"),
        ("packet * 256", "packet / 0", 10, "above zero"),
        ("packet * 256", "(packet * 256", 10, "expected ')'"),
        ("packet * 256", "packet\u00a0* 256", 10, "no-break spaces"),
        ("packet * 256", "(packet \u2013 1) * 256", 10, "typographic dash"),
        ("type: udp", "type:\u00a0udp", 3, "no-break spaces"),
        ("udp", "\u201cudp\u201d", 2, "curly quotes"),
        ("source:", "```yaml\nsource:", 1, "remove the ```"),
        ("\n", "\r", 1, "not CR"),
        ("  payload", "\tpayload", 11, "not tabs"),
        ("{at: 6}", "{at: 6}\n  accept: {packet: 70000}", 12, "not from 0 to 65535"),
        ("{at: 6}", "{at: 6}\n  sequence: frame", 9, "`sequence` takes its place"),
        ("cpu}", "cuda:99}", 12, "write `auto`"),
        ("cpu}", "cpu}\nassemble: {timeout: 200}", 13, "with a unit"),
        ("cpu}", "cpu}\nassemble:\n  window:", 14, "has no value"),
        ("cpu}", "cpu}\noutput: {memory: device}", 13, "the CPU cannot write device memory"),
        ("cpu}", "cpu}\noutput: {pool: 1KiB}", 13, "too small"),
        ("cpu}", "cpu}\noutput: {wait_for: 1}", 13, "without output.listen"),
        ("cpu}", "cpu}\noutput: {metrics: x}", 13, "port"),
        ("cpu}", "cpu}\noutput: {token_file: t}", 13, "needs output.listen"),
        ("cpu}", "cpu}\noutput: {listen: '127.0.0.1:0', require: fast}", 13, "rdma, zero-copy"),
        ("cpu}", "cpu}\nstages:\n  - {type: scale_offset, scal: 2}", 14, "did you mean 'scale'"),
        ("cpu}", "cpu}\nversion: 2", 13, "upgrade"),
        ("cpu}", "cpu}\n---\nsource: {}", 14, "second YAML document"),
        ("cpu}", "cpu}\nloop: &a [*a]", 13, "nested more than"),
    ],
)
def test_a_wrong_pipeline_gets_file_line_and_cause(lab, old, new, line, cause):
    assert old in GOOD
    run = check(lab, GOOD.replace(old, new))
    run.finish(2)
    assert run.err.startswith(f"error: p.yaml:{line}: ") and cause in run.err
    assert run.out == ""


def test_files_as_editors_save_them_read_the_same(lab):
    plain = check(lab, GOOD)
    plain.finish()
    spelled = GOOD.replace("udp", "UDP").replace("[4, 256]", '["4", 0x100]')
    for text in (GOOD.replace("\n", "\r\n"), "\ufeff" + GOOD, GOOD.encode("utf-16"), spelled):
        run = check(lab, text)
        run.finish()
        assert run.out == plain.out


def test_set_changes_adds_and_removes_keys(lab):
    stages = "stages: [{type: scale_offset, scale: 2}]\noutput: {listen: 127.0.0.1:9}\n"
    changes = ["assemble.window=5", "stages.0.scale=3", "output=null", "source.listen=[::1]:7"]
    run = check(lab, GOOD + stages, *(f"--set={change}" for change in changes))
    run.finish()
    assert all(part in run.out for part in ("window 5", '"scale":3.0', "no listener", "[::1]:7"))
    wrong = check(lab, GOOD, "--set=assemble.windw=5")
    wrong.finish(2)
    assert "--set assemble.windw=5" in wrong.err and "did you mean 'window'" in wrong.err


@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda p: p.name
)
def test_the_examples_are_valid(lab, example):
    run = lab.check_example(example.name)
    run.finish()
    assert run.out.startswith("source ")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "absent.yaml"], "cannot read the pipeline file absent.yaml"),
        (["run", "."], "cannot read the pipeline file"),
        (["run", "p.yaml", "--duration=5"], "--duration"),
        (["run", "p.yaml", "--save=no/folder.npy"], "cannot write no/folder.npy"),
        (["run", "p.yaml", "--save=x.txt"], "in .npy or .h5"),
        (["run", "p.yaml", "--bogus"], "--bogus"),
        (["send", "p.yaml", "--rate=10"], "--rate"),
        (["send", "p.yaml", "--drop=2"], "--drop"),
        (["send", "p.yaml", "--frames=-1"], "--frames"),
        (["send", "p.yaml"], "cannot send to port 0"),
        (["recv", "127.0.0.1"], "HOST:PORT"),
        (["recv", "127.0.0.1:0"], "needs the port"),
        (["recv", "127.0.0.1:0", "--capacity=0"], "--capacity"),
        (["recv", "127.0.0.1:0", "--group=file"], "the relay's own --save"),
        (["recv", "127.0.0.1:0", "--memory=device", "--gpu=99"], "nvidia-smi|no CUDA"),
    ],
)
def test_a_wrong_command_line(lab, arguments, cause):
    (lab.folder / "p.yaml").write_text(GOOD)
    process = lab.start(*arguments)
    process.finish(2)
    assert any(option in process.err for option in cause.split("|"))


def test_a_recording_is_not_overwritten_without_force(lab):
    (lab.folder / "out.npy").write_text("precious")
    for process in (
        lab.relay(DQRI, source=UDP, options=["--save=out.npy"]),
        lab.recv("127.0.0.1:0", "--save=out.npy"),
    ):
        process.finish(2)
        assert "--force" in process.err
    assert (lab.folder / "out.npy").read_text() == "precious"


@pytest.mark.parametrize("kind", [socket.SOCK_DGRAM, socket.SOCK_STREAM], ids=["source", "output"])
def test_a_port_in_use_is_named_and_no_file_is_left(lab, kind):
    with socket.socket(socket.AF_INET, kind) as taken:
        taken.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        sections = {"source": {**UDP, "listen": address}}
        if kind == socket.SOCK_STREAM:
            taken.listen()
            sections = {"source": UDP, "output": {"listen": address}}
        relay = lab.relay(DQRI, sections, options=["--save=out.npy"])
        relay.finish(2)
    assert address in relay.err and "in use" in relay.err
    assert not (lab.folder / "out.npy").exists()


@pytest.mark.parametrize("report", ["./out.npy", "in.pcap", "p.yaml"])
def test_a_report_never_overwrites_the_commands_other_files(lab, report):
    (lab.folder / "in.pcap").write_bytes(pcap_of(small_packets(range(2))))
    (lab.folder / "p.yaml").write_text(GOOD)
    source = "--set=source={type: capture, path: in.pcap}"
    command = [BIN / "headrace", "run", "p.yaml", source, "--save=out.npy", "--report", report]
    run = subprocess.run(command, cwd=lab.folder, capture_output=True, text=True, timeout=60)
    assert run.returncode == 2 and "would overwrite" in run.stderr


def test_frames_that_recv_could_not_save_are_not_confirmed(lab):
    relay = lab.relay(SMALL, source=UDP, output=SERVED)
    consumer = lab.recv(relay.address, "--save=out.npy")
    address = relay.ports[0]
    resource.prlimit(consumer.popen.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    send_to(address, small_packets(range(3)))
    consumer.finish(1)
    assert relay.stop()["groups"]["default"]["delivered"] == 0


def test_a_full_disk_fails_the_run_and_keeps_the_whole_frames(lab):
    relay = lab.relay(
        SMALL, source=UDP, compute={"device": "cpu", "batch": 1}, options=["--save=out.npy"]
    )
    address = relay.ports[0]
    resource.prlimit(relay.popen.pid, resource.RLIMIT_FSIZE, (10500, 10500))
    send_to(address, small_packets(range(50)))
    assert relay.finish(1)["groups"]["file"]["delivered"] == 10
    assert "cannot write out.npy" in relay.err
    assert np.load(lab.folder / "out.npy").shape == (10, 4, 256)

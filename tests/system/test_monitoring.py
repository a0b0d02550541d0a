"""What `output.metrics` serves: metrics, health, and the live page in a real browser."""

import base64
import contextlib
import html
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import termios

import numpy as np
import pytest
from harness import (
    BIN,
    DEADLINE,
    DQRI,
    SERVED,
    SMALL,
    UDP,
    frames_in,
    free_address,
    generator,
    needs_rig,
    send_to,
    small_frame,
    small_packet,
    small_packets,
    until,
)

WATCHED = {"listen": "127.0.0.1:0", "metrics": "127.0.0.1:0"}
SAMPLE = re.compile(r'(headrace_\w+(?:\{(?:\w+="(?:[^"\\\n]|\\["\\n])*",?)+\})?) ([-+.e\d]+)')


def site(relay):
    return relay.line(("live page", "relay:    live page")).split("http://")[1]


def ask(relay, path, method="GET", token=None):
    connection = http.client.HTTPConnection(site(relay), timeout=DEADLINE)
    password = base64.b64encode(f":{token}".encode()).decode()
    connection.request(
        method, path, headers={"Authorization": f"Basic {password}"} if token else {}
    )
    answer = connection.getresponse()
    return answer.status, answer.read().decode()


def metrics(relay):
    lines = [line for line in ask(relay, "/metrics")[1].splitlines() if not line.startswith("#")]
    samples = [SAMPLE.fullmatch(line) for line in lines]
    assert all(samples), lines
    assert len({sample[1] for sample in samples}) == len(lines)
    return {sample[1]: float(sample[2]) for sample in samples}


def await_health(relay, state, bottleneck=""):
    def reached():
        health = json.loads(ask(relay, "/health")[1])
        return (health["state"], health["bottleneck"]) == (state, bottleneck) and health["text"]

    return until(reached, f"{state} {bottleneck}")


def picture(relay, token=None):
    frame = until(lambda: json.loads(ask(relay, "/page/frame", token=token)[1]), "a picture")
    return frame, np.array(frame["points"], float).reshape(frame["height"], frame["width"])


def test_metrics_have_the_whole_ledger_by_port_and_group(lab):
    relay = lab.relay(SMALL, source=UDP, output={**WATCHED, "wait_for": 1, "when_full": "wait"})
    await_health(relay, "waiting")
    consumer = lab.recv(relay.address, "--group", "a-1")
    port = relay.ports[0]
    send_to(port, [*small_packets(range(20)), b"x", small_packet(20, 0), *small_packets([22])])
    group = '{group="a-1"}'
    until(
        lambda: metrics(relay).get("headrace_group_frames_delivered_total" + group) == 21, "frames"
    )
    seen = metrics(relay)
    (path,) = (name for name in seen if name.startswith("headrace_consumer_info"))
    assert group[1:-1] in path and "transport=" in path
    consumer.stop()
    until(lambda: path not in metrics(relay), "the consumer to go")
    report = relay.stop()

    assert (report["packets"]["malformed"], report["frames"]["missing"]) == (1, 1)
    for kind in ("packets", "frames"):
        assert {key: seen[f"headrace_{kind}_{key}_total"] for key in report[kind]} == report[kind]
    for key, value in report["ports"][0]["packets"].items():
        assert seen[f'headrace_port_packets_{key}_total{{port="{port}"}}'] == value
    for key, value in report["groups"]["a-1"].items():
        assert seen[f"headrace_group_frames_{key}_total{group}"] == value
    assert seen["headrace_pool_bytes"] == report["pool"]["bytes"]
    for name in ("headrace_assembly_latency_seconds", "headrace_consumer_latency_seconds"):
        buckets = [value for key, value in seen.items() if key.startswith(name + "_bucket")]
        assert buckets == sorted(buckets) and buckets[-1] == seen[name + "_count"] == 21
        assert 0 < seen[name + "_sum"] < 21 * DEADLINE


def test_health_names_packets_that_never_came_and_then_recovers(lab):
    relay = lab.relay(SMALL, source=UDP, output=WATCHED)
    await_health(relay, "idle")
    send_to(relay.ports[0], small_packets([0, 1, 2]))
    assert "--save" in await_health(relay, "unclaimed", "deliver")
    lab.recv(relay.address)
    relay.line("consumer ")
    send_to(relay.ports[0], small_packets([3]))
    await_health(relay, "flowing")
    send_to(relay.ports[0], small_packets([5, 6]))
    assert "never reach the relay" in await_health(relay, "losing", "assemble")
    seen = metrics(relay)
    assert (
        seen['headrace_health{state="losing"}'] == seen['headrace_bottleneck{step="assemble"}'] == 1
    )
    assert seen['headrace_health{state="flowing"}'] == 0
    await_health(relay, "idle")
    until(
        lambda: re.search(r"lost  losing at assemble\n(.*\n)*.*  idle\n", relay.err), "status lines"
    )


def test_health_blames_a_wrong_shape_on_the_file(lab):
    frame = {"shape": [8, 256], "dtype": "uint8"}
    relay = lab.relay(SMALL, frame=frame, source=UDP, output=WATCHED)
    send_to(relay.ports[0], small_packets(range(10)))
    assert "frame.shape" in await_health(relay, "losing", "assemble")


SLOW_SUM = {"type": "plugin", "path": str(BIN.parent / "lib/libslow_sum.so")}
SLOW_NAME = f"stages.1 (plugin {SLOW_SUM['path']})"


def slow_relay(lab, source, frames):
    """Each batch of four frames takes 50 ms in its second stage."""
    slow = {**SLOW_SUM, "options": {"frames": frames, "delay": 50}}
    return lab.relay(
        DQRI,
        frame={"shape": [256, 256], "dtype": "uint8"},
        source=source,
        compute={"device": "cpu", "batch": 4, "threads": 0},
        stages=[{"type": "scale_offset"}, slow],
        output=WATCHED,
    )


def test_a_slow_stage_is_named_when_packets_are_dropped(lab):
    relay = slow_relay(lab, {**UDP, "ring": "16MiB"}, frames=1)
    sender = lab.send(relay, "--rate=0.2Gbit", "--frames=50000")
    until(lambda: json.loads(ask(relay, "/health")[1])["stage"] == SLOW_NAME, "the stage's name")
    assert SLOW_NAME in await_health(relay, "losing", "process")
    assert metrics(relay)[f'headrace_stage_bottleneck{{stage="{SLOW_NAME}"}}'] == 1
    until(lambda: re.search(f"dropped .*{re.escape(SLOW_NAME)}", relay.err), "a warning")
    until(lambda: f"losing at process: {SLOW_NAME}" in relay.err, "a status line")
    sender.stop()
    report = relay.stop()
    assert report["packets"]["no_buffer"] > 0
    quick, slow = report["stages"]
    assert (quick["name"], slow["name"]) == ("stages.0 (scale_offset)", SLOW_NAME)
    assert slow["busy_seconds"] >= 0.05 * report["frames"]["published"] / 4
    assert SLOW_NAME in report["notes"][-1] and SLOW_NAME in relay.out + relay.err


def test_a_slow_stage_is_named_when_the_source_waits(lab):
    relay = slow_relay(lab, generator(10**6), frames=3)
    assert SLOW_NAME in await_health(relay, "held_back", "process")
    until(lambda: f"the source waits: the stage {SLOW_NAME}" in relay.err, "a warning")
    until(lambda: metrics(relay)["headrace_frames_published_total"] > 0, "a result")
    seen = metrics(relay)
    assert seen["headrace_frames_merged_total"] > seen["headrace_frames_published_total"] > 0
    assert seen[f'headrace_stage_busy_seconds_total{{stage="{SLOW_NAME}"}}'] > 0.5
    assert seen['headrace_stage_bottleneck{stage="stages.0 (scale_offset)"}'] == 0

    page = rendered(lab, f"http://{site(relay)}/")
    assert '<section id="process" class="bottleneck">' in page
    assert re.search(rf"<td>{re.escape(SLOW_NAME)}</td><td>\d+</td><td>the bottleneck<", page)
    assert re.search(r"0 vetoed, [1-9][,\d]* merged", page)


def test_a_relay_behind_another_blames_its_own_stage_and_shows_no_packets(lab):
    first = lab.relay(
        DQRI,
        frame={"shape": [256, 256], "dtype": "uint8"},
        source=generator(10**6, rate="0.2Gbit"),
        output={**SERVED, "when_full": "drop", "pool": "16MiB"},
    )
    relay = lab.relay(
        source={"type": "relay", "connect": first.address},
        compute={"device": "cpu", "batch": 4},
        stages=[{"type": "scale_offset"}, {**SLOW_SUM, "options": {"delay": 50}}],
        output=WATCHED,
    )
    until(lambda: json.loads(ask(relay, "/health")[1])["stage"] == SLOW_NAME, "the stage's name")
    assert "lost upstream" in await_health(relay, "losing", "process")
    until(lambda: re.search(f"upstream .*{re.escape(SLOW_NAME)}", relay.err), "a warning")
    page = rendered(lab, f"http://{site(relay)}/")
    assert re.search('<section id="assemble"[^>]* hidden', page) and "packets/s" not in page
    report = relay.stop()
    assert report["from_frames"] and report["frames"]["missing"] > 0
    assert "ackets" not in relay.out + relay.err


def test_a_stopped_terminal_stops_no_stream(lab):
    keyboard, terminal = os.openpty()
    address, port = free_address(), free_address(socket.SOCK_DGRAM)
    source, output = {**UDP, "listen": port}, {**SERVED, "listen": address}
    command = [BIN / "headrace", "run", lab.pipeline(SMALL, source=source, output=output)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal) as relay:
        try:
            os.set_blocking(keyboard, False)
            shown = bytearray()

            def shows(words):
                with contextlib.suppress(BlockingIOError):
                    shown.extend(os.read(keyboard, 65536))
                return words in shown

            lab.recv(address, "--save=out.npy")
            until(lambda: shows(b"idle"), "the status line")
            termios.tcflow(terminal, termios.TCOOFF)
            lab.recv(address, "--group=second").line("connected")
            send_to(port, [b"junk", *small_packets(range(20))])
            until(lambda: frames_in(lab.folder / "out.npy") == 20, "the frames")
            termios.tcflow(terminal, termios.TCOON)
            until(lambda: shows(b"count as malformed") and shows(b"\r\x1b[K"), "what had waited")
        finally:
            relay.kill()
            os.close(keyboard)
            os.close(terminal)


def test_a_group_that_joins_late_is_no_loss_on_the_chart(lab):
    relay = lab.relay(SMALL, source=UDP, output={**WATCHED, "when_full": "wait"})
    send_to(relay.ports[0], small_packets(range(10)))
    until(lambda: metrics(relay)["headrace_frames_published_total"] == 10, "frames")
    lab.recv(relay.address, "--group=late")
    relay.line("consumer ")
    send_to(relay.ports[0], small_packets([10, 12]))
    until(lambda: metrics(relay)["headrace_frames_published_total"] == 12, "more frames")
    history = json.loads(ask(relay, "/page/status")[1])["history"]
    assert sum(moment["newly_lost"] for moment in history) == 1


@pytest.mark.parametrize(("when_full", "state"), [("drop", "losing"), ("wait", "held_back")])
def test_health_names_a_slow_consumer(lab, when_full, state):
    output = {**WATCHED, **SERVED, "when_full": when_full}
    relay = lab.relay(DQRI, source=generator(10**6, rate="2Gbit"), output=output)
    lab.recv(relay.address, "--delay=20ms")
    assert "consumers" in await_health(relay, state, "deliver")


def test_a_frame_needs_the_token_and_nothing_can_be_changed(lab):
    (lab.folder / "token").write_text("sésame %41")
    relay = lab.relay(SMALL, source=UDP, output={**WATCHED, "token_file": "token"})
    send_to(relay.ports[0], small_packets([5]))
    frame, points = picture(relay, "sésame %41")
    assert frame["id"] == "5" and np.array_equal(points, small_frame(5))
    assert [ask(relay, "/page/frame", token=token)[0] for token in (None, "other")] == [403, 403]
    assert all("same" not in ask(relay, path)[1] for path in ("/page/status", "/metrics"))
    assert all(ask(relay, "/metrics", method)[0] >= 400 for method in ("POST", "PUT", "DELETE"))
    assert relay.stop()["pool"]["in_use"] == 0


@pytest.mark.parametrize(
    ("shape", "stages", "reduce"),
    [
        ([2, 512], [], lambda f: f.reshape(2, 256, 2).max(2)),
        ([16, 16, 4], [], lambda f: f.reshape(16, 16, 4).max(2)),
        ([1024], [], lambda f: f.reshape(1, 1024)),
        ([4, 256], [{"type": "sparsify", "threshold": 200}], lambda f: f * (f > 200)),
    ],
)
def test_a_picture_keeps_the_highest_values(lab, compute, shape, stages, reduce):
    frame = {"shape": shape, "dtype": "uint8"}
    relay = lab.relay(
        SMALL, frame=frame, source=UDP, stages=stages, output=WATCHED, compute=compute
    )
    send_to(relay.ports[0], small_packets([0]))
    assert np.array_equal(picture(relay)[1], reduce(small_frame(0)))


def test_a_taken_port_is_an_error_and_silent_clients_stop_nothing(lab):
    relay = lab.relay(SMALL, source=UDP, output=WATCHED)
    second = lab.relay(SMALL, source=UDP, output={"metrics": site(relay)})
    second.finish(1)
    assert "cannot serve output.metrics" in second.err and "in use" in second.err
    host, port = site(relay).split(":")
    silent = [socket.create_connection((host, int(port))) for _ in range(6)]
    assert ask(relay, "/health")[0] == 200
    relay.stop()
    for client in silent:
        client.close()


def test_a_client_that_never_finishes_its_request_does_not_delay_the_end(lab):
    relay = lab.relay(SMALL, source=UDP, output=WATCHED)
    host, port = site(relay).split(":")
    with socket.create_connection((host, int(port))) as client:
        client.send(b"GET /health HTTP/1.1\r\nName: ")
        assert ask(relay, "/health")[0] == 200
        relay.kill(signal.SIGINT)

        def ended():
            with contextlib.suppress(OSError):
                client.send(b"x")
            return relay.popen.poll() is not None

        until(ended, "the relay to end")
    relay.finish()


def test_a_profiler_sees_each_step_as_an_nvtx_range(lab, compute):
    profiler = BIN.parent / "lib/libnvtx_log.so"
    if not profiler.exists():
        pytest.skip("NVTX comes with CUDA, which this build lacks")
    relay = lab.relay(
        DQRI,
        source=generator(20),
        compute=compute,
        stages=[{"type": "bin", "size": [2, 2]}],
        output=SERVED,
        options=["--save=out.npy"],
        env={"NVTX_INJECTION64_PATH": str(profiler)},
    )
    lab.recv(relay.address).finish()
    relay.finish()
    ranges = re.findall(r"push headrace (\w+)", relay.err)
    assert set(ranges) == {"parse", "assemble", "place", "bin", "publish", "send", "save"}
    assert relay.err.count("pop headrace") == len(ranges)


def test_the_demo_serves_the_page(lab):
    demo = lab.start("demo", "--live=127.0.0.1:0", "--rate=0.1Gbit", report=False)
    try:
        await_health(demo, "flowing")
    finally:
        demo.kill(signal.SIGINT)
    demo.finish()


def rendered(lab, url, seconds=1.5):
    """The page after that many seconds of the browser's own time, which skips every wait."""
    needs_rig(shutil.which("chromium"), "it needs chromium")
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--no-proxy-server",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--virtual-time-budget={1000 * seconds:.0f}",
        f"--user-data-dir={lab.folder}/browser",
    ]
    command = ["chromium", *options, "--dump-dom", url]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=DEADLINE, check=True
    ).stdout


def test_the_page_shows_the_bottleneck_and_names_as_text(lab):
    (lab.folder / "token").write_text("ses+ame")
    output = {**WATCHED, **SERVED, "when_full": "drop", "token_file": "token"}
    name = "<img src=x id=injected>.yaml"
    pipeline = lab.pipeline(DQRI, source=generator(10**6, rate="0.5Gbit"), output=output)
    relay = lab.start("run", pipeline.rename(lab.folder / name))
    lab.recv(relay.address, "--group=slow", "--delay=20ms", "--token-file=token")
    await_health(relay, "losing", "deliver")
    picture(relay, "ses+ame")

    page = rendered(lab, f"http://{site(relay)}/")
    assert '<section id="deliver" class="bottleneck">' in page
    assert "<td>slow</td>" in page and html.escape(name) in page and "<img" not in page
    assert "those who have the relay's token" in page and '<canvas id="picture">' in page
    page = rendered(lab, f"http://{site(relay)}/#token=ses+ame")
    assert re.search(r">Frame \d+: ", page)
    assert '<canvas id="picture" width="256" height="256">' in page

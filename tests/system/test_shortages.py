"""A lack of descriptors, threads or memory, or a misconfigured peer, costs only a message."""

import os
import resource
import signal
import tempfile
import time
from pathlib import Path

import pytest
from harness import BIN, DEADLINE, SERVED, SMALL, UDP, clean, send_to, small_packets, until
from test_admission import PASS, Caller, hello

pytestmark = pytest.mark.skipif(
    bool({"asan", "tsan"} & set(BIN.parts)), reason="sanitizers need descriptors and address space"
)
SOURCE = {**UDP, "ring": "16MiB"}
OUTPUT = {**SERVED, "pool": "16MiB", "when_full": "wait"}
COPIES = "--copy", "--capacity=8"
TCP = {"UCX_TLS": "tcp"}
ADVICE = {"descriptors": "`ulimit -n`", "memory": "`ulimit -v`"}


def leave_room(process, what, room):
    """Sets the soft limit `room` descriptors or MiB above what is in use. None lifts it."""
    kind = resource.RLIMIT_NOFILE if what == "descriptors" else resource.RLIMIT_AS
    soft = hard = resource.prlimit(process.popen.pid, kind)[1]
    if room is not None and what == "memory":
        soft = (process.status("VmSize") << 10) + (room << 20)
    elif room is not None:
        used = {int(name) for name in os.listdir(f"/proc/{process.popen.pid}/fd")}
        soft = [number for number in range(1000) if number not in used][room]
    resource.prlimit(process.popen.pid, kind, (soft, hard))


def assert_serves(relay, *consumers):
    send_to(relay.ports[0], small_packets(range(20)))
    relay.stop()
    for consumer in consumers:
        assert consumer.finish()["frames"] == clean(20)


@pytest.mark.parametrize(
    ("what", "room"), [*(("descriptors", n) for n in (0, 2, 9, 12)), ("memory", 2), ("memory", 12)]
)
def test_a_relay_at_a_limit_serves_its_consumer_and_admits_the_next_later(lab, what, room):
    relay = lab.relay(SMALL, source=SOURCE, output=OUTPUT)
    steady = lab.recv(relay.address, *COPIES)
    relay.line("ready")
    leave_room(relay, what, room)
    late = lab.recv(relay.address, "--group=late", *COPIES, env=TCP)
    until(lambda: ADVICE[what] in relay.err, "the relay's warning")
    if (what, room) != ("descriptors", 0):
        until(lambda: ADVICE[what] in late.err, "the consumer's message")
    leave_room(relay, what, None)
    late.line("connected")
    assert_serves(relay, steady, late)


def test_a_consumer_with_no_room_to_map_the_pool_is_sent_its_copies(lab):
    relay = lab.relay(SMALL, source=SOURCE, output={**OUTPUT, "pool": "256MiB", "max_consumers": 1})
    first = lab.recv(relay.address, *COPIES)
    first.line("connected")
    late = lab.recv(relay.address, "--copy")
    late.line("waiting")
    # This is enough for the pool or for the receive buffer, but not for both.
    leave_room(late, "memory", 350)
    first.stop()
    assert "by the CPU" not in late.line("connected")
    assert_serves(relay, late)


def room_for_one(lab):
    """Returns how many free descriptors a pass needs, which depends on UCX's transports."""
    relay = lab.relay(SMALL, source=SOURCE, output={**OUTPUT, "wait_for": 0})
    relay.line("ready")
    for room in range(16, 200):
        leave_room(relay, "descriptors", room)
        with Caller(relay.address) as caller:
            if caller.say(hello())[0] == PASS:
                relay.stop()
                return room
    pytest.fail(relay.err)


@pytest.mark.parametrize("extra", [3, 16, 29])
def test_a_crowd_at_a_relay_s_descriptor_limit_gets_in_by_turns(lab, extra):
    room = room_for_one(lab) + extra
    relay = lab.relay(SMALL, source=SOURCE, output={**OUTPUT, "wait_for": 0})
    relay.line("ready")
    leave_room(relay, "descriptors", room)
    crowd = [lab.recv(relay.address, *COPIES, env=TCP if n % 2 else {}) for n in range(6)]
    while crowd:
        inside = until(lambda: [one for one in crowd if "connected" in one.err], "an admission")
        inside[0].stop()
        crowd.remove(inside[0])
    relay.stop()


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGINT], ids=["killed", "leaving"])
@pytest.mark.parametrize("env", [{}, TCP], ids=["shm", "tcp"])
def test_a_relay_with_no_descriptor_left_survives_a_consumer_s_end(lab, env, fate):
    relay = lab.relay(SMALL, source=SOURCE, output={**OUTPUT, "wait_for": 2})
    doomed = lab.recv(relay.address, "--group=doomed", *COPIES, env=env)
    steady = lab.recv(relay.address, *COPIES, env=env)
    relay.line("ready")
    before = relay.descriptors()
    leave_room(relay, "descriptors", 0)
    doomed.kill(fate)
    until(lambda: relay.descriptors() < before - 5, "the connection to be closed")
    assert_serves(relay, steady)
    assert relay.err.count("socket create failed") <= 2


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGINT], ids=["killed", "leaving"])
def test_a_full_relay_survives_a_consumer_s_end_with_ucx_set_as_for_a_network(lab, fate):
    env = {"UCX_ADAPTIVE_PROGRESS": "y"}
    relay = lab.relay(SMALL, source=SOURCE, output={**OUTPUT, "wait_for": 2}, env=env)
    doomed = lab.recv(relay.address, "--group=doomed", *COPIES, env=TCP)
    steady = lab.recv(relay.address, *COPIES, env=TCP)
    relay.line("ready")
    # A spare descriptor helps only if its number is below the limit.
    used = [int(name) for name in os.listdir(f"/proc/{relay.popen.pid}/fd")]
    resource.prlimit(relay.popen.pid, resource.RLIMIT_NOFILE, (max(used) + 1,) * 2)
    doomed.kill(fate)
    until(lambda: relay.descriptors() < len(used) - 5, "the connection to be closed")
    assert_serves(relay, steady)


@pytest.mark.parametrize("env", [{}, TCP], ids=["shm", "tcp"])
def test_a_consumer_with_no_descriptor_left_survives_its_relay_and_finds_the_next(lab, env):
    first = lab.relay(SMALL, source=SOURCE, output=OUTPUT)
    consumer = lab.recv(first.address, *COPIES, env=env)
    consumer.line("connected")
    leave_room(consumer, "descriptors", 0)
    first.kill(signal.SIGKILL)
    first.popen.wait()
    second = lab.relay(SMALL, source=SOURCE, output={**OUTPUT, "listen": first.address})
    until(lambda: ADVICE["descriptors"] in consumer.err, "the consumer's message")
    leave_room(consumer, "descriptors", None)
    assert_serves(second, consumer)


def outcome(process, success):
    """Returns None if the process gets as far as `success`, and otherwise its error."""
    until(lambda: success in process.err or process.popen.poll() is not None, "its start")
    process.kill(signal.SIGINT)
    status = process.popen.wait(DEADLINE)
    assert status in (0, 1, 2), process.err
    return process.line("error") if status else None


def test_a_relay_starts_or_names_the_limit_whatever_its_address_space(lab):
    errors = []
    for mib in range(240, 0, -8):
        # In the mode that `quick_start` gives UCX, a failed allocation crashes instead of throwing.
        lab.launcher = ["env", "-u", "UCX_MEM_MMAP_HOOK_MODE", "prlimit", f"--as={mib << 20}"]
        relay = lab.relay(SMALL, source=SOURCE, output={**OUTPUT, "wait_for": 0})
        if error := outcome(relay, "ready"):
            errors.append(error)
        if len(errors) == 6:
            break
    assert errors and all("`ulimit -v`" in error for error in errors), errors


def test_a_relay_starts_or_names_the_limit_whichever_thread_is_its_last(lab):
    # The limit counts all of a user's threads, and does not bind root.
    user = 1_000_000 + os.getpid()
    stranger = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    lab.launcher = stranger
    if os.geteuid() != 0 or lab.start("--version").popen.wait(DEADLINE) != 0:
        pytest.skip("it needs root, and a build that other users can read")
    source = {**SOURCE, "listen": ["127.0.0.1:0"] * 2}
    output = {**OUTPUT, "wait_for": 0, "metrics": "127.0.0.1:0"}
    errors = []
    with tempfile.TemporaryDirectory() as folder:
        lab.folder = Path(folder)
        lab.folder.chmod(0o777)
        while None not in errors:
            assert len(errors) < 64, errors
            lab.launcher = [*stranger, "prlimit", f"--nproc={len(errors) + 1}"]
            saving = ["--save=out.npy", "--force"]
            relay = lab.relay(SMALL, source=source, output=output, options=saving)
            errors.append(outcome(relay, "ready"))
        lab.close()
    assert len(errors) > 5 and all("`ulimit -u`" in error for error in errors[:-1]), errors


@pytest.mark.parametrize("max_consumers", [1, 256])
def test_peers_that_never_use_their_passes_keep_no_consumer_out(lab, max_consumers):
    relay = lab.relay(SMALL, source=SOURCE, output={**OUTPUT, "max_consumers": max_consumers})

    def take_a_pass():
        with Caller(relay.address) as caller:
            return caller.say(hello())[0] == PASS

    assert all(take_a_pass() for _ in range(32))
    consumer = lab.recv(relay.address)
    deadline = time.monotonic() + DEADLINE
    while "connected" not in consumer.err:
        assert time.monotonic() < deadline
        take_a_pass()
        time.sleep(0.1)
    assert "left its pass unused while others waited" in relay.err
    assert_serves(relay, consumer)


def test_consumers_that_come_at_once_do_not_exceed_max_consumers(lab):
    relay = lab.relay(SMALL, source=SOURCE, output={**OUTPUT, "max_consumers": 1})
    address = relay.address
    relay.freeze()
    crowd = [lab.recv(address, *COPIES) for _ in range(3)]
    until(lambda: all(one.descriptors() > 10 for one in crowd), "their workers")
    relay.kill(signal.SIGCONT)
    until(lambda: sum("raise output.max_consumers" in one.err for one in crowd) >= 2, "refusals")
    until(lambda: any("connected" in one.err for one in crowd), "an admission")
    assert relay.err.count("joined group") == 1


@pytest.mark.parametrize("end", ["relay", "consumer"])
def test_an_end_whose_connection_manager_is_missing_falls_back(lab, end):
    env = {"UCX_SOCKADDR_TLS_PRIORITY": "rdmacm"}
    relay = lab.relay(SMALL, source=SOURCE, output=OUTPUT, env=env if end == "relay" else {})
    assert_serves(relay, lab.recv(relay.address, env=env if end == "consumer" else {}))

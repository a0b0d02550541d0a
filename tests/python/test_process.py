"""What the module does to the process that imports it."""

import importlib.util
import json
import signal
import sys

import pytest
from ends import subscribe
from harness import SMALL, UDP, free_address

HANDLERS = """
import os
def state():
    lines = open("/proc/self/status").read().splitlines()
    caught = int(next(line for line in lines if line.startswith("SigCgt")).split()[1], 16)
    return caught & 0x7FFFFFFF, dict(os.environ)  # The next two are glibc's, for threads.
before = state()
import headrace
with headrace.publish("127.0.0.1:0", wait_for=1) as out, headrace.subscribe(out.address) as stream:
    out.send([1])
    next(stream)
assert state() == before
"""


def test_it_leaves_signal_handlers_and_variables_alone(lab):
    lab.python("-c", HANDLERS).finish()


FULL = "out = headrace.publish('127.0.0.1:0', wait_for=1, pool='1MiB', close_timeout=1000)\n"
FULL += "stream = headrace.subscribe(out.address, capacity=2, memory='host')\n"
FULL += "for _ in range(3): out.send([1])\n"


@pytest.mark.parametrize(
    ("before", "wait"),
    [
        ("", "next(headrace.subscribe(address))"),
        ("", "with headrace.publish(address, wait_for=1) as out: out.send([1])"),
        ("", f"headrace.run({json.dumps({**SMALL, 'source': UDP})})"),
        (FULL, "with out: out.send(bytes(2_000_000))"),
        (FULL, "out.close()"),
    ],
    ids=["next", "wait_for", "run", "send", "close"],
)
def test_ctrl_c_ends_every_wait(lab, before, wait):
    alarm = "threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()"
    script = f"import headrace, os, signal, threading\naddress = '{free_address()}'\n"
    script += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    process = lab.python("-c", f"{script}{before}{alarm}\n{wait}")
    process.finish(-signal.SIGINT)
    assert "KeyboardInterrupt" in process.err


FORK = """
import headrace, os, sys
out = headrace.publish("127.0.0.1:0", wait_for=1, close_timeout=1)  # A batch is held at exit.
stream = headrace.subscribe(out.address, memory="host")
out.send([1])
batch = next(stream)
if os.fork() == 0:
    try:
        next(stream)
    except headrace.Error as error:
        sys.exit("fork" not in str(error))
assert os.wait()[1] == 0
out.send([2])
assert next(stream).numpy().tolist() == [[2]]
"""


def test_a_forked_child_is_refused_and_disturbs_nothing(lab):
    lab.python("-c", FORK).finish()


def test_a_daemon_thread_may_be_reading_at_exit(lab):
    script = """import headrace, threading, time
out = headrace.publish("127.0.0.1:0")
stream = headrace.subscribe(out.address, memory="host")
threading.Thread(target=list, args=[stream], daemon=True).start()
class Slow:
    def __del__(self, sleep=time.sleep): sleep(0.3)
slow = Slow()
out.wait_for(1)
"""
    lab.python("-c", script).finish()


@pytest.mark.parametrize("crashes", [False, True])
def test_a_publisher_that_is_left_open_ends_its_stream_unless_the_program_crashed(lab, crashes):
    address = free_address()
    # Nothing is read until the publisher has gone, so it waits out its whole close_timeout.
    publish = f"headrace.publish('{address}', wait_for=1, close_timeout=5)"
    script = f"import headrace\nout = {publish}\nout.send([1])\n"
    with subscribe(address) as stream:
        lab.python("-c", script + "1 / 0" * crashes).finish(int(crashes))
        if crashes:
            with pytest.raises(TimeoutError):
                while stream.next(timeout=0.5):
                    pass
        else:
            assert len(list(stream)) == 1


def test_the_module_runs_the_command(lab):
    process = lab.python("-m", "headrace", "--version")
    process.finish()
    assert process.out.startswith("headrace 0.")


def test_its_benchmark_runs(lab):
    options = ["python", "--quick", "--cpu", "--json", "--only=4 MiB, against pyzmq"]
    process = lab.start("bench", *options, report=False, env={"HEADRACE_PYTHON": sys.executable})
    process.finish()
    (row,) = json.loads(process.out)["results"]
    assert row["gbit_per_s"] > 0
    if importlib.util.find_spec("zmq") is None:
        assert "not installed" in row["baseline"]["note"]
        pytest.skip("the Python benchmark ran, but its baseline needs pyzmq")
    assert row["baseline"]["gbit_per_s"] > 0, row["baseline"]

"""A program that uses up its descriptors or threads, with a publisher and a stream inside."""

import pytest
from harness import BIN

pytestmark = pytest.mark.skipif(
    bool({"asan", "tsan"} & set(BIN.parts)), reason="sanitizers need descriptors and address space"
)

PRELUDE = """
import contextlib, os, resource, headrace, numpy as np
def publish():
    return headrace.publish("127.0.0.1:0", pool="4MiB", timeout=60)
def subscribe(out, **options):
    return headrace.subscribe(out.address, memory="host", capacity=4, timeout=60, **options)
def error_of(action):
    try:
        action()
    except headrace.Error as error:
        return str(error)
def passes(out, *streams):
    out.wait_for(len(streams), 60)
    sent = out.send(np.arange(3))
    return all(next(stream).ids.tolist() == [sent] for stream in streams)
out = publish()
steady = subscribe(out)
assert passes(out, steady)
"""
DESCRIPTORS = """
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
def fill():
    with contextlib.suppress(OSError):
        while True:
            files.append(os.open(os.devnull, os.O_RDONLY))
files = []
for room in range(24):
    fill()
    for _ in range(room):
        os.close(files.pop())
    for action in publish, lambda: next(subscribe(out, connect_timeout=0)):
        error = error_of(action)
        assert error is None or "`ulimit -n`" in error, (room, error)
    assert passes(out, steady)
while files:
    os.close(files.pop())
late = subscribe(out, group="late")
assert passes(out, steady, late)
fill()
late.close()
fill()
steady.close()
fill()
out.close()
"""
THREADS = """
from headrace import _native_relay
# A thread's stack is the first thing that does not fit, once the cached stacks are in use.
import threading
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (6 << 20), resource.RLIM_INFINITY))
with contextlib.suppress(RuntimeError):
    while True:
        threading.Thread(target=threading.Event().wait, daemon=True).start()
for action in publish, lambda: next(subscribe(out, connect_timeout=0)), lambda: headrace.run({}):
    assert "`ulimit -v`" in error_of(action), error_of(action)
assert passes(out, steady)
steady.close()
out.close()
assert out.report()["groups"]["default"]["delivered"] == 2
"""


@pytest.mark.parametrize("script", [DESCRIPTORS, THREADS], ids=["descriptors", "threads"])
@pytest.mark.parametrize("env", [{}, {"UCX_TLS": "tcp"}], ids=["shm", "tcp"])
def test_new_ends_name_the_limit_and_the_old_ones_go_on(lab, env, script):
    lab.python("-c", PRELUDE + script, env=env).finish()

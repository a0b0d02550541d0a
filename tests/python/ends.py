"""Both ends of a stream in this process."""

import contextlib
import time

import headrace
from harness import DEADLINE, until


def subscribe(address, **options):
    return headrace.subscribe(address, **{"memory": "host", "timeout": DEADLINE, **options})


@contextlib.contextmanager
def pair(publishing=None, **subscribing):
    options = {"wait_for": 1, "pool": "32MiB", "timeout": DEADLINE, **(publishing or {})}
    with (
        headrace.publish("127.0.0.1:0", **options) as out,
        subscribe(out.address, **subscribing) as stream,
    ):
        out.wait_for(1, DEADLINE)
        yield out, stream


def delivered(out):
    return out.report()["groups"]["default"]["delivered"]


def await_delivered(out, count):
    until(lambda: delivered(out) == count, f"{count} frames to go back")


def assert_stays_delivered(out, count):
    time.sleep(0.3)
    assert delivered(out) == count


def peer(lab, script, *arguments, env=None):
    """Runs a script in another process. It has the usual imports, and `address` from its argv."""
    prelude = "import asyncio, os, sys, time, headrace, numpy as np\naddress = sys.argv[1]\n"
    return lab.python("-c", prelude + script, *map(str, arguments), env=env)

"""The rows of `headrace bench python` that send host arrays between two processes."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import pairwise
from statistics import median

from ._bench_rows import HERE, Bench, Measurement

PEERS = {"UCXX": "ucxx", "NIXL": "nixl", "pyzmq": "zmq"}
# The default pool of a publisher and the default capacity of a consumer, together.
BYTES_IN_FLIGHT = (256 + 128) << 20
FEW_ARRAYS = 8
REQUESTS_PER_SECOND = 10_000


def is_peer(library: str) -> bool:
    return library.split()[0] in PEERS


class HostBench(Bench):
    def host_arrays(self, library: str, size: int) -> Measurement:
        if is_peer(library) and importlib.util.find_spec(PEERS[library.split()[0]]) is None:
            return {"name": library, "runs": [], "note": "it is not installed"}
        if library not in PEERS:
            return self.stream(library, size, 1)  # The array is free as soon as the call returns.
        # A few arrays stay in the caches, which may be faster than having many in flight.
        tried = [
            {**self.stream(library, size, depth), "name": f"{library}, {depth} arrays in flight"}
            for depth in (BYTES_IN_FLIGHT // size, FEW_ARRAYS)
        ]
        return max(tried, key=lambda result: median(result["runs"] or [0]))

    def stream(self, library: str, size: int, buffers: int) -> Measurement:
        result: Measurement = {"name": library, "runs": [], "note": ""}
        each = max(int(self.seconds * 2.5e9 / size), 8)
        if library.endswith("requests"):
            each = min(each, max(int(self.seconds * REQUESTS_PER_SECOND), 8))
        numbers = size, each * (self.repeats + 1), buffers
        variables = {**os.environ, "UCX_NET_DEVICES": "lo"}
        if is_peer(library):
            variables.pop("LD_LIBRARY_PATH", None)  # It could make a peer load Headrace's UCX.
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            for role in "producer", "consumer":
                words = [library, role, folder, *map(str, numbers)]
                end = subprocess.Popen(
                    [sys.executable, "-P", HERE / "_bench_ends.py", *words],
                    stdout=subprocess.PIPE if role == "consumer" else subprocess.DEVNULL,
                    stderr=subprocess.STDOUT,
                    text=True,
                    env=variables,
                )
                stack.enter_context(end)
                stack.callback(end.kill)
            said = end.communicate(timeout=120)[0].splitlines() or [""]
        if end.returncode != 0:
            if not is_peer(library):
                sys.exit(said[-1])
            return {**result, "note": f"it failed: {said[-1]}"}
        marks = json.loads(next(line for line in said if line[1:2].isdigit() and line[-1] == "]"))
        marks = marks[each - 1 :: each]
        result["runs"] = [8e-9 * each * size / (b - a) for a, b in pairwise(marks)]
        if library.endswith("requests"):
            result["note"] = f"a round trip takes {8e-3 * size / median(result['runs']):.0f} us"
        return result

    def compare(self, what: str, size: int, ways: dict[str, str], peers: list[str]) -> None:
        """Reports each of Headrace's `ways`, with the words for it, against each of the `peers`."""
        measured: dict[str, Measurement] = {}
        for ours, how in ways.items():
            for peer in peers:
                name = f"python, {what}{how}, against {peer.split()[0]}"
                if self.only not in name:
                    continue
                for library in {ours, peer} - measured.keys():
                    measured[library] = self.host_arrays(library, size)
                self.report({**measured[ours], "name": name}, measured[peer], size, "shm")

    def run(self) -> None:
        ways = {"headrace": "", "in place": " in place", "slot": " from a slot"}
        for size, label in (128 << 10, "128 KiB"), (4 << 20, "4 MiB"):
            self.compare(f"host arrays of {label}", size, ways, list(PEERS))
        ways = {"requests": "", "asyncio requests": " with asyncio"}
        for size, label in (1 << 10, "1 KiB"), (4 << 20, "4 MiB"):
            self.compare(f"{label} requests", size, ways, ["UCXX requests", "pyzmq requests"])

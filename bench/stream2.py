#!/usr/bin/env python3
"""Measure the stream2 source and output on loopback, beside pyzmq in the relay's place.

A sender runs for a few seconds as fast as it is let, and the first second does not count.
docs/stream2.md explains the cases.
"""

import argparse
import io
import json
import multiprocessing
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cbor2
import h5py
import hdf5plugin  # noqa: F401 (it registers the filter)
import numpy as np
import zmq
from rates import DEADLINE_S, Trial

WARM_UP_S = 1.0
ID_MARK = 0xFEDCBA98


class Case(NamedTuple):
    shape: tuple[int, int]
    compression: str


CASES = {
    "EIGER2 4M, bslz4": Case((2162, 2068), "bslz4"),
    "2 MiB, plain": Case((1024, 1024), "none"),
    "8 KiB, plain": Case((64, 64), "none"),
}


def image_message(case: Case) -> bytearray:
    pixels = np.random.default_rng(1).poisson(0.05, case.shape).astype("uint16")
    content: Any = pixels.tobytes()
    if case.compression == "bslz4":
        with h5py.File(io.BytesIO(), "w") as file:
            stored = file.create_dataset(
                "image", data=pixels, chunks=case.shape, compression=32008, compression_opts=(0, 2)
            )
            content = cbor2.CBORTag(56500, ["bslz4", 2, stored.id.read_direct_chunk((0, 0))[1]])
    message = {"type": "image", "image_id": ID_MARK, "series_id": 1, "series_unique_id": "bench"}
    message |= {key: [1, 1000] for key in ("start_time", "stop_time", "real_time")}
    message["series_date"] = cbor2.CBORTag(0, "2026-01-01T00:00:00Z")
    message["data"] = {"threshold_1": cbor2.CBORTag(40, [case.shape, cbor2.CBORTag(69, content)])}
    return bytearray(cbor2.dumps(cbor2.CBORTag(55799, message)))


def steady_rate(step: Callable[[int], object], seconds: float) -> tuple[float, int]:
    """Returns the steps in a second, and how many there were in all."""
    step(0)
    count = 1
    for span in WARM_UP_S, seconds:
        before, began = count, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < span:
            step(count)
            count += 1
    return (count - before) / elapsed, count


@contextmanager
def opened(kind: int) -> Iterator[Any]:
    with zmq.Context() as context, context.socket(kind) as socket:
        socket.sndtimeo = socket.rcvtimeo = socket.linger = int(DEADLINE_S * 1000)
        yield socket


def push(socket: Any, case: Case, seconds: float) -> tuple[float, int]:
    message = image_message(case)
    at = message.index(ID_MARK.to_bytes(4))

    def send(number: int) -> None:
        message[at : at + 4] = number.to_bytes(4)
        socket.send(message)

    return steady_rate(send, seconds)


def limit_queue(socket: Any, case: Case) -> None:
    socket.hwm = max(8, min(1000, 2**23 // (case.shape[0] * case.shape[1])))


def pull(endpoint: str, case: Case, decode: bool) -> None:
    with opened(zmq.PULL) as socket:
        limit_queue(socket, case)
        socket.connect(endpoint)
        while True:
            message = socket.recv(copy=False)
            if decode:
                cbor2.loads(message.bytes)


@contextmanager
def relay(program: str, pipeline: dict[str, Any]) -> Iterator[tuple[Trial, Any]]:
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        file = Path(name) / "pipeline.yaml"
        file.write_text(json.dumps({**pipeline, "compute": {"device": "cpu"}}))
        trial = Trial(program, Path(name), stack)
        yield trial, trial.start("run", file)


def into(receiver: str, case: Case, seconds: float, program: str) -> float:
    with opened(zmq.PUSH) as socket:
        limit_queue(socket, case)
        endpoint = f"tcp://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}"
        if receiver != "relay":
            arguments = endpoint, case, "cbor2" in receiver
            peer = multiprocessing.get_context("spawn").Process(target=pull, args=arguments)
            peer.start()
            try:
                return push(socket, case, seconds)[0]
            finally:
                socket.linger = 0
                peer.kill()
                peer.join()
        source = {"type": "stream2", "connect": endpoint, "dtype": "uint16", **case._asdict()}
        with relay(program, {"source": source}) as (trial, process):
            rate, sent = push(socket, case, seconds)
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            process.wait(DEADLINE_S)
            if json.loads((trial.folder / "run.json").read_text())["frames"]["complete"] != sent:
                raise RuntimeError(f"{sent} images were sent, but:\n{trial.logs()}")
            return rate


def out_of_relay(case: Case, seconds: float, program: str) -> float:
    pipeline = {
        "source": {"type": "generator"},
        "frame": {"shape": case.shape, "dtype": "uint16"},
        "layout": {"preset": "dqri"},
        "output": {"stream2": "tcp://127.0.0.1:0"},
    }
    with relay(program, pipeline) as (trial, process), opened(zmq.PULL) as socket:
        limit_queue(socket, case)
        socket.connect(trial.relay_says(process, "stream2 output on").split()[-1])
        return steady_rate(lambda _: socket.recv(copy=False), seconds)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", "--headrace", default="build/bin/headrace")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Images | From | To | Images/s | Gbit/s on the wire | Of pyzmq's |")
    print("|---|---|---|---|---|---|")
    for name, case in CASES.items():
        ways = [("pyzmq", "pyzmq"), ("pyzmq", "pyzmq and cbor2"), ("pyzmq", "relay")]
        # The generator's test pattern does not compress as photon counts do.
        ways += [("relay", "pyzmq")] * (case.compression == "none")
        rates: dict[tuple[str, str], list[float]] = {way: [] for way in ways}
        for sender, receiver in ways * options.repeats:
            rates[sender, receiver].append(
                out_of_relay(case, options.seconds, options.program)
                if sender == "relay"
                else into(receiver, case, options.seconds, options.program)
            )
        bits = 8 * len(image_message(case))
        for (sender, receiver), found in rates.items():
            rate = statistics.median(found)
            print(
                f"| {name} | {sender} | {receiver} | {rate:,.0f} | {rate * bits / 1e9:.1f} "
                f"| {rate / statistics.median(rates[ways[0]]):.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

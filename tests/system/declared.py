"""Plays packets made by a test through a declared layout, from a capture or over UDP."""

import json
import signal
from dataclasses import dataclass

import numpy as np
from harness import SERVED, UDP, pcap_of, send_to


@dataclass
class Outcome:
    frames: np.ndarray
    infos: list
    report: dict
    err: str

    def field(self, name):
        return [info["fields"][name] for info in self.infos]

    def counts(self, *names):
        both = {**self.report["packets"], **self.report["frames"], **self.report}
        return tuple(both[name] for name in names)


def play(lab, packets, shape, layout, live=False, dtype="uint8", **sections):
    """`packets` are UDP payloads, or a whole capture. Live packets are read in one go, so that the
    relay coalesces them, which it never does for a capture."""
    source = UDP if live else {"type": "capture", "path": "capture"}
    if not live:
        capture = packets if isinstance(packets, bytes) else pcap_of(packets)
        (lab.folder / "capture").write_bytes(capture)
    frame = {"shape": shape, "dtype": dtype}
    relay = lab.relay(frame=frame, layout=layout, source=source, output=SERVED, **sections)
    consumer = lab.recv(relay.address, "--save=got.npy", "--metadata=got.jsonl", "--force")
    if live:
        port = relay.ports[0]
        relay.freeze()
        send_to(port, packets)
        relay.kill(signal.SIGCONT)
    report = relay.stop() if live else relay.finish()
    consumer.finish()
    lines = (lab.folder / "got.jsonl").read_text().splitlines()
    infos = [json.loads(line) for line in lines]
    return Outcome(np.load(lab.folder / "got.npy"), infos, report, relay.err)


def refusal(lab, layout, shape=(64,), source=UDP):
    frame = {"shape": shape, "dtype": "uint8"}
    relay = lab.relay(frame=frame, layout=layout, source=source, options=["--check"])
    assert relay.popen.wait(60) == 2
    return relay.err


def noise(size, seed=0):
    """Bytes that are never 0, so that padding and holes show."""
    return np.random.default_rng(seed).integers(1, 256, size, np.uint8).tobytes()

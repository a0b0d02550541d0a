"""A relay that a test arms and changes over HTTP, and feeds with small frames."""

import json
import urllib.request

from harness import DEADLINE, SERVED, SMALL, UDP, free_address, send_to, small_frame, small_packets

UNCHANGED = {"type": "scale_offset", "scale": 1, "offset": 0}
COMPRESS = {"type": "compress", "codec": "bslz4"}


class Steered:
    def __init__(self, lab, *parts, stages=(UNCHANGED,), consumers=1, **sections):
        self.control = free_address()
        sections = {
            "source": UDP,
            "output": {**SERVED, "wait_for": consumers, "when_full": "wait"},
            "control": {"listen": self.control, "folder": "."},
            **sections,
        }
        self.process = lab.relay(*(parts or [SMALL]), stages=list(stages), **sections)
        self.address = self.process.address

    def ask(self, method, path, body=None):
        self.process.line("ready")
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(
            f"http://{self.control}{path}", data, headers, method=method
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=DEADLINE) as answer:
            return json.loads(answer.read() or "{}")

    def arm(self, **request):
        return self.ask("POST", "/acquisitions", request)["id"]

    def finish(self, number):
        assert self.ask("GET", f"/acquisitions/{number}?wait=50s")["state"] == "done"

    def acquire(self, frames, **metadata):
        """Runs an acquisition of frames with these ids."""
        number = self.arm(frames=max(len(frames), 1), metadata=metadata)
        if frames:
            send_to(self.process.ports[0], small_packets(frames))
        else:
            self.ask("DELETE", f"/acquisitions/{number}")
        self.finish(number)

    def change(self, **values):
        self.ask("PATCH", "/stages/0", values)

    def play_shift(self):
        """Frames 0 to 2, an acquisition with no frames, and frames 0 and 1 with the scale 0."""
        self.acquire(range(3), sample="lysozyme")
        self.acquire([])
        self.change(scale=0, offset=7)
        self.acquire(range(2), sample="dark")


def assert_prints_shift(text, compressed):
    """Checks what the programs in C and Rust print of `play_shift`."""
    lines = [json.loads(line) for line in text.splitlines()]
    words = [line.get("kind") or line["acquisition"] for line in lines]
    assert words == ["start", 1, 1, 1, "end", "start", "end", "change", "start", 3, 3, "end"]
    assert lines[0]["acquisition"]["metadata"] == {"sample": "lysozyme"}
    frames = [line for line in lines if "sum" in line]
    sums = [int(small_frame(frame).sum()) for frame in range(3)]
    assert [line["sum"] for line in frames] == [*sums, 7 * 1024, 7 * 1024]
    assert [line["stages"][0]["parameters"]["offset"] for line in frames] == [0, 0, 0, 7, 7]
    assert {line["compressed"] for line in frames} == {compressed}

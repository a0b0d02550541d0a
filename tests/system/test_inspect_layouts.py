"""For made-up formats, the suggestion of `inspect` gives back what was sent, or is declined.

INSPECT_SEEDS sets the number of formats. Run with `-s` to see the tally.
"""

import os
import random
import subprocess
from collections import Counter

import numpy as np
from harness import BIN, DEADLINE, ipv4_udp, pcap

SEEDS = int(os.environ.get("INSPECT_SEEDS", "40"))


class Format:
    """A random format, and a run of it. `frames` has the payloads of each frame, in order."""

    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self.seed = seed
        self.order = chance.choice(["big", "little"])
        self.size = chance.choice([128, 256, 512, 1000, 1024, 1440, 2 * chance.randrange(60, 400)])
        self.kind = chance.choice(["frames"] * 3 + ["sequence", "seconds", "window", "parts"])
        self.fill = chance.choice(["random"] * 3 + ["12-bit", "constant", "zeros", "ramp", "ramp"])
        self.fault = chance.choice([None, None, "loss", "duplicates", "reordering", "restart"])
        counts = {"sequence": [1], "seconds": [1, 2, 4], "window": [16, 32]}
        self.count = chance.choice(counts.get(self.kind, [2, 3, 8, 20]))
        self.parts = chance.choice([2, 3, 4]) if self.kind == "parts" else 1
        self.ports = self.parts if chance.random() < 0.7 else 1
        self.length = max(12, 240 // (self.count * self.parts))
        self.rate = chance.choice([25, 40, 100])
        self.indices = list(range(self.count))
        if self.kind == "window":
            self.indices = self.indices[self.count * 3 // 4 :] + self.indices[: self.count // 4]
        self.fields = self.choose_fields()
        self.trailer = chance.choice([b"", b"", b"", b"\xde\xad\xbe\xef", b"END OF IT ALL !!"])

    def choose_fields(self):
        """Pairs of a width and a function of the frame, part, index and running count."""
        chance, size, rate = self.chance, self.size, self.rate
        first = chance.choice([0, 1, 250, 65530, chance.randrange(2**32)])
        step = chance.choice([1, 1, 1, 2, 16, 1000])
        if self.kind == "seconds":
            phase = chance.randrange(rate)
            fields = [
                (4, lambda frame, *_: first + (phase + frame) // rate),
                (chance.choice([2, 4]), lambda frame, *_: (phase + frame) % rate),
            ]
        else:
            width = chance.choice([2, 4, 8] if step == 1 else [4, 8])
            fields = [(width, lambda frame, *_: first + step * frame)]
        if self.count > 1:
            origin, stride = chance.choice([(0, 1), (0, 1), (1, 1), (0, 16), (0, size)])
            width = 4 if stride == size else chance.choice([1, 2, 4][stride > 1 :])
            fields.append((width, lambda _, __, index, ___: origin + stride * index))
        # Without this field, ports with equal payloads would be redundant paths.
        needed = self.parts > self.ports or self.fill not in ("random", "12-bit")
        if self.parts > 1 and (chance.random() < 0.5 or needed):
            fields.append((chance.choice([1, 2]), lambda _, part, *__: part))
        for _ in range(chance.randrange(4)):
            constant = chance.choice([0, chance.getrandbits(64)])
            fields.append((chance.choice([1, 2, 4, 8]), lambda *_, constant=constant: constant))
        if chance.random() < 0.3:
            fields.append((4, lambda *where: 77 + where[3]))
        if chance.random() < 0.3:
            fields.append((8, lambda *where: 10**15 + 1237 * where[3]))
        chance.shuffle(fields)
        return fields

    def payload(self, number):
        noise = np.random.default_rng([self.seed, number])
        if self.fill in ("random", "12-bit"):
            top = 65536 if self.fill == "random" else 4096
            return noise.integers(0, top, self.size // 2, np.uint16).tobytes()
        if self.fill == "ramp":
            kind = np.dtype(["u1", "<u2", ">u2"][self.seed % 3])
            start = number * self.size * (self.seed // 3 % 2) + 5
            return (start + np.arange(self.size // kind.itemsize)).astype(kind).tobytes()
        return bytes([0 if self.fill == "zeros" else 0x55]) * self.size

    def capture(self):
        """Returns the capture, and the payloads in it, each once."""
        chance, sent = self.chance, []
        in_frame = len(self.indices) * self.parts
        run = self.length * 3 // 5 if self.fault == "restart" else self.length
        for frame in range(self.length):
            for place in range(in_frame):
                part, index = place % self.parts, self.indices[place // self.parts]
                where = frame % run, part, index, frame % run * in_frame + place
                header = b"".join(
                    (value(*where) % 256**width).to_bytes(width, self.order)
                    for width, value in self.fields
                )
                payload = self.payload(frame * in_frame + place)
                packet = ipv4_udp(header + payload + self.trailer, 5000 + part % self.ports)
                micros = int(1e6 * (frame // run + (frame + place / in_frame) / self.rate))
                if self.fault != "loss" or chance.random() > 0.03:
                    sent.append((micros, packet, payload))
        payloads = [payload for *_, payload in sent]
        times, packets = [one[0] for one in sent], [one[1] for one in sent]
        for _ in range(len(sent) // 20):
            at = chance.randrange(2, len(sent) - 1)
            if self.fault == "reordering":
                packets[at : at + 2] = packets[at + 1], packets[at]
            elif self.fault == "duplicates":
                packets.insert(at, packets[at - chance.randrange(2)])
                times.insert(at, times[at])
        return pcap(packets, link=101, times=times), payloads


def judge(lab, made):
    """Returns "right", "declined", or what is wrong with the suggestion."""
    capture, payloads = made.capture()
    (lab.folder / "made.pcap").write_bytes(capture)
    command = [BIN / "headrace", "inspect", "made.pcap", "--suggest"]
    done = subprocess.run(command, cwd=lab.folder, capture_output=True, text=True, timeout=DEADLINE)
    if done.returncode != 0:
        assert (done.returncode, done.stdout) == (1, "") and "cannot tell" in done.stderr
        return "declined"
    (lab.folder / "made.yaml").write_text(done.stdout)
    changes = "compute.device=cpu", "output.pool=32MiB", "assemble.incomplete=deliver"
    options = [f"--set={change}" for change in changes]
    report = lab.start("run", "made.yaml", "--save=out.npy", "--force", *options).finish()
    packets, frames = report["packets"], report["frames"]
    invented = {
        "loss": frames["missing"] + frames["incomplete"],
        "duplicates": packets["duplicate"] + packets["late"],
        "restart": report["restarts"] - (made.fault == "restart"),
        "strays": packets["stray"] + packets["malformed"] + packets["filtered"],
    }
    if made.fault in ("loss", "duplicates"):
        del invented[made.fault]
    if faults := [name for name, count in invented.items() if count > 0]:
        return f"invents {faults}"
    data = np.load(lab.folder / "out.npy").tobytes()
    got = Counter(data[at : at + made.size] for at in range(0, len(data), made.size))
    wanted = Counter(payloads)
    holes = got - wanted
    if wanted - got or (holes and (made.fault != "loss" or set(holes) != {bytes(made.size)})):
        return "wrong payloads"
    # Which of two axes is the outer one is a matter of taste.
    in_order = made.parts > 1 or made.fault == "loss" or data == b"".join(payloads)
    return "right" if in_order else "wrong order"


def test_a_suggestion_is_right_or_declined(lab, record_property):
    tally, wrong = Counter(), {}
    for seed in range(SEEDS):
        made = Format(seed)
        verdict = judge(lab, made)
        # Zeros hide where a header ends, so declining is to be expected there.
        tally[verdict, "zeros" if made.fill == "zeros" else "data"] += 1
        if verdict not in ("right", "declined"):
            wrong[seed] = verdict, made.kind, made.fill, made.fault
    print(sorted(tally.items()))
    record_property("tally", sorted(tally.items()))
    assert not wrong
    assert tally["declined", "data"] <= 0.1 * tally["right", "data"]

"""Sharing by id, where ids do not rise by 1."""

import json
import struct

import pytest
from harness import SERVED, SMALL, pcap_of

FRAMES = 600
WORKERS = 4


def shards_of(lab, steps, streams, *options):
    """Each stream of ids goes through a relay. Returns, for each, the worker that got each id."""
    relays = []
    for number, (step, ids) in enumerate(zip(steps, streams, strict=True)):
        packets = [struct.pack(">IH", frame, 0) + bytes(256) for frame in ids]
        (lab.folder / f"{number}.pcap").write_bytes(pcap_of(packets))
        relay = lab.relay(
            frame={"shape": [256], "dtype": "uint8"},
            layout={**SMALL["layout"], "frame_step": step},
            source={"type": "capture", "path": f"{number}.pcap"},
            output={**SERVED, "wait_for": WORKERS, "pool": "8MiB"},
        )
        relays.append(relay)
    addresses = [relay.address for relay in relays]
    workers = [
        lab.recv(*addresses, f"--by-id={k}/{WORKERS}", f"--metadata={k}.jsonl", *options)
        for k in range(WORKERS)
    ]
    shards = [{} for _ in streams]
    for k, worker in enumerate(workers):
        worker.finish()
        for frame in map(json.loads, (lab.folder / f"{k}.jsonl").read_text().splitlines()):
            shards[frame["relay"]][frame["id"]] = k
    assert [sorted(shard) for shard in shards] == streams
    return shards


def warnings(lab):
    return sum("may reach different consumers" in process.err for process in lab.processes)


@pytest.mark.parametrize(
    ("step", "run", "divisor"),
    [
        (1, 1, 1),
        (3, 1, 1),
        (8, 16, 1),
        (3, 15, 1),
        (2, 9, 1),
        (8, 1, 8),
        (6, 3, 6),
        (1000, 3, 1000),
    ],
)
def test_a_fixed_step_changes_the_rule_only_if_shares_would_be_uneven(lab, step, run, divisor):
    ids = [7 + step * number for number in range(FRAMES)]
    late_and_lossy = [frame for number, frame in enumerate(ids) if number > 40 and number % 7]
    for shards in shards_of(lab, [step, step], [ids, late_and_lossy], f"--run={run}"):
        assert shards == {frame: frame // divisor // run % WORKERS for frame in shards}
    assert warnings(lab) == 0


@pytest.mark.parametrize(("step", "agree"), [(3, True), (2, False), ("any", False)])
def test_consumers_warn_of_relays_whose_rules_differ(lab, step, agree):
    ids = list(range(0, 2 * FRAMES, 3 if agree else 2))
    plain, other = shards_of(lab, [1, step], [list(range(2 * FRAMES)), ids])
    assert (other.items() <= plain.items()) == agree
    assert warnings(lab) == (0 if agree else WORKERS)


@pytest.mark.parametrize("steps", [[3000], [3600], [1500, 1504]], ids=str)
def test_timestamps_are_spread_and_relays_agree_on_them(lab, steps):
    ids = [90_000]
    while len(ids) < FRAMES:
        ids.append(ids[-1] + steps[len(ids) % len(steps)])
    late_and_lossy = [frame for number, frame in enumerate(ids) if number > 40 and number % 7]
    whole, part = shards_of(lab, ["any", "any"], [ids, late_and_lossy])
    assert part.items() <= whole.items()
    for k in range(WORKERS):
        assert list(whole.values()).count(k) == pytest.approx(FRAMES / WORKERS, rel=0.2)

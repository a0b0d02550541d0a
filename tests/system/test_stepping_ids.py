"""Sharing by id, where ids do not rise by 1."""

import json
import struct

import pytest
from harness import SERVED, SMALL, pcap_of

FRAMES = 600
WORKERS = 4


def shards_of(lab, step, streams, *options):
    """Each stream of ids goes through a relay. Returns, for each, the worker that got each id."""
    relays = []
    for number, ids in enumerate(streams):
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


@pytest.mark.parametrize(("step", "run"), [(1, 1), (8, 1), (1000, 3)])
def test_fixed_steps_go_round_the_shards(lab, step, run):
    ids = [7 + step * number for number in range(FRAMES)]
    late_and_lossy = [frame for number, frame in enumerate(ids) if number > 40 and number % 7]
    for shards in shards_of(lab, step, [ids, late_and_lossy], f"--run={run}"):
        assert shards == {frame: frame // step // run % WORKERS for frame in shards}


@pytest.mark.parametrize("steps", [[3000], [3600], [1500, 1504]], ids=str)
def test_timestamps_are_spread_and_relays_agree_on_them(lab, steps):
    ids = [90_000]
    while len(ids) < FRAMES:
        ids.append(ids[-1] + steps[len(ids) % len(steps)])
    late_and_lossy = [frame for number, frame in enumerate(ids) if number > 40 and number % 7]
    whole, part = shards_of(lab, "any", [ids, late_and_lossy])
    assert part.items() <= whole.items()
    for k in range(WORKERS):
        assert list(whole.values()).count(k) == pytest.approx(FRAMES / WORKERS, rel=0.2)

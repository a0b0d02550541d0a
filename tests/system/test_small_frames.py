"""Frames of one packet or a few, which move through the relay many at a time."""

import json
import struct

import numpy as np
import pytest
from harness import SCALE, SERVED, UDP, clean, generator, send_to

COUNTER = {"count": {"at": 0, "type": "u32be"}}
BY_ID = {"fields": COUNTER, "frame_id": "count", "position": 0, "payload": {"at": 4}}
BY_SEQUENCE = {"fields": COUNTER, "sequence": "count", "payload": {"at": 4}}


@pytest.mark.parametrize(
    ("layout", "elements", "payload", "stages"),
    [
        (BY_ID, 512, 1024, []),
        ({**BY_ID, "frame_step": 5}, 501, 1002, SCALE),
        (BY_SEQUENCE, 512, 1024, SCALE),
        (BY_SEQUENCE, 1500, 1000, []),
        ({"sequence": "arrival", "payload": {"at": 0}}, 512, 1024, []),
        ({"preset": "spead"}, 512, 1024, []),
    ],
)
def test_every_byte_arrives(lab, compute, layout, elements, payload, stages):
    relay = lab.relay(
        source=generator(30_000),
        frame={"shape": [elements], "dtype": "uint16"},
        layout=layout,
        test_pattern={"payload": payload},
        stages=stages,
        compute={**compute, "batch": 1000},
        output=SERVED,
    )
    assert lab.start("recv", relay.address, "--verify").finish()["frames"] == clean(30_000)
    assert relay.finish()["packets"]["placed"] == 30_000 * 2 * elements // payload


def test_each_frame_keeps_its_id_and_fields_around_losses(lab, compute):
    fields = {**COUNTER, "tag": {"at": 4, "type": "u16le"}}
    relay = lab.relay(
        source=UDP,
        frame={"shape": [33], "dtype": "uint16"},
        layout={**BY_ID, "fields": fields, "keep": ["tag"], "payload": {"at": 6}},
        stages=[{"type": "convert", "dtype": "float32"}],
        compute=compute,
        output=SERVED,
    )
    consumer = lab.recv(relay.address, "--save=out.npy", "--metadata=out.jsonl")
    ids = [number for number in range(8000) if number % 1500 != 1499]
    data = np.random.default_rng(1).integers(0, 65536, (8000, 33), dtype=np.uint16)
    send_to(
        relay.ports[0],
        [struct.pack(">I", i) + data[i, :1].tobytes() + data[i].tobytes() for i in ids],
    )
    assert relay.stop()["frames"]["missing"] == 8000 - len(ids)
    consumer.finish()
    lines = [json.loads(line) for line in (lab.folder / "out.jsonl").read_text().splitlines()]
    assert [(line["id"], line["fields"]["tag"]) for line in lines] == [(i, data[i, 0]) for i in ids]
    np.testing.assert_array_equal(np.load(lab.folder / "out.npy"), data[ids])

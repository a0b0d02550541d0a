"""What consumers learn of acquisitions, changes and compressed frames from real relays."""

import asyncio
import json
import signal

import h5py
import headrace
import numpy as np
import pytest
from harness import (
    DEADLINE,
    DQRI,
    SCALE,
    SERVED,
    clean,
    free_address,
    generator,
    small_frame,
    until,
)
from steered import COMPRESS, UNCHANGED, Steered, assert_prints_shift

SHIFT = ["start", 0, 1, 2, "end", "start", "end", "change", "start", 0, 1, "end"]


def subscribe(address, memory="host", **options):
    return headrace.subscribe(address, memory=memory, timeout=DEADLINE, quiet=True, **options)


def words_of(items):
    lists = ([i.kind] if isinstance(i, headrace.Event) else i.ids.tolist() for i in items)
    return [word for words in lists for word in words]


def assert_is_shift(items, added=0):
    assert words_of(items) == SHIFT
    events = [item for item in items if isinstance(item, headrace.Event)]
    first = headrace.Acquisition(1, 3, "", {"sample": "lysozyme"})
    assert events[0].acquisition == events[1].acquisition == first
    assert [event.frames["complete"] for event in events if event.kind == "end"] == [3, 0, 2]
    assert not any(event.error or event.missed for event in events)
    for batch in (item for item in items if isinstance(item, headrace.Batch)):
        dark = batch.acquisition != first
        assert (batch.stages == events[4].stages) == dark
        assert batch.stages[0]["parameters"]["offset"] == 7 * dark
        for frame, found in zip(batch.ids, batch.numpy(), strict=True):
            plain = np.full((4, 256), 7) if dark else small_frame(frame).astype(int)
            np.testing.assert_array_equal(found, np.minimum(plain + added, 255))


def test_every_way_of_reading_gives_the_same_shift(lab, memory):
    relay = Steered(lab, consumers=3)

    async def collect(stream):
        return [item async for item in stream.with_events()]

    with (
        subscribe(relay.address, memory, group="sync") as sync,
        subscribe(relay.address, memory, group="async") as asynchronous,
        subscribe(relay.address, memory, group="plain") as plain,
    ):
        relay.play_shift()
        relay.process.kill(signal.SIGINT)
        assert_is_shift(list(sync.with_events()))
        assert_is_shift(asyncio.run(collect(asynchronous)))
        assert words_of(plain) == [0, 1, 2, 0, 1]
    relay.process.finish()


def test_an_event_never_comes_while_the_only_array_is_being_written(lab):
    relay = Steered(lab)
    only = np.zeros((3, 4, 256), np.uint8)
    with subscribe(relay.address, allocate=lambda _: only) as stream:
        relay.play_shift()
        relay.process.kill(signal.SIGINT)
        words = []
        for item in stream.with_events():
            words += words_of([item])
            assert not stream._subscriber.is_receiving()
            if isinstance(item, headrace.Batch) and item.acquisition.id == 1:
                np.testing.assert_array_equal(only[0], small_frame(item.ids[0]))
        assert words == SHIFT


@pytest.mark.parametrize("own", [[], [{**UNCHANGED, "offset": 1}]], ids=["as it is", "stages"])
def test_a_later_relay_passes_events_and_compressed_frames_on(lab, own):
    first = Steered(lab, stages=[UNCHANGED, COMPRESS])
    source = {"type": "relay", "connect": first.address}
    second = lab.relay(source=source, stages=own, output=SERVED)
    with subscribe(second.address) as stream:
        second.line("ready")
        first.play_shift()
        first.process.stop()
        items = list(stream.with_events())
        assert_is_shift(items, added=len(own))
        assert items[1].compressed == (not own)
        assert len(items[1].stages) == 2
    second.finish()


@pytest.mark.parametrize("stages", [[UNCHANGED], [UNCHANGED, COMPRESS]], ids=["plain", "bslz4"])
def test_c_and_a_file_of_recv_have_the_shift(lab, stages):
    relay = Steered(lab, stages=stages, consumers=2)
    program = lab.start("print_events", relay.address, program="headrace_c_tests", report=False)
    recv = lab.recv(relay.address, "--group=recv", "--save=out.h5")
    relay.play_shift()
    relay.process.stop()
    program.finish()
    assert_prints_shift(program.out, COMPRESS in stages)
    assert recv.finish()["frames"] == clean(5)
    assert "acquisition 2 has ended, with 0 frames complete" in recv.err
    replay = lab.relay(source={"type": "recording", "path": "out.h5"}, output=SERVED)
    with subscribe(replay.address) as stream:
        assert_is_shift(list(stream.with_events()))


@pytest.mark.parametrize("more", [[], [COMPRESS]], ids=["plain", "bslz4"])
def test_verify_follows_changes_of_values(lab, more):
    relay = Steered(lab, DQRI, stages=SCALE + more, source=generator(10**9))
    recv = lab.recv(relay.address, "--verify", "--metadata=frames.jsonl", "--capacity=8")
    lines = lab.folder / "frames.jsonl"
    for count, offset in enumerate([5, -100], 1):
        relay.change(offset=offset)
        until(lambda count=count: recv.err.count("values have changed") == count, "the change")
        size = lines.stat().st_size
        until(lambda size=size: lines.stat().st_size > size, "frames with the new values")
    report = recv.stop()
    assert report["frames"]["invalid"] == 0 < report["frames"]["received"]


def test_recv_takes_exactly_the_frames_that_it_is_asked_for(lab):
    relay = lab.relay(DQRI, source=generator(10**9), output={**SERVED, "when_full": "wait"})
    recv = lab.recv(relay.address, "--frames=7", "--verify", "--save=out.npy", "--metadata=lines")
    assert recv.finish()["frames"] == clean(7)
    assert len(np.load(lab.folder / "out.npy")) == 7
    ids = [json.loads(line)["id"] for line in (lab.folder / "lines").read_text().splitlines()]
    assert ids == list(range(ids[0], ids[0] + 7))
    assert relay.stop()["groups"]["default"]["unconfirmed"] == 0


def test_compressed_batches_decompress_and_are_chunks_that_hdf5_reads(lab, memory):
    frame = {"frame": {"shape": [1024, 1024], "dtype": "uint16"}}
    common = {"source": generator(6), "output": SERVED, "compute": {"device": "cpu", "batch": 3}}
    with subscribe(lab.relay(DQRI, frame, **common).address) as stream:
        expected = np.concatenate([batch.decompress() for batch in stream])
    relay = lab.relay(DQRI, frame, stages=[COMPRESS], **common)
    with subscribe(relay.address, memory) as stream, h5py.File(lab.folder / "own.h5", "w") as file:
        options = {"chunks": (1, 1024, 1024), **pytest.importorskip("hdf5plugin").Bitshuffle()}
        data = file.create_dataset("data", expected.shape, "uint16", **options)
        done = 0
        for batch in stream:
            assert batch.compressed and stream.frame() == ("uint16", (1024, 1024))
            out = np.empty(batch.shape, batch.dtype)
            assert batch.decompress(out) is out
            np.testing.assert_array_equal(out, expected[done : done + len(batch)], strict=True)
            np.testing.assert_array_equal(np.asarray(batch), out)
            with pytest.raises(headrace.InputError, match="contiguous array of uint16"):
                batch.decompress(out.view("int16"))
            with pytest.raises(headrace.Error, match="decompress"):
                batch.__dlpack__()
            for part in batch.parts:
                data.id.write_direct_chunk((done, 0, 0), part.numpy().tobytes())
                done += 1
        np.testing.assert_array_equal(data[:], expected)


def test_a_saved_file_has_the_values_of_a_relay_that_replaces_another(lab):
    output = {**SERVED, "listen": free_address()}
    consumer = lab.recv(output["listen"], "--follow", "--frames=4", "--save=out.npy")
    for offset in (0, 7):
        relay = Steered(lab, stages=[{**UNCHANGED, "offset": offset}], output=output)
        relay.acquire(range(2))
        relay.process.stop()
    consumer.finish()
    replay = lab.relay(source={"type": "recording", "path": "out.npy"}, output=SERVED)
    with subscribe(replay.address) as stream:
        offsets = [b.stages[0]["parameters"]["offset"] for b in stream for _ in b.ids]
    assert offsets == [0, 0, 7, 7]

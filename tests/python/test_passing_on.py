"""Results keep the identity of the frames that they were computed from."""

import asyncio
import contextlib
import json

import headrace
import numpy as np
import pytest
from ends import pair, subscribe
from harness import (
    DEADLINE,
    SERVED,
    SMALL,
    free_address,
    pcap_of,
    small_frame,
    small_packet,
)

IDS = [1000003, 1000004, 1000006, 1000007, 1000008]
DAMAGED = 1000007  # It lacks its second packet.
FRAME = {"shape": (4, 256), "dtype": "float32"}
FOUR = {"shape": 4, "dtype": "uint16"}


def lossy_relay(lab, ids=IDS, lost=((DAMAGED, 1),), incomplete="deliver", layout=(), **sections):
    packets = [small_packet(i, p) for i in ids for p in range(4) if (i, p) not in lost]
    name = f"{len(lab.processes)}.pcap"
    (lab.folder / name).write_bytes(pcap_of(packets))
    return lab.relay(
        SMALL,
        layout={**SMALL["layout"], "keep": ["frame", "packet"], **dict(layout)},
        source={"type": "capture", "path": name},
        assemble={"incomplete": incomplete},
        **{"output": SERVED, **sections},
    )


def facts_of(batch):
    return [
        {
            "id": int(batch.ids[i]),
            "time": batch.times[i],
            "epoch": batch.epoch,
            "fields": {name: int(values[i]) for name, values in batch.fields.items()},
            "complete": bool(batch.complete[i]),
            "meta": batch.meta[i],
        }
        for i in range(len(batch))
    ]


class Received:
    """All that a stream gets until it ends."""

    def __init__(self, stream):
        self.facts, self.missing, self.frames = [], [], []
        for batch in stream:
            self.facts += facts_of(batch)
            self.missing += batch.missing
            self.frames += list(batch.numpy().copy()) if len(batch.parts) < 2 else [batch.parts]
            batch.release()
        self.report = stream.report()
        self.gaps = self.report["frames"]["gaps"]

    def __getitem__(self, key):
        return [frame[key] for frame in self.facts]


@contextlib.contextmanager
def hop(publishing=None, **subscribing):
    """Yields a publisher with a consumer, and a call that ends the stream and says what came."""
    with pair(publishing, **subscribing) as (out, stream):

        def finish():
            async def both():
                return await asyncio.gather(out.close_async(), asyncio.to_thread(Received, stream))

            return asyncio.run(both())[1]

        yield out, finish


def batches_of(*sends, publishing=FOUR):
    """Returns a released batch for each dict of arguments to `send`, all from one publisher."""
    with pair(publishing) as (out, stream):
        return [send_and_take(out, stream, **arguments) for arguments in sends]


def send_and_take(out, stream, **arguments):
    out.send(np.ones((len(arguments["ids"]), 4), "uint16"), **arguments)
    batch = stream.next()
    assert list(batch.ids) == list(arguments["ids"])
    batch.release()
    return batch


def pass_on(out, batch, **arguments):
    return out.send(np.ones((len(batch), 4), "uint16"), like=batch, **arguments)


def by_slot(out, result, batch):
    with out.borrow(like=batch) as slot:
        slot.numpy()[:] = result


def by_message_slots(out, result, batch):
    for i, frame in enumerate(result):
        slot = out.borrow(frame.shape, frame.dtype)
        slot.numpy()[:] = frame
        slot.publish(like=batch.select(i))


def after_release(out, result, batch):
    batch.release()
    out.send(result, like=batch)


def by_send(out, result, batch):
    assert out.send(result, like=batch) == batch.ids[0]


def by_send_async(out, result, batch):
    assert asyncio.run(out.send_async(result, like=batch)) == batch.ids[0]


def without_copy(out, result, batch):
    out.send(result, like=batch, copy=False)


WAYS = {
    "frames": (FRAME, by_send),
    "declared fields": ({**FRAME, "fields": ["packet", "frame"]}, by_send),
    "messages": ({}, by_send),
    "messages one by one": ({"pool": "32KiB"}, by_send),
    "frames async": (FRAME, by_send_async),
    "messages async": ({}, by_send_async),
    "frames without a copy": (FRAME, without_copy),
    "messages without a copy": ({}, without_copy),
    "slot": (FRAME, by_slot),
    "message slots": ({}, by_message_slots),
    "released": (FRAME, after_release),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_relays_frames_keep_their_identity(lab, way):
    publishing, send = WAYS[way]
    sent = []
    with hop(publishing) as (out, finish), subscribe(lossy_relay(lab).address) as stream:
        for batch in stream:
            sent += facts_of(batch)
            result = batch.numpy() + np.float32(0.5)
            send(out, result, batch)
            assert result.min() >= 0.5
        got = finish()
    assert got["id"] == IDS and got.facts == sent and got.gaps == 1
    assert [fields["frame"] for fields in got["fields"]] == IDS
    assert got.missing == [[(1024, 1024)] if i == DAMAGED else [] for i in IDS]
    expected = np.array([small_frame(i) for i in IDS]) + np.float32(0.5)
    expected[IDS.index(DAMAGED), 1] = 0
    np.testing.assert_array_equal(np.array(got.frames), expected, strict=True)


@pytest.mark.parametrize("way", ["frames", "messages", "without a copy", "slot"])
@pytest.mark.parametrize("pool", ["device", "pinned"])
def test_results_on_a_gpu_are_blanked_after_their_kernels(lab, gpu, pool, way):
    torch = pytest.importorskip("torch")
    publishing = {"memory": pool, "pinned_as": "cuda", **({} if way == "messages" else FRAME)}
    with (
        hop(publishing, memory="device") as (out, finish),
        subscribe(lossy_relay(lab).address, memory="device") as stream,
        pytest.warns()
        if pool == "pinned" and way in ("frames", "messages")
        else contextlib.nullcontext(),
    ):
        for batch in stream:
            torch.cuda._sleep(50_000_000)
            result = torch.from_dlpack(batch) + 0.5
            if way == "slot":
                with out.borrow(like=batch) as slot:
                    torch.from_dlpack(slot).copy_(result)
            else:
                keep = result.flatten(1).sum(1) > 0
                out.send(result[keep], like=batch.select(keep), copy=way != "without a copy")
            assert result.min() >= 0.5
        got = finish()
    expected = np.array([small_frame(i) for i in IDS]) + np.float32(0.5)
    expected[IDS.index(DAMAGED), 1] = 0
    np.testing.assert_array_equal(np.array(got.frames), expected, strict=True)
    assert got["id"] == IDS and got.gaps == 1


@pytest.mark.parametrize(
    ("shape", "missing", "ranges"),
    [
        ((4,), None, [(4, 4)]),
        ((2, 2), None, [(0, 16)]),
        ((2, 2), "same", [(4, 4)]),
        ((4,), "all", [(0, 16)]),
        ((), None, [(0, 4)]),
        ((0,), None, [(0, 0)]),
        ((4,), "handled", [(0, 0)]),
        ((4,), [[], []], [(0, 0)]),
        ((5,), [[], [(1, 1), (3, 2), (17, 1)]], [(0, 8), (16, 4)]),
    ],
)
def test_what_is_missing_of_a_result(shape, missing, ranges):
    (batch,) = batches_of({"ids": [1, 2], "missing": [[], [(2, 2)]]})
    result = np.full((2, *shape), -1, "int32")
    with hop() as (out, finish):
        out.send(result, like=batch, missing=missing)
        got = finish()
    assert got.missing == [[], ranges] and got["complete"] == [True, False]
    expected = bytearray(result[1].tobytes())
    for offset, size in ranges:
        expected[offset : offset + size] = bytes(size)
    assert [frame.tobytes() for frame in got.frames] == [result[0].tobytes(), expected]


def test_a_loss_that_was_handled_spoils_no_later_result():
    (batch,) = batches_of({"ids": [1], "missing": [[(0, 0)]]})
    with hop() as (out, finish):
        out.send([5], like=batch)
        got = finish()
    assert got.missing == [[(0, 0)]] and got.frames == [5]


def test_a_large_message_is_sent_blank_where_it_is_missing():
    image, mask = np.ones(3_000_000, "uint8"), np.ones(10, "uint8")
    second = 3_000_064
    with pair({"pool": "1MiB"}) as (out, stream):
        out.send(image, mask, missing=[[(5, 2_000_000), (2_999_999, 67)]])
        batch = stream.next()
        assert batch.missing == [[(5, 2_000_000), (2_999_999, 1), (second, 2)]]
        got, small = (part.numpy() for part in batch.parts)
        assert np.flatnonzero(np.diff(got)).tolist() == [4, 2_000_004, 2_999_998] and got[0] == 1
        assert small.tolist() == [0, 0] + [1] * 8 and image.all() and mask.all()
        del batch, got, small


@pytest.mark.parametrize(
    "stage",
    [
        {"type": "flat_field", "dark": 1, "mask": "mask.npy"},
        {"type": "convert", "dtype": "float32"},
    ],
)
def test_floats_of_a_stream_that_has_invalid_values_are_blanked_with_nan(lab, stage):
    np.save(lab.folder / "mask.npy", np.eye(4, 256, dtype="uint8"))
    with hop() as (out, finish), subscribe(lossy_relay(lab, stages=[stage]).address) as stream:
        for batch in stream:
            out.send(np.nansum(batch.numpy(), axis=2), like=batch)
        got = finish()
    assert [bool(np.isnan(frame).all()) for frame in got.frames] == [i == DAMAGED for i in IDS]


def test_sparse_frames_keep_their_losses_in_a_dense_result(lab):
    relay = lossy_relay(lab, stages=[{"type": "sparsify", "threshold": 240}])
    with hop() as (out, finish), subscribe(relay.address) as stream:
        for batch in stream:
            out.send(np.ones(batch.shape, "uint16"), like=batch)
        assert finish().missing == [[(512, 512)] if i == DAMAGED else [] for i in IDS]


def test_losses_after_the_last_frame_go_on(lab):
    relay = lossy_relay(lab, lost=[(IDS[-1], 2)], incomplete="discard")
    with hop() as (out, finish), subscribe(relay.address) as stream:
        for batch in stream:
            out.send(batch, like=batch)
        assert finish().gaps == stream.report()["frames"]["gaps"] == 2


def test_gaps_inside_a_batch_lie_where_the_ids_have_room():
    (batch,) = batches_of({"ids": [1, 2, 5, 6, 8], "gaps": [0, 0, 2, 0, 1]})
    with pair(FOUR) as (out, stream):
        gaps = []
        for i in range(5):
            out.send(np.ones(4, "uint16"), like=batch.select(i))
            stream.next().release()
            gaps.append(stream.report()["frames"]["gaps"])
    assert gaps == [0, 0, 2, 2, 3]


def test_skipped_and_repeated_batches_count_each_loss_once():
    first, _, third = batches_of(
        {"ids": [1, 2]}, {"ids": [5, 7], "gaps": [2, 1]}, {"ids": [8, 10], "gaps": [0, 1]}
    )
    with hop(FOUR) as (out, finish):
        for batch in first, third, third, first:
            pass_on(out, batch)
        got = finish()
    assert got["id"] == [1, 2, 8, 10, 8, 10, 1, 2] and got["epoch"] == [0, 0, 0, 0, 1, 1, 2, 2]
    assert (got.gaps, got.report["restarts"]) == (4, 2)


def test_several_publishers_add_their_gaps_and_make_no_restart():
    a = batches_of({"ids": [1]}, {"ids": [20], "gaps": [3]})
    b = batches_of({"ids": [10]}, {"ids": [30], "gaps": [4]})
    with hop(FOUR) as (out, finish):
        for batch in a[0], b[0], a[1], b[1]:
            pass_on(out, batch)
        got = finish()
    assert (got["id"], got["epoch"], got.gaps) == ([1, 10, 20, 30], [0] * 4, 7)


def test_two_members_of_a_group_pass_its_gaps_on_once():
    with (
        pair(FOUR, by_id=(0, 2)) as (source, even),
        subscribe(source.address, by_id=(1, 2)) as odd,
        hop(FOUR) as (out, finish),
    ):
        source.wait_for(2, DEADLINE)
        for id, gap in (0, 0), (1, 0), (4, 2), (5, 0):
            pass_on(out, send_and_take(source, odd if id % 2 else even, ids=[id], gaps=[gap]))
        assert finish().gaps == 2


def test_the_epoch_goes_on_even_where_the_ids_rise():
    batches = batches_of(*({"ids": [id]} for id in (9, 8, 1, 5, 0, 7)))
    assert [batch.epoch for batch in batches] == [0, 1, 2, 2, 3, 3]
    with hop(FOUR) as (out, finish):
        for index in 2, 3, 5:
            pass_on(out, batches[index])
        got = finish()
    assert (got["id"], got["epoch"], got.report["restarts"]) == ([1, 5, 7], [2, 2, 3], 1)


def test_a_replaced_publisher_is_a_restart():
    address = free_address()
    with subscribe(address) as stream, hop(FOUR) as (out, finish):
        for ids, gaps in ([1, 3], [0, 1]), ([7, 8], [2, 0]):
            source = headrace.publish(address, wait_for=1, pool="1MiB", timeout=DEADLINE, **FOUR)
            pass_on(out, send_and_take(source, stream, ids=ids, gaps=gaps))
            source.abandon()
        got = finish()
        assert got["epoch"] == [0, 0, 1, 1]
        assert got.gaps == stream.report()["frames"]["gaps"] == 3


@pytest.mark.parametrize("publishing", [FOUR, {}], ids=["frames", "messages"])
def test_a_selection_goes_on_without_gaps_of_its_own(publishing):
    ids = np.arange(10, 16)
    meta = [{"n": int(id)} for id in ids]
    (batch,) = batches_of({"ids": ids, "fields": {"twice": 2 * ids}, "meta": meta})
    result = np.repeat(ids, 4).reshape(6, 4).astype("uint16")
    with hop(publishing) as (out, finish):
        for index in ids == 10, ids > 99, [], slice(1, 4, 2), np.array([4]), -1:
            sent = out.send(result[index], like=batch.select(index))
            assert sent == [*np.ravel(ids[index]), -1][0]
        got = finish()
    assert got["id"] == [frame[0] for frame in got.frames] == [10, 11, 13, 14, 15]
    assert got["fields"] == [{"twice": 2 * id} for id in got["id"]]
    assert got["meta"] == [{"n": id} for id in got["id"]] and got.gaps == 0


def test_the_step_of_the_ids_goes_on_for_shards(lab):
    ids = list(range(0, 64, 8))
    relay = lossy_relay(lab, ids, layout={"frame_step": 8})
    with (
        hop({**FOUR, "wait_for": 2}, by_id=(1, 2)) as (out, finish),
        subscribe(out.address, by_id=(0, 2)) as other,
        subscribe(relay.address) as stream,
    ):
        for batch in stream:
            pass_on(out, batch)
        assert out.send(np.ones(4, "uint16")) == 64
        taken = []
        while len(taken) < 5:
            taken += other.next().ids.tolist()
        other.close()
        assert (finish()["id"], taken) == (ids[1::2], [*ids[::2], 64])


@pytest.mark.parametrize("publishing", [FOUR, {}], ids=["frames", "messages"])
def test_what_is_given_outright_arrives(publishing):
    times = np.array(
        ["2031-01-02T03:04:05.123456789", "1969-01-01", "2000-01-01"], "datetime64[ns]"
    )
    with hop(publishing) as (out, finish):
        fields = {"scan": 7, "big": [2**64 - 1, 0, 1]}
        out.send(np.ones((3, 4), "uint16"), ids=[2**63, 2**63 + 1, 4], times=times, fields=fields)
        out.send(np.ones(4, "uint16"), ids=9, times=12, fields={"big": 2, "scan": 8}, gaps=4)
        out.send(np.ones(4, "uint16"))
        got = finish()
    assert got["id"] == [2**63, 2**63 + 1, 4, 9, 10] and got["epoch"] == [0, 0, 1, 1, 1]
    assert got["time"][:4] == [*times, np.datetime64(12, "ns")] and got.gaps == 4
    pairs = [(7, 2**64 - 1), (7, 0), (7, 1), (8, 2), (0, 0)]
    assert got["fields"] == [{"scan": scan, "big": big} for scan, big in pairs]


def test_arguments_replace_what_the_batch_gives():
    given = {"ids": [1, 2], "times": [5, 6], "fields": {"a": 1, "b": 2}, "meta": {"n": 1}}
    (batch,) = batches_of(given)
    with hop(FOUR) as (out, finish):
        pass_on(out, batch, ids=[3, 4], fields={"b": [8, 9], "c": 0}, meta=[None, {"n": 2}])
        got = finish()
    assert got["id"] == [3, 4] and got["meta"] == [None, {"n": 2}]
    assert got["fields"] == [{"a": 1, "b": 8, "c": 0}, {"a": 1, "b": 9, "c": 0}]
    assert got["time"] == list(np.array([5, 6], "datetime64[ns]"))


def test_meta_goes_on_without_the_description_of_the_arrays():
    masked = np.ma.MaskedArray([1, 2], [0, 1])
    with pair() as (source, stream), pair() as (out, last):
        source.send(masked, meta={"step": 3})
        batch = stream.next()
        out.send([[7]], [8], like=batch)
        out.send([9], masked, like=batch.select(0))
        dense, mixed = last.next(), last.next()
        assert [part.numpy().tolist() for part in dense.parts] == [[7], 8]
        assert mixed.parts[1].numpy().tolist() == [1, None]
        assert dense.meta == mixed.meta == [{"step": 3}]
        del batch, dense, mixed


def test_the_first_frames_fix_the_fields_unless_they_are_declared(capfd):
    (batch,) = batches_of({"ids": [5], "fields": {"a": 1, "b": 2}})
    cases = [({}, {}), ({"fields": "b"}, {"b": 2}), ({"like": batch}, {"a": 1, "b": 2})]
    for declared, fields in cases:
        with hop({**FOUR, **declared}) as (out, finish):
            out.send(np.ones(4, "uint16"))
            pass_on(out, batch)
            assert finish()["fields"] == [dict.fromkeys(fields, 0), fields]
        assert ("'a' cannot go on" in capfd.readouterr().err) == (not declared)


def test_a_consumer_that_joins_later_gets_the_fields():
    with headrace.publish("127.0.0.1:0", pool="1MiB") as out:
        out.send([1], fields={"scan": 1})
        with subscribe(out.address) as stream:
            out.wait_for(1, DEADLINE)
            out.send([1], fields={"scan": 2})
            assert next(batch.fields for batch in stream if batch.ids[0] == 1) == {"scan": [2]}


def test_a_first_send_declares_its_fields_while_it_waits_for_a_consumer(lab):
    h5py = pytest.importorskip("h5py")
    with headrace.publish("127.0.0.1:0", wait_for=1, pool="1MiB", timeout=DEADLINE, **FOUR) as out:
        frame = np.ones(4, "uint16")
        with pytest.raises(TimeoutError):
            out.send(frame, fields={"scan": 5}, timeout=0)
        recorder = lab.recv(out.address, "--save=out.h5")
        out.send(frame, fields={"scan": 5})
    recorder.finish()
    with h5py.File(lab.folder / "out.h5") as file:
        assert file["entry/fields/scan"][:].tolist() == [5]


def test_a_relay_gets_the_results_of_a_publisher_that_has_declared_them(lab):
    with subscribe(lossy_relay(lab).address) as stream:
        batch = stream.next()
        with hop({**FRAME, "like": batch, "wait_for": 2}, group="unused") as (out, finish):
            source = {"type": "relay", "connect": out.address}
            output = {**SERVED, "when_full": "wait"}
            relay = lab.relay(source=source, assemble={"incomplete": "deliver"}, output=output)
            with subscribe(relay.address) as last:
                sent = []
                while batch is not None:
                    sent += facts_of(batch)
                    out.send(batch.numpy().astype("float32"), like=batch)
                    batch = stream.next()
                finish()
                got = Received(last)
    assert got.facts == sent and got["id"] == IDS and got.gaps == 1


def test_joined_frames_go_on():
    with (
        headrace.publish(pool="1MiB", wait_for=1, fields="a", **FOUR) as one,
        headrace.publish(pool="1MiB", wait_for=1, fields="a", **FOUR) as two,
        subscribe([one.invite(), two.invite()], join=True, join_timeout=DEADLINE) as stream,
        hop() as (out, finish),
    ):
        for source in one, two:
            source.send(np.ones((2, 4), "uint16"), ids=[3, 5], gaps=[0, 1], fields={"a": 7})
        while out.report()["published"] < 2:
            batch = stream.next()
            out.send(batch.numpy().sum(axis=1), like=batch)
            batch.release()
        got = finish()
    assert (got["id"], got["fields"], got.gaps) == ([3, 5], [{"a": 7}] * 2, 1)


def test_publishers_that_name_their_fields_late_are_joined():
    with (
        headrace.publish(pool="1MiB", **FOUR) as one,
        headrace.publish(pool="1MiB", **FOUR) as two,
        subscribe([one.invite(), two.invite()], join=True, join_timeout=DEADLINE) as stream,
    ):
        for source in one, two:
            source.wait_for(1, DEADLINE)
        for source in one, two:
            source.send(np.ones(4, "uint16"), ids=3, fields={"a": 7})
        assert stream.next().fields == {"a": [7]}


def test_a_relay_goes_on_when_a_publisher_announces_nan_late(lab):
    first = lossy_relay(lab, stages=[{"type": "convert", "dtype": "float32"}])
    with headrace.publish("127.0.0.1:0", pool="1MiB", timeout=DEADLINE, **FRAME) as out:
        relay = lab.relay(source={"type": "relay", "connect": out.address})
        out.wait_for(1, DEADLINE)
        with subscribe(first.address) as stream:
            for batch in stream:
                out.send(batch, like=batch)
    assert relay.finish()["frames"]["complete"] == 4


def test_messages_that_find_no_room_together_are_not_sent_at_all():
    (batch,) = batches_of({"ids": [1, 2, 3]})
    with hop({"pool": "64KiB"}) as (out, finish):
        slot = out.borrow(56 * 1024, "uint8")
        with pytest.raises(TimeoutError):
            out.send(np.ones((3, 4096), "uint8"), like=batch, timeout=0.1)
        slot.discard()
        assert finish().facts == []


REFUSED = [
    ({"like": "batch"}, "like must be a Batch"),
    ({"ids": [1, 2, 3]}, "3"),
    ({"ids": [1, 2], "times": [1]}, "`times` must have a value for each of the 2 frames, not 1"),
    ({"ids": [1, -2]}, "from 0 to"),
    ({"ids": np.array([1, -2])}, "negative"),
    ({"ids": [1.5, 2]}, "whole number"),
    ({"ids": np.ones((2, 1), int)}, "one for each frame"),
    ({"times": [0.5, 1.5]}, "datetime64"),
    ({"times": np.array(["NaT", "2000"], "datetime64[s]")}, "NaT"),
    ({"times": np.array(["2000", "3000"], "datetime64[s]")}, "2262"),
    ({"gaps": [0, 2**32]}, "a gap may have"),
    ({"fields": ["a"]}, "a dict"),
    ({"fields": {1: 1}}, "a str"),
    ({"fields": {"a b": 1}}, "a field's name"),
    ({"fields": {"a" * 65: 1}}, "a field's name"),
    ({"fields": {f"f{i}": 1 for i in range(17)}}, "16 fields"),
    ({"fields": {"b": [1, 1]}}, "lack the stream's field 'a'"),
    ({"fields": {"a": [1, 1], "b": 1}}, "'b' cannot go on"),
    ({"missing": "some"}, '"same" or "all" or "handled"'),
    ({"missing": "same"}, "needs a batch"),
    ({"missing": [(0, 2), (0, 2)]}, "for each frame"),
    ({"missing": [[], [(4, 2), (0, 2)]]}, "in order"),
    ({"missing": [[], [(2, 2**64 - 1)]]}, "in order"),
    ({"missing": [[], [(6, 3)]]}, "ends at byte 9"),
    ({"missing": [[], [(0, 0)] * 65537]}, "65536"),
]


@pytest.mark.parametrize("publishing", [FOUR, {}], ids=["frames", "messages"])
def test_bad_identities_are_refused_and_send_nothing(publishing):
    (three,) = batches_of({"ids": [1, 2, 3], "fields": {"a": 1}})
    with hop({**publishing, "fields": ["a"]}) as (out, finish):
        for arguments, cause in [*REFUSED, ({"like": three}, "3")]:
            with pytest.raises(headrace.InputError, match=cause):
                out.send(np.ones((2, 4), "uint16"), **arguments)
        assert out.send(np.ones(4, "uint16")) == 0
        assert finish()["epoch"] == [0]


def test_bad_selections_and_declarations_are_refused():
    (batch,) = batches_of({"ids": [1, 2, 3]})
    for index, cause in (
        ([2, 1], "rise"),
        (3, "select takes"),
        ([True], "select takes"),
        (None, "index"),
    ):
        with pytest.raises(headrace.InputError, match=cause):
            batch.select(index)
    for fields, cause in (["a", "a"], "twice"), (["1"], "name"), ([1], "fields must be"):
        with pytest.raises(headrace.InputError, match=cause):
            headrace.publish(fields=fields)
    with headrace.publish(pool="1MiB") as out:
        with pytest.raises(headrace.InputError, match="as many elements"):
            out.send(np.ones((3, 5)), like=batch, missing="same")
        with pytest.raises(headrace.InputError, match="masked"):
            out.send(np.ma.ones((3, 4)), like=batch)
        with pytest.raises(headrace.InputError, match="meta is given for 1 frames"):
            out.send(np.ones((3, 4)), like=batch, meta=[{}])
        with pytest.raises(headrace.InputError, match="one message"):
            out.borrow(4, "uint8", like=batch)


def test_c_follows_and_joins(lab):
    lab.start("following", free_address(), program="headrace_c_tests", report=False).finish()
    lab.start("joining", program="headrace_c_tests", report=False).finish()


def test_c_gives_and_passes_on_identities(lab):
    lab.start("identities", program="headrace_c_tests", report=False).finish()


def test_c_passes_a_relays_frames_on_to_a_recording(lab):
    relay = lossy_relay(lab)
    middle = lab.start("double_frames", relay.address, program="headrace_c_tests", report=False)
    report = lab.recv(middle.address, "--save=out.npy", "--metadata=out.jsonl").finish()
    middle.finish()
    expected = 2 * np.array([small_frame(i) for i in IDS], "uint16") + 1
    expected[IDS.index(DAMAGED), 1] = 0
    np.testing.assert_array_equal(np.load(lab.folder / "out.npy"), expected, strict=True)
    lines = [json.loads(line) for line in (lab.folder / "out.jsonl").read_text().splitlines()]
    assert [(line["id"], line["fields"]["frame"]) for line in lines] == [(i, i) for i in IDS]
    assert report["frames"]["gaps"] == 1


@pytest.mark.parametrize(
    ("ids", "whole"),
    [([1, 2, 3], True), ([1, 2, 4], False), ([DAMAGED - 1, DAMAGED, DAMAGED + 1], False)],
)
def test_a_sum_is_complete_only_if_all_its_frames_were(lab, ids, whole):
    relay = lossy_relay(lab, ids, compute={"device": "cpu", "batch": 3, "batch_timeout": "60s"})
    with subscribe(relay.address) as source, hop() as (out, finish):
        for batch in source:
            out.send(batch.numpy().sum(axis=0, dtype="u4"), like=batch.merged())
            batch.release()
        got = finish()
    assert (got["id"], got["complete"]) == ([ids[0]], [whole])
    assert got.missing == [[] if whole else [(0, 4096)]]
    assert np.array_equal(got.frames[0], sum(small_frame(i).astype("u4") for i in ids) * whole)

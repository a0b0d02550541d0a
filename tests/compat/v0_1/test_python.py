"""Python as a user of the release wrote it, with every public name and keyword argument."""

import inspect
import json
import shutil

import numpy as np
import pytest
from harness import BIN, DEADLINE
from pins import assert_has_all, assert_keeps

from .released import (
    GROUP_KEYS,
    IDS,
    MISSING,
    RECORDINGS,
    SHUTTERS,
    TIMES,
    counts,
    scan_frames,
    scan_report,
    unpacked,
)

if not (BIN.parent / "python/headrace").is_dir():
    pytest.skip("this build has no Python module", allow_module_level=True)
import headrace

HOST = {"memory": "host", "timeout": DEADLINE}
LIVE = {"source": {"type": "udp", "listen": "127.0.0.1:0", "ring": "16MiB"}}
RELAY = "pipeline, *, changes=None, save='', force=False, duration=None"
SIGNATURES = {
    "subscribe": "address, *, group='', capacity=None, memory='auto', gpu=None, in_place=False,"
    " by_id=None, run=1, latest=False, require=None, token='', token_file=None, timeout=None,"
    " connect_timeout=None, hold_timeout=5, quiet=False",
    "publish": "address, *, wait_for=0, shape=None, dtype=None, memory='host', gpu=None,"
    " pool='256MiB', when_full='wait', require=None, token='', token_file=None, timeout=None,"
    " close_timeout=30, quiet=False",
    "read": "pipeline, capture=None, *, changes=None, memory='auto', capacity=None, timeout=None",
    "run": RELAY,
    "start": RELAY,
}
CLASSES = {"Stream": "subscribe", "Publisher": "publish", "Relay": "start"}


@pytest.fixture
def scan(lab):
    return lab.folder / "pipelines/scan.yaml"


def assert_takes(function, released):
    """Later parameters must be optional, and earlier ones must keep their place and default."""
    today = inspect.signature(function).parameters
    today = {name: one for name, one in today.items() if not name.startswith("_")}
    pinned = inspect.signature(eval(f"lambda {released}: None")).parameters
    assert_has_all(today, pinned)
    for place, (name, one) in enumerate(pinned.items()):
        assert one.default is one.empty or today[name].default == one.default, name
        if one.kind is one.POSITIONAL_OR_KEYWORD:
            assert list(today)[place] == name and today[name].kind is one.kind
    for name in today.keys() - pinned.keys():
        added = today[name]
        assert added.default is not added.empty or added.kind is added.VAR_KEYWORD, name


def test_the_names_and_the_defaults():
    others = ["Array", "Batch", "Error", "InputError", "CapacityError"]
    assert_has_all(headrace.__all__, [*SIGNATURES, *CLASSES, *others])
    for name in *SIGNATURES, *CLASSES:
        assert_takes(getattr(headrace, name), SIGNATURES[CLASSES.get(name, name)])
    assert issubclass(headrace.Error, RuntimeError) and issubclass(headrace.InputError, ValueError)
    assert issubclass(headrace.InputError, headrace.Error)
    assert issubclass(headrace.CapacityError, headrace.Error)
    assert headrace.__version__[0].isdigit()


def test_the_module_is_the_command_too(lab):
    command = lab.python("-m", "headrace", "--version", env={"PYTHONPATH": BIN.parent / "python"})
    command.finish()
    assert command.out.startswith(f"headrace {headrace.__version__}")


def test_frames_from_publish_to_subscribe(lab):
    frames, token = scan_frames(), lab.folder / "inputs/token"
    common = {"gpu": 0, "require": None, "quiet": True, **HOST}
    out = headrace.publish(
        address="127.0.0.1:0",
        wait_for=1,
        shape=(4, 8),
        dtype=np.uint16,
        pool="16MiB",
        when_full="wait",
        token_file=token,
        close_timeout=DEADLINE,
        **common,
    )
    stream = headrace.subscribe(
        address=[out.address],
        group="odd",
        capacity=8,
        in_place=False,
        by_id=(1, 2),
        run=2,
        latest=False,
        token="sesame",
        connect_timeout=DEADLINE,
        hold_timeout=DEADLINE,
        **common,
    )
    assert isinstance(out, headrace.Publisher) and isinstance(stream, headrace.Stream)
    with out, stream:
        out.wait_for(consumers=1, timeout=DEADLINE)
        with pytest.raises(TimeoutError):
            stream.next(timeout=0.01)
        assert out.send(frames, timeout=DEADLINE) == 0
        batch = next(stream)
        assert isinstance(batch, headrace.Batch) and stream.frame(relay=0) == ("uint16", (4, 8))
        assert (len(batch), batch.shape, batch.dtype, batch.nbytes) == (2, (2, 4, 8), "uint16", 128)
        assert (batch.memory, batch.sparse, batch.epoch, batch.relay) == ("host", False, 0, 0)
        assert batch.ids.tolist() == [2, 3] and batch.__dlpack_device__() == (1, 0)
        for view in np.from_dlpack(batch), np.asarray(batch), batch.numpy():
            np.testing.assert_array_equal(view, frames[2:], strict=True)
        del view
        batch.release()
        stream.leave()
        assert stream.next() is None
    each = {"frames": {"received": 2, "gaps": 0}, "bytes": 128, "reconnects": 0, "restarts": 0}
    path = {"transport": str, "zero_copy": False, "why_slow": str}
    each |= {"capacity": 8, "in_place": False, "path": path}
    assert_keeps(stream.report(), {**each, "relays": [each]})
    groups = {"default": counts(GROUP_KEYS), "odd": counts(GROUP_KEYS, delivered=2, no_consumer=2)}
    assert_keeps(out.report(), {"published": 4, "consumers": int, "groups": groups})


def test_messages_a_preview_and_the_errors(lab):
    out = headrace.publish("127.0.0.1:0", pool=1 << 24, when_full="drop", token="sesame")
    options = {"token_file": lab.folder / "inputs/token", **HOST}
    with headrace.subscribe(out.address, latest=True, in_place=True, **options) as preview:
        out.wait_for(1, DEADLINE)
        out.send(np.arange(3, dtype=np.int32), b"text")
        numbers, text = preview.next(DEADLINE).parts
        assert isinstance(numbers, headrace.Array) and preview.frame() is None
        assert (numbers.dtype, numbers.shape, text.numpy().tobytes()) == ("int32", (3,), b"text")
        assert np.from_dlpack(numbers).tolist() == np.asarray(numbers).tolist() == [0, 1, 2]
        del numbers, text
    stream = headrace.subscribe(out.address, require="rdma", **options)
    with pytest.raises(headrace.Error):
        stream.next()
    stream.close()
    out.abandon()
    out.close()
    assert out.report()["published"] == 1
    with pytest.raises(headrace.InputError):
        headrace.publish("127.0.0.1:0", shape=(2,))


def test_holding_every_frame_is_an_error(scan):
    changes = {"output.listen": "127.0.0.1:0", "output.close_timeout": "1s"}
    with (
        headrace.start(scan, changes=changes) as relay,
        headrace.subscribe(relay.address, capacity=2, hold_timeout=0.01, **HOST) as stream,
        pytest.raises(headrace.CapacityError),
    ):
        list(stream)


def test_read(scan):
    capture = scan.parents[1] / "inputs/scan.pcap"
    with headrace.read(pipeline=scan, capture=capture, changes={}, capacity=64, **HOST) as stream:
        batches = list(stream)
        assert np.array_equal(np.concatenate(batches), scan_frames())
        for name, expected in {
            "ids": np.array(IDS, np.uint64),
            "times": np.array(TIMES, "datetime64[ns]"),
            "complete": np.array([True, True, False, True]),
        }.items():
            found = np.concatenate([getattr(batch, name) for batch in batches])
            np.testing.assert_array_equal(found, expected, strict=True)
        assert [value for batch in batches for value in batch.fields["shutter"]] == SHUTTERS
        assert [[list(r) for r in lost] for batch in batches for lost in batch.missing] == MISSING
    assert_keeps(stream.report()["ledger"], scan_report({"default": 4}, list))


@pytest.mark.parametrize("name", ["dense.npy", "scan.h5:/entry/data/data"])
def test_read_plays_a_recording(scan, name):
    shutil.copy(RECORDINGS / "dense.npy", scan.parent)
    scan.with_suffix(".h5").write_bytes(unpacked("scan"))
    source, signal = {"type": "generator", "frames": 4}, {"type": "file", "path": name}
    changes = {"source": source, "test_pattern.signal": signal}
    with headrace.read(scan, changes=changes, **HOST) as stream:
        frames = np.concatenate([batch.numpy().copy() for batch in stream])
    np.testing.assert_array_equal(frames, scan_frames(), strict=True)


@pytest.mark.parametrize("library", ["scipy", "torch"])
def test_sparse_batches(scan, library):
    pytest.importorskip(library)
    changes = {
        "stages": [{"type": "convert", "dtype": "float32"}, {"type": "sparsify", "threshold": 828}]
    }
    rows = []
    with headrace.read(scan, changes=changes, **HOST) as stream:
        for batch in stream:
            assert batch.sparse and batch.shape[1:] == (4, 8)
            scipy = library == "scipy"
            rows += list(batch.scipy_csr().toarray() if scipy else batch.torch_csr().to_dense())
    assert np.array_equal(rows, np.load(RECORDINGS / "sparse.npy").reshape(4, 32))


def test_run_and_start(scan):
    saved = scan.with_name("out.npy")
    saved.write_text("in the way")
    report = headrace.run(pipeline=scan, changes=None, save=saved, force=True, duration=DEADLINE)
    assert_keeps(report, scan_report({"default": 0, "file": 4}, []))
    assert np.array_equal(np.load(saved), scan_frames())

    pipeline = {**json.loads(scan.with_name("layout_arrival.yaml").read_text()), **LIVE}
    assert headrace.run(pipeline, duration=0.01)["frames"]["published"] == 0
    options = {"changes": {"output.listen": "127.0.0.1:0"}, "save": saved, "force": True}
    with headrace.start(pipeline=pipeline, duration=DEADLINE, **options) as relay:
        assert isinstance(relay, headrace.Relay) and relay.address.startswith("127.0.0.1:")
        with pytest.raises(TimeoutError):
            relay.wait(timeout=0.01)
        assert relay.stop() == relay.wait()
    assert np.load(saved).shape == (0, 3, 4)


def test_the_dataset(scan):
    torch = pytest.importorskip("torch")
    from headrace.torch import FrameDataset, Frames

    assert_takes(FrameDataset, "address, batch_size, *, drop_last=False, in_step=False, **options")
    with headrace.start(scan, changes={"output.listen": "127.0.0.1:0"}) as relay:
        options = {"batch_size": 3, "drop_last": True, "in_step": False, **HOST}
        dataset = FrameDataset(address=relay.address, **options)
        (frames,) = dataset
    assert isinstance(dataset, torch.utils.data.IterableDataset) and isinstance(frames, Frames)
    assert Frames._fields == ("data", "ids", "complete", "epoch", "relay")
    assert np.array_equal(frames.data.numpy(), scan_frames()[:3])
    assert [part.tolist() for part in frames[1:]] == [IDS[:3], [1, 1, 0], [0] * 3, [0] * 3]
    assert dataset.report["frames"]["received"] == 4
    assert (dataset.address, dataset.batch_size) == (relay.address, 3)
    assert dataset.drop_last and not dataset.in_step and dataset.options["memory"] == "host"

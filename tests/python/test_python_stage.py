"""What a Python stage gets, and what it may return."""

import json
import re
import sys
import threading
import traceback

import headrace
import numpy as np
import pytest
from harness import ROOT, SMALL
from headrace import Results
from numpy.testing import assert_array_equal
from staged import Read, frames_of, pipeline, python

FRAMES = frames_of(range(10))


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def fill_out(frames, info):
    np.multiply(frames, 2, out=info.out)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda frames, info: frames * 2, FRAMES * 2),
        (lambda frames, info: frames, FRAMES),
        (lambda frames, info: None, FRAMES),
        (fill_out, FRAMES * 2),
        (lambda frames, info: np.add(frames, 1, out=info.out), FRAMES + 1),
        (lambda frames, info: frames[:, ::2, ::-3] / 4, FRAMES[:, ::2, ::-3] / 4),
        (lambda frames, info: frames.transpose(0, 2, 1), FRAMES.transpose(0, 2, 1)),
        (lambda frames, info: OnlyDlpack((frames + 1)[..., ::2]), (FRAMES + 1)[..., ::2]),
        (lambda frames, info: frames.astype(">u4"), FRAMES.astype("u4")),
        (lambda frames, info: frames > 99, (FRAMES > 99).astype("u1")),
        (lambda frames, info: frames.sum(axis=(1, 2)), FRAMES.sum(axis=(1, 2))[:, None]),
        (lambda frames, info: frames.reshape(len(frames), -1), FRAMES.reshape(10, -1)),
        (lambda frames, info: np.array([one.max(0) for one in frames]), FRAMES.max(1)),
    ],
)
def test_the_output_is_what_the_function_returns(tmp_path, call, expected):
    got = Read(pipeline(tmp_path, python(call)))
    assert_array_equal(got.data, expected, strict=True)
    assert got.ids == list(range(10)) and all(got.complete)


def test_it_takes_its_place_among_other_stages(tmp_path):
    def rows(frames, info):
        return Results(frames.sum(axis=2), fields={"first": frames[:, 0, 0].astype(int)})

    def minus_first(frames, info):
        return frames - info.fields["first"].astype("f4")[:, None]

    stages = {"type": "convert", "dtype": "float32"}, python(rows), python(minus_first)
    got = Read(pipeline(tmp_path, *stages, {"type": "scale_offset", "scale": 2, "offset": 0}))
    assert_array_equal(got.data, 2 * (FRAMES.sum(axis=2) - FRAMES[:, 0, :1]))


def test_info_describes_the_frames_as_a_consumer_sees_them(tmp_path):
    seen, infos, threads = {}, [], set()
    own = threading.local()

    def look(frames, info):
        assert not frames.flags.writeable and (info.stream, info.xp) == (None, np)
        assert hasattr(own, "called") == bool(infos), "thread-local state was lost"
        own.called = True
        threads.add(threading.get_ident())
        infos.append(info)
        for name in "ids", "times", "complete", "missing":
            values = getattr(info, name)
            seen.setdefault(name, []).extend(values if name == "missing" else values.tolist())
        seen.setdefault("valid", []).extend(info.valid())
        seen.setdefault("elements", []).extend(info.valid(2))
        seen.setdefault("frame", []).extend(info.fields["frame"])
        seen.setdefault("lost", []).extend(info.lost_before)

    ids, layout = [7, 8, 9, 11, 12, 13], {**SMALL["layout"], "keep": ["frame"]}
    lost = {(8, 1), (8, 2), (12, 3)}
    got = Read(pipeline(tmp_path, python(look, fields=[]), ids=ids, lost=lost, layout=layout))
    assert seen["ids"] == seen["frame"] == got.ids == ids
    assert (seen["times"], seen["complete"]) == (got.times, got.complete)
    assert seen["missing"] == got.missing == [[], [(256, 512)], [], [], [(768, 256)], []]
    assert seen["lost"] == [0, 0, 0, 1, 1, 1]
    valid = np.array([[(f, p) not in lost for p in range(4)] for f in ids])
    assert_array_equal(seen["valid"], valid)
    assert_array_equal(seen["elements"], valid[..., None].repeat(256, 2))
    assert_array_equal(got.data, frames_of(ids) * valid[..., None])
    assert len(threads) == 1 and threading.get_ident() not in threads
    with pytest.raises(headrace.Error, match="only during the stage's call"):
        infos[0].valid()


@pytest.mark.parametrize(
    ("keys", "valid", "missing"),
    [
        ({}, lambda info: None, [(0, 4096)]),
        ({"keeps_places": True}, lambda info: None, [(1024, 1024)]),
        ({}, lambda info: True, []),
        ({}, lambda info: info.valid()[:, ::-1], [(2048, 1024)]),
        ({}, lambda info: info.complete, [(0, 4096)]),
    ],
)
def test_a_loss_spoils_what_the_stage_says(tmp_path, keys, valid, missing):
    def call(frames, info):
        return Results(frames + np.float32(1), valid=valid(info))

    got = Read(pipeline(tmp_path, python(call, **keys), lost={(5, 1)}))
    assert got.complete == [frame != 5 for frame in range(10)]
    assert [gap for gap in got.missing[5] if gap[1]] == missing
    expected = FRAMES + np.float32(1)
    expected[5, 1] = 1
    for offset, size in missing:
        expected[5].reshape(-1)[offset // 4 : (offset + size) // 4] = np.nan
    assert_array_equal(got.data, expected)


def test_a_stage_behind_another_relay_sees_its_losses(tmp_path):
    def call(frames, info):
        return Results(frames * 2, valid=info.valid())

    output = {"listen": "127.0.0.1:0", "wait_for": 1}
    with headrace.start(pipeline(tmp_path, lost={(5, 1)}, output=output)) as first:
        second = {"source": {"type": "relay", "connect": first.address}, "stages": [python(call)]}
        got = Read({**second, "compute": {"device": "cpu"}})
    assert got.missing == [[(256, 256)] if frame == 5 else [] for frame in range(10)]
    assert_array_equal(got.data[:5], FRAMES[:5] * 2)


def test_it_vetoes_and_sets_fields_ids_and_times(tmp_path):
    def call(frames, info):
        return Results(
            keep=info.ids % 3 != 0,
            fields={"frame": 7, "peak": frames[:, 0, 0], "large": 2**64 - 1},
            ids=info.ids + 100,
            times=info.ids * 1000,
        )

    got = Read(pipeline(tmp_path, python(call), layout={**SMALL["layout"], "keep": ["frame"]}))
    kept = [1, 2, 4, 5, 7, 8]
    assert (got.ids, got.times) == ([100 + i for i in kept], [1000 * i for i in kept])
    assert_array_equal(got.data, FRAMES[kept])
    peaks = FRAMES[kept, 0, 0].tolist()
    assert got.fields == {"frame": [7] * 6, "peak": peaks, "large": [2**64 - 1] * 6}
    assert (got.ledger["vetoed"], got.ledger["published"]) == (4, 6)


def documented(name):
    """Returns a definition from the manual."""
    text = (ROOT / "docs/python-stages.md").read_text()
    names = {"headrace": headrace}
    exec(re.search(rf"```python\n((?:def|class) {name}\b.*?)```", text, re.DOTALL)[1], names)
    return names[name]


def test_the_manuals_veto_works(tmp_path):
    cropped = {"type": "crop", "start": [0, 0], "shape": [1, 2]}
    got = Read(pipeline(tmp_path, cropped, python(documented("hits"), options={"threshold": 180})))
    assert got.ids == np.flatnonzero(FRAMES[:, 0, :2].max(axis=1) > 180).tolist() != []


@pytest.mark.parametrize("size", [1, 3, 7])
def test_the_manuals_sum_spans_batches_and_is_flushed(tmp_path, size):
    got = Read(pipeline(tmp_path, python(documented("Sum"), options={"frames": size})))
    starts = list(range(0, 10, size))
    assert got.ids == starts
    assert_array_equal(got.data, np.add.reduceat(FRAMES.astype("f4"), starts), strict=True)
    assert got.complete == [start + size <= 10 for start in starts]
    assert got.ledger["merged"] == 10 - len(starts)


def test_a_restart_flushes(tmp_path):
    flushed = []

    class Total:
        def __init__(self):
            self.total = 0

        def __call__(self, frames, info):
            self.total += frames.sum(axis=0, dtype="u4")
            return []

        def flush(self, info):
            total, self.total = self.total, 0
            flushed.append((info.trial, info.epoch))
            return total[None]

    first, second = range(100_000, 100_100), range(100)
    got = Read(pipeline(tmp_path, python(Total), ids=[*first, *second]))
    assert (got.ids, got.epochs) == ([100_000, 0], [0, 1])
    assert_array_equal(got.data, [frames_of(first).sum(axis=0), frames_of(second).sum(axis=0)])
    assert flushed == [(True, 0), (False, 0), (False, 1)]


@pytest.mark.parametrize(
    ("keys", "takes_none", "trials"),
    [({}, True, [0]), ({}, False, [0, 1]), ({"dtype": "float64"}, False, [])],
)
def test_the_trial_is_as_small_as_it_can_be(tmp_path, keys, takes_none, trials):
    calls = []
    note = calls.append  # The trial's copy of the stage shares a built-in method.

    def call(frames, info):
        note((info.trial, len(frames), frames.any()))
        assert takes_none or len(frames)
        return frames / 2

    assert_array_equal(Read(pipeline(tmp_path, python(call, **keys))).data, FRAMES / 2)
    assert calls[: len(trials)] == [(True, count, False) for count in trials]
    assert not any(trial for trial, *_ in calls[len(trials) :])


BACKGROUND = np.zeros((4, 256))


def follow_background(frames, info):
    BACKGROUND[:] = 0.5 * BACKGROUND + 0.5 * frames.mean(axis=0)
    return frames - BACKGROUND


def stateful_stages():
    BACKGROUND[:] = 0
    dark = None

    def first_is_dark(frames, info):
        nonlocal dark
        dark = frames[0].astype(int) if dark is None else dark
        return frames - dark

    class Lowest:
        def __init__(self):
            self.state = {"lowest": np.full((4, 256), 255, "u1")}

        def step(self, frames, info):
            np.minimum(self.state["lowest"], frames[0], out=self.state["lowest"])
            return frames - self.state["lowest"]

        __call__ = step

    return [follow_background, first_is_dark, Lowest, Lowest().step]


@pytest.mark.parametrize("kind", range(4))
def test_the_trial_leaves_a_stage_s_state_alone(tmp_path, kind):
    compute = {"device": "cpu", "batch": 1}
    got = Read(pipeline(tmp_path, python(stateful_stages()[kind]), compute=compute))
    fresh = stateful_stages()[kind]
    fresh = fresh() if isinstance(fresh, type) else fresh
    assert_array_equal(got.data, [fresh(frame[None], None)[0] for frame in FRAMES])


@pytest.mark.parametrize("careful", [True, False])
def test_a_stage_that_ignores_an_integer_mark_is_warned_of(tmp_path, capfd, careful):
    mask = np.zeros((4, 256), "u1")
    mask[1, 7] = 1
    np.save(tmp_path / "mask.npy", mask)
    masking = {"type": "flat_field", "dark": 0, "mask": str(tmp_path / "mask.npy")}

    def call(frames, info):
        return np.where(frames == info.invalid, np.nan, frames) if careful else frames * 1.0

    got = Read(pipeline(tmp_path, masking, {"type": "convert", "dtype": "int16"}, python(call)))
    assert np.isnan(got.data[:, 1, 7]).all() == careful
    assert capfd.readouterr().err.count("-32768 marks masked") == (not careful)


def test_a_dict_gives_any_object_as_an_option(tmp_path):
    def call(frames, info, weights, limit, table):
        assert (type(weights), limit, table) == (np.ndarray, np.inf, {1: 2})
        return frames * weights

    options = {"weights": np.arange(256), "limit": np.inf, "table": {1: 2}}
    got = Read(pipeline(tmp_path, python(call, options=options)))
    assert_array_equal(got.data, FRAMES * np.arange(256))


def test_options_keep_their_types_and_call_may_be_changed(tmp_path):
    seen = []

    class Record:
        def __init__(self, **options):
            seen.append(options)

        def __call__(self, frames, info):
            pass

    options = "{a: 1, b: -2.5e3, c: true, d: null, e: [], f: [3], g: {h: [x, 0x10]}, i: -.inf}"
    text = json.dumps(pipeline(tmp_path, python("absent:f", options="OPTIONS")))
    (tmp_path / "p.yaml").write_text(text.replace('"OPTIONS"', options))
    headrace.run(tmp_path / "p.yaml", changes={"stages.0.call": Record})
    expected = dict(a=1, b=-2500.0, c=True, d=None, e=[], f=[3], g={"h": ["x", 16]}, i=-np.inf)
    assert repr(seen) == repr([expected])


@pytest.mark.parametrize(
    "call", ["json:add", "json.py:add", "inner/far.py:add", "package.part:add"]
)
def test_the_module_beside_the_file_comes_first_and_leaves_no_trace(tmp_path, call):
    path, results = sys.path.copy(), []
    for number in 1, 2:
        folder = tmp_path / str(number)
        for name in "json.py", "inner/far.py", "package/part.py", "package/__init__.py":
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).with_name("sibling.py").write_text(f"NUMBER = {number}")
            (folder / name).write_text(
                "def add(frames, info):\n import sibling\n return frames + sibling.NUMBER"
            )
        (folder / "p.yaml").write_text(json.dumps(pipeline(folder, python(call))))
        results.append(Read(folder / "p.yaml").data)
    assert_array_equal(results, [FRAMES + 1, FRAMES + 2])
    assert sys.path == path and sys.modules["json"] is json
    assert not {"sibling", "far", "package", "package.part"} & set(sys.modules)


def test_two_relays_at_once_each_get_their_own_modules(tmp_path):
    streams = []
    for number in 1, 2:
        (folder := tmp_path / str(number)).mkdir()
        (folder / "gain.py").write_text(f"GAIN = {number}")
        (folder / "mine.py").write_text("import gain\nf = lambda frames, info: frames * gain.GAIN")
        (folder / "p.yaml").write_text(json.dumps(pipeline(folder, python("mine:f"))))
        streams.append(headrace.read(folder / "p.yaml", memory="host"))
    for number, stream in enumerate(streams, 1):
        with stream:
            assert_array_equal(np.concatenate([np.array(one) for one in stream]), FRAMES * number)
    assert not {"gain", "mine"} & set(sys.modules)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (python("absent:f"), "there is no module absent"),
        (python("absent.py:f"), "there is no file"),
        (python("json:absent"), "has no absent"),
        (python("json"), "module:function"),
        (python("math:pi"), "cannot be called"),
        (python(lambda frames: 0), r"cannot be called with \(frames, info\)"),
        (python(fill_out, options={"gain": 1}), "unexpected keyword argument 'gain'"),
        (python(lambda frames, info: []), "add dtype and shape"),
        (python(fill_out, dtype="float8"), "dtype"),
        (python(fill_out, shape=[1] * 17), "axes"),
        (python(fill_out, fields=[f"f{i}" for i in range(33)]), "32 fields"),
        (python(lambda frames, info: frames[:, 0], keeps_places=True), "number of elements"),
    ],
)
def test_a_wrong_stage_is_refused_before_the_run(tmp_path, stage, message):
    with pytest.raises(headrace.InputError, match=rf"stages\.0.*{message}"):
        headrace.start(pipeline(tmp_path, stage))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda frames, info: frames / 2,
            r"\[4, 256\] float64, but its output is \[4, 256\] uint8",
        ),
        (lambda frames, info: frames[:, :2], r"\[2, 256\] uint8, but its output"),
        (lambda frames, info: frames[1:], "return one result for each"),
        (lambda frames, info: 3, "a single number"),
        (lambda frames, info: {"data": frames}, "returned a dict"),
        (lambda frames, info: np.ma.array(frames), "mask would be lost"),
        (lambda frames, info: frames if info.ids[0] else [], "no result for . earlier"),
        (lambda frames, info: Results(frames[:1], counts=99), "no result has taken yet"),
        (lambda frames, info: Results(fields={"new": 1}), "unknown field 'new'"),
        (lambda frames, info: Results(fields={"known": 0.5}), "must hold integers"),
        (lambda frames, info: Results(fields={"known": -1}), "must hold integers"),
        (lambda frames, info: Results(keep=np.ones(99, bool)), "keep must be"),
        (lambda frames, info: Results(valid=np.ones((len(frames), 3), bool)), "valid must be"),
        (lambda frames, info: frames.fill(0), "read-only"),
        (lambda frames, info: sys.exit(3), "SystemExit"),
    ],
)
def test_a_wrong_result_ends_the_run(tmp_path, call, message):
    with pytest.raises(headrace.Error, match=rf"stages\.0.*{message}"):
        headrace.run(pipeline(tmp_path, python(call, fields=["known"])))


@pytest.mark.parametrize("host", [headrace.run, Read])
@pytest.mark.parametrize("first_bad", [0, 8])
def test_an_exception_is_the_cause_of_the_error(tmp_path, host, first_bad):
    raised = KeyError("no such gain")

    def faulty(frames, info):
        if info.ids[-1] >= first_bad:
            raise raised

    with pytest.raises(headrace.Error, match="no such gain") as caught:
        host(pipeline(tmp_path, python(faulty)))
    assert caught.value.__cause__ is raised and not isinstance(caught.value, headrace.InputError)
    assert "raise raised" in str(caught.value)
    # A debugger may read the views in the traceback, although the relay has gone.
    views = [frame.f_locals.get("frames") for frame, _ in traceback.walk_tb(raised.__traceback__)]
    assert views[-1].copy().shape[1:] == (4, 256)


def test_a_quoted_option_is_text(tmp_path):
    seen = []
    options = {"serial": "007", "mode": "true", "gain": 1e-9}
    stage = python(lambda frames, info, **given: seen.append(given), options=options)
    headrace.run(pipeline(tmp_path, stage))
    assert seen[-1] == options


@pytest.mark.parametrize("output", [{}, {"listen": "127.0.0.1:0", "wait_for": 0}])
def test_the_views_are_of_the_relays_own_memory(tmp_path, output):
    copied = []

    def call(frames, info):
        info.out[...] = frames
        copied.extend(info._stage._spares)

    report = headrace.run(pipeline(tmp_path, python(call, fields=[]), output=output))
    assert (report["frames"]["published"], copied) == (10, [])

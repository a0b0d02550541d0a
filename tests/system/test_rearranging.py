"""`transpose`, `flip` and `remap`, against NumPy's indexing."""

import numpy as np
import pytest
from reference import PAYLOAD, assert_same, capture_of, delivered, save, through
from test_stage_losses import LOST, frames_and_losses, marked_in

WIDTHS = ["uint8", "int16", "float32", "uint64", "complex128"]


def noise(dtype, shape):
    count = np.prod(shape) * np.dtype(dtype).itemsize
    return np.random.default_rng(5).integers(0, 64, count, np.uint8).view(dtype).reshape(shape)


def refusal(lab, frames, *stages):
    return lab.replay(*capture_of(frames), stages=stages, status=2)[0].err


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((192, 260), None),
        ((131, 67), [1, 0]),
        ((33, 70, 2), [1, 0, 2]),
        ((3, 5, 7, 41), [2, -1, 0, 1]),
    ],
)
def test_transpose(lab, compute, dtype, shape, axes):
    frames = noise(dtype, (6, *shape))
    stage = {"type": "transpose"} | ({"axes": axes} if axes else {})
    expected = np.stack([frame.transpose(axes) for frame in frames])
    assert_same(through(lab, compute, frames, stage), expected)


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize(
    ("shape", "axis"), [((1001,), 0), ((70, 132), 0), ((2100, 2), -1), ((9, 31, 5), [0, 2])]
)
def test_flip(lab, compute, dtype, shape, axis):
    frames = noise(dtype, (5, *shape))
    expected = np.stack([np.flip(frame, axis) for frame in frames])
    assert_same(through(lab, compute, frames, {"type": "flip", "axis": axis}), expected)


@pytest.mark.parametrize("shape", [(120, 100), (111, 77), (1,)])
@pytest.mark.parametrize(
    ("dtype", "invalid"),
    [
        ("uint8", 255),
        ("int16", -32768),
        ("uint32", 2**32 - 1),
        ("int64", -(2**63)),
        ("float16", np.nan),
        ("float64", np.nan),
        ("complex64", complex(np.nan, np.nan)),
    ],
)
def test_a_map_may_scatter_repeat_and_leave_gaps(lab, compute, dtype, invalid, shape):
    frames = noise(dtype, (5, 90, 100))
    random = np.random.default_rng(6)
    sources = np.where(random.random(shape) < 0.1, -1, random.integers(0, 9000, shape))
    result = through(lab, compute, frames, {"type": "remap", **save(lab, map=sources)})
    expected = frames.reshape(5, -1)[:, sources]
    expected[:, sources < 0] = invalid
    assert_same(
        result.view(result.real.dtype), np.ascontiguousarray(expected).view(result.real.dtype)
    )


def test_later_stages_know_that_a_gap_is_invalid(lab, compute):
    frames = np.arange(12, dtype=np.uint16).reshape(2, 6)
    remap = {"type": "remap", **save(lab, map=np.array([5, -1, 0]))}
    result = through(lab, compute, frames, remap, {"type": "convert", "dtype": "float32"})
    assert_same(result, np.array([[5, np.nan, 0], [11, np.nan, 6]], np.float32))


GEOMETRY = """\
; Four modules, each turned or flipped in its own way.
res = 13333.3
dim0 = %
{dims}
min_fs = 0
max_fs = 63
"""
PANELS = {  # fs, ss, corner_x, corner_y
    "upright": ("+1.0x", "y", 3.2, 2),
    "turned": ("0.001x + 1.0y", "-1.0x +0.001y", -4, 1.8),
    "flipped": ("-x", "-y", -2, -3),
    "mirrored": ("x +0.0z", "-1e0y", 5, -4),
}


def write_geometry(lab, modules_have_an_axis, more=""):
    dims = "dim2 = ss\ndim3 = fs" if modules_have_an_axis else "dim1 = ss\ndim2 = fs"
    text = GEOMETRY.format(dims=dims)
    for index, (name, values) in enumerate(PANELS.items()):
        first = 0 if modules_have_an_axis else 10 * index
        keys = dict(zip(("fs", "ss", "corner_x", "corner_y"), values, strict=True))
        keys |= {"min_ss": first, "max_ss": first + 9} | (
            {"dim1": index} if modules_have_an_axis else {}
        )
        text += "".join(f"{name}/{key} = {value}  ; a remark\n" for key, value in keys.items())
    (lab.folder / "detector.geom").write_text(text + more)
    return {"type": "remap", "geometry": "detector.geom"}


def assembled(frames):
    """The beam passes at row 14 and column 66."""
    modules = frames.reshape(len(frames), 4, 10, 64)
    image = np.full((len(frames), 80, 135), np.nan, np.float32)
    image[:, 16:26, 69:133] = modules[:, 0]
    image[:, 16:80, 52:62] = modules[:, 1, ::-1].swapaxes(1, 2)
    image[:, 1:11, 0:64] = modules[:, 2, ::-1, ::-1]
    image[:, 0:10, 71:135] = modules[:, 3, ::-1]
    return image


@pytest.mark.parametrize("shape", [(40, 64), (4, 10, 64)])
@pytest.mark.parametrize("modules_have_an_axis", [False, True])
def test_a_crystfel_geometry_places_modules(lab, compute, shape, modules_have_an_axis):
    frames = noise("float32", (3, *shape))
    stage = write_geometry(lab, modules_have_an_axis)
    relay, _, result = lab.replay(*capture_of(frames), stages=[stage], compute=compute)
    assert_same(result, assembled(frames))
    assert "warning" not in relay.err


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("bad_beam/min_x = -3\n", "bad regions and masks are not applied"),
        ("mirrored/corner_y = 3\n", "later ones hide 62 pixels"),
        ("upright/fs = x + 0.05y\n", "moves pixels by up to 3.2"),
        ("upright/max_ss = 8\n", "cover only 2,496 of a frame's 2,560 pixels"),
    ],
)
def test_what_an_image_cannot_show_of_a_geometry_is_warned_of(lab, more, words):
    stage = write_geometry(lab, False, more)
    assert words in lab.replay(*capture_of(noise("uint16", (1, 40, 64))), stages=[stage])[0].err


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("upright/max_ss = 40\n", "panels are for frames of [41, 64]"),
        ("upright/fs = 0.7x + 0.7y\n", "does not lie along x and y"),
        ("upright/fs = y\n", "does not lie along x and y"),
        ("upright/ss = north\n", "must be a direction"),
        ("upright/corner_x = nan\n", "must be a number"),
        ("upright/corner_x = 1e8\n", "check their corners"),
        ("upright/min_fs = -1\n", "must be an index"),
        ("upright/res = 5000\n", "pixels of one size"),
        ("upright/dim1 = fs\n", "ss and then fs"),
        ("fifth/min_ss = 0\n", "`max_ss` is missing"),
        (";" * 2**22, "may have 4"),
    ],
    ids=lambda value: value[:24],
)
def test_a_wrong_geometry_is_refused(lab, more, words):
    assert words in refusal(lab, noise("uint16", (1, 40, 64)), write_geometry(lab, False, more))


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        ({"type": "transpose", "axes": [0]}, "must name every axis"),
        ({"type": "transpose", "axes": [1, -1]}, "only once"),
        ({"type": "flip", "axis": 2}, "have the axes 0 to 1"),
        ({"type": "remap"}, "give either"),
        (
            {"type": "remap", "map": "high.npy"},
            "is 24, but frames of [4, 6] have the indices 0 to 23",
        ),
        ({"type": "remap", "map": "low.npy"}, "-1 marks a gap"),
        ({"type": "remap", "map": "real.npy"}, "a map holds integers"),
    ],
)
def test_a_wrong_key_is_refused(lab, stage, words):
    save(lab, high=np.array([0, 24]), low=np.array([-2]), real=np.zeros(3))
    assert words in refusal(lab, noise("uint16", (1, 4, 6)), stage)


@pytest.mark.parametrize("name", ["transpose", "flip", "geometry", "repeats"])
def test_a_loss_is_followed_to_exactly_its_new_places(lab, compute, name):
    frames, holed = frames_and_losses((40, 64), "float32")
    sources = np.random.default_rng(2).integers(0, 2560, 4000)
    stage, formula = {
        "transpose": ({"type": "transpose"}, lambda x: x.swapaxes(1, 2)),
        "flip": ({"type": "flip", "axis": 1}, lambda x: x[..., ::-1]),
        "geometry": (write_geometry(lab, False), assembled),
        "repeats": (
            {"type": "remap", **save(lab, map=sources)},
            lambda x: x.reshape(5, -1)[:, sources],
        ),
    }[name]
    result, metadata, _ = delivered(lab, compute, frames, stage, lose=LOST)
    assert_same(result, formula(holed))
    gaps = np.isnan(formula(frames))
    assert_same(marked_in(metadata, result.shape, 4), np.isnan(result) & ~gaps)


@pytest.mark.parametrize(("length", "ranges"), [(70000, 69930), (1100000, 2**20)])
def test_scattered_ranges_are_joined_only_beyond_the_limit(lab, compute, length, ranges):
    frames = noise("uint8", (2, 2, length)) + 1
    lost = [(0, packet) for packet in range(length // PAYLOAD)]
    result, metadata, _ = delivered(lab, compute, frames, {"type": "transpose"}, lose=lost)
    assert len(metadata[0]["missing"]) == ranges
    marked = marked_in(metadata, result.shape, 1)
    assert marked[0, : len(lost) * PAYLOAD, 0].all()
    assert_same(result, np.where(marked, 0, frames.swapaxes(1, 2)).astype(np.uint8))

"""Arrays in the files that tifffile, Pillow and fabio write."""

import fabio
import numpy as np
import pytest
import tifffile
from PIL import Image
from reference import INTEGERS, sample
from test_array_formats import DARK, PLANES, RANDOM, SHAPE, assert_holds, refusal, scrambled

MASK = DARK % 3 == 0


@pytest.mark.parametrize("dtype", [*INTEGERS, "float16", "float32", "float64"])
def test_tifffile_writes_any_type(lab, dtype):
    values = sample(RANDOM, dtype, (3, *SHAPE))
    predictor = dtype in INTEGERS[:6]
    for options in (
        {},
        {"byteorder": ">", "bigtiff": True, "tile": (16, 32)},
        {"byteorder": ">", "compression": "zlib", "predictor": predictor, "rowsperstrip": 5},
    ):
        tifffile.imwrite(lab.folder / "a.tif", values, photometric="minisblack", **options)
        assert_holds(lab, "a.tif", values)


def test_tifffiles_masks_stacks_and_lzma(lab):
    tifffile.imwrite(lab.folder / "a.tif", MASK)
    assert_holds(lab, "a.tif", MASK.astype("u1"))
    tifffile.imwrite(lab.folder / "a.tif", PLANES, imagej=True)
    assert_holds(lab, "a.tif", PLANES)
    tifffile.imwrite(lab.folder / "a.tif", DARK, compression="lzma")
    assert_holds(lab, "a.tif", DARK)


def test_colour_is_refused_with_the_fix(lab):
    palette = np.zeros((3, 256), "u2")
    for values, options in (
        (PLANES, {"photometric": "rgb", "planarconfig": "separate"}),
        (DARK.astype("u1"), {"photometric": "palette", "colormap": palette}),
    ):
        tifffile.imwrite(lab.folder / "a.tif", values, **options)
        assert 'photometric="minisblack"' in refusal(lab, "a.tif")


@pytest.mark.parametrize("codec", ["tiff_lzw", "packbits", "tiff_adobe_deflate", "zstd"])
def test_pillows_codecs(lab, codec):
    for values in DARK, PLANES[0]:
        Image.fromarray(values).save(lab.folder / "a.tif", compression=codec)
        assert_holds(lab, "a.tif", values)


def test_the_floating_point_predictor_and_jpeg(lab):
    Image.fromarray(PLANES[0]).save(lab.folder / "a.tif", compression="tiff_lzw", tiffinfo={317: 3})
    assert_holds(lab, "a.tif", PLANES[0])
    grey = np.full(SHAPE, 100, "u1")
    Image.fromarray(grey).save(lab.folder / "a.tif", compression="jpeg", quality=100)
    assert_holds(lab, "a.tif", grey)


@pytest.mark.parametrize("codec", ["raw", "group3", "group4"])
def test_pillows_masks(lab, codec):
    Image.fromarray(MASK).save(lab.folder / "a.tif", compression=codec)
    assert_holds(lab, "a.tif", MASK.astype("u1"))
    if codec != "raw":
        assert "damaged" in refusal(
            lab, "b.tif", scrambled((lab.folder / "a.tif").read_bytes(), 20)
        )


@pytest.mark.parametrize("dtype", [*INTEGERS, "float32", "float64"])
def test_fabio_writes_any_type(lab, dtype):
    values = sample(RANDOM, dtype, (3, *SHAPE))
    image = fabio.edfimage.EdfImage(data=values[0], header={"title": "x" * 700, "Dummy": -1})
    image.write(lab.folder / "a.edf")
    assert_holds(lab, "a.edf", values[0])
    for plane in values[1:]:
        image.append_frame(data=plane)
    image.write(lab.folder / "b.edf")
    assert_holds(lab, "b.edf", values)


@pytest.mark.parametrize("writer", ["tifimage.TifImage", "pilatusimage.PilatusImage"])
def test_fabios_tiff_files(lab, writer):
    module, name = writer.split(".")
    values = DARK.astype("i4") - 2
    getattr(getattr(fabio, module), name)(data=values).write(str(lab.folder / "a.tif"))
    assert_holds(lab, "a.tif", values)

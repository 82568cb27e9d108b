"""However a picture is cut, and on however many threads, the samples are the same."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from strategies import array_calls, call, verdict_calls
from support import load, noise, same, save

import imgops
from imgops.core.cache import Cache
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.engine import bands
from imgops.engine.blocks import split_into_regions
from imgops.io.formats.tiff import rows as tiff_rows
from imgops.pipeline.opening import open_option_images


@given(st.lists(st.integers(1, 6), min_size=4, max_size=6), st.integers(1, 400), st.integers(1, 4), st.booleans())
def test_regions_cover_every_pixel_once(shape, samples, rows, needs_whole_rows):
    visits = np.zeros(shape[:-1], int)
    for region in split_into_regions(tuple(shape), samples, rows=rows, needs_whole_rows=needs_whole_rows):
        visits[region] += 1
        assert region[-2].start % rows == 0
        assert not needs_whole_rows or region[-1] == slice(0, shape[-2])
    assert (visits == 1).all()


@given(array_calls | verdict_calls(), st.sampled_from([16, 64, 400]))
def test_tiny_bands_give_the_same(whole_call, size):
    verb, operands, options = whole_call
    expected = call(verb, operands, options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bands, "BAND_BYTES", size * 2)
        patch.setattr(bands, "BLOCK_BYTES", size)
        actual = call(verb, operands, options, jobs=2, verify=True)
    if verb == "verdict":
        assert actual[:5] == expected[:5] and actual[5:7] == pytest.approx(expected[5:7])
    elif options.get("method") in (None, "minmax", "max", "lrn"):
        same(actual, expected)
    elif actual.dtype.kind == "f":  # a statistic that is a float sum depends on its order, in the last bits
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-9)
    else:  # and so a value at a rounding boundary may go either way; a step, or a wrap, apart
        steps = np.abs(actual.astype(int) - expected)
        assert ((steps <= 1) | (steps == 256**actual.itemsize - 1)).all()


LAYOUTS = {
    "one strip": {},
    "strips": {"rowsperstrip": 5},
    "deflate strips": {"rowsperstrip": 7, "compression": "zlib", "predictor": True},
    "tiles": {"tile": (16, 32)},
    "zstd tiles, big-endian BigTIFF": {"tile": (32, 16), "compression": "zstd", "byteorder": ">", "bigtiff": True},
    "planar": {"planarconfig": "separate", "rowsperstrip": 9},
    "planar lzw tiles": {"planarconfig": "separate", "tile": (16, 16), "compression": "lzw"},
}


def save_as(name, stack, layout):
    options = LAYOUTS[layout]
    tifffile.imwrite(
        name, np.moveaxis(stack, -1, 1) if "planarconfig" in options else stack, photometric="rgb", **options
    )


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_tiffs_of_any_layout_stream_together(layout, rows, tiny_bands):
    a, b = noise((2, 41, 50, 3), "uint16"), noise((2, 41, 50, 3), "uint16", 1)
    save_as("a.tif", a, layout)
    save_as("b.tif", b, "deflate strips")
    tiny_bands(rows * 300)
    for name, options in [("raw.tif", {}), ("packed.tif", {"compression": "deflate"}), ("out.npy", {})]:
        assert imgops.run("absdiff", "a.tif", "b.tif", output=name, verify=True, **options)[0].status == "ok"
        same(load(name), np.abs(a.astype(int) - b).astype("uint16"))


@pytest.mark.parametrize("options", [{"method": "lrn", "region": "within"}, {"method": "lrn"}, {"percentile": (2, 98)}])
@pytest.mark.parametrize("name", ["a.tif", "a.npy", "a.png"])
def test_halos_and_percentiles_stream(name, options, tiny_bands, monkeypatch):
    a = save(name, noise((70, 50, 3), "uint16"), **({"tile": (16, 16)} if name == "a.tif" else {}))
    expected = imgops.normalize(a, **options)
    monkeypatch.setattr("imgops.pipeline.context._SMALL_BYTES", 0)
    tiny_bands(600, 200)
    assert imgops.run("normalize", name, output="out.tif", verify=True, **options)[0].status == "ok"
    same(load("out.tif"), expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_npy_streams_in_either_order_and_layout(order, layout, tiny_bands):
    a = save("a.npy", np.asarray(noise((2, 3, 9, 3), "int16").astype(">i2"), order=order))
    tiny_bands(40)
    imgops.run("add", "a.npy", (1, 2, 3), dtype="int32", layout=layout, output="out.npy", verify=True)
    same(load("out.npy"), a + np.int32([1, 2, 3]).reshape((3, 1, 1) if layout == "nchw" else 3))


def test_no_tile_or_strip_is_decoded_twice_in_a_pass(tiny_bands, monkeypatch):
    save_as("a.tif", noise((1, 64, 48, 3)), "zstd tiles, big-endian BigTIFF")
    save_as("b.tif", noise((1, 64, 48, 3)), "deflate strips")
    decoded, real = [], tiff_rows.PageLayout.read_chunk
    monkeypatch.setattr(
        tiff_rows.PageLayout, "read_chunk", lambda *arguments: decoded.append(arguments) or real(*arguments)
    )
    tiny_bands(700)
    imgops.absdiff("a.tif", "b.tif")
    assert len(decoded) == 2 * 3 + 10
    decoded.clear()
    imgops.normalize("a.tif", method="lrn", region="within")
    assert len(decoded) == 2 * 3


def test_flats_too_large_for_memory_are_averaged_on_disk(monkeypatch):
    a, flats = noise((9, 8), "uint16"), save("flats.tif", noise((3, 9, 8, 1), "uint16", 1) | 1024)
    monkeypatch.setattr("imgops.io.formats.shared.file_arrays.IN_MEMORY_BYTES", 0)
    flat = flats.mean(axis=0)[..., 0]
    np.testing.assert_allclose(
        imgops.normalize(a, method="flatfield", flat="flats.tif", dtype="float64", verify=True), a / flat * flat.mean()
    )


def test_a_large_mask_is_decoded_before_workers_can_share_its_file(monkeypatch):
    monkeypatch.setattr("imgops.pipeline.opening._KEPT_BYTES", 0)
    Image.new("L", (8, 8), 255).save("mask.jpg")
    [(_, mask)] = open_option_images(Options(ignore=(InputFile("mask.jpg", "mask.jpg"),)), Cache())
    assert mask.host_array is not None and (mask.host_array == 255).all()

"""How a TIFF stores its samples: each codec held against GDAL, gaps, and damage to its structure."""

import logging
import struct
import threading
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from support import geotags, noise, same, save
from support_tiff import gdal_write, header_of

import imgops
from imgops.core.arrays import full_region
from imgops.core.inputs import InputFile
from imgops.core.options import ReadOptions
from imgops.io.formats import open_source

INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32"]
FLOATS = ["float32", "float64"]
CODECS = [
    *(({"compress": name}, INTEGERS + FLOATS) for name in ("none", "packbits", "lerc", "lerc_deflate", "lerc_zstd")),
    *(({"compress": name, "predictor": 2}, INTEGERS + FLOATS) for name in ("lzw", "deflate", "zstd")),
    ({"compress": "lzma", "lzma_preset": 0}, ["uint16", "float32"]),
    ({"compress": "deflate", "predictor": 3, "endianness": "big"}, FLOATS),
    ({"compress": "lzw", "predictor": 2, "endianness": "big"}, INTEGERS),
    ({"compress": "lerc", "max_z_error": 2}, INTEGERS + FLOATS),
    ({"nbits": 12}, ["uint16"]),
    ({"nbits": 24}, ["uint32"]),
]
LAYOUTS = [
    (1, {"blockysize": 16}),
    (3, {"tiled": True, "blockxsize": 16, "blockysize": 16}),
    (4, {"interleave": "band", "blockysize": 16}),
    (5, {"interleave": "band", "tiled": True, "blockxsize": 16, "blockysize": 16}),
    (5, {"blockysize": 16}),
]


def by_gdal(name):
    with rasterio.open(name) as file:
        return np.moveaxis(file.read(), 0, -1)


def read(name):
    return np.atleast_3d(imgops.read(name))


def overwrite(name, code, value, page=0):
    with tifffile.TiffFile(name, mode="r+b") as tiff:
        tiff.pages[page].tags[code].overwrite(value)


@pytest.mark.parametrize(("codec", "dtypes"), CODECS, ids=[str(codec) for codec, _ in CODECS])
def test_codecs_give_gdals_samples(codec, dtypes):
    for number, dtype in enumerate(dtypes * 2):
        count, layout = LAYOUTS[number % len(LAYOUTS)]
        bands, nodata = noise((count, 37, 21), dtype), -3.4e38 if dtype in FLOATS else 127
        if dtype in FLOATS:
            bands[bands > 4] = np.nan
        bands[:, :16] = nodata  # these blocks are left out
        gdal_write("a.tif", bands, nodata=nodata, sparse_ok=True, photometric="minisblack", **codec, **layout)
        same(read("a.tif"), by_gdal("a.tif"))
        assert (read("a.tif")[:16] == header_of("a.tif").spec.nodata).all()


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize(
    ("count", "photometric"), [(1, "minisblack"), (2, "minisblack"), (3, "minisblack"), (3, "rgb"), (4, "rgb")]
)
def test_jpeg_that_is_not_ycbcr(count, photometric, interleave):
    gdal_write("a.tif", noise((count, 20, 21)), compress="jpeg", photometric=photometric, interleave=interleave)
    np.testing.assert_allclose(read("a.tif").astype(int), by_gdal("a.tif"), atol=1)


def test_the_noise_in_a_jpeg_compressed_mask_is_off():
    disc = np.hypot(*np.indices((32, 32)) - 15.5) < 11
    gdal_write("mask.tif", np.uint8(255) * disc[None], compress="jpeg")
    same(imgops.multiply(np.full((32, 32), 9, "uint8"), "mask.tif", mask=True), np.uint8(9) * disc)


@pytest.mark.parametrize("codec", [{"compress": "lerc"}, {"compress": "webp", "webp_lossless": True}])
@pytest.mark.parametrize("alpha", [[255, 255], [0, 255], [7, 255]])
def test_alpha_that_a_codec_keeps_in_its_own_way(codec, alpha):
    bands = noise((4, 20, 22))
    bands[3] = np.tile(alpha, 11)
    gdal_write("a.tif", bands, photometric="rgb", alpha="yes", **codec)
    same(read("a.tif"), by_gdal("a.tif"))


@pytest.mark.parametrize("codec", ["ccittrle", "ccittfax3", "ccittfax4"])
def test_fax_codecs(codec):
    bands = gdal_write("a.tif", noise((1, 20, 21)) & 1, nbits=1, compress=codec)
    same(imgops.read("a.tif"), bands[0] * 255)


@pytest.mark.parametrize(("dtype", "options"), [("uint16", {"compress": "lerc"}), ("uint32", {"nbits": 24})])
def test_what_gdal_stores_in_a_doubtful_byte_order_is_refused(dtype, options):
    gdal_write("a.tif", noise((1, 4, 6), dtype), endianness="big", **options)
    with pytest.raises(imgops.ReadError, match="is not supported"):
        imgops.read("a.tif")


def test_only_webp_and_lerc_may_leave_a_sample_out():
    strip = imagecodecs.png_encode(noise((4, 6, 3)))
    tifffile.imwrite("a.tif", iter([strip]), shape=(4, 6, 4), dtype="uint8", photometric="rgb", compression="png")
    with pytest.raises(imgops.ReadError, match="damaged"):
        imgops.read("a.tif")


@pytest.mark.parametrize("planar", [False, True])
def test_raw_strips_in_any_order(monkeypatch, planar):
    monkeypatch.setattr("imgops.engine.bands.BAND_BYTES", 250)  # bands that start inside strips
    a = noise((20, 7, 3), "uint16")
    stored = np.moveaxis(a, -1, 0) if planar else a
    tifffile.imwrite("a.tif", stored, photometric="rgb", planarconfig=1 + planar, rowsperstrip=3, byteorder=">")
    with tifffile.TiffFile("a.tif") as tiff:
        places = list(zip(tiff.pages[0].dataoffsets, tiff.pages[0].databytecounts, strict=True))
    data, offsets = bytearray(Path("a.tif").read_bytes()), []
    for offset, count in reversed(places):
        offsets.insert(0, len(data))
        data += data[offset : offset + count] + b"gap"
        data[offset : offset + count] = bytes(count)
    Path("a.tif").write_bytes(data)
    overwrite("a.tif", 273, offsets)
    same(imgops.add("a.tif", 0), a)


def test_a_gap_is_nodata_only_in_a_geotiff():
    for name, tags in {"map.tif": geotags(-5), "plain.tif": []}.items():
        save(name, np.int16([[1, 2], [3, 4]]), rowsperstrip=1, extratags=tags)
        overwrite(name, 279, (0, 4))
    same(imgops.read("map.tif"), np.int16([[-5, -5], [3, 4]]))
    with pytest.raises(imgops.ReadError, match="never written"):
        imgops.read("plain.tif")


def test_enormous_blocks_that_are_left_out_count_against_max_pixels():
    save("a.tif", np.uint8([[0]]), extratags=geotags(0), metadata=None)
    for code, value in {256: 10**6, 257: 2**31 - 1, 278: 2**31 - 1, 273: 0, 279: 0}.items():
        overwrite("a.tif", code, value)
    with pytest.raises(imgops.ReadError, match=r"leaves out.*--max-pixels"):
        header_of("a.tif")
    gdal_write("usual.tif", np.zeros((1, 600, 600), "uint8"), tiled=True, sparse_ok=True)
    assert header_of("usual.tif", max_pixels=256 * 768).spec.shape == (1, 600, 600, 1)


def write_texture(name, levels, is_texture=True):
    tags = [(33302, "s", 0, "Plain Texture", False)] * is_texture
    with tifffile.TiffWriter(name) as tiff:
        for level in levels:
            tiff.write(level, tile=(16, 16), extratags=tags, metadata=None)


@pytest.mark.parametrize("sizes", [[(5, 20), (2, 10), (1, 5), (1, 2), (1, 1)], [(5, 7), (3, 4), (2, 2)]])
def test_a_texture_is_its_largest_mip_level(sizes):
    levels = [noise(size, "float32") for size in sizes]
    write_texture("a.tx", levels)
    same(imgops.read("a.tx"), levels[0])
    same(imgops.read("a.tx", page=1), levels[1])


@pytest.mark.parametrize(("second", "is_texture"), [((4, 4), False), ((8, 4), True)])
def test_other_small_pages_are_no_mip_levels(second, is_texture):
    write_texture("a.tif", [noise((8, 8)), noise(second)], is_texture)
    with pytest.raises(imgops.ReadError, match="pages differ"):
        imgops.read("a.tif")


def write_old_style_jpeg(name, strip):
    tifffile.imwrite(name, iter([strip]), shape=(32, 32, 3), dtype="uint8", photometric="ycbcr", compression="jpeg")
    overwrite(name, 259, 6)


def test_old_style_jpeg_is_read_if_whole_and_else_refused_for_what_it_is():
    stream = imagecodecs.jpeg8_encode(noise((32, 32, 3)))
    write_old_style_jpeg("whole.tif", stream)
    same(imgops.read("whole.tif"), imagecodecs.jpeg8_decode(stream))
    write_old_style_jpeg("cut.tif", stream[:-200])
    with pytest.raises(imgops.ReadError, match="damaged"):
        imgops.read("cut.tif")
    write_old_style_jpeg("bare.tif", stream[stream.index(b"\xff\xda") + 14 :])
    with pytest.raises(imgops.ReadError, match=r"^bare\.tif: this kind of old-style JPEG compression is not supported"):
        imgops.read("bare.tif")


def patch(name, offset, data):
    with open(name, "r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize("damage", ["a lost page", "a loop", "a lost tag", "fewer rows", "no first page"])
def test_damage_is_found_with_logging_switched_off(damage):
    save("a.tif", noise((3, 8, 6, 1), "int16"), rowsperstrip=2, metadata=None)
    with tifffile.TiffFile("a.tif") as tiff:
        first, second = tiff.pages[:2]
        link = second.offset + 2 + 12 * len(second.tags)
        offset, value = {
            "a lost page": (link, 10**6),
            "a loop": (link, first.offset),
            "a lost tag": (first.tags[339].offset + 4, 10**6),
            "fewer rows": (first.tags[257].valueoffset, 4),
            "no first page": (4, 10**6),
        }[damage]
    patch("a.tif", offset, struct.pack("<I", value))
    logging.disable()
    try:
        with pytest.raises(imgops.ReadError, match="damaged"):
            imgops.read("a.tif", page=0)
    finally:
        logging.disable(logging.NOTSET)


@pytest.mark.parametrize("entry", [struct.pack("<HHII", 65000, 99, 1, 7), struct.pack("<HHII", 34665, 4, 1, 0)])
def test_a_makers_tag_that_cannot_be_read_is_no_damage(entry):
    a = save("a.tif", noise(), extratags=[(65000, "I", 1, 7, True)])
    with tifffile.TiffFile("a.tif") as tiff:
        offset = tiff.pages[0].tags[65000].offset
    patch("a.tif", offset, entry)
    same(imgops.read("a.tif"), a)


def test_no_warning_or_log_line_escapes(caplog):
    save("a.tif", np.float16([[1, 2]]), extratags=[*geotags("-3.4e38"), (274, "H", 1, 77, True)])
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        same(imgops.read("a.tif"), np.float16([[1, 2]]))
    assert not seen and not caplog.records


def test_decoding_tiles_leaves_no_thread():
    a, before = save("a.tif", noise((40, 50)), tile=(16, 16), compression="zlib"), threading.enumerate()
    source = open_source(InputFile("a.tif", "a.tif"), ReadOptions())
    read_region = source.reader(4)
    same(read_region(full_region((1, 40, 50, 1)))[0, ..., 0], a)
    source.close()
    assert set(threading.enumerate()) <= set(before)


def test_results_in_a_row_each_get_their_own_tags():
    for name, dpi, value in [("1", 72, 1), ("2", 72, 2), ("3", 300, 3)]:
        save(f"in/{name}.tif", np.full((2, 3), value, np.uint16), resolution=(dpi, dpi))
    imgops.run("add", "in", 10, output="out", jobs=1)
    for name, dpi, value in [("1", 72, 11), ("2", 72, 12), ("3", 300, 13)]:
        with tifffile.TiffFile(f"out/{name}.tif") as tiff:
            assert tiff.pages.first.resolution == (dpi, dpi)
            same(tiff.asarray(), np.full((2, 3), value, np.uint16))

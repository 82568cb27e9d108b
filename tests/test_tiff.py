from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from support import geotags, load, noise, refused, same, save
from support_tiff import header_of, rewrite, view

import imgops

u8, u16, f32 = np.uint8, np.uint16, np.float32


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (u16([[0, 1000]]), {"photometric": "miniswhite"}, u16([[65535, 64535]])),
        (np.array([[True, False]]), {"photometric": "miniswhite"}, u8([[0, 255]])),
        (np.array([[True, False]]), {"photometric": "minisblack"}, u8([[255, 0]])),
        (u8([[1, 15]]), {"bitspersample": 4}, u8([[17, 255]])),
        (u16([[1, 4095]]), {"bitspersample": 12}, u16([[1, 4095]])),
        (np.int64([[-1, 5]]), {}, np.int32([[-1, 5]])),
        (u8([[[255, 0, 51, 51]]]), {"photometric": "separated"}, u8([[[0, 204, 163]]])),
        (u8([[[10, 20, 51, 51]]]), {"photometric": "rgb", "extrasamples": ["assocalpha"]}, u8([[[50, 100, 255, 51]]])),
        (f32([[[0.25, 0.5]]]), {"planarconfig": "contig", "extrasamples": ["assocalpha"]}, f32([[[0.5, 0.5]]])),
        (
            u8([[[1, 2, 3, 4, 5]]]),
            {"photometric": "rgb", "planarconfig": "contig", "extrasamples": ["unassalpha", "unspecified"]},
            u8([[[1, 2, 3, 5, 4]]]),
        ),
        (u8([[[76, 85, 255]]]), {"photometric": "ycbcr", "subsampling": (1, 1)}, u8([[[254, 0, 0]]])),
        (f32([[1.5, -2]]), {"compression": "zlib", "predictor": True, "byteorder": ">"}, f32([[1.5, -2]])),
    ],
)
def test_true_samples(stored, options, expected):
    tifffile.imwrite("x.tif", stored, **options)
    same(imgops.read("x.tif"), expected)


def test_planar_jpeg():
    planes = np.broadcast_to(u8([40, 128, 200]).reshape(3, 1, 1), (3, 16, 16))
    strips = (imagecodecs.jpeg8_encode(np.ascontiguousarray(plane), 100) for plane in planes)
    settings = {"photometric": "rgb", "planarconfig": "separate", "compression": "jpeg", "rowsperstrip": 16}
    tifffile.imwrite(
        "x.tif", strips, shape=planes.shape, dtype="uint8", compressionargs={"outcolorspace": "rgb"}, **settings
    )
    same(imgops.read("x.tif"), np.moveaxis(planes, 0, -1))


def test_overviews_are_no_pages_but_other_sizes_need_a_choice():
    a = save("x.tif", noise((8, 8)), metadata=None)
    save("x.tif", a[::2, ::2], append=True, subfiletype=1, metadata=None)
    same(imgops.read("x.tif"), a)
    last = save("x.tif", noise((3, 3), "uint16"), append=True, metadata=None)
    with pytest.raises(imgops.ReadError, match="--page"):
        imgops.read("x.tif")
    same(imgops.read("x.tif", page=1), last)


@pytest.mark.parametrize("options", [{"imagej": True, "metadata": {"axes": "ZYX"}}, {}])
def test_a_stack_behind_one_directory(options):
    stack = save("x.tif", noise((5, 6, 7, 1)), truncate=True, **options)
    same(imgops.read("x.tif"), stack)
    with open("x.tif", "r+b") as file:
        file.truncate(file.seek(0, 2) - 50)
    with pytest.raises(imgops.ReadError):
        imgops.read("x.tif")


def test_lag_shortens_the_described_stack():
    save("a.tif", noise((5, 6, 7, 1)), imagej=True, metadata={"axes": "TYX"})
    imgops.run("absdiff", "a.tif", lag=2, output="out.tif")
    with tifffile.TiffFile("out.tif") as out:
        assert out.imagej_metadata["frames"] == len(out.pages) == 3


def test_geotiff_keeps_its_grid_and_drops_old_statistics():
    gdal = '<GDALMetadata><Item name="STATISTICS_MEAN" sample="0">5</Item><Item name="SENSOR">x</Item></GDALMetadata>'
    save("a.tif", np.int16([[-9999, -32767, 5]]), extratags=[*geotags(-9999), (42112, "s", 0, gdal, True)])
    [result] = imgops.run("subtract", "a.tif", 9, output="out.tif", verify=True)
    same(load("out.tif"), np.int16([[-32768, -32767, -4]]))
    with tifffile.TiffFile("out.tif") as out:
        tags = {tag.code: tag.value for tag in out.pages[0].tags}
    assert result.clipped == 1 and tags[42113] == "-32768" and tags[33922][3] == 500000
    assert "SENSOR" in tags[42112] and "STATISTICS" not in tags[42112]


def test_nodata_of_a_later_flat_is_not_averaged_in():
    save("flats/1.tif", f32([[10, 30, 20]]))
    save("flats/2.tif", f32([[10, 30, 100]]), extratags=geotags("100"))
    a = f32([[1, 3, 6]])
    same(imgops.normalize(a, method="flatfield", flat="flats", verify=True), f32([[2, 2, 6]]))


def test_no_geo_takes_the_nodata_of_a_flat_as_a_value():
    save("flat.tif", f32([[10, 20, 60]]), extratags=geotags("60"))
    a = f32([[1, 2, 6]])
    same(imgops.normalize(a, method="flatfield", flat="flat.tif", no_geo=True, verify=True), f32([[3, 3, 3]]))


def test_the_lowest_float_as_nodata_however_it_is_printed():
    save("a.tif", f32([[np.finfo("float32").min, 2, 4]]), extratags=geotags("-3.40282e+38"))
    same(imgops.normalize("a.tif"), f32([[np.nan, 0, 1]]))


@pytest.mark.parametrize(
    ("other", "agrees"), [({"east": 500000.0000001}, True), ({"east": 500005.0}, False), ({"system": 32634}, False)]
)
def test_grids_must_agree(other, agrees):
    save("a.tif", noise(), extratags=geotags())
    save("b.tif", noise(), extratags=geotags(**other))
    assert imgops.verdict("a.tif", "b.tif").equal == agrees


def test_bands_stay_bands_and_alpha_stays_alpha():
    save("bands.tif", noise((4, 4, 4)), photometric="minisblack", planarconfig="contig")
    save("rgba.png", noise((4, 4, 4)))
    for name, photometric, extras in [("bands.tif", 1, (0, 0, 0)), ("rgba.png", 2, (2,))]:
        imgops.run("add", name, 0, output="out.tif", overwrite=True)
        with tifffile.TiffFile("out.tif") as out:
            assert (out.pages[0].photometric, out.pages[0].extrasamples) == (photometric, extras)


@pytest.mark.parametrize("compression", ["none", "lzw", "deflate", "zstd"])
def test_libtiff_reads_each_compression(compression):
    samples = noise((700, 300, 3)) // 16
    imgops.write("x.tif", samples, compression=compression)
    same(np.array(Image.open("x.tif")), samples)


def test_bigtiff_is_automatic(monkeypatch):
    monkeypatch.setattr("imgops.io.formats.tiff.writer._CLASSIC_LIMIT", 1000)
    imgops.write("x.tif", noise((30, 30, 3)))
    with tifffile.TiffFile("x.tif") as out:
        assert out.is_bigtiff
        same(out.asarray(), noise((30, 30, 3)))


def test_max_pixels_bounds_a_compressed_strip_but_not_a_file_that_streams():
    save("raw.tif", noise((40, 40)))
    save("strip.tif", noise((40, 40)), compression="zlib")
    assert imgops.verdict("raw.tif", "raw.tif", max_pixels=100).equal
    with pytest.raises(imgops.ReadError, match="--max-pixels"):
        imgops.verdict("raw.tif", "strip.tif", max_pixels=100)
    refused("add raw.tif 0 --max-pixels 100 -o other.jpg", "--max-pixels")


def test_opencvs_fourth_sample_is_alpha():
    cv2.imwrite("a.tif", np.ascontiguousarray(noise((4, 6, 4))[..., [2, 1, 0, 3]]))
    assert header_of("a.tif").spec.has_alpha
    same(imgops.read("a.tif"), noise((4, 6, 4)))


def test_associated_alpha_is_offered_as_stored_and_written():
    stored = save("a.tif", f32([[[0.25, 0.125, 1, 0.5], [0.5, 0, 0, 0]]]), extrasamples=["assocalpha"])
    same(view("a.tif", "premultiplied")[0], stored)
    rewrite("a.tif", "out.tif", stored[None], spec={"premultiplied": True})
    with tifffile.TiffFile("out.tif") as out:
        assert out.pages[0].extrasamples == (1,)
        same(out.asarray(), stored)


@pytest.mark.parametrize("classic_limit", [2**31, 0], ids=["TIFF", "BigTIFF"])
def test_exif_and_xmp_carry_over_byte_for_byte(monkeypatch, classic_limit):
    monkeypatch.setattr("imgops.io.formats.tiff.writer._CLASSIC_LIMIT", classic_limit)
    exif, xmp = Image.Exif(), '<x:xmpmeta xmlns:x="adobe:ns:meta/">Grün</x:xmpmeta>'.encode()
    exif.update({315: b"M\xfcller", 33432: "© Müller".encode(), 34665: {34855: 400}, 34853: {1: "N"}})
    save("a.jpg", noise(), exif=exif, xmp=xmp)
    imgops.run("add", "a.jpg", 0, output="once.tif")
    imgops.run("add", "once.tif", 0, output="twice.tif")
    assert all(text in Path("twice.tif").read_bytes() for text in (b"M\xfcller\0", "© Müller\0".encode()))
    with tifffile.TiffFile("twice.tif") as out:
        tags = out.pages[0].tags
        assert (tags[700].value, tags[34665].value["ISOSpeedRatings"]) == (xmp, 400)
        assert tags[34853].value["GPSLatitudeRef"] == "N"

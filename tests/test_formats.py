"""Each format, read from files that other libraries wrote or that are spelled out here, and written for them."""

import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from support import cli, load, noise, refused, same, save
from support_photo import encode, read_bytes, source_of

import imgops
from imgops.core.arrays import full_region
from imgops.core.header import ImageSpec, Metadata, Scaling
from imgops.core.options import ReadOptions, WriteOptions
from imgops.io import formats
from imgops.io.formats.shared.encoder import WriteRequest
from imgops.io.formats.shared.pillow import open_pillow_image

u8, u16 = np.uint8, np.uint16
HOLDS = {
    "png": (["uint8", "uint16"], [1, 2, 3, 4]),
    "tif": (["uint8", "int8", "uint16", "int32", "float16", "float64"], [1, 2, 3, 4, 7]),
    "npy": (["int16", "float16"], [1, 5]),
    "webp": (["uint8"], [3, 4]),
    "bmp": (["uint8"], [1, 3, 4]),
    "pgm": (["uint8", "uint16"], [1]),
    "ppm": (["uint8", "uint16"], [3]),
    "pnm": (["uint8"], [1, 3]),
    "pam": (["uint8", "uint16"], [1, 2, 3, 4, 6]),
    "pfm": (["float32"], [1, 3]),
    "exr": (["float16", "float32", "uint32"], [1, 2, 3, 4]),
    "fits": (["uint8", "int8", "uint16", "int16", "uint32", "float32", "float64"], [1]),
}


@pytest.mark.parametrize("extension", HOLDS)
def test_what_is_written_reads_back(extension):
    for dtype in HOLDS[extension][0]:
        for channels in HOLDS[extension][1]:
            samples = noise((9, 13, channels)[: 2 + (channels > 1)], dtype)[::-1]
            imgops.write(f"x.{extension}", samples, overwrite=True)
            same(imgops.read(f"x.{extension}"), samples)


@pytest.mark.parametrize(
    ("extension", "dtype", "channels"),
    [
        ("bmp", "uint8", 3),
        ("bmp", "uint8", 4),
        ("webp", "uint8", 4),
        ("ppm", "uint16", 3),
        ("pfm", "float32", 3),
        ("tif", "uint16", 3),
    ],
)
def test_opencv_reads_what_is_written(extension, dtype, channels):
    samples = noise((9, 13, channels), dtype)
    imgops.write(f"x.{extension}", samples)
    same(cv2.imread(f"x.{extension}", cv2.IMREAD_UNCHANGED)[..., [2, 1, 0, 3][:channels]], samples)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"P1\n# c\n3 1\n0 1 0\n", u8([[255, 0, 255]])),
        (b"P1 3 1 010", u8([[255, 0, 255]])),
        (b"P4\n3 1\n\x40", u8([[255, 0, 255]])),
        (b"\xef\xbb\xbfP2\r\n2 1\r\n100\r\n7 # seven\r\n\t099\r\n", u8([[7, 99]])),
        (b"P2 2 1 4095 1 4095", u16([[1, 4095]])),
        (b"P5\n" + b"# long\n" * 999 + b"2 1\n255\n\n ", u8([[10, 32]])),
        (b"P5\r\n2 1\r\n255\r\n\x01\x02", u8([[1, 2]])),
        (b"P5 1 1 255\n\x01P5 1 1 255\n\x02\n", u8([1, 2]).reshape(2, 1, 1, 1)),
        (b"P7\nWIDTH 1\nHEIGHT 1\nDEPTH 2\nMAXVAL 15\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n\x03\x0f", u8([[[3, 255]]])),
        (b"Pf\n1 2\n2.0\n" + struct.pack(">ff", 1, 2), np.float32([[2], [1]])),
    ],
)
def test_pnm(data, expected):
    same(read_bytes(data), expected)


@pytest.mark.parametrize(
    "data",
    [b"P2 2 1 9 1 -2", b"P2 2 1 9 1 2.5", b"P2 2 1 9 1 10", b"P2 2 1 9 1", b"P2 2 1 9 1 2 3", b"P5 1 1 255\n\1\2"],
)
def test_pnm_that_does_not_add_up_is_refused(data):
    with pytest.raises(imgops.ReadError):
        read_bytes(data)


@pytest.mark.parametrize("extension", ["png", "gif", "bmp", "tif"])
def test_palettes_expand_or_give_indices(extension):
    indices, colours = noise((9, 13)) % 16, noise((16, 3), seed=1)
    image = Image.fromarray(indices)
    image.putpalette(colours.tobytes())
    image.save(f"x.{extension}", optimize=False)
    same(imgops.read(f"x.{extension}"), colours[indices])
    same(imgops.read(f"x.{extension}", palette_index=True), indices)


def test_a_black_and_white_palette_in_an_8_bit_bmp():
    image = Image.fromarray(u8([[0, 1, 1, 0]]))
    image.putpalette([0, 0, 0, 255, 255, 255])
    image.save("x.bmp")
    same(imgops.read("x.bmp"), u8([[0, 255, 255, 0]]))


@pytest.mark.parametrize(("extension", "options"), [("png", {}), ("webp", {"lossless": True}), ("gif", {})])
def test_every_frame_of_an_animation_is_read(extension, options):
    frames = np.tile(noise((6, 7, 3)), (3, 1, 1, 1))
    frames[1, 2, 3] = frames[2, 4, 1:3] = 9
    first, *rest = map(Image.fromarray, frames)
    first.save(f"x.{extension}", save_all=True, append_images=rest, **options)
    same(imgops.read(f"x.{extension}")[..., :3], frames)
    same(imgops.read(f"x.{extension}", page=2)[..., :3], frames[2])
    with pytest.raises(imgops.ReadError, match="--page"):
        imgops.read(f"x.{extension}", page=3)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("extension", ["png", "webp", "tif"])
def test_orientation(extension, orientation):
    exif, samples = Image.Exif(), noise((4, 6, 3))
    exif[274] = orientation
    image = Image.fromarray(samples)
    image.save(f"x.{extension}", exif=exif, lossless=True)
    image.info["exif"] = exif.tobytes()
    upright = np.array(ImageOps.exif_transpose(image))
    same(imgops.read(f"x.{extension}"), upright)
    same(imgops.read(f"x.{extension}", no_orient=True), samples)
    for name, options in [("turned.png", {}), ("tagged.tif", {"no_orient": True})]:
        imgops.run("add", f"x.{extension}", 0, output=name, **options)
        same(imgops.read(name), upright)


def bmp(pixels, masks, compression=3, space=b"BGRs"):
    """One row of 32-bit pixels under a version 4 header."""
    head = struct.pack("<IiiHHI20x4I", 108, len(pixels), 1, 1, 32, compression, *masks) + space
    return b"BM" + struct.pack("<I4xI", 0, 122) + head.ljust(108, b"\0") + np.array(pixels, "<u4").tobytes()


BGRA = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)


@pytest.mark.parametrize("compression", [0, 3])
def test_a_bmp_whose_alpha_is_zero_everywhere_is_opaque(compression):
    same(read_bytes(bmp([0x010203, 0x040506], BGRA, compression)), u8([[[1, 2, 3], [4, 5, 6]]]))
    same(read_bytes(bmp([0x010203, 0x07040506], BGRA, compression)), u8([[[1, 2, 3, 0], [4, 5, 6, 7]]]))


def test_what_a_bmp_would_lose_is_refused():
    with pytest.raises(imgops.WriteError, match="transparent"):
        imgops.write("x.bmp", np.zeros((2, 2, 4), u8))
    with pytest.raises(imgops.ReadError, match="more than 8 bits"):
        read_bytes(bmp([1], (0x3FF00000, 0xFFC00, 0x3FF, 0)))


def test_a_bmp_states_its_colour_space():
    stated = [source_of(bmp([1], BGRA, space=space)).header.metadata.png_colour for space in (b"BGRs", bytes(4))]
    assert stated == [((b"sRGB", b"\0"),), ()]


@pytest.mark.parametrize(
    ("data", "scales"),
    [(b"P5 1 1 20\n\1", (1 / 20,)), (b"P3 1 1 4095 1 2 3", (1 / 4095,) * 3), (b"P1 1 1 0", (1 / 255,))],
)
def test_pnm_states_its_maximum_value(data, scales):
    assert source_of(data).header.spec.scaling == Scaling("pnm", scales, (0,) * len(scales))


@pytest.mark.parametrize(
    ("samples", "maximum", "written"),
    [(u8([[7, 100]]), 100, b"100\n\7d"), (u8([[7, 101]]), 100, b"255\n\7e"), (u16([[7, 9]]), 100, b"65535\n\0\7\0\t")],
)
def test_pnm_keeps_its_maximum_value_if_that_holds_the_result(samples, maximum, written):
    spec = ImageSpec((1, 1, 2, 1), samples.dtype.name, scaling=Scaling("pnm", (1 / maximum,), (0,)))
    encoder = formats.open_encoder(WriteRequest("x.pgm", "pgm", spec, Metadata(), WriteOptions()))
    encoder.write(file := io.BytesIO(), [(full_region(spec.shape), samples.reshape(spec.shape))])
    assert file.getvalue() == b"P5\n2 1\n" + written


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("frames", [0, 1])
def test_webp_is_lossy_only_if_it_is(frames, lossless):
    more = [Image.fromarray(noise(seed=1))] * frames
    data = encode(noise(), "WEBP", lossless=lossless, save_all=True, append_images=more)
    assert source_of(data).header.spec.lossy != lossless


@pytest.mark.parametrize(("palette", "coloured"), [([0, 0, 0, 9, 9, 9], False), ([0, 0, 0, 9, 0, 0], True)])
def test_a_pillow_image_states_a_coloured_palette(palette, coloured):
    image = Image.fromarray(u8([[0, 1]]))
    image.putpalette(palette)
    assert open_pillow_image(image, "a", ReadOptions()).header.spec.has_coloured_palette == coloured


@pytest.mark.parametrize(
    ("samples", "name", "fragment"),
    [
        (noise(dtype="uint16"), "x.jpg", "uint16"),
        (noise(dtype="float32"), "x.png", ".tif"),
        (noise((2, 4, 4, 3)), "x.webp", "2 pages"),
        (noise((4, 4, 4)), "x.jpg", "transparency"),
        (noise((4, 4, 5)), "x.png", "5 channels"),
        (noise((1, 20000)), "x.webp", "20000"),
        (noise(5), "x.tif", ".npy"),
        (noise((4, 4)), "x.pbm", "0 and 255"),
        (noise(), "x.gif", ".gif"),
    ],
)
def test_a_format_that_cannot_hold_the_result(samples, name, fragment):
    save("a.npy", samples)
    refused(f"add a.npy 0 -o new/{name}", name, fragment)


def test_quality_and_compression():
    smooth = np.add.outer(np.arange(99), np.arange(99)).astype("uint8")
    sizes = []
    for name, options in [
        ("1.jpg", {"quality": 30}),
        ("2.jpg", {}),
        ("3.png", {"compression": "small"}),
        ("4.png", {}),
    ]:
        imgops.write(name, smooth, **options)
        assert np.abs(imgops.read(name).astype(int) - smooth).max() <= (8 if "jpg" in name else 0)
        with open(name, "rb") as file:
            sizes.append(len(file.read()))
    assert sizes[0] < sizes[1] and sizes[2] < sizes[3]
    refused("add 4.png 0 -o x.png --quality 9", "--quality")
    refused("add 4.png 0 -o x.png --compression lzw", "--compression")


def test_npy_oddities():
    save("objects.npy", np.array([{}]))
    refused("info objects.npy", "pickled")
    with open("two.npy", "wb") as file:
        np.save(file, u8([1]))
        np.save(file, u8([2]))
    refused("info two.npy", "follow")
    save("scalar.npy", np.array(True))
    cli("subtract scalar.npy 5 -o out.npy")
    same(load("out.npy"), np.array(250, "uint8"))


def test_unsupported_kinds_are_refused_by_name():
    lab = io.BytesIO()
    Image.new("LAB", (2, 2)).save(lab, "TIFF")
    for data, name in [
        (b"8BPS\0\1", "Photoshop"),
        (b"version https://git-lfs", "Git LFS"),
        (lab.getvalue(), "CIELAB"),
    ]:
        with pytest.raises(imgops.ReadError, match=name):
            read_bytes(data)


def test_write_never_replaces_unasked():
    imgops.write("x.png", noise())
    with pytest.raises(imgops.WriteError):
        imgops.write("x.png", noise(seed=1))
    with pytest.raises(imgops.WriteError, match="input"):
        imgops.write("x.png", "x.png", overwrite=True)
    same(load("x.png"), noise())


@pytest.mark.parametrize(("extension", "dtype"), [("bmp", "u1"), ("ppm", "u1"), ("ppm", "u2"), ("pfm", "f4")])
def test_plain_rows_are_read_in_bands(extension, dtype, tiny_bands):
    samples = noise((50, 7, 3), "uint8").astype(dtype)
    cv2.imwrite(f"a.{extension}", samples[..., ::-1])
    tiny_bands(100)
    imgops.run("add", f"a.{extension}", 0, output="out.npy")
    same(np.load("out.npy"), samples)


def test_a_bmp_whose_top_row_comes_first(tiny_bands):
    samples = noise((50, 7, 3))
    data = encode(samples[::-1], "BMP")
    tiny_bands(100)
    same(read_bytes(data[:22] + (-50).to_bytes(4, "little", signed=True) + data[26:]), samples)

"""Each format, read from files that other libraries wrote or that are spelled out here, and written for them."""

import io
import struct
import sys

import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps
from support import cli, load, noise, refused, same, save

import imgops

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


def read_bytes(data, **options):
    with open("input", "wb") as file:
        file.write(data)
    return imgops.read("input", **options)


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
    refused(f"add x.{extension} 0 --page 3 -o out.tif", "--page")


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


def test_jpeg_with_a_subsampling_that_has_no_name():
    file, flat = io.BytesIO(), np.full((8, 24, 3), 128, "uint8")
    Image.fromarray(flat).save(file, "JPEG")
    data = bytearray(file.getvalue())
    data[data.index(b"\xff\xc0") + 11] = 0x31  # three blocks of luma, then one of each chroma
    scan = data.index(b"\xff\xda") + 14
    # In the standard tables a block of mid grey is 001010 for luma and 0000 for chroma.
    data[scan:] = int("001010" * 3 + "0000" * 2 + "111111", 2).to_bytes(4) + b"\xff\xd9"
    same(read_bytes(data), flat)
    with pytest.raises(imgops.ReadError):
        read_bytes(data[:-3])


def test_cmyk_and_12_bit_jpeg():
    Image.new("CMYK", (8, 8), (255, 0, 51, 51)).save("x.jpg", quality=100)
    np.testing.assert_allclose(imgops.read("x.jpg")[0, 0], [0, 204, 163], atol=1)
    deep = imagecodecs.jpeg8_encode(np.full((8, 8), 3000, "uint16"), 100, bitspersample=12)
    same(read_bytes(deep), np.full((8, 8), 3000, "uint16"))


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3), (8, 8, 4), (2, 8, 8, 3)])
@pytest.mark.parametrize("bits", [8, 10])
def test_avif_keeps_its_bits(shape, bits):
    samples = noise(shape) if bits == 8 else noise(shape, "uint16") >> 6
    actual = read_bytes(imagecodecs.avif_encode(samples, 100, bitspersample=bits, speed=10))
    same(actual[..., :3] if shape[-1] == 4 else actual, samples[..., :3] if shape[-1] == 4 else samples)


def test_fits_cube_scaling_and_a_table():
    from astropy.io import fits

    cube = fits.PrimaryHDU(np.int16([[[1, 2]], [[3, 4]]]))
    cube.header.update(BSCALE=0.5, BZERO=10)
    cube.writeto("x.fits")
    same(imgops.read("x.fits"), np.float32([10.5, 11, 11.5, 12]).reshape(2, 1, 2, 1))
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(noise((9, 9), "int16"))]).writeto("packed.fits")
    same(imgops.read("packed.fits"), noise((9, 9), "int16"))
    fits.BinTableHDU.from_columns([fits.Column("a", "J", array=[1])]).writeto("table.fits")
    refused("info table.fits", "table")


@pytest.mark.parametrize(("extension", "package"), [("exr", "OpenEXR"), ("fits", "astropy")])
def test_a_missing_extra_is_named(extension, package, monkeypatch):
    imgops.write(f"x.{extension}", noise((4, 4), "float32"))
    for name in [name for name in sys.modules if name.startswith(package)]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"imgops.formats.{extension}")
    imgops.formats._import.cache_clear()
    with pytest.raises(imgops.UsageError, match=rf"imgops\[{extension}\]"):
        imgops.read(f"x.{extension}")


@pytest.mark.parametrize("source", ["png", "jpg", "tif"])
@pytest.mark.parametrize("output", ["png", "jpg", "tif", "webp"])
def test_resolution_profile_and_exif_carry_over(source, output):
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif.update({271: "Maker", 0x8769: {0x9003: "2020:01:02 03:04:05", 0xA002: 14}, 0x8825: {1: "N"}})
    save("in.png", noise(), exif=exif)
    with Image.open("in.png") as image:
        image.save(f"a.{source}", dpi=(300, 150), icc_profile=profile, exif=image.getexif())
    imgops.run("add", f"a.{source}", 1, output=f"out.{output}", verify=True)
    with Image.open(f"out.{output}") as out:
        tags = out.getexif()
        assert out.info["icc_profile"] == profile
        assert (tags[271], tags.get_ifd(0x8769), tags.get_ifd(0x8825)) == (
            "Maker",
            {0x9003: "2020:01:02 03:04:05"},
            {1: "N"},
        )
        assert [float(dots) for dots in out.info.get("dpi") or (tags[282], tags[283])] == pytest.approx(
            [300, 150], abs=0.1
        )


def test_exif_keeps_what_describes_the_picture_and_not_its_old_size():
    exif = Image.Exif()
    exif.update({256: 999, 270: "A harbour", 18246: 5})
    save("a.jpg", noise(), exif=exif)
    imgops.run("add", "a.jpg", 0, output="out.png")
    with Image.open("out.png") as out:
        assert dict(out.getexif()) == {270: "A harbour", 18246: 5}


def test_a_grey_profile_does_not_go_onto_a_colour_result():
    save("grey.png", noise((10, 14)), icc_profile=b"\0" * 16 + b"GRAY" + b"\0" * 200)
    save("rgb.png", noise())
    imgops.run("add", "grey.png", "rgb.png", output="out.png")
    assert "icc_profile" not in Image.open("out.png").info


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

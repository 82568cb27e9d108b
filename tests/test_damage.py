"""A cut or corrupted file gives the true picture or a clean error, and nothing is printed."""

import contextlib
import io
import os
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image
from support import noise, same
from support_photo import read_bytes

import imgops

TRIES = int(os.environ.get("IMGOPS_EXAMPLES", "40"))
RGB = noise((24, 32, 3)) // 32 * 32


def by_pillow(kind, frames=1, mode="RGB", **options):
    file, (first, *rest) = io.BytesIO(), [Image.fromarray(np.roll(RGB, n, 0)).convert(mode) for n in range(frames)]
    first.save(file, kind, **({"save_all": True, "append_images": rest} if rest else {}), **options)
    return file.getvalue()


def by_tifffile(**options):
    file = io.BytesIO()
    tifffile.imwrite(file, np.stack([RGB, RGB[::-1]]), photometric="rgb", metadata=None, **options)
    return file.getvalue()


def by_libheif():
    pillow_heif.from_pillow(Image.fromarray(RGB)).save(file := io.BytesIO())
    return file.getvalue()


def by_imgops(extension, samples):
    imgops.write(f"made.{extension}", samples)
    with open(f"made.{extension}", "rb") as file:
        return file.read()


FILES = {
    "png": lambda: by_pillow("PNG"),
    "apng": lambda: by_pillow("PNG", 3),
    "jpeg": lambda: by_pillow("JPEG"),
    "progressive jpeg": lambda: by_pillow("JPEG", progressive=True),
    "12-bit jpeg": lambda: imagecodecs.jpeg8_encode(RGB[..., 0] * np.uint16(16), bitspersample=12),
    "gif": lambda: by_pillow("GIF", 3),
    "webp": lambda: by_pillow("WEBP", lossless=True),
    "animated webp": lambda: by_pillow("WEBP", 3),
    "avif": lambda: by_pillow("AVIF", speed=10),
    "jp2": lambda: imagecodecs.jpeg2k_encode(RGB, codecformat="jp2", reversible=True),
    "j2k": lambda: imagecodecs.jpeg2k_encode(RGB, codecformat="j2k", reversible=True),
    "jxl": lambda: imagecodecs.jpegxl_encode(RGB, lossless=True, effort=1),
    "heic": by_libheif,
    "bmp": lambda: by_pillow("BMP"),
    "palette bmp": lambda: by_pillow("BMP", mode="P"),
    "ppm": lambda: by_pillow("PPM"),
    "tiff": by_tifffile,
    "libtiff": lambda: by_pillow("TIFF", 2, compression="tiff_lzw"),
    "deflate tiff": lambda: by_tifffile(compression="zlib", tile=(16, 16)),
    "jpeg tiff": lambda: by_tifffile(compression="jpeg"),
    "npy": lambda: by_imgops("npy", RGB),
    "pfm": lambda: by_imgops("pfm", np.float32(RGB)),
    "exr": lambda: by_imgops("exr", np.float16(RGB)),
    "fits": lambda: by_imgops("fits", np.int16(RGB[..., 0])),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_cut_file_is_never_a_partial_picture(kind, capfd):
    data = FILES[kind]()
    truth = read_bytes(data)
    for size in [
        *range(20),
        *range(len(data) - 20, len(data)),
        *np.random.default_rng(1).integers(len(data), size=TRIES),
    ]:
        with contextlib.suppress(imgops.ReadError):
            same(read_bytes(data[:size]), truth)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", FILES)
def test_a_corrupted_file_never_crashes(kind, capfd):
    data, random, errors = FILES[kind](), np.random.default_rng(2), 0
    truth = read_bytes(data)
    for attempt in range(TRIES):
        spoilt = bytearray(data)
        spoilt[random.integers((len(data), 200, 16)[attempt % 3])] ^= random.integers(1, 256)
        try:
            actual = read_bytes(spoilt, max_pixels=10**6)
        except imgops.ImgopsError:
            errors += 1
        else:
            if "png" in kind:  # the one format with a checksum over every byte
                same(actual, truth)
    assert errors and capfd.readouterr() == ("", "")


def test_tiff_pages_that_form_a_loop():
    data = bytearray(by_tifffile())
    pages = tifffile.TiffFile(io.BytesIO(data)).pages
    struct.pack_into("<I", data, pages[1].offset + 2 + 12 * len(pages[1].tags), pages[0].offset)
    with pytest.raises(imgops.ReadError, match="loop"):
        read_bytes(data)


def test_a_corrupted_deflate_tile_is_noticed():
    data = by_tifffile(compression="zlib", tile=(16, 16))
    for offset in tifffile.TiffFile(io.BytesIO(data)).pages[1].dataoffsets:
        with pytest.raises(imgops.ReadError):
            read_bytes(data[: offset + 20] + b"??" + data[offset + 22 :])


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "bmp", "ppm"])
def test_a_huge_claim_is_refused_from_the_header(kind):
    data = bytearray(FILES[kind]())
    if kind == "png":
        struct.pack_into(">II", data, 16, 65000, 65000)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    elif kind == "ppm":
        data = data.replace(b"32 24", b"65000 65000", 1)
    else:
        place = {"jpeg": (">HH", data.find(b"\xff\xc0") + 5), "gif": ("<HH", 6), "bmp": ("<II", 18)}[kind]
        struct.pack_into(place[0], data, place[1], 65000, 65000)
    with pytest.raises(imgops.ReadError, match="--max-pixels"):
        read_bytes(data)

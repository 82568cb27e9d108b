"""The banded PNG decoder against libpng, and the encoder against three other readers."""

import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import noise, png_chunk, png_file, same
from test_formats import read_bytes

import imgops
from imgops.engine import stream

u8 = np.uint8
LAYOUTS = [(0, 1, depth) for depth in (1, 2, 4, 8, 16)] + [
    (kind, n, depth) for kind, n in ((4, 2), (2, 3), (6, 4)) for depth in (8, 16)
]


@given(
    st.sampled_from(LAYOUTS),
    st.integers(1, 19),
    st.integers(1, 19),
    st.sampled_from([1, 100, 10**6]),
    st.integers(0, 999),
)
def test_every_filter_and_layout_decodes_as_libpng_does(layout, width, height, band, seed):
    colour_type, channels, depth = layout
    rows = noise((height, 1 + -(-width * channels * depth // 8)), seed=seed)
    rows[:, 0] %= 5
    data = png_file(width, height, depth, colour_type, rows.tobytes())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "BAND_BYTES", band)
        same(read_bytes(data), imagecodecs.png_decode(data))


@given(st.sampled_from(LAYOUTS), st.integers(1, 3000), st.sampled_from([0, 0.0003, 0.01]), st.integers(0, 999))
def test_flat_areas_and_repeated_rows_decode_as_libpng_does(layout, width, density, seed):
    (colour_type, channels, depth), random, files = layout, np.random.default_rng(seed), []
    rows = noise((24, 1 + -(-width * channels * depth // 8)), seed=seed)
    rows[:, 9:] *= random.random(rows[:, 9:].shape) < density
    rows[random.random(24) < 0.3] = 0
    rows[:, 0] = random.choice(5, 24, p=[0.05, 0.2, 0.3, 0.05, 0.4])
    for name in "ab":  # nearly the same bytes, so that the two passes share some pieces and not others
        files.append(png_file(width, 24, depth, colour_type, rows.tobytes()))
        Path(name).write_bytes(files[-1])
        rows[random.integers(24), -1] ^= 0x80
    a, b = (imagecodecs.png_decode(data).astype(int) for data in files)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "BAND_BYTES", 8 * rows.shape[1])
        patch.setattr("imgops.formats.png.rows._PIECE_BYTES", 3 * rows.shape[1])
        np.testing.assert_array_equal(imgops.read("a"), a)
        np.testing.assert_array_equal(imgops.subtract("a", "b", dtype="int32", alpha_channel="data"), a - b)


def test_a_picture_of_many_pieces():
    samples = noise((1300, 1200, 3)) // 64
    data = imagecodecs.png_encode(samples, 1)
    same(read_bytes(data), samples)
    same(imgops.normalize("input", to=(0, 3)), samples)  # which reads it in one call


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (png_file(2, 1, 2, 0, b"\0\x60", png_chunk(b"tRNS", b"\0\1")), u8([[[85, 0], [170, 255]]])),
        (
            png_file(2, 1, 8, 2, b"\0\1\2\3\1\2\4", png_chunk(b"tRNS", b"\0\1\0\2\0\3")),
            u8([[[1, 2, 3, 0], [1, 2, 4, 255]]]),
        ),
        (
            png_file(2, 1, 1, 3, b"\0\x40", png_chunk(b"PLTE", b"abcdef") + png_chunk(b"tRNS", b"\7")),
            u8([[[97, 98, 99, 7], [100, 101, 102, 255]]]),
        ),
        (png_file(2, 1, 4, 3, b"\0\x10\0\0", png_chunk(b"PLTE", b"aaabbb"), interlaced=True), u8([[98, 97]])),
        (png_file(1, 1, 8, 0, b"\0\5", png_chunk(b"gAMA", b"\0\0\0\1")) + b"trailing", u8([[5]])),
        (png_file(1, 1, 8, 0, b"\0\5surplus"), u8([[5]])),
    ],
)
def test_keys_palettes_and_oddities(data, expected):
    same(read_bytes(data), expected)


def with_wrong_adler():
    stream = zlib.compress(b"\0\5")
    return png_file(1, 1, 8, 0, b"")[:33] + png_chunk(b"IDAT", stream[:-1] + b"?") + png_chunk(b"IEND", b"")


@pytest.mark.parametrize(
    "data",
    [
        png_file(1, 2, 8, 0, b"\0\5"),
        png_file(1, 1, 8, 0, b"\5\5"),
        png_file(1, 1, 8, 3, b"\0\1", png_chunk(b"PLTE", b"abc")),
        with_wrong_adler(),
    ],
    ids=["rows missing", "unknown filter", "index past the palette", "adler"],
)
def test_faults_behind_good_checksums(data):
    with pytest.raises(imgops.ReadError, match="damaged"):
        read_bytes(data)


def test_apng_blends_and_disposes():
    def control(number, x, width, disposal, blend):
        return png_chunk(b"fcTL", struct.pack(">IIIIIHHBB", number, width, 1, x, 0, 1, 1, disposal, blend))

    def frame(number, row):
        return png_chunk(b"fdAT", number.to_bytes(4) + zlib.compress(b"\0" + bytes(row)))

    later = control(1, 1, 1, 2, 1) + frame(2, [200, 51]) + control(3, 0, 1, 0, 0) + frame(4, [9, 9])
    data = png_file(
        2,
        1,
        8,
        4,
        bytes([0, 50, 255, 100, 255]),
        png_chunk(b"acTL", struct.pack(">II", 3, 0)) + control(0, 0, 2, 0, 0),
        later,
    )
    same(read_bytes(data), u8([[[[50, 255], [100, 255]]], [[[50, 255], [120, 255]]], [[[9, 9], [100, 255]]]]))


@pytest.mark.parametrize("compression", ["fast", "small"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_what_is_encoded_opens_equal_elsewhere(channels, dtype, compression, tiny_bands):
    tiny_bands(60000)
    samples = noise((900, 200, channels), dtype)
    samples[:300], samples[300:600] = samples[0], samples[300:600, :1]  # so that each filter gets chosen
    imgops.write("x.png", samples, compression=compression)
    with open("x.png", "rb") as file:
        same(np.atleast_3d(imagecodecs.png_decode(file.read())), samples)
    same(
        np.atleast_3d(cv2.imread("x.png", cv2.IMREAD_UNCHANGED))[
            ..., ([0], [0, 3], [2, 1, 0], [2, 1, 0, 3])[channels - 1]
        ],
        samples,
    )
    if dtype == "uint8" or channels == 1:
        same(np.atleast_3d(Image.open("x.png")), samples)


@pytest.mark.skipif(not shutil.which("pngcheck"), reason="pngcheck is not installed")
@pytest.mark.parametrize("shape", [(1, 1), (300, 200, 3), (300, 200, 4)])
@pytest.mark.parametrize("band", [20000, 1 << 20])
def test_pngcheck_passes(shape, band, tiny_bands):
    tiny_bands(band)
    for name, seed in (("a.png", 0), ("b.png", 1)):
        Image.fromarray(noise(shape, seed=seed)).save(name, dpi=(72, 72))
    imgops.run("absdiff", "a.png", "b.png", output="result.png")
    imgops.run("compare", "a.png", "b.png", output="highlight.png")
    assert subprocess.run(["pngcheck", "-q", "result.png", "highlight.png"]).returncode == 0

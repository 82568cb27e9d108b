"""The banded PNG decoder against libpng, and the encoder against three other readers."""

import io
import shutil
import struct
import subprocess
import sys
import threading
import zlib
from pathlib import Path
from unittest import mock

import cv2
import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import ROOT, noise, png_chunk, png_file, same
from support_photo import encode, exif_of, read_bytes, source_of

import imgops
from imgops.core.options import ReadOptions
from imgops.engine import bands
from imgops.io.formats.png import chunks, reader, writer
from imgops.io.formats.png.intact import count_pixels_if_intact
from imgops.io.formats.shared.reading import ReadRequest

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
        patch.setattr(bands, "BAND_BYTES", band)
        same(read_bytes(data), imagecodecs.png_decode(data))


@settings(max_examples=60)
@given(st.sampled_from(LAYOUTS), st.integers(1, 40), st.sampled_from([0, 0.01, 1]), st.integers(0, 999))
def test_two_files_that_are_mostly_alike_decode_as_libpng_does(layout, width, density, seed):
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
        patch.setattr(bands, "BAND_BYTES", 8 * rows.shape[1])
        patch.setattr("imgops.io.formats.png.rows._PIECE_BYTES", 2 * rows.shape[1])
        patch.setattr(reader, "_ONE_SHOT_BYTES", 0 if seed % 2 else 1 << 30)
        np.testing.assert_array_equal(imgops.read("a"), a)
        np.testing.assert_array_equal(imgops.subtract("a", "b", dtype="int32", alpha_channel="data"), a - b)


def rows_of(read, top, bottom):
    return read((slice(0, 1), slice(top, bottom), slice(None), slice(None)))[0]


@given(st.lists(st.tuples(st.integers(0, 39), st.integers(0, 12)), max_size=3), st.integers(0, 999))
def test_rows_that_are_called_equal_are_and_the_others_read_right(changes, seed):
    rows = noise((40, 13), seed=seed)
    rows[:, 0] %= 5
    other = rows.copy()
    for place in changes:
        other[place] = (other[place] + 1 + seed % 4) % 5 if place[1] == 0 else ~other[place]
    files = [png_file(4, 40, 8, 2, each.tobytes()) for each in (rows, other)]
    sources, expected = list(map(source_of, files)), list(map(imagecodecs.png_decode, files))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("imgops.io.formats.png.inflate._LEAST_EQUAL_BYTES", 0)
        equal = sources[0].equal_rows(sources[1])
    assert all((expected[0][top:bottom] == expected[1][top:bottom]).all() for top, bottom in equal)
    first_change = min((row for row, _ in changes), default=40)
    assert not first_change or equal[0][1] >= first_change
    edges, readers = [0, *sum(equal, ()), 40], [each.reader() for each in sources]
    for top, bottom in zip(edges[::2], edges[1::2], strict=True):
        for read, samples in zip(readers, expected, strict=True) if top < bottom else ():
            same(rows_of(read, top, bottom), samples[top:bottom])


def test_the_same_rows_are_not_equal_under_another_key_or_palette():
    rows = bytes(301 * 300)
    plain = source_of(png_file(300, 300, 8, 0, rows))
    assert plain.equal_rows(source_of(png_file(300, 300, 8, 0, rows, png_chunk(b"tEXt", b"a\0b")))) == [(0, 300)]
    assert plain.equal_rows(source_of(png_file(300, 300, 8, 0, rows, png_chunk(b"tRNS", b"\0\0")))) == []
    a, b = (source_of(png_file(300, 300, 8, 3, rows, png_chunk(b"PLTE", colour))) for colour in (b"abc", b"abd"))
    assert a.equal_rows(b) == []


@pytest.mark.parametrize("kind", ["NONE", "SUB", "UP", "AVG", "PAETH"])
@pytest.mark.parametrize(("channels", "dtype"), [(2, "uint8"), (4, "uint8"), (4, "uint16")])
def test_opaque_alpha_is_known_from_the_filtered_rows(kind, channels, dtype):
    for place in (None, (0, 0), (0, 3), (4, 0), (4, 3)):
        samples = noise((5, 4, channels), dtype)
        samples[..., -1] = np.iinfo(dtype).max
        if place:
            samples[(*place, -1)] -= 1
        data = imagecodecs.png_encode(samples, filter=imagecodecs.PNG.FILTER[kind])
        source = reader.open_source(ReadRequest(io.BytesIO(data), "x.png", "png", ReadOptions()))
        assert source.is_known_opaque() == (place is None)


def test_closing_a_source_ends_its_thread():
    source, before = source_of(png_file(3000, 3000, 8, 0, bytes(3001 * 3000))), set(threading.enumerate())
    read = source.reader(2)
    rows_of(read, 0, 1)
    assert set(threading.enumerate()) - before
    source.close()
    assert not set(threading.enumerate()) - before


@given(st.sampled_from(LAYOUTS), st.integers(1, 11), st.integers(1, 11), st.integers(0, 999))
def test_interlaced_pictures_decode_as_libpng_does(layout, width, height, seed):
    (colour_type, channels, depth), stream = layout, b""
    for top, left, down, across in zip(
        *[map(int, row) for row in ("0040201", "0402010", "8884422", "8844221")], strict=True
    ):
        columns, rows = len(range(left, width, across)), len(range(top, height, down))
        filtered = noise((rows * bool(columns), 1 + -(-columns * channels * depth // 8)), seed=seed)
        filtered[:, 0] %= 5
        stream += filtered.tobytes()
    data = png_file(width, height, depth, colour_type, stream, interlaced=True)
    same(read_bytes(data), imagecodecs.png_decode(data))
    assert count_pixels_if_intact(data) == width * height


def spoilt(data, name):
    start = data.index(name)
    at = start + 4 + int.from_bytes(data[start - 4 : start])
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


FULL = encode(noise(), "PNG", icc_profile=b"profile", dpi=(72, 72), transparency=(1, 2, 3), exif=exif_of({274: 3}))


def test_a_file_is_read_without_its_end_or_a_chunk_that_decides_nothing():
    for data in (FULL[:-12], FULL[:-5], spoilt(FULL, b"IEND"), spoilt(FULL, b"pHYs"), spoilt(FULL, b"iCCP")):
        same(read_bytes(data)[..., :3], noise()[::-1, ::-1])
    metadata = source_of(spoilt(FULL, b"iCCP")).header.metadata
    assert metadata.icc is None and metadata.resolution


@pytest.mark.parametrize(
    "data",
    [
        *(spoilt(FULL, name) for name in (b"IHDR", b"tRNS", b"eXIf", b"IDAT")),
        FULL.replace(b"tRNS", b"tRNs"),
        FULL[:-13],
    ],
    ids=["IHDR", "tRNS", "eXIf", "IDAT", "name", "last checksum"],
)
def test_damage_to_a_chunk_that_decides_the_samples(data):
    with pytest.raises(imgops.ReadError, match="damaged"):
        read_bytes(data)
    assert count_pixels_if_intact(data) is None


def test_apples_variant_is_not_called_damaged():
    with pytest.raises(imgops.ReadError, match=r"cannot be read.*CgBI"):
        read_bytes(FULL[:8] + png_chunk(b"CgBI", bytes(4)) + FULL[8:])


def test_a_sound_file_is_known_without_numpy():
    large = imagecodecs.png_encode(noise((600, 600)), 1)
    assert [count_pixels_if_intact(data) for data in (FULL, large)] == [140, 360000]
    last_chunk = large.rindex(b"IDAT") - 4
    assert not any(map(count_pixels_if_intact, (large[:last_chunk], large[:-99], spoilt(large, b"IDAT"), b"")))
    code = "import sys, imgops.io.formats.png.intact; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


@pytest.mark.parametrize("channels", [3, 4])
def test_a_photograph_takes_the_fixed_code_and_reads_back(channels, monkeypatch):
    steps = np.random.default_rng(0).laplace(0, 3, (2, 200, 200, channels)).round().astype(int)
    samples, pieces, by_fixed_code = (
        u8(steps[0].cumsum(axis=0) + steps[1, :1].cumsum(axis=1)),
        [],
        writer._deflate_with_fixed_code,
    )
    monkeypatch.setattr(
        writer, "_deflate_with_fixed_code", lambda *given: pieces.append(by_fixed_code(*given)) or pieces[-1]
    )
    imgops.write("x.png", samples)
    assert pieces[0]
    same(np.atleast_3d(imagecodecs.png_decode(Path("x.png").read_bytes())), samples)


def test_a_picture_of_many_pieces():
    samples = noise((1300, 1201, 3)) // 64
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
    assert b"PLTE" in data or count_pixels_if_intact(data) is None


@given(st.lists(st.sampled_from([0, 1, 7, 7, 7, 40]), max_size=40), st.sampled_from([30, 100, 1 << 20]), st.data())
@settings(max_examples=60)
def test_pixels_in_many_chunks_are_joined_and_each_chunk_is_checked(lengths, batch, data):
    samples = noise()
    rows = b"".join(b"\0" + row.tobytes() for row in samples)
    stream = io.BytesIO(zlib.compress(rows))
    pixels = b"".join(png_chunk(b"IDAT", stream.read(length)) for length in [*lengths, -1])
    start, end = png_file(*samples.shape[1::-1], 8, 2, b"")[:33], png_chunk(b"IEND", b"")
    at = data.draw(st.integers(0, len(pixels) - 1))
    flipped = pixels[:at] + bytes([pixels[at] ^ 1]) + pixels[at + 1 :]
    with mock.patch.object(chunks, "_BATCH_BYTES", batch):
        same(read_bytes(start + pixels + end), samples)
        assert count_pixels_if_intact(start + flipped + end) is None
        with pytest.raises(imgops.ReadError):
            read_bytes(start + flipped + end)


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


@pytest.mark.parametrize("shape", [(1, 1), (400, 1), (20000, 2), (1, 70000)])
def test_noise_of_any_shape_fits_the_small_encoders_buffer(shape):
    imgops.write("x.png", noise(shape), compression="small")
    same(np.asarray(Image.open("x.png")), noise(shape))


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

"""Two PNGs that are read together give what each gives alone, however many of their rows are shared or skipped."""

import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import load, noise, png_chunk, png_file, same

import imgops
from imgops.engine import bands
from imgops.io.formats.png import inflate, pair, reader

COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
NONE, SUB, UP, AVERAGE, PAETH = range(5)


def filtered_rows(samples, filter_types):
    """The rows as a PNG stores them, by the standard's formulas."""
    pixel = samples.shape[-1] * samples.itemsize
    rows = samples.astype(samples.dtype.newbyteorder(">")).view(np.uint8).reshape(len(samples), -1).astype(int)
    padded = np.pad(rows, ((1, 0), (pixel, 0)))
    left, above, corner = padded[1:, :-pixel], padded[:-1, pixel:], padded[:-1, :-pixel]
    neighbours = np.stack([left, above, corner])
    paeth = np.choose(abs(neighbours - (left + above - corner)).argmin(axis=0), neighbours)
    types = np.array(filter_types)[:, None]
    prediction = np.choose(types, [0 * rows, left, above, (left + above) // 2, paeth])
    return np.hstack([types, (rows - prediction) % 256]).astype(np.uint8)


def save_png(name, samples, filter_types, before=b""):
    height, width, channels = samples.shape
    rows = filtered_rows(samples, filter_types).tobytes()
    Path(name).write_bytes(png_file(width, height, 8 * samples.itemsize, COLOUR_TYPES[channels], rows, before))


def as_if_large(patch, band_bytes=60):
    """Make a tiny image stream in several bands, with any run of equal rows worth skipping."""
    patch.setattr(bands, "BAND_BYTES", band_bytes)
    patch.setattr(inflate, "_LEAST_EQUAL_BYTES", 0)
    patch.setattr(reader, "_ONE_SHOT_BYTES", 0)
    patch.setattr(reader, "_MOST_HELD_BYTES", 0)


@st.composite
def similar_images(draw):
    channels, dtype = draw(st.integers(1, 4)), draw(st.sampled_from(["uint8", "uint16"]))
    a = noise((24, 3, channels), dtype, seed=draw(st.integers(0, 99)))
    if channels in (2, 4):
        a[..., -1] = np.iinfo(dtype).max
    stripes = st.lists(st.tuples(st.integers(0, 23), st.integers(1, 6), st.integers(0, channels - 1)), max_size=2)
    for top, height, channel in draw(stripes):  # in both, which may make equal rows translucent
        a[top : top + height, 0, channel] = 7
    b = a.copy()
    for top, height, channel in draw(stripes):
        b[top : top + height, 1, channel] -= 9
    kinds = draw(st.sampled_from([[UP], [PAETH], [SUB], [UP, UP, PAETH, AVERAGE, SUB, NONE]]))
    return a, b, draw(st.lists(st.sampled_from(kinds), min_size=24, max_size=24))


@given(similar_images(), st.sampled_from([20, 100, 10**6]), st.sampled_from([1, 2, 4]), st.sampled_from([0, 30, 10**6]))
def test_a_pair_gives_what_its_arrays_give(images, band_bytes, jobs, most_skipped):
    a, b, filter_types = images
    save_png("a.png", a, filter_types)
    save_png("b.png", b, filter_types, before=png_chunk(b"tEXt", b"Title\0b"))
    same(imagecodecs.png_decode(Path("b.png").read_bytes()).reshape(b.shape), b)
    arrays = [imgops.read(name) for name in ("a.png", "b.png")]
    whole = imgops.verdict("a.png", "b.png", verify=True)
    calls = [("absdiff", {}), ("subtract", {"offset": 3}), ("add", {}), ("compare", {"op": "eq"})]
    expected = [getattr(imgops, verb)("a.png", "b.png", verify=True, **options) for verb, options in calls]

    with pytest.MonkeyPatch.context() as patch:
        as_if_large(patch, band_bytes)
        patch.setattr(pair, "_MOST_SKIPPED_BYTES", most_skipped)
        patch.setattr(reader, "_LEAST_PHOTO_RATIO", 0 if jobs == 2 else 99)
        for (verb, options), result in zip(calls, expected, strict=True):
            same(getattr(imgops, verb)("a.png", "b.png", jobs=jobs, **options), result)
        imgops.run("absdiff", "a.png", "b.png", output="out.png", overwrite=True, jobs=jobs)
        same(load("out.png").reshape(expected[0].shape), expected[0])
        assert imgops.verdict("a.png", "b.png", jobs=jobs) == whole
    assert whole.differing == (arrays[0] != arrays[1]).reshape(24, 3, -1).any(axis=-1).sum()


@pytest.fixture
def screenshots(monkeypatch):
    """Two images that differ only in row 2. It returns a list that gets the number of rows of each unfiltering."""
    a = noise((40, 5, 3))
    b = a.copy()
    b[2] += 1
    save_png("a.png", a, [PAETH] * 40)
    save_png("b.png", b, [PAETH] * 40)
    as_if_large(monkeypatch)
    monkeypatch.setattr(reader, "_LEAST_PHOTO_RATIO", 99)
    counts, unfilter = [], pair.unfilter
    monkeypatch.setattr(pair, "unfilter", lambda rows, *rest: counts.append(len(rows)) or unfilter(rows, *rest))
    return counts


def test_equal_rows_are_unfiltered_once_and_for_a_difference_not_at_all(screenshots):
    imgops.add("a.png", "b.png")
    assert sum(screenshots) == 42  # rows 2 and 3 are stored differently
    screenshots.clear()
    imgops.absdiff("a.png", "b.png")
    assert sum(screenshots) == 6  # and the two rows above, on which they depend


def test_samples_that_are_clipped_in_skipped_rows_are_counted(screenshots):
    [result] = imgops.run("subtract", "a.png", "b.png", offset=300, output="out.png")
    assert result.clipped == 40 * 5 * 3


def test_a_transparent_colour_in_equal_rows_stays_transparent(screenshots):
    key = png_chunk(b"tRNS", bytes([0, 9] * 3))
    a = np.full((40, 5, 3), 9, np.uint8)
    b = a.copy()
    b[0] = 1
    save_png("a.png", a, [UP] * 40, before=key)
    save_png("b.png", b, [UP] * 40, before=key)
    assert not imgops.subtract("a.png", "b.png")[..., 3].any()


@pytest.mark.parametrize("damaged", ["a.png", "b.png"])
def test_damage_late_in_one_file_is_reported_under_its_name(screenshots, damaged):
    data = Path(damaged).read_bytes()
    stream = bytearray(data[data.index(b"IDAT") + 4 : -16])
    stream[-1] ^= 1  # zlib's checksum, inside a chunk whose own checksum is right
    with pytest.raises(zlib.error):
        zlib.decompress(stream)
    Path(damaged).write_bytes(data[:33] + png_chunk(b"IDAT", bytes(stream)) + data[-12:])
    with pytest.raises(imgops.ReadError, match=f"^{damaged}: .*damaged"):
        imgops.absdiff("a.png", "b.png")


def test_an_unknown_filter_in_skipped_rows_is_damage(screenshots):
    for name, seed in (("a.png", 0), ("b.png", 1)):
        rows = filtered_rows(noise((40, 5, 3)), [SUB] * 40)
        rows[0, 1] = seed
        rows[30, 0] = 5
        Path(name).write_bytes(png_file(5, 40, 8, 2, rows.tobytes()))
    with pytest.raises(imgops.ReadError, match="damaged"):
        imgops.absdiff("a.png", "b.png")


def test_equal_rows_below_a_translucent_row_are_not_taken_for_opaque(screenshots):
    a = np.full((40, 5, 4), 100, np.uint8)  # every row after the first says only "as above"
    b = a.copy()
    b[0, 0, 0] = 0
    save_png("a.png", a, [UP] * 40)
    save_png("b.png", b, [UP] * 40)
    assert np.unique(imgops.subtract("a.png", "b.png")[..., 3]).tolist() == [100]

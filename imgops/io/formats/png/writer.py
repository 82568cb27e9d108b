"""Writes PNG files.

Normally numpy filters each band of rows and the ISA-L library compresses it, on any thread. The bands are then joined
into one zlib stream: a header, deflate blocks, and an Adler-32 checksum. Under `--compression small`, imagecodecs
encodes the whole image instead.

Filtering helps compression: SUB subtracts the pixel to the left, UP the pixel above, and NONE nothing.
"""

from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import imagecodecs
import kornia_rs
import numpy as np
from isal import isal_zlib

from imgops.core.arrays import Array, Region
from imgops.io.formats.png.chunks import (
    END,
    GREY,
    GREY_ALPHA,
    NONE,
    RGB,
    RGBA,
    START_BYTES,
    SUB,
    UP,
    PngLayout,
    build_chunk_parts,
    index_chunks,
    read_image_data,
)
from imgops.io.formats.png.metadata import build_metadata_chunks
from imgops.io.formats.png.rows import ZLIB_HEADER
from imgops.io.formats.shared.deflating import deflate
from imgops.io.formats.shared.encoder import Encoder, WholeEncoder, WriteRequest

_COLOUR_TYPES = (GREY, GREY_ALPHA, RGB, RGBA)  # for one to four channels
_ADLER_BYTES = 4
_ADLER_MODULUS = 65521
_SAMPLED_BYTES = 12 << 10  # about so many bytes of a band are compressed to choose its filter
_SMALL_FILE_LEVEL = 7

# kornia-rs compresses with one fixed Huffman code (table of bit patterns). It is used if compressed size over raw size
# is in this range. Below the range ISA-L is as fast, and above it the fixed code's output is too long.
_LEAST_RATIO_UNFILTERED = 0.3
_LEAST_RATIO_FILTERED = 0.48
_MOST_RATIO = 0.85
_FIXED_CODE_SLACK = 1.13  # kornia-rs's output is kept if it is at most this many times ISA-L's expected size


class DeflatedBand(NamedTuple):
    """The filtered rows of one band, compressed."""

    deflated: bytes | memoryview  # raw deflate blocks, without zlib's header and checksum
    adler: int  # the Adler-32 checksum of the filtered rows
    filtered_bytes: int  # their size before compression


def _filter_rows(rows: Array, rows_above: Array, filter_type: int, pixel_bytes: int, out: Array) -> Array:
    """Apply the filter NONE, SUB or UP to rows of bytes, and return `out`, which has a column more for the type."""
    out[:, 0] = filter_type
    if filter_type == UP:
        np.subtract(rows, rows_above, out=out[:, 1:])
    elif filter_type == SUB:
        out[:, 1 : 1 + pixel_bytes] = rows[:, :pixel_bytes]
        np.subtract(rows[:, pixel_bytes:], rows[:, :-pixel_bytes], out=out[:, 1 + pixel_bytes :])
    else:
        out[:, 1:] = rows
    return out


def _choose_filter(rows: Array, pixel_bytes: int) -> tuple[float, int]:
    """Compress a sample of the rows with each filter. Return the best ratio of compressed to raw size, and its filter.

    UP or SUB suits photographs, and NONE suits noise, such as a difference. Too few rows to sample give 0 and UP.
    """
    sample_rows = max(4, _SAMPLED_BYTES // rows.shape[1])
    step = len(rows) // sample_rows
    if step < 4:
        return 0, UP
    sample = rows[step // 2 :: step]
    rows_above = rows[step // 2 - 1 : -1 : step]
    filtered = np.empty((len(sample), rows.shape[1] + 1), np.uint8)

    results = []
    for filter_type in (NONE, SUB, UP):
        _filter_rows(sample, rows_above, filter_type, pixel_bytes, filtered)
        results.append((len(deflate(filtered.data)) / filtered.size, filter_type))
    return min(results)


def _deflate_with_fixed_code(image: Array, ratio: float, filter_type: int) -> DeflatedBand | None:
    """Compress a whole image with kornia-rs, whose one Huffman code takes a fifth less time on photographs.

    `ratio` and `filter_type` are from `_choose_filter`. Return None if that code does not suit the image.
    """
    least_ratio = _LEAST_RATIO_UNFILTERED if filter_type == NONE else _LEAST_RATIO_FILTERED
    if not least_ratio < ratio < _MOST_RATIO or image.dtype != np.uint8 or image.shape[-1] == 2:
        return None
    png = kornia_rs.image.Image.from_numpy(image).encode("png", compress_level=1)
    if len(png) > _FIXED_CODE_SLACK * ratio * image.size:
        return None

    stream = b"".join(read_image_data(png, index_chunks(png).idat_runs))
    return DeflatedBand(
        deflated=memoryview(stream)[len(ZLIB_HEADER) : -_ADLER_BYTES],
        adler=int.from_bytes(stream[-_ADLER_BYTES:]),
        filtered_bytes=image.size + len(image),
    )


def _combine_adler32(first: int, second: int, second_size: int) -> int:
    """Return the Adler-32 of two consecutive pieces from the checksum of each, like zlib's `adler32_combine`."""
    first_sum = (first & 0xFFFF) - 1  # the low half of a checksum is the sum of the bytes plus 1
    low = (first_sum + (second & 0xFFFF)) % _ADLER_MODULUS
    high = ((first >> 16) + (second >> 16) + second_size * first_sum) % _ADLER_MODULUS
    return high << 16 | low


class FastEncoder(Encoder):
    """Compresses each band by itself, and writes it as one IDAT (pixel data) chunk."""

    is_reusable = True

    def __init__(self, layout: PngLayout, preamble: bytes) -> None:
        """`preamble` is all of the file before the first IDAT chunk."""
        self._layout = layout
        self._preamble = preamble
        self._last_repeated: tuple[object, DeflatedBand | None] = None, None

    def pack(self, region: Region, band: Array) -> DeflatedBand:
        """Filter and compress one band. One that repeats a single row, as where two images are equal, is cached."""
        _, rows, _, _ = band.shape
        is_last = region[1].stop == self._layout.height
        if band.strides[1] != 0:
            return self._compress(band, is_last)
        key = band[0, 0].tobytes(), rows, is_last
        cached_key, packed = self._last_repeated
        if packed is None or key != cached_key:
            packed = self._compress(band, is_last)
            self._last_repeated = key, packed
        return packed

    def _compress(self, band: Array, is_last: bool) -> DeflatedBand:
        """Filter and compress one band. The last one ends the stream."""
        layout = self._layout
        pixel_bytes = layout.pixel_bytes
        stored = np.ascontiguousarray(band, ">u2" if layout.depth == 16 else np.uint8)
        rows = stored.reshape(band.shape[1], -1).view(np.uint8)

        ratio, filter_type = _choose_filter(rows, pixel_bytes)
        if len(rows) == layout.height and (whole_image := _deflate_with_fixed_code(stored[0], ratio, filter_type)):
            return whole_image

        filtered = np.empty((len(rows), layout.row_bytes + 1), np.uint8)
        # The first row cannot use UP, because the row above it is in another band.
        _filter_rows(rows[:1], rows[:0], SUB if filter_type == UP else filter_type, pixel_bytes, filtered[:1])
        _filter_rows(rows[1:], rows[:-1], filter_type, pixel_bytes, filtered[1:])
        deflated = deflate(filtered.data, raw=True, last=is_last)
        return DeflatedBand(deflated, isal_zlib.adler32(filtered.data), filtered.size)

    def write(self, file: BinaryIO, packed: Iterable[DeflatedBand]) -> None:
        """Write the file, with zlib's header before the first band and its checksum after the last."""
        file.write(self._preamble)
        adler = 1
        bytes_left = self._layout.height * (self._layout.row_bytes + 1)
        prefix = ZLIB_HEADER
        for band in packed:
            adler = _combine_adler32(adler, band.adler, band.filtered_bytes)
            bytes_left -= band.filtered_bytes
            suffix = b"" if bytes_left else adler.to_bytes(_ADLER_BYTES)
            file.writelines(build_chunk_parts(b"IDAT", prefix, band.deflated, suffix))
            prefix = b""
        file.write(END)


def build_encoder(request: WriteRequest) -> Encoder:
    """Return the fast encoder, or under `--compression small` one that tries harder on the whole image."""
    _, rows, columns, channels = request.spec.shape
    depth = 16 if request.spec.dtype == "uint16" else 8
    layout = PngLayout(columns, rows, depth, _COLOUR_TYPES[channels - 1])
    preamble = layout.signature_and_ihdr() + build_metadata_chunks(request.metadata, request.comment)
    if request.options.compression != "small":
        return FastEncoder(layout, preamble)

    def encode_smallest(pages: Array) -> list[bytes | memoryview]:
        """Encode with the library's choice of filters and with none, and return the pieces of the smaller file."""
        buffer_size = layout.filtered_bytes * 65 // 64 + 1024  # imagecodecs' own guess leaves out the filter types
        candidates = (
            imagecodecs.png_encode(pages[0], _SMALL_FILE_LEVEL, filter=filters, out=buffer_size)
            for filters in (None, imagecodecs.PNG.FILTER.NONE)
        )
        return [preamble, memoryview(min(candidates, key=len))[START_BYTES:]]

    return WholeEncoder(request.spec, encode_smallest)

"""Turns a PNG's filtered rows into samples, front to back and in bounded memory.

A filtered row is a byte for its filter type, and then the differences of its bytes from what that filter predicts.

No fast library decodes a PNG in bands, so the steps are taken separately. After `inflate` has produced the filtered
rows, `RowDecoder` undoes the filters and unpacks the stored samples, and `PngSampleConverter` applies the palette or
the transparent colour. kornia-rs undoes filters fastest, but takes only whole PNGs, so it is given the rows as a small
uncompressed PNG.
"""

import struct

import imagecodecs
import kornia_rs
import numpy as np

from imgops.core.arrays import Array
from imgops.core.header import ImageSpec
from imgops.io.formats.png.chunks import (
    END,
    GREY,
    INDEXED,
    RGB,
    RGBA,
    PngLayout,
    build_chunk_parts,
    read_palette,
    read_transparency_key,
)
from imgops.io.formats.png.inflate import CompressedPieces, FilteredRows, InflatedImage, InflatingStream, inflate_all
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.shared.samples import Palette, add_alpha_from_key, scale_to_8_bits, unpack_bits

ZLIB_HEADER = b"\x78\x01"
_EMPTY_LAST_BLOCK = b"\x01\0\0\xff\xff"  # ends a deflate stream
_STORED_BLOCK_BYTES = 65535  # the most that an uncompressed deflate block holds
_PIECE_BYTES = 4 << 20  # so many bytes are unfiltered at a time, which takes two copies of them
_LONGEST_SIDE_FOR_LIBPNG = 1_000_000
# Unfiltering depends only on the number of bytes in a pixel, so any pixel format of that size can stand in for the true
# one. By that size, this has one that kornia-rs decodes: its bit depth, its colour type and kornia-rs's name for it.
_KORNIA_FORMATS = {
    1: (8, GREY, "mono"),
    2: (16, GREY, "mono"),
    3: (8, RGB, "rgb"),
    4: (8, RGBA, "rgba"),
    6: (16, RGB, "rgb"),
    8: (16, RGBA, "rgba"),
}


def _build_uncompressed_stream(*buffers: memoryview) -> list[bytes | memoryview]:
    """Return the pieces of a zlib stream that holds these bytes uncompressed."""
    stream: list[bytes | memoryview] = [ZLIB_HEADER]
    adler = 1  # zlib's Adler-32 checksum starts at 1
    for buffer in buffers:
        adler = imagecodecs.deflate_adler32(buffer, adler)  # type: ignore[arg-type]
        for start in range(0, len(buffer), _STORED_BLOCK_BYTES):
            block = buffer[start : start + _STORED_BLOCK_BYTES]
            block_header = struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF)
            stream += block_header, block
    return [*stream, _EMPTY_LAST_BLOCK, adler.to_bytes(4)]


def unfilter(filtered: Array, row_above: bytes, pixel_bytes: int, releases_gil: bool = False) -> Array:
    """Undo the filters of some rows, and return their bytes without the filter types.

    `row_above` is the unfiltered row before them. It is empty if the first row does not need it. kornia-rs holds the
    GIL, so with `releases_gil` libpng does the work. That takes a third longer, but other threads can run meanwhile.
    """
    depth, colour_type, mode = _KORNIA_FORMATS[pixel_bytes]
    extra_rows = [memoryview(b"\0" + row_above)] if row_above else []  # with the filter type NONE
    height = len(extra_rows) + len(filtered)
    width = (filtered.shape[1] - 1) // pixel_bytes

    idat = build_chunk_parts(b"IDAT", *_build_uncompressed_stream(*extra_rows, filtered.reshape(-1).data))
    png = b"".join([PngLayout(width, height, depth, colour_type).signature_and_ihdr(), *idat, END])
    if releases_gil and max(height, width) <= _LONGEST_SIDE_FOR_LIBPNG:
        unfiltered = imagecodecs.png_decode(png)
    elif depth == 16:
        unfiltered = kornia_rs.io.decode_image_png_u16(png, (height, width), mode)
    else:
        unfiltered = kornia_rs.io.decode_image_png_u8(png, (height, width), mode)
    if depth == 16:
        unfiltered = unfiltered.astype(">u2").view(np.uint8)
    return unfiltered.reshape(height, -1)[len(extra_rows) :]


def unpack_samples(rows: Array, layout: PngLayout) -> Array:
    """Return the stored samples in some rows of unfiltered bytes, as rows, columns and channels."""
    if layout.depth < 8:
        rows = unpack_bits(rows, layout.depth, layout.width)
    elif layout.depth == 16:
        rows = rows.view(">u2").astype(np.uint16)
    return rows.reshape(len(rows), layout.width, layout.channels)


class RowDecoder:
    """Unfilters the rows of a non-interlaced image, top down. It gives the stored samples: no scaling, no palette."""

    def __init__(self, layout: PngLayout, filtered: FilteredRows, releases_gil: bool = False) -> None:
        """`releases_gil` is passed on to `unfilter`."""
        self._releases_gil = releases_gil
        self._layout = layout
        self._filtered = filtered
        self._piece_rows = max(1, _PIECE_BYTES // layout.row_bytes)
        self._row_above = b""  # the last row that was unfiltered
        self.position = 0  # the next row

    def _unfilter_next(self, count: int) -> Array:
        """Return the unfiltered bytes of the next `count` rows, and advance past them."""
        top = self.position
        filtered = self._filtered.read_rows(top, count)
        rows = unfilter(filtered, self._row_above, self._layout.pixel_bytes, self._releases_gil)
        self._row_above = rows[-1].tobytes()
        self.position = top + count
        return rows

    def skip_to(self, top: int) -> None:
        """Advance to row `top`, unfiltering as few of the rows before it as possible."""
        if top <= self.position:
            return
        restart_row = self._filtered.find_restart_row(self.position, top)
        if restart_row > self.position:
            self._row_above = b""
            self.position = restart_row
        while self.position < top:
            self._unfilter_next(min(self._piece_rows, top - self.position))

    def read(self, count: int) -> Array:
        """Return the stored samples of the next `count` rows, as rows, columns and channels."""
        layout = self._layout
        if count <= self._piece_rows:
            rows = self._unfilter_next(count)
        else:
            rows = np.empty((count, layout.row_bytes), np.uint8)
            for top in range(0, count, self._piece_rows):
                rows[top : top + self._piece_rows] = self._unfilter_next(min(self._piece_rows, count - top))
        return unpack_samples(rows, layout)


def decode_image(layout: PngLayout, compressed: CompressedPieces) -> Array:
    """Return the stored samples of a whole image, which may be interlaced, as rows, columns and channels."""
    if not layout.is_interlaced:
        return RowDecoder(layout, InflatingStream(layout, compressed)).read(layout.height)

    rest = inflate_all(layout, compressed)
    samples = np.empty((layout.height, layout.width, layout.channels), np.uint16 if layout.depth == 16 else np.uint8)
    for region, reduced in layout.reduced_images():
        filtered, rest = np.split(rest, [reduced.filtered_bytes])
        inflated = InflatedImage(filtered.reshape(reduced.height, -1))
        samples[region] = RowDecoder(reduced, inflated).read(reduced.height)
    return samples


class PngSampleConverter:
    """Converts stored samples to those that imgops computes with, which `spec` describes.

    It looks up palette indices, turns a transparent colour into an alpha channel, and scales fewer than 8 bits to 8.
    """

    def __init__(self, request: ReadRequest, layout: PngLayout, chunks: dict[bytes, bytes]) -> None:
        request.check_pixel_limit((1, layout.height, layout.width))
        self.layout = layout
        self._transparency_key = read_transparency_key(layout, chunks)
        self._palette = None

        if layout.colour_type == INDEXED and not request.options.palette_index:
            colours = np.frombuffer(read_palette(chunks), np.uint8).reshape(-1, 3)
            self._palette = Palette.of(colours, chunks.get(b"tRNS", b""))
            self.spec = self._palette.spec(layout.height, layout.width)
        else:
            channels = layout.channels + 1 if self._transparency_key else layout.channels
            dtype = "uint16" if layout.depth == 16 else "uint8"
            self.spec = ImageSpec((1, layout.height, layout.width, channels), dtype, has_alpha=channels in (2, 4))

    def convert(self, stored: Array) -> Array:
        """Return the samples that these stored ones stand for. Under --palette-index, indices stay as they are."""
        if self.layout.colour_type == INDEXED:
            return self._palette.expand(stored[..., 0]) if self._palette else stored
        if self._transparency_key:
            stored = add_alpha_from_key(stored, self._transparency_key, 2**self.layout.depth - 1)
        return scale_to_8_bits(stored, self.layout.depth)

    @property
    def has_transparency_key(self) -> bool:
        """Whether one grey or RGB value stands for a transparent pixel."""
        return bool(self._transparency_key)

    def converts_like(self, other: "PngSampleConverter") -> bool:
        """Return whether equal stored bytes are sure to be equal and valid samples in both images."""
        if self._palette or other._palette:  # an index may lie past the end of its palette
            return False
        return self.layout == other.layout and self._transparency_key == other._transparency_key

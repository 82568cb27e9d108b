"""Writes a TIFF, one band at a time.

A band is the run of rows that imgops computes at once, and a strip is TIFF's own run of rows, compressed on its own.
tifffile lays the file out, with the tags from `page_settings.py`. Uncompressed bands are written straight into the gap
that it leaves for the samples. Otherwise each band is compressed on a worker thread, and tifffile is given the strips.
Any validity mask, which marks missing pixels, follows the image as pages of one bit per pixel.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cached_property
from math import prod
from typing import IO, Any, BinaryIO, Literal

import imagecodecs
import numpy as np

from imgops.core.arrays import Array, Region
from imgops.io.formats.shared.encoder import Encoder, WriteRequest
from imgops.io.formats.shared.file_arrays import write_region
from imgops.io.formats.tiff.blank import BlankTiff, lay_out_blank, open_tiff_writer
from imgops.io.formats.tiff.page_settings import build_page_settings, count_channel_pages

_STRIP_BYTES = 256 << 10  # before compression
_SPOOL_MEMORY_BYTES = 16 << 20
_CLASSIC_LIMIT = 2**32 - 2**25  # a file that may be larger than this is a BigTIFF, with 64-bit offsets
_DIRECTORY_BYTES = 512  # an estimate for one page's tags, without its lists of strips
_BYTE_ORDER: Literal["<", ">"] = "<" if sys.byteorder == "little" else ">"
# For each compression, the function in imagecodecs and its arguments.
_CODECS = {
    "lzw": ("lzw_encode", {}),
    "deflate": ("deflate_encode", {"level": 1}),
    "zstd": ("zstd_encode", {"level": 1}),
}
# Subfile type 4 marks a page as a mask.
_MASK_SETTINGS = {"dtype": bool, "photometric": "mask", "subfiletype": 4, "compression": "deflate"}


class _StripSpool:
    """Holds compressed strips until the file is ready for them: in memory while they are few, and then on disk."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._extents: dict[int, list[tuple[int, int]]] = {}  # the offset and length of each strip, by key

    def add_strips(self, key: int, strips: Iterable[bytes]) -> None:
        """Store strips after those that already have this key."""
        if self._file is None:
            from tempfile import SpooledTemporaryFile

            self._file = SpooledTemporaryFile(_SPOOL_MEMORY_BYTES)  # noqa: SIM115 - `close` closes it
        for strip in strips:
            offset = self._file.seek(0, os.SEEK_END)
            length = self._file.write(strip)
            self._extents.setdefault(key, []).append((offset, length))

    def read_strips(self, key: int) -> Iterator[bytes]:
        """Yield the strips with this key, in the order in which they were added."""
        assert self._file
        for offset, length in self._extents[key]:
            self._file.seek(offset)
            yield self._file.read(length)

    def close(self) -> None:
        """Discard the strips."""
        if self._file:
            self._file.close()


def _apply_predictor(samples: Array) -> Array:
    """Return each sample less the one to its left, which is TIFF's horizontal predictor."""
    out = np.empty(samples.shape, samples.dtype)
    out[..., :1, :] = samples[..., :1, :]
    np.subtract(samples[..., 1:, :], samples[..., :-1, :], out=out[..., 1:, :])
    return out


class TiffEncoder(Encoder):
    """Writes the bands of an output as a TIFF or BigTIFF."""

    def __init__(self, target: WriteRequest) -> None:
        self._spec = spec = target.spec
        self._channel_pages = count_channel_pages(target)
        self._page_settings = build_page_settings(target, _BYTE_ORDER)
        self._codec = target.options.compression if target.options.compression in _CODECS else None
        # The differences between neighbours compress far better. Floats would need another predictor.
        self._uses_predictor = bool(self._codec) and np.dtype(spec.dtype).kind != "f"

        pages, rows, _, _ = spec.shape
        row_bytes = spec.nbytes // (pages * rows)
        self._strip_rows = max(1, min(rows, _STRIP_BYTES // row_bytes))
        self._common_settings = {"rowsperstrip": self._strip_rows, "software": False, "metadata": None}
        # A band that is compressed, or whose mask is, must consist of whole strips.
        self.row_multiple = self._strip_rows if self._codec or spec.has_mask else 1
        self.least_size = 0 if self._codec else spec.nbytes

        self._mask_strips = _StripSpool()
        self._exif_writer = None
        if target.metadata.exif:
            from imgops.io.formats.tiff.exif_writer import TiffExifWriter

            self._exif_writer = TiffExifWriter(target.metadata)
            self._page_settings["extratags"] += self._exif_writer.first_page_tags()
        self.is_reusable = not spec.has_mask and not self._exif_writer

    def mark_missing(self, region: Region, missing: Array) -> None:
        """Compress a band's mask, and keep it until the image has been written."""
        present_bits = np.packbits(~missing[..., 0], axis=-1)
        band_pages = region[0]
        for number, page in enumerate(present_bits, start=band_pages.start):
            self._mask_strips.add_strips(number, self._compress_strips(page, "deflate"))

    def pack(self, region: Region, band: Array) -> tuple[Region, Any]:
        """Return a band's region, and its samples in stored order or else each stored page's compressed strips."""
        # The axes of `stored` are the pages, the stored pages that each page becomes, rows, columns and samples.
        stored = np.moveaxis(band, -1, 1)[..., None] if self._channel_pages > 1 else band[:, None]
        stored = _apply_predictor(stored) if self._uses_predictor else np.ascontiguousarray(stored)
        if not self._codec:
            return region, stored
        return region, [[self._compress_strips(channel, self._codec) for channel in page] for page in stored]

    def write(self, file: BinaryIO, packed: Iterable[Any]) -> None:
        """Write the tags and the packed bands, then any mask, and then any EXIF directories."""
        if self._codec or self._spec.has_mask:
            self._write_with_tifffile(file, packed)
        else:
            self._blank.write(file)
            self._write_raw_bands(file, self._blank.samples_offset, packed)
        if self._exif_writer:
            self._exif_writer.append_directories(file)

    @cached_property
    def _blank(self) -> BlankTiff:
        """All of an uncompressed file but its samples."""
        return lay_out_blank(self._needs_bigtiff(), self._common_settings | self._page_settings)

    def _compress_strips(self, rows: Array, codec: str) -> list[bytes]:
        """Cut rows of one stored page into strips, and return each strip compressed."""
        function_name, arguments = _CODECS[codec]
        encode = getattr(imagecodecs, function_name)
        height = self._strip_rows
        return [bytes(encode(rows[top : top + height], **arguments)) for top in range(0, len(rows), height)]

    def _needs_bigtiff(self) -> bool:
        """Return whether the file could be too large for 32-bit offsets. Compression may enlarge the samples."""
        spec = self._spec
        pages, rows, _, _ = spec.shape
        sample_bytes = spec.nbytes * (1.5 if self._codec else 1.001)
        mask_bytes = prod(spec.shape) // 7 if spec.has_mask else 0
        strip_list_bytes = 8 * rows // self._strip_rows
        directory_bytes = pages * self._channel_pages * (_DIRECTORY_BYTES + strip_list_bytes)
        if spec.has_mask:
            directory_bytes *= 2
        return sample_bytes + mask_bytes + directory_bytes > _CLASSIC_LIMIT

    def _write_with_tifffile(self, file: BinaryIO, packed: Iterable[Any]) -> None:
        """Write an output that is compressed or has a mask, which `lay_out_blank` cannot lay out."""
        settings = self._common_settings | self._page_settings
        with closing(self._mask_strips), open_tiff_writer(file, self._needs_bigtiff()) as writer:
            if self._codec:
                strips = self._strips_in_stored_order(packed)
                writer.write(strips, compression=self._codec, predictor=self._uses_predictor, **settings)
                next(strips, None)  # tifffile stops at the last strip, but the bands' generator has yet to finish
            else:
                offset, _ = writer.write(returnoffset=True, **settings)
                self._write_raw_bands(file, offset, packed)

            if self._spec.has_mask:
                count, rows, columns = self._page_settings["shape"][:3]
                # Every stored page gets a mask page, so the channels of one page each get a copy of its mask.
                masks = (self._mask_strips.read_strips(page // self._channel_pages) for page in range(count))
                strips = (strip for mask in masks for strip in mask)
                writer.write(strips, shape=(count, rows, columns), **self._common_settings, **_MASK_SETTINGS)

    def _write_raw_bands(self, file: BinaryIO, offset: int, packed: Iterable[tuple[Region, Array]]) -> None:
        """Write uncompressed bands into the gap that starts at `offset`, and move to the end of the file."""
        pages, rows, columns, channels = self._spec.shape
        row_samples = columns * channels // self._channel_pages
        stored_shape = pages, self._channel_pages, rows, row_samples
        for region, stored in packed:
            band_pages, band_rows = region[:2]
            stored_region = band_pages, slice(0, self._channel_pages), band_rows, slice(0, row_samples)
            write_region(file, offset, stored_shape, stored_region, stored.reshape(*stored.shape[:3], -1))
        file.seek(0, os.SEEK_END)

    def _strips_in_stored_order(self, packed: Iterable[tuple[Region, Any]]) -> Iterator[bytes]:
        """Yield the compressed strips, stored page after stored page.

        A band has rows of every channel. So if each channel is a stored page, the strips of the later channels wait
        until the first channel is complete.
        """
        waiting = _StripSpool()
        try:
            for region, pages in packed:
                ends_page = region[1].stop == self._spec.shape[1]
                for first_channel, *later_channels in pages:
                    yield from first_channel
                    for channel, strips in enumerate(later_channels):
                        waiting.add_strips(channel, strips)
                    if ends_page:
                        for channel in range(len(later_channels)):
                            yield from waiting.read_strips(channel)
                        waiting.close()
                        waiting = _StripSpool()
        finally:
            waiting.close()

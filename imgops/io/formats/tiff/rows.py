"""Reads a TIFF's samples, a few rows at a time.

`PageLayout` knows how a page is cut into chunks (strips or tiles). `_PageReader` reads rows of one page, straight from
the file if they are uncompressed strips, and otherwise by decoding a row of chunks. `TiffSource` joins and converts the
rows of several pages, and `TiffMaskSource` does the same to find the missing pixels.
"""

import operator
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from itertools import product
from math import isnan
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array, Reader
from imgops.core.header import Header, ImageSpec
from imgops.core.source import Source
from imgops.errors import ReadError
from imgops.io.formats.shared.codec_warnings import capture_logs
from imgops.io.formats.shared.file_arrays import SharedFile
from imgops.io.formats.shared.reading import ReadRequest
from imgops.io.formats.shared.sources import reader_from_rows
from imgops.io.formats.tiff import codecs, geotiff, tags
from imgops.io.formats.tiff.colour import SampleConverter, WriterConventions
from imgops.io.formats.tiff.directories import TiffDirectory
from imgops.io.geo.nodata import NonNumericNodata

_LARGEST_USUAL_CHUNK = 1024 * 1024 * 4  # in samples


class StoredPage(NamedTuple):
    """One page in the file, ready to be read: how it is stored, and its directory, which says where its chunks are."""

    layout: "PageLayout"
    directory: TiffDirectory


class PageLayout:
    """How a page's samples are stored and decoded. Pages that are stored alike share one."""

    planes: int  # 1, unless the page is planar: then each sample of a pixel lies in a plane with its own chunks
    samples: int  # the samples per pixel within one plane
    row_bytes: int  # of one row within one plane
    is_raw: bool  # the rows can be copied from the file as they are
    uses_libtiff: bool  # the page is decoded whole
    buffered_rows: int  # how many decoded rows a reader holds at once

    def __init__(
        self, request: ReadRequest, directory: TiffDirectory, file: SharedFile, conventions: WriterConventions
    ) -> None:
        page = directory.page
        self._request = request
        self.page = page
        self.file = file
        self.converter = SampleConverter(request, page, conventions)
        self.planes, depth, self.rows, self.columns, self.samples = page.shaped
        if depth > 1:
            raise request.unsupported_error("a volume in one TIFF page", "save it as a stack of pages")
        if not self.rows * self.columns * self.samples:
            raise ValueError("its header claims no pixels")
        self.dtype = np.dtype(np.uint8) if page.dtype == bool else page.dtype
        self.nodata = self._read_nodata()

        self.chunk_rows = page.tilelength if page.is_tiled else min(page.rowsperstrip or self.rows, self.rows)
        self.chunk_columns = page.tilewidth if page.is_tiled else self.columns
        self.chunks_down = -(-self.rows // self.chunk_rows)  # rounded up
        self.chunks_across = -(-self.columns // self.chunk_columns)
        self.row_bytes = self.columns * self.samples * self.dtype.itemsize

        self.uses_libtiff = codecs.needs_libtiff(page)
        self.is_raw = (
            page.compression == tags.UNCOMPRESSED
            and page.predictor == 1  # the values are stored, not their differences
            and page.fillorder == 1  # the most significant bit comes first
            and page.bitspersample == 8 * self.dtype.itemsize
            and not (page.is_tiled or self.uses_libtiff)
        )
        if self.is_raw:
            self.buffered_rows = 0
            self.dtype = self.dtype.newbyteorder(page.parent.byteorder)
        else:
            self.buffered_rows = self.rows if self.uses_libtiff else self.chunk_rows
            self._prepare_decoding()

    def for_file(self, file: SharedFile, name: str) -> "PageLayout":
        """Return the layout of the same uncompressed page in another file."""
        layout = copy(self)
        layout.file = file
        layout.converter = copy(self.converter)
        layout.converter.name = name
        return layout

    def _read_nodata(self) -> float | None:
        """Return the stored value that marks missing samples. If it is no number, raise except under --no-geo."""
        try:
            return geotiff.read_nodata(self.page, self.dtype)
        except NonNumericNodata as error:
            if self._request.options.no_geo:
                return None
            raise self._request.unsupported_error(str(error), "set it to a number, or use --no-geo") from None

    def _prepare_decoding(self) -> None:
        """Choose the decoder. Raise a ReadError if there is none, or if it would decode too many pixels at once."""
        request, page = self._request, self.page
        request.check_pixel_limit((1, self.buffered_rows, self.chunks_across * self.chunk_columns))
        if not self.uses_libtiff:
            self._decode = codecs.chunk_decoder(request, page)
            return
        is_8_bit_colour = self.converter.spec.shape[-1] == 3 and page.bitspersample == 8
        if not is_8_bit_colour or page.tags.valueof(tags.ORIENTATION, 1) != 1:
            raise request.unsupported_error("this kind of YCbCr TIFF")

    def check_directory(self, directory: TiffDirectory, may_be_sparse: bool) -> StoredPage:
        """Return the directory as a page of this layout. Raise a ValueError unless the file holds all its chunks.

        With `may_be_sparse`, a chunk may have an offset or a length of 0, and is then read as `fill_value`.
        """
        chunks = self.planes * self.chunks_down * self.chunks_across
        offsets, counts = directory.offsets[:chunks], directory.byte_counts[:chunks]
        if min(len(offsets), len(counts)) < chunks:
            raise ValueError("strips or tiles are missing")
        if max(map(operator.add, offsets, counts)) > self.file.size:
            raise ValueError("it ends before its samples do")
        if not (all(offsets) and all(counts)):
            # GDAL leaves out chunks that hold only nodata. In other files a gap means that writing was broken off.
            if not may_be_sparse:
                raise ValueError("strips or tiles were never written")
            absent_chunks = sum(not (offset and count) for offset, count in zip(offsets, counts, strict=True))
            self._limit_absent_samples(absent_chunks)
        elif self.is_raw and sum(counts) < self.planes * self.rows * self.row_bytes:
            raise ValueError("its strips are shorter than its size needs")
        return StoredPage(self, directory._replace(offsets=offsets, byte_counts=counts))

    def _limit_absent_samples(self, absent_chunks: int) -> None:
        """Raise a ReadError if huge absent chunks exceed --max-pixels, as a few bytes could claim hours of work."""
        chunk_samples = self.chunk_rows * self.chunk_columns * self.samples
        absent_samples = absent_chunks * chunk_samples
        limit = self._request.options.max_pixels
        if chunk_samples > _LARGEST_USUAL_CHUNK and absent_samples > limit:
            raise ReadError(
                f"{self._request.name}: its header claims {absent_samples} samples in large blocks that it leaves out, "
                f"and the limit is {limit}; if you trust the file, give --max-pixels {absent_samples} or more"
            )

    @property
    def fill_value(self) -> float:
        """The value of every sample in a chunk that the file leaves out, which makes it a sparse file."""
        if self.nodata is not None:
            return self.nodata
        return np.nan if self.dtype.kind == "f" and tags.NODATA in self.page.tags else 0

    def read_chunk(self, offset: int, byte_count: int, index: int) -> Array:
        """Read and decode one strip or tile, and return its rows, columns and samples."""
        if not (offset and byte_count):
            shape = self.chunk_rows, self.chunk_columns, self.samples
            return np.broadcast_to(self.dtype.type(self.fill_value), shape)
        with capture_logs(), np.errstate(all="ignore"):
            return self._decode(self.file.read(offset, byte_count), index)


class _PageReader:
    """Reads the stored samples of one page during one pass. It keeps only the current row of chunks."""

    def __init__(self, page: StoredPage, threads: int) -> None:
        self._layout = page.layout
        self._directory = page.directory
        self._threads = threads
        self._decoded_row = -1  # which row of chunks `_decoded` holds; -1 for none
        self._decoded: list[Array] = []  # those chunks, or the whole page if libtiff decodes it

    def read(self, top: int, bottom: int) -> Array:
        """Return the rows from `top` up to `bottom`, as rows, columns and samples."""
        layout = self._layout
        if layout.uses_libtiff:
            if not self._decoded:
                with capture_logs():
                    self._decoded = [codecs.decode_with_libtiff(layout.file, self._directory)]
            return self._decoded[0][top:bottom]

        out = np.empty((layout.planes, bottom - top, layout.columns, layout.samples), layout.dtype)
        if layout.is_raw:
            for plane, plane_rows in enumerate(out):
                self._read_raw_rows(plane, top, plane_rows)
        else:
            self._read_decoded_rows(top, bottom, out)
        return out[0] if layout.planes == 1 else np.moveaxis(out[..., 0], 0, -1)

    def _read_raw_rows(self, plane: int, top: int, out: Array) -> None:
        """Fill `out` with uncompressed rows of one plane, from `top` on. Adjacent strips take a single read."""
        layout = self._layout
        strip_rows = layout.chunk_rows
        strips = range(top // strip_rows, (top + len(out) - 1) // strip_rows + 1)
        plane_start = plane * layout.chunks_down
        indices = slice(plane_start + strips.start, plane_start + strips.stop)
        offsets, counts = self._directory.offsets[indices], self._directory.byte_counts[indices]

        strip_bytes = strip_rows * layout.row_bytes
        adjacent_offsets = range(offsets[0], offsets[0] + len(strips) * strip_bytes, strip_bytes)
        if offsets[0] and all(counts) and tuple(offsets) == tuple(adjacent_offsets):
            layout.file.read_into(offsets[0] + top % strip_rows * layout.row_bytes, out)
            return

        for strip, offset, count in zip(strips, offsets, counts, strict=True):
            first_row = max(top, strip * strip_rows)
            part = out[first_row - top : (strip + 1) * strip_rows - top]
            skipped_bytes = first_row % strip_rows * layout.row_bytes
            if not (offset and count):
                part[...] = layout.fill_value
            elif count < skipped_bytes + part.nbytes:
                raise ValueError("a strip is shorter than its size needs")
            else:
                layout.file.read_into(offset + skipped_bytes, part)

    def _read_decoded_rows(self, top: int, bottom: int, out: Array) -> None:
        """Fill `out` with rows of every plane, copied from the chunks that they lie in."""
        layout = self._layout
        height, width = layout.chunk_rows, layout.chunk_columns
        for chunk_row in range(top // height, (bottom - 1) // height + 1):
            if self._decoded_row != chunk_row:
                self._decoded_row, self._decoded = -1, []  # free the previous chunks before decoding the next
                self._decoded = self._decode_chunk_row(chunk_row)
                self._decoded_row = chunk_row
            chunk_top = chunk_row * height
            start, stop = max(top, chunk_top), min(bottom, chunk_top + height)
            for number in range(len(self._decoded)):
                plane, column = divmod(number, layout.chunks_across)
                part = out[plane, start - top : stop - top, column * width : (column + 1) * width]
                chunk = self._decoded[number][start - chunk_top : stop - chunk_top, : part.shape[1]]
                if chunk.shape != part.shape or (chunk.dtype != part.dtype and chunk.dtype != bool):
                    raise ValueError("a strip or tile has the wrong size or type")
                part[...] = chunk

    def _decode_chunk_row(self, chunk_row: int) -> list[Array]:
        """Decode the chunks that lie side by side in one row, and return them plane after plane."""
        layout, directory = self._layout, self._directory
        indices = [
            (plane * layout.chunks_down + chunk_row) * layout.chunks_across + column
            for plane, column in product(range(layout.planes), range(layout.chunks_across))
        ]

        def decode(index: int) -> Array:
            return layout.read_chunk(directory.offsets[index], directory.byte_counts[index], index)

        if self._threads == 1 or layout.chunks_across == 1:
            return list(map(decode, indices))
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(decode, indices))


class TiffSource(Source):
    """A TIFF's samples. Each page of the source is one stored page, or several if each channel is stored as a page."""

    is_streamed = True

    def __init__(
        self,
        header: Header,
        pages: Sequence[Sequence[StoredPage | None]],
        convert: Callable[[SampleConverter, Array], Array] = SampleConverter.convert_rows,
    ) -> None:
        """Read each page from its list of stored pages, and pass their rows through `convert`."""
        self.header = header
        self._pages = pages
        self._convert = convert
        layouts = [page.layout for page in pages[0] if page]
        self.buffer_bytes = sum(2 * layout.buffered_rows * layout.planes * layout.row_bytes for layout in layouts)

    @property
    def is_uncompressed(self) -> bool:
        """Whether the rows of every page are copied from the file as they are."""
        return all(page and page.layout.is_raw for channels in self._pages for page in channels)

    def for_file(self, file: SharedFile, name: str) -> "TiffSource":
        """Return the source of another uncompressed file, which has the same header but for its name."""
        old_layouts = {page.layout for channels in self._pages for page in channels if page}
        layouts = {layout: layout.for_file(file, name) for layout in old_layouts}
        pages = [
            [page and StoredPage(layouts[page.layout], page.directory) for page in channels] for channels in self._pages
        ]
        return TiffSource(self.header._replace(name=name), pages, self._convert)

    def _join_channels(self, parts: list[Array], rows: int) -> Array:
        """Join the converted rows of the stored pages that make up one page. Only the mask's override needs `rows`."""
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def reader(self, threads: int = 1) -> Reader:
        """Return a function that reads regions. It keeps decoded chunks only of the page that it read last."""
        current_index = -1
        readers: list[tuple[SampleConverter, _PageReader]] = []

        def read_rows(index: int, top: int, bottom: int) -> Array:
            nonlocal current_index, readers
            if current_index != index:
                current_index = index
                readers = [(page.layout.converter, _PageReader(page, threads)) for page in self._pages[index] if page]
            parts = [self._convert(converter, page_reader.read(top, bottom)) for converter, page_reader in readers]
            return self._join_channels(parts, bottom - top)

        return reader_from_rows(read_rows)


def premultiplied_source(header: Header, pages: Sequence[Sequence[StoredPage]]) -> Source:
    """Return a source of the same pages whose colours stay multiplied by their alpha, as they are stored."""
    header = header._replace(spec=header.spec._replace(premultiplied=True))
    return TiffSource(header, pages, partial(SampleConverter.convert_rows, keep_premultiplied=True))


class TiffMaskSource(TiffSource):
    """A validity mask: 0 where a pixel has the colour `missing` in any of its stored pages, and 255 elsewhere.

    The stored pages are an image's own, or its mask pages. None stands for a page that has no missing pixels.
    """

    def __init__(self, header: Header, pages: Sequence[Sequence[StoredPage | None]], missing: Sequence[float]) -> None:
        super().__init__(mask_header(header), pages, lambda converter, stored: differs_from_colour(stored, missing))

    def _join_channels(self, parts: list[Array], rows: int) -> Array:
        """Return 255 where the pixel is present in every part, and else 0."""
        _, _, columns, _ = self.header.spec.shape
        mask = np.full((rows, columns, 1), 255, np.uint8)
        for is_present in parts:
            mask *= is_present
        return mask


def mask_header(header: Header) -> Header:
    """Return the header of an image's validity mask: the same pages, rows and columns, with one uint8 channel."""
    return Header(
        header.name, ImageSpec((*header.spec.shape[:3], 1), "uint8", named_axes=header.spec.named_axes), header.format
    )


def differs_from_colour(samples: Array, colour: Sequence[float]) -> Array:
    """Return, as one channel, whether each pixel's first samples differ from `colour`. NaN counts as equal to NaN."""
    differs = np.zeros((*samples.shape[:-1], 1), bool)
    for index, value in enumerate(colour):
        channel = samples[..., index, None]
        differs |= ~np.isnan(channel) if isnan(value) else channel != value
    return differs

"""A TIFF page's stored samples, by rows: read straight from the file, or decoded by strip or tile."""

import operator
from itertools import product
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.errors import ReadError
from imgops.io.formats.shared.quiet import captured_logs
from imgops.io.formats.shared.regions import SharedFile
from imgops.io.formats.shared.request import ReadRequest
from imgops.io.formats.tiff import codecs, gdal, tags, ycbcr
from imgops.io.formats.tiff.colour import Colour, Conventions
from imgops.io.formats.tiff.directories import Directory

_UNCOMPRESSED = 1
_USUAL_BLOCK = 1024 * 1024 * 4  # samples


class Page(NamedTuple):
    layout: "Layout"
    directory: Directory


class Layout:
    """How a page is stored. Pages that are alike share one."""

    def __init__(self, request: ReadRequest, directory: Directory, file: SharedFile, conventions: Conventions) -> None:
        page = directory.page
        self._request, self.page, self.file, self.colour = request, page, file, Colour(request, page, conventions)
        self.planes, depth, self.rows, self.columns, self.samples = page.shaped
        if depth > 1:
            raise request.unsupported("a volume in one TIFF page", "save it as a stack of pages")
        if not self.rows * self.columns * self.samples:
            raise ValueError("its header claims no pixels")
        self.dtype = np.dtype(np.uint8) if page.dtype == bool else page.dtype
        self.nodata = self._read_nodata()
        self.chunk_rows = page.tilelength if page.is_tiled else min(page.rowsperstrip or self.rows, self.rows)
        self.chunk_columns = page.tilewidth if page.is_tiled else self.columns
        self.down, self.across = -(-self.rows // self.chunk_rows), -(-self.columns // self.chunk_columns)
        self.row_bytes = self.columns * self.samples * self.dtype.itemsize
        self.by_libtiff = ycbcr.needs_libtiff(page)
        self.raw = (
            (page.compression, page.predictor, page.fillorder) == (_UNCOMPRESSED, 1, 1)
            and page.bitspersample == 8 * self.dtype.itemsize
            and not (page.is_tiled or self.by_libtiff)
        )
        self.held_rows = 0 if self.raw else self.rows if self.by_libtiff else self.chunk_rows
        if self.raw:
            self.dtype = self.dtype.newbyteorder(page.parent.byteorder)
            return
        request.limit((1, self.held_rows, self.across * self.chunk_columns))
        if not self.by_libtiff:
            self._decode = codecs.decoder(request, page)
        elif (self.colour.spec.shape[-1], page.bitspersample, page.tags.valueof(tags.ORIENTATION, 1)) != (3, 8, 1):
            raise request.unsupported("this kind of YCbCr TIFF")

    def _read_nodata(self) -> float | None:
        try:
            return gdal.nodata(self.page, self.dtype)
        except gdal.NoNumber as error:
            if self._request.options.no_geo:
                return None
            raise self._request.unsupported(str(error), "set it to a number, or use --no-geo") from None

    def place(self, directory: Directory, may_be_sparse: bool) -> Page:
        """A page of this layout, if the file holds all that its offsets and byte counts promise."""
        chunks = self.planes * self.down * self.across
        offsets, counts = directory.offsets[:chunks], directory.counts[:chunks]
        if min(len(offsets), len(counts)) < chunks:
            raise ValueError("strips or tiles are missing")
        if max(map(operator.add, offsets, counts)) > self.file.size:
            raise ValueError("it ends before its samples do")
        if not (all(offsets) and all(counts)):
            # GDAL leaves out blocks that hold only nodata. Elsewhere a gap is a write that was broken off.
            if not may_be_sparse:
                raise ValueError("strips or tiles were never written")
            self._limit_sparse(sum(not (offset and count) for offset, count in zip(offsets, counts, strict=True)))
        elif self.raw and sum(counts) < self.planes * self.rows * self.row_bytes:
            raise ValueError("its strips are shorter than its size needs")
        return Page(self, directory._replace(offsets=offsets, counts=counts))

    def _limit_sparse(self, blocks: int) -> None:
        """With huge blocks that are all left out, a few bytes could claim hours of work."""
        block, limit = self.chunk_rows * self.chunk_columns * self.samples, self._request.options.max_pixels
        if block > _USUAL_BLOCK and blocks * block > limit:
            raise ReadError(
                f"{self._request.name}: its header claims {blocks * block} samples in large blocks that it leaves out, "
                f"and the limit is {limit}; raise --max-pixels if you trust the file"
            )

    @property
    def fill(self) -> float:
        """What a block that is left out holds."""
        if self.nodata is not None:
            return self.nodata
        return np.nan if self.dtype.kind == "f" and tags.NODATA in self.page.tags else 0

    def chunk(self, offset: int, count: int, index: int) -> Array:
        """One strip or tile, as rows, columns and samples."""
        if not (offset and count):
            return np.broadcast_to(self.dtype.type(self.fill), (self.chunk_rows, self.chunk_columns, self.samples))
        with captured_logs(), np.errstate(all="ignore"):
            return self._decode(self.file.read(offset, count), index)


class PageRows:
    """One pass over one page. Only the current row of strips or tiles is kept."""

    def __init__(self, page: Page, threads: int) -> None:
        self._layout, self._directory, self._threads = page.layout, page.directory, threads
        self._held_row, self._held = -1, list[Array]()

    def read(self, top: int, bottom: int) -> Array:
        layout = self._layout
        if layout.by_libtiff:
            with captured_logs():
                self._held = self._held or [ycbcr.decode(layout.file, self._directory)]
            return self._held[0][top:bottom]
        out = np.empty((layout.planes, bottom - top, layout.columns, layout.samples), layout.dtype)
        if layout.raw:
            for plane, rows in enumerate(out):
                self._read_raw(plane, top, rows)
        else:
            self._read_chunks(top, bottom, out)
        return out[0] if layout.planes == 1 else np.moveaxis(out[..., 0], 0, -1)

    def _read_raw(self, plane: int, top: int, out: Array) -> None:
        layout, step = self._layout, self._layout.chunk_rows
        strips = range(top // step, (top + len(out) - 1) // step + 1)
        indices = slice(plane * layout.down + strips.start, plane * layout.down + strips.stop)
        offsets, counts = self._directory.offsets[indices], self._directory.counts[indices]
        stride = step * layout.row_bytes
        adjoining = range(offsets[0], offsets[0] + len(strips) * stride, stride)
        if offsets[0] and all(counts) and tuple(offsets) == tuple(adjoining):
            layout.file.read_into(offsets[0] + top % step * layout.row_bytes, out)
            return
        for strip, offset, count in zip(strips, offsets, counts, strict=True):
            first = max(top, strip * step)
            part, skipped = out[first - top : (strip + 1) * step - top], first % step * layout.row_bytes
            if not (offset and count):
                part[...] = layout.fill
            elif count < skipped + part.nbytes:
                raise ValueError("a strip is shorter than its size needs")
            else:
                layout.file.read_into(offset + skipped, part)

    def _decode_row(self, row: int) -> list[Array]:
        """The strips or tiles that lie side by side, plane after plane."""
        layout, directory = self._layout, self._directory
        places = product(range(layout.planes), range(layout.across))
        indices = [(plane * layout.down + row) * layout.across + column for plane, column in places]

        def decode(index: int) -> Array:
            return layout.chunk(directory.offsets[index], directory.counts[index], index)

        if self._threads == 1 or layout.across == 1:
            return list(map(decode, indices))
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(decode, indices))

    def _read_chunks(self, top: int, bottom: int, out: Array) -> None:
        layout, step, width = self._layout, self._layout.chunk_rows, self._layout.chunk_columns
        for row in range(top // step, (bottom - 1) // step + 1):
            if self._held_row != row:
                self._held_row, self._held = -1, []  # let go of the last row before decoding the next
                self._held_row, self._held = row, self._decode_row(row)
            first, last = max(top, row * step), min(bottom, (row + 1) * step)
            for number in range(len(self._held)):
                plane, column = divmod(number, layout.across)
                part = out[plane, first - top : last - top, column * width : (column + 1) * width]
                chunk = self._held[number][first - row * step : last - row * step, : part.shape[1]]
                if chunk.shape != part.shape or (chunk.dtype != part.dtype and chunk.dtype != bool):
                    raise ValueError("a strip or tile has the wrong size or type")
                part[...] = chunk

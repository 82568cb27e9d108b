"""A TIFF page's stored samples, by rows: read straight from the file, or decoded by strip or tile."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from tifffile import TIFF

from imgops.formats.shared.protocol import Request
from imgops.formats.shared.quiet import captured_logs
from imgops.formats.shared.regions import SharedFile
from imgops.formats.tiff.colour import YCBCR, Colour
from imgops.model import Array

_NONE, _OLD_JPEG, _JPEG = 1, 6, 7
_GDAL_TAGS = (34735, 42112, 42113)
Mapper = Callable[[Callable[[int], Array], Iterable[int]], Iterable[Array]]


class Page(NamedTuple):
    layout: "Layout"
    offsets: Sequence[int]
    counts: Sequence[int]
    number: int  # in the file


class Layout:
    """How a page is stored. Pages that are alike share one."""

    def __init__(self, request: Request, page: Any, file: SharedFile) -> None:
        self.page, self.file, self.colour = page, file, Colour(request, page)
        self.planes, depth, self.rows, self.columns, self.samples = page.shaped
        if depth > 1:
            raise request.unsupported("a volume in one TIFF page", "save it as a stack of pages")
        if not self.rows * self.columns * self.samples:
            raise ValueError("its header claims no pixels")
        self.dtype = page.dtype.newbyteorder(page.parent.byteorder)
        self.chunk_rows = page.tilelength if page.is_tiled else min(page.rowsperstrip or self.rows, self.rows)
        self.chunk_columns = page.tilewidth if page.is_tiled else self.columns
        self.down, self.across = -(-self.rows // self.chunk_rows), -(-self.columns // self.chunk_columns)
        self.row_bytes = self.columns * self.samples * self.dtype.itemsize
        # tifffile turns YCbCr into RGB only inside JPEG; libtiff does the rest.
        self.by_libtiff = page.photometric == YCBCR and (page.compression not in (_OLD_JPEG, _JPEG) or self.planes > 1)
        self.raw = (
            (page.compression, page.predictor, page.fillorder) == (_NONE, 1, 1)
            and page.bitspersample == 8 * self.dtype.itemsize
            and not (page.is_tiled or self.by_libtiff)
        )
        if self.by_libtiff and (self.colour.form.shape[-1], page.bitspersample, page.tags.valueof(274, 1)) != (3, 8, 1):
            raise request.unsupported("this kind of YCbCr TIFF")
        if not self.raw:
            self.held_rows = self.rows if self.by_libtiff else self.chunk_rows
            request.limit((1, self.held_rows, self.across * self.chunk_columns))
            if not self.by_libtiff:
                self._decode = page.decode
                try:
                    self._decode(None, 0)
                except (ValueError, NotImplementedError) as error:
                    raise request.unsupported(f"this TIFF's encoding ({error})") from None

    def place(self, offsets: Sequence[int], counts: Sequence[int], number: int) -> Page:
        """A page of this layout, if the file holds all that its offsets and byte counts promise."""
        chunks = self.planes * self.down * self.across
        if min(len(offsets), len(counts)) < chunks:
            raise ValueError("strips or tiles are missing")
        offsets, counts = offsets[:chunks], counts[:chunks]
        if max(map(int.__add__, offsets, counts)) > self.file.size:
            raise ValueError("it ends before its samples do")
        if not (all(offsets) and all(counts)):
            # GDAL leaves out blocks that hold only nodata. Elsewhere a gap is a write that was broken off.
            if not any(code in self.page.tags for code in _GDAL_TAGS):
                raise ValueError("strips or tiles were never written")
        elif self.raw and sum(counts) < self.planes * self.rows * self.row_bytes:
            raise ValueError("its strips are shorter than its size needs")
        return Page(self, offsets, counts, number)

    def chunk(self, offset: int, count: int, index: int) -> Array:
        """One strip or tile, as rows, columns and samples."""
        page = self.page
        if not (offset and count):
            return np.full((self.chunk_rows, self.chunk_columns, self.samples), page.nodata, page.dtype)
        data = self.file.read(offset, count)
        if page.compression == _JPEG:
            _check_jpeg(data, page)
            if self.planes > 1:  # tifffile would ask for each plane as RGB
                return imagecodecs.jpeg8_decode(data, tables=page.jpegtables)[..., None]
        with captured_logs():
            return self._decode(data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0][0]


def _check_jpeg(data: bytes, page: Any) -> None:
    """tifffile's JPEG decoder makes up what is missing, so a strict one reads the stream first."""
    if page.jpegheader:
        return
    if not data.rstrip(b"\0").endswith(b"\xff\xd9"):
        raise ValueError("a JPEG strip or tile has no end")
    if page.bitspersample == 8 and page.shaped[-1] in (1, 3) and b"\xff\xc3" not in data[:600]:
        import simplejpeg

        stream = page.jpegtables[:-2] + data[2:] if page.jpegtables else data
        try:
            simplejpeg.decode_jpeg_header(stream)
        except (ValueError, KeyError):
            return  # a sampling that it does not know
        simplejpeg.decode_jpeg(stream, "GRAY", min_height=1, min_width=1, strict=True)


class PageRows:
    """One pass over one page. Only the current row of strips or tiles is kept."""

    def __init__(self, page: Page, mapper: Mapper) -> None:
        (self._layout, self._offsets, self._counts, self._number), self._map = page, mapper
        self._current: tuple[int, list[Array]] = -1, []

    def read(self, top: int, bottom: int) -> Array:
        layout = self._layout
        if layout.by_libtiff:
            return self._by_libtiff()[top:bottom]
        out = np.empty(
            (layout.planes, bottom - top, layout.columns, layout.samples),
            layout.dtype if layout.raw else layout.page.dtype,
        )
        (self._read_raw if layout.raw else self._read_chunks)(top, bottom, out)
        return out[0] if layout.planes == 1 else np.moveaxis(out[..., 0], 0, -1)

    def _read_raw(self, top: int, bottom: int, out: Array) -> None:
        layout, step = self._layout, self._layout.chunk_rows
        first, last = top // step, (bottom - 1) // step
        for plane, rows in enumerate(out):
            start = plane * layout.down
            offsets, counts = (
                self._offsets[start + first : start + last + 1],
                self._counts[start + first : start + last + 1],
            )
            stride = step * layout.row_bytes
            if all(counts) and tuple(offsets) == tuple(range(offsets[0], offsets[0] + len(offsets) * stride, stride)):
                layout.file.read_into(offsets[0] + (top - first * step) * layout.row_bytes, rows)
                continue
            for strip, offset, count in zip(range(first, last + 1), offsets, counts, strict=True):
                skipped = max(top - strip * step, 0)
                part = rows[strip * step + skipped - top : (strip + 1) * step - top]
                if not (offset and count):
                    part[...] = layout.page.nodata
                elif count < skipped * layout.row_bytes + part.nbytes:
                    raise ValueError("a strip is shorter than its size needs")
                else:
                    layout.file.read_into(offset + skipped * layout.row_bytes, part)

    def _read_chunks(self, top: int, bottom: int, out: Array) -> None:
        layout, step, width = self._layout, self._layout.chunk_rows, self._layout.chunk_columns
        for row in range(top // step, (bottom - 1) // step + 1):
            places = [(plane, column) for plane in range(layout.planes) for column in range(layout.across)]
            if self._current[0] != row:
                self._current = -1, []  # let go of the last row before decoding the next
                indices = [(plane * layout.down + row) * layout.across + column for plane, column in places]
                mapper = self._map if len(indices) > 1 else map
                self._current = (
                    row,
                    list(mapper(lambda i: layout.chunk(self._offsets[i], self._counts[i], i), indices)),
                )
            first, last = max(top, row * step), min(bottom, (row + 1) * step)
            for number, (plane, column) in enumerate(places):
                part = out[plane, first - top : last - top, column * width : (column + 1) * width]
                chunk = self._current[1][number][first - row * step : last - row * step, : part.shape[1]]
                if chunk.shape[:2] != part.shape[:2] or chunk.shape[2] not in (part.shape[2], part.shape[2] - 1):
                    raise ValueError("a strip or tile has the wrong size")
                part[..., : chunk.shape[2]] = chunk
                if chunk.shape[2] < part.shape[2]:  # WebP leaves out an alpha that is all opaque
                    part[..., -1] = 255

    def _by_libtiff(self) -> Array:
        if not self._current[1]:
            data = self._layout.file.read(0, self._layout.file.size)
            self._check_subsampled()
            with captured_logs():
                self._current = 0, [imagecodecs.tiff_decode(data, self._number, asrgb=True)[..., :3]]
        return self._current[1][0]

    def _check_subsampled(self) -> None:
        """libtiff's RGB reader goes on past a strip that it cannot decode."""
        layout, page = self._layout, self._layout.page
        across, down = page.subsampling or (2, 2)
        for index, (offset, count) in enumerate(zip(self._offsets, self._counts, strict=True)):
            data = layout.file.read(offset, count)
            if page.compression in (_OLD_JPEG, _JPEG):
                _check_jpeg(data, page)
                continue
            rows = (
                layout.chunk_rows
                if page.is_tiled
                else min(layout.chunk_rows, layout.rows - index % layout.down * layout.chunk_rows)
            )
            blocks = -(-rows // down) * -(-layout.chunk_columns // across)
            if len(TIFF.DECOMPRESSORS[page.compression](data)) < blocks * (
                across * down + 2 if layout.planes == 1 else 1
            ):
                raise ValueError("a strip is shorter than its size needs")

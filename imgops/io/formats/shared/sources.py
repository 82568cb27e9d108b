"""Building blocks for a format's `Source`: reading by rows, uncompressed rasters, and decoding on several threads."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Reader, Region
from imgops.core.header import Header
from imgops.core.source import LazySource, Source

if TYPE_CHECKING:
    from imgops.io.formats.shared.file_arrays import SharedFile


def reader_from_rows(read_rows: Callable[[int, int, int], Array]) -> Reader:
    """Return a Reader that gets its samples from `read_rows(page, top, bottom)`.

    The rows that were read last are kept, so that rows which two consecutive regions share are read only once.
    """
    cached_page = cached_top = 0
    cached_rows: Array | None = None

    def get_rows(page: int, top: int, bottom: int) -> Array:
        nonlocal cached_page, cached_top, cached_rows
        reusable = None
        if cached_rows is not None and page == cached_page and top >= cached_top:
            reusable = cached_rows[top - cached_top :]
            if len(reusable) >= bottom - top:
                return reusable[: bottom - top]

        if reusable is not None and len(reusable):
            rows = np.concatenate([reusable, read_rows(page, top + len(reusable), bottom)])
        else:
            rows = read_rows(page, top, bottom)
        cached_page, cached_top, cached_rows = page, top, rows
        return rows

    def read(region: Region) -> Array:
        pages, rows, columns, channels = region
        rows_by_page = [get_rows(page, rows.start, rows.stop) for page in range(pages.start, pages.stop)]
        samples = rows_by_page[0][None] if len(rows_by_page) == 1 else np.stack(rows_by_page)
        return samples[:, :, columns, channels]

    return read


class RowLayout(NamedTuple):
    """Where the rows of an uncompressed image lie in its file."""

    offset: int  # of the first stored row
    row_bytes: int  # including any padding
    is_bottom_up: bool  # the bottom row is stored first


class RasterSource(Source):
    """An image whose rows lie uncompressed in its file, one after the other. Only the rows asked for are read."""

    is_streamed = True

    def __init__(self, header: Header, file: "SharedFile", layout: RowLayout, decode: Callable[[Array], Array]) -> None:
        """Make the source. `decode` takes rows of bytes in the file's order, and returns their samples top down."""
        self.header = header
        self._file = file
        self._layout = layout
        self._decode = decode

    def _read_rows(self, page: int, top: int, bottom: int) -> Array:
        """Read and decode the rows from `top` up to `bottom`. There is only one page."""
        offset, row_bytes, is_bottom_up = self._layout
        height = self.header.spec.shape[1]
        first_stored_row = height - bottom if is_bottom_up else top
        rows = np.empty((bottom - top, row_bytes), np.uint8)
        self._file.read_into(offset + first_stored_row * row_bytes, rows)
        return self._decode(rows)

    def reader(self, threads: int = 1) -> Reader:
        return reader_from_rows(self._read_rows)


class ThreadedLazySource(LazySource):
    """A LazySource for a codec that can use several threads. `decode` is called with the number that it may use."""

    def __init__(self, header: Header, decode: Callable[[int], Array], file_bytes: bytes) -> None:
        # A closure over `self` would be a cycle, which keeps the file's bytes until garbage is collected.
        self._settings = settings = SimpleNamespace(threads=1)
        super().__init__(header, lambda: decode(settings.threads), file_bytes)

    def reader(self, threads: int = 1) -> Reader:
        """Start a pass, and let the decoder use this many threads if it has not run yet."""
        self._settings.threads = threads
        return super().reader(threads)

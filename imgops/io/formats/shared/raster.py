"""A picture whose rows lie uncompressed in its file, one after the other."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array, Reader
from imgops.core.header import Header
from imgops.core.source import Source
from imgops.io.formats.shared.protocol import row_reader
from imgops.io.formats.shared.regions import SharedFile


class StoredRows(NamedTuple):
    offset: int
    row_bytes: int
    upwards: bool  # the bottom row comes first


class RasterSource(Source):
    streams = True

    def __init__(self, header: Header, file: SharedFile, stored: StoredRows, decode: Callable[[Array], Array]) -> None:
        """`decode` is given some rows of bytes in the file's order, and gives their samples from the top down."""
        self.header, self._file, self._stored, self._decode = header, file, stored, decode

    def _read_rows(self, page: int, top: int, bottom: int) -> Array:
        offset, row_bytes, upwards = self._stored
        first = self.header.spec.shape[1] - bottom if upwards else top
        self._file.read_into(offset + first * row_bytes, rows := np.empty((bottom - top, row_bytes), np.uint8))
        return self._decode(rows)

    def reader(self, threads: int = 1) -> Reader:
        return row_reader(self._read_rows)

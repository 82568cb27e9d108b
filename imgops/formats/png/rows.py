"""PNG's rows, decoded front to back in bounded memory.

No fast library decodes a PNG in bands, so its two steps are taken apart: inflating, and undoing the filters.
"""

from collections.abc import Iterable, Iterator
from weakref import WeakSet, WeakValueDictionary

import imagecodecs
import numpy as np
from isal import igzip_lib

from imgops.formats.png.chunks import END, Layout, chunk_parts
from imgops.formats.png.filters import unfilter
from imgops.formats.shared.samples import unpack_bits
from imgops.model import Array

_PIECE_BYTES = 512 << 10  # what is inflated and unfiltered at a time stays in the cache
_ONE_SHOT_BYTES = 4 << 20  # libdeflate is faster than ISA-L, but cannot stop part way
_INFLATED_BYTES = 2 << 20
_RECENT_PIECES = 8


class _Recent(dict[int, tuple[bytes, bytes, Array]]):
    """The last pieces decoded, by their first row, shared by the passes over pictures of one layout.

    Two screenshots are mostly the same bytes, and the second pass then need not unfilter them again.
    """

    def __init__(self) -> None:
        self.passes: WeakSet[Rows] = WeakSet()

    def remember(self, top: int, above: bytes, filtered: bytes, rows: Array) -> None:
        if len(self.passes) > 1:
            self[top] = above, filtered, rows
            for old in list(self)[:-_RECENT_PIECES]:
                self.pop(old, None)


_recent: WeakValueDictionary[Layout, _Recent] = WeakValueDictionary()


def _inflated(compressed: Iterator[bytes | memoryview]) -> Iterator[bytes]:
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    while not inflater.eof:
        more = next(compressed, None) if inflater.needs_input else b""
        piece = inflater.decompress(more or b"", _INFLATED_BYTES)
        if more is None and not piece and not inflater.eof:
            raise ValueError("its pixels end early")
        yield piece
    list(compressed)  # any chunks after the stream have checksums too


def _ahead(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The same pieces, made by another thread while the last ones are used."""
    from concurrent.futures import ThreadPoolExecutor

    helper = ThreadPoolExecutor(1)  # its thread ends when this generator is collected
    coming = [helper.submit(next, pieces, None) for _ in range(2)]
    while (piece := coming.pop(0).result()) is not None:
        coming.append(helper.submit(next, pieces, None))
        yield piece


class Rows:
    """One pass over a PNG that is not interlaced. Samples come as stored: not scaled, not looked up."""

    def __init__(self, layout: Layout, compressed: Iterable[bytes | memoryview], threads: int = 1) -> None:
        self._layout, self._compressed = layout, iter(compressed)
        self._pieces = _ahead(_inflated(self._compressed)) if threads > 1 else _inflated(self._compressed)
        self._rest, self._above = memoryview(b""), b""
        self._recent = _recent.setdefault(layout, _Recent())
        self._recent.passes.add(self)
        self.position = 0

    def _filtered(self, count: int) -> bytes:
        """So many more rows, or less where the stream ends."""
        size, last = count * (self._layout.row_bytes + 1), self.position + count == self._layout.height
        if last and not self.position:
            stream = b"".join(self._compressed)
            try:
                return imagecodecs.deflate_decode(stream, out=size)  # type: ignore[return-value]
            except imagecodecs.DeflateError:
                self._pieces = _inflated(iter([stream]))  # ISA-L says why, or passes over surplus bytes
        parts = []
        while size > len(self._rest) and (piece := next(self._pieces, None)) is not None:
            parts.append(self._rest)
            size, self._rest = size - len(self._rest), memoryview(piece)
        filtered, self._rest = b"".join([*parts, self._rest[:size]]), self._rest[size:]
        if last:
            for _ in self._pieces:  # on to the stream's checksum
                pass
        return filtered

    def _piece(self, count: int, out: Array | None = None) -> Array:
        layout, filtered = self._layout, self._filtered(count)
        if len(filtered) != count * (layout.row_bytes + 1):
            raise ValueError("its pixels end early")
        known = self._recent.pop(self.position, None)
        if known and known[:2] == (self._above, filtered):
            rows = known[2]
            if out is not None:
                out[...] = rows
        else:
            above = np.frombuffer(self._above, np.uint8) if self._above else None
            rows = unfilter(np.frombuffer(filtered, np.uint8).reshape(count, -1), above, layout.pixel_bytes, out)
            if not known and count < layout.height:
                self._recent.remember(self.position, self._above, filtered, rows)
        self._above, self.position = rows[-1].tobytes(), self.position + count
        return rows

    def read(self, count: int) -> Array:
        """The next rows."""
        layout = self._layout
        if count * layout.row_bytes <= (_ONE_SHOT_BYTES if count == layout.height else _PIECE_BYTES):
            rows = self._piece(count)
        else:
            rows, step = np.empty((count, layout.row_bytes), np.uint8), max(1, _PIECE_BYTES // layout.row_bytes)
            for top in range(0, count, step):
                self._piece(min(step, count - top), rows[top : top + step])
        if layout.depth < 8:
            rows = unpack_bits(rows, layout.depth, layout.width)
        elif layout.depth == 16:
            rows = rows.view(">u2").astype(np.uint16)
        return rows.reshape(count, layout.width, layout.channels)


def decode_whole(layout: Layout, compressed: Iterable[bytes | memoryview]) -> Array:
    """All the rows, as stored. libpng takes over where they are interlaced."""
    if not layout.interlaced:
        return Rows(layout, compressed).read(layout.height)
    from imgops.formats.shared.quiet import captured_logs

    plain = layout._replace(colour_type=0) if layout.colour_type == 3 else layout
    with captured_logs() as warnings:
        rows = imagecodecs.png_decode(b"".join([plain.start(), *chunk_parts(b"IDAT", *compressed), END]))
    if any("data check" in record.getMessage() for record in warnings):
        raise ValueError("a checksum does not match")
    if layout.depth < 8:  # libpng has scaled them
        rows //= 255 // (2**layout.depth - 1)
    return rows.reshape(layout.height, layout.width, layout.channels)

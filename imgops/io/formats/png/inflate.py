"""PNG's first step: inflating the stream to filtered rows, each led by its filter's number."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import imagecodecs
import numpy as np
from isal import igzip_lib

from imgops.core.arrays import Array
from imgops.io.formats.png.chunks import Layout
from imgops.io.formats.png.filters import PAETH, SUB

Compressed = Iterable[bytes | memoryview]
_INFLATED_BYTES = 2 << 20  # at a time
_LEAST_EQUAL_BYTES = 64 << 10  # fewer are quicker to read than to pass over
# What each filter leaves of bytes that are all 255: in a row's first pixel, and in its others.
_OPAQUE_AT_TOP = np.array([(255, 255), (255, 0), (255, 255), (255, 128), (255, 0)], np.uint8)
_OPAQUE_LATER = np.array([(255, 255), (255, 0), (0, 0), (128, 0), (0, 0)], np.uint8)


def _pieces(compressed: Iterator[bytes | memoryview]) -> Generator[bytes, None, None]:
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    while not inflater.eof:
        more = next(compressed, None) if inflater.needs_input else b""
        try:
            piece = inflater.decompress(more or b"", _INFLATED_BYTES)
        except igzip_lib.IsalError as error:  # type: ignore[misc]
            raise ValueError(f"its pixels do not inflate: {error}") from None
        if more is None and not piece and not inflater.eof:
            raise ValueError("its pixels end early")
        yield piece
    list(compressed)  # any chunks after the stream have checksums too


def _ahead(pieces: Iterator[bytes]) -> Generator[bytes, None, None]:
    """The same pieces, made by another thread while the last ones are used. Closing this ends that thread."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1, "imgops-inflate") as helper:
        coming = [helper.submit(next, pieces, None) for _ in range(2)]
        while (piece := coming.pop(0).result()) is not None:
            coming.append(helper.submit(next, pieces, None))
            yield piece


class Stream:
    """Filtered rows, inflated front to back in bounded memory."""

    def __init__(self, layout: Layout, compressed: Compressed, threaded: bool = False) -> None:
        self._pieces = _ahead(_pieces(iter(compressed))) if threaded else _pieces(iter(compressed))
        self._row_bytes, self._left, self._rest = layout.row_bytes + 1, layout.filtered_bytes, memoryview(b"")

    def take(self, size: int) -> Array:
        parts, wanted = [], size
        while wanted > len(self._rest):
            if (piece := next(self._pieces, None)) is None:
                raise ValueError("its pixels end early")
            parts.append(self._rest)
            wanted, self._rest = wanted - len(self._rest), memoryview(piece)
        last, self._rest = self._rest[:wanted], self._rest[wanted:]
        self._left -= size
        if not self._left:
            for _ in self._pieces:  # on to the stream's checksum
                pass
        return np.frombuffer(b"".join([*parts, last]) if parts else last, np.uint8)

    def rows(self, top: int, count: int) -> Array:
        """The next rows."""
        return self.take(count * self._row_bytes).reshape(count, -1)

    def fresh_start(self, position: int, top: int) -> int:
        return position

    def close(self) -> None:
        self._pieces.close()


def inflate_whole(layout: Layout, compressed: Compressed) -> Array:
    stream, size = b"".join(compressed), layout.filtered_bytes
    with suppress(imagecodecs.DeflateError):
        if len(inflated := imagecodecs.deflate_decode(stream, out=size)) == size:
            return np.frombuffer(inflated, np.uint8)
    return Stream(layout, [stream]).take(size)  # ISA-L says what is wrong, or passes over surplus bytes


class Inflated(NamedTuple):
    """All the filtered rows of a picture that is not interlaced."""

    filtered: Array

    @classmethod
    def of(cls, layout: Layout, compressed: Compressed) -> "Inflated":
        filtered = inflate_whole(layout, compressed).reshape(layout.height, -1)
        if filtered[:, 0].max() > PAETH:
            raise ValueError("a row's filter is of no known kind")
        return cls(filtered)

    def rows(self, top: int, count: int) -> Array:
        return self.filtered[top : top + count]

    def opaque(self, layout: Layout) -> bool:
        """Whether every alpha is at full scale. Each filter then leaves known numbers in alpha's bytes."""
        kinds, alpha_bytes = self.filtered[:, 0], layout.depth // 8
        expected = _OPAQUE_LATER[kinds]
        expected[0] = _OPAQUE_AT_TOP[kinds[0]]
        for last in range(layout.pixel_bytes, layout.pixel_bytes - alpha_bytes, -1):
            residue = self.filtered[:, last :: layout.pixel_bytes].copy()  # numpy compares adjacent bytes faster
            if (residue[:, 0] != expected[:, 0]).any() or (residue[:, 1:] != expected[:, 1:]).any():
                return False
        return True

    def fresh_start(self, position: int, top: int) -> int:
        """The last row from `position` to `top` that does not depend on the row above; else `position`."""
        independent = np.flatnonzero(self.filtered[position : top + 1, 0] <= SUB)
        return position + int(independent[-1]) if independent.size else position


def equal_ranges(a: Inflated, b: Inflated) -> list[tuple[int, int]]:
    """Rows that must unfilter to the same bytes: they are filtered alike, and so are the rows that they depend on."""
    height, row_bytes = a.filtered.shape
    least_rows = _LEAST_EQUAL_BYTES // row_bytes + 1
    # Any range that is long enough has one of these rows. Photographs that differ have none alike.
    if not (a.filtered[::least_rows] == b.filtered[::least_rows]).all(axis=1).any():
        return []
    unlike = (a.filtered != b.filtered).view(np.uint8).max(axis=1) > 0
    # A change passes down until a row that is filtered alike and looks at no row above.
    deciding = unlike | (a.filtered[:, 0] <= SUB)
    changed = unlike[np.maximum.accumulate(np.arange(height) * deciding)]
    edges = np.flatnonzero(np.diff(changed, prepend=True, append=True)).reshape(-1, 2).tolist()
    return [(top, bottom) for top, bottom in edges if bottom - top >= least_rows]

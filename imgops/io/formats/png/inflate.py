"""Inflates (decompresses) a PNG's pixels to filtered rows: the first step of decoding. `rows` has the others.

A filtered row is one byte for its filter type, followed by the differences of its bytes from what that filter predicts.
The types NONE and SUB predict from the row itself, and the higher ones, up to PAETH, need the row above too.
`InflatingStream` gives such rows in bounded memory, and `InflatedImage` holds all of them. The functions at the end
answer two questions without undoing the filters: whether rows are opaque, and which rows two images have in common.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import repeat
from types import SimpleNamespace
from typing import NamedTuple

import imagecodecs
import numpy as np
from isal import igzip_lib

from imgops.core.arrays import Array
from imgops.io.formats.png.chunks import PAETH, SUB, PngLayout

CompressedPieces = Iterable[bytes | memoryview]  # a zlib stream, in any number of pieces

_INFLATED_PIECE_BYTES = 2 << 20
_PIECES_AHEAD = 2
_LEAST_EQUAL_BYTES = 64 << 10  # a shorter range of equal rows is quicker to read than to skip
# For each filter type, what it turns bytes that are all 255 into: in a row's first pixel, and in its other pixels.
_OPAQUE_IN_FIRST_ROW = np.array([(255, 255), (255, 0), (255, 255), (255, 128), (255, 0)], np.uint8)
_OPAQUE_IN_LATER_ROWS = np.array([(255, 255), (255, 0), (0, 0), (128, 0), (0, 0)], np.uint8)


def _inflate_pieces(
    compressed: Iterator[bytes | memoryview], piece_bytes: Callable[[], int]
) -> Generator[bytes, None, None]:
    """Yield the inflated stream in pieces of up to `piece_bytes()`. Raise ValueError if it is broken or ends early."""
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    while not inflater.eof:
        next_input = next(compressed, None) if inflater.needs_input else b""
        try:
            piece = inflater.decompress(next_input or b"", piece_bytes())
        except igzip_lib.IsalError as error:  # type: ignore[misc]
            raise ValueError(f"its pixels do not inflate: {error}") from None
        if next_input is None and not piece and not inflater.eof:
            raise ValueError("its pixels end early")
        yield piece
    list(compressed)  # this checks the checksums of any chunks after the end of the stream


def _prefetch(pieces: Iterator[bytes]) -> Generator[bytes, None, None]:
    """Yield the same pieces, while another thread produces the next ones. Closing the generator ends that thread."""
    from concurrent.futures import ThreadPoolExecutor

    from imgops.engine.lookahead import map_ahead

    with ThreadPoolExecutor(1, "imgops-inflate") as executor:
        for piece in map_ahead(lambda _: next(pieces, None), repeat(None), executor, _PIECES_AHEAD):
            if piece is None:
                return
            yield piece


class InflatingStream:
    """Filtered rows that are inflated front to back as they are read, in bounded memory."""

    def __init__(self, layout: PngLayout, compressed: CompressedPieces, use_thread: bool = False) -> None:
        # A closure over `self` would be a cycle, which keeps the file's bytes until garbage is collected.
        self._next_piece = next_piece = SimpleNamespace(size=_INFLATED_PIECE_BYTES)
        pieces = _inflate_pieces(iter(compressed), lambda: next_piece.size)
        self._pieces = _prefetch(pieces) if use_thread else pieces
        self._use_thread = use_thread
        self._row_bytes = layout.row_bytes + 1
        self._bytes_left = layout.filtered_bytes
        self._unread = memoryview(b"")  # the rest of the latest piece

    def read_bytes(self, size: int) -> Array:
        """Return the next `size` inflated bytes. Raise ValueError if there are fewer."""
        parts = []
        wanted = size
        while wanted > len(self._unread):
            if not self._use_thread:  # a piece that ends where the wanted bytes do need not be copied
                self._next_piece.size = wanted - len(self._unread)
            piece = next(self._pieces, None)
            if piece is None:
                raise ValueError("its pixels end early")
            if self._unread:
                parts.append(self._unread)
            wanted -= len(self._unread)
            self._unread = memoryview(piece)
        last_part = self._unread[:wanted]
        self._unread = self._unread[wanted:]

        self._bytes_left -= size
        if not self._bytes_left:
            self._next_piece.size = _INFLATED_PIECE_BYTES
            for _ in self._pieces:  # inflate to the end, so that the stream's checksum is checked
                pass
        return np.frombuffer(b"".join([*parts, last_part]) if parts else last_part, np.uint8)

    def read_rows(self, top: int, count: int) -> Array:
        """Return the next `count` filtered rows. `top` must be the row at which the stream stands."""
        return self.read_bytes(count * self._row_bytes).reshape(count, -1)

    def find_restart_row(self, position: int, top: int) -> int:
        """Return `position`, because a stream cannot skip rows. See `InflatedImage.find_restart_row`."""
        return position

    def close(self) -> None:
        """Stop inflating, and end the thread if there is one."""
        self._pieces.close()


def inflate_all(layout: PngLayout, compressed: CompressedPieces) -> Array:
    """Return all of an image's filtered bytes as a flat array, inflated in one call."""
    stream = b"".join(compressed)
    size = layout.filtered_bytes
    with suppress(imagecodecs.DeflateError):
        inflated = imagecodecs.deflate_decode(stream, out=size)
        if len(inflated) == size:
            return np.frombuffer(inflated, np.uint8)
    # imagecodecs' libdeflate has failed. The stream's inflater, ISA-L, says what is wrong, or ignores surplus bytes.
    return InflatingStream(layout, [stream]).read_bytes(size)


class InflatedImage(NamedTuple):
    """All the filtered rows of an image that is not interlaced."""

    filtered: Array  # rows by bytes; column 0 has the filter types

    @classmethod
    def inflate(cls, layout: PngLayout, compressed: CompressedPieces) -> "InflatedImage":
        """Inflate a whole image. Raise ValueError if a row has an unknown filter type."""
        filtered = inflate_all(layout, compressed).reshape(layout.height, -1)
        require_known_filters(filtered)
        return cls(filtered)

    def read_rows(self, top: int, count: int) -> Array:
        """Return `count` filtered rows, from row `top` on."""
        return self.filtered[top : top + count]

    def find_restart_row(self, position: int, top: int) -> int:
        """Return the row to which a decoder at row `position` may jump on its way to row `top`.

        That is the last row up to `top` that does not depend on the row above, or else `position`.
        """
        independent_rows = np.flatnonzero(self.filtered[position : top + 1, 0] <= SUB)
        return position + int(independent_rows[-1]) if independent_rows.size else position


FilteredRows = InflatedImage | InflatingStream


def require_known_filters(filtered: Array) -> None:
    """Raise ValueError if one of these filtered rows has an unknown filter type."""
    if filtered[:, 0].max() > PAETH:
        raise ValueError("a row's filter is of no known kind")


def has_opaque_rows(filtered: Array, layout: PngLayout, is_top: bool = True) -> bool:
    """Return whether every pixel of these filtered rows is opaque. Each filter turns opaque alpha into known bytes.

    Unless they are the image's top rows, any row above that they depend on must be opaque.
    """
    filter_types = filtered[:, 0]
    expected = _OPAQUE_IN_LATER_ROWS[filter_types]
    if is_top:
        expected[0] = _OPAQUE_IN_FIRST_ROW[filter_types[0]]

    # Alpha is the last one or two bytes of a pixel, and the first pixel starts in column 1.
    alpha_bytes = layout.depth // 8
    for column in range(layout.pixel_bytes, layout.pixel_bytes - alpha_bytes, -1):
        alpha = filtered[:, column :: layout.pixel_bytes].copy()  # numpy compares adjacent bytes faster
        if (alpha[:, 0] != expected[:, 0]).any() or (alpha[:, 1:] != expected[:, 1:]).any():
            return False
    return True


def find_differing_rows(a: Array, b: Array) -> Array | None:
    """Return whether each filtered row differs between two images, or None if no long range of rows is equal."""
    # Any range that is long enough includes one of the rows sampled here. In differing photographs, none is equal.
    step = _least_equal_rows(a.shape[1])
    if not (a[::step] == b[::step]).all(axis=1).any():
        return None
    return (a != b).view(np.uint8).max(axis=1) > 0


def find_long_ranges(differs: Array, row_bytes: int) -> list[tuple[int, int]]:
    """Return the top and bottom of each range of rows in which `differs` is false, and that is worth skipping."""
    edges = np.flatnonzero(np.diff(differs, prepend=True, append=True))
    least_rows = _least_equal_rows(row_bytes)
    return [(top, bottom) for top, bottom in edges.reshape(-1, 2).tolist() if bottom - top >= least_rows]


def _least_equal_rows(row_bytes: int) -> int:
    """Return how many rows a range of equal rows must have for skipping it to be quicker than reading it."""
    return _LEAST_EQUAL_BYTES // row_bytes + 1


def find_equal_row_ranges(a: InflatedImage, b: InflatedImage) -> list[tuple[int, int]]:
    """Return the top and bottom of each long range of rows that must decode to the same bytes in both images.

    A row qualifies if its filtered bytes are equal in both, and so are the bytes of every row that it depends on.
    """
    differs = find_differing_rows(a.filtered, b.filtered)
    if differs is None:
        return []

    # A difference passes down until a row that is equal and does not depend on the row above. So each row is judged by
    # the nearest row, at or above it, that differs or is independent.
    height, row_bytes = a.filtered.shape
    is_deciding = differs | (a.filtered[:, 0] <= SUB)
    deciding_rows = np.maximum.accumulate(np.arange(height) * is_deciding)
    return find_long_ranges(differs[deciding_rows], row_bytes)

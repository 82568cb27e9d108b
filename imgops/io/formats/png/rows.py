"""PNG's rows, decoded front to back in bounded memory.

No fast library decodes a PNG in bands, so its two steps are taken apart: inflating, and undoing the filters.
"""

from typing import NamedTuple

import numpy as np

from imgops.core.arrays import Array
from imgops.io.formats.png.chunks import Layout
from imgops.io.formats.png.filters import unfilter
from imgops.io.formats.png.inflate import Compressed, Inflated, Stream, inflate_whole
from imgops.io.formats.shared.samples import unpack_bits

_PIECE_BYTES = 4 << 20  # are unfiltered at a time, which takes two copies of them
_SHARED_PIECES = 3


class _Piece(NamedTuple):
    above: bytes
    filtered: Array
    rows: Array


class SharedPieces:
    """What one of a pair of files has unfiltered lately. Two screenshots are mostly the same bytes."""

    def __init__(self) -> None:
        self._pieces: dict[int, _Piece] = {}

    def take(self, top: int, above: bytes, filtered: Array) -> Array | None:
        known = self._pieces.pop(top, None)
        if known is None or known.above != above or known.filtered[-1].tobytes() != filtered[-1].tobytes():
            return None  # one row tells most pieces apart
        return known.rows if np.array_equal(known.filtered, filtered) else None

    def offer(self, top: int, piece: _Piece) -> None:
        self._pieces[top] = piece
        for old in list(self._pieces)[:-_SHARED_PIECES]:
            self._pieces.pop(old, None)


class Rows:
    """One pass over a picture that is not interlaced. Samples come as stored: not scaled, not looked up."""

    def __init__(self, layout: Layout, filtered: Inflated | Stream, shared: SharedPieces | None = None) -> None:
        self._layout, self._filtered, self._shared = layout, filtered, shared
        self._step = max(1, _PIECE_BYTES // layout.row_bytes)
        self._above, self.position = b"", 0

    def _piece(self, count: int) -> Array:
        top, filtered = self.position, self._filtered.rows(self.position, count)
        rows = self._shared.take(top, self._above, filtered) if self._shared else None
        if rows is None:
            rows = unfilter(filtered, self._above, self._layout.pixel_bytes)
            if self._shared:
                self._shared.offer(top, _Piece(self._above, filtered, rows))
        self._above, self.position = rows[-1].tobytes(), top + count
        return rows

    def skip_to(self, top: int) -> None:
        if top > self.position and (start := self._filtered.fresh_start(self.position, top)) > self.position:
            self._above, self.position = b"", start
        while self.position < top:
            self._piece(min(self._step, top - self.position))

    def read(self, count: int) -> Array:
        """The next rows."""
        layout = self._layout
        if count <= self._step:
            rows = self._piece(count)
        else:
            rows = np.empty((count, layout.row_bytes), np.uint8)
            for top in range(0, count, self._step):
                rows[top : top + self._step] = self._piece(min(self._step, count - top))
        if layout.depth < 8:
            rows = unpack_bits(rows, layout.depth, layout.width)
        elif layout.depth == 16:
            rows = rows.view(">u2").astype(np.uint16)
        return rows.reshape(count, layout.width, layout.channels)


def decode_whole(layout: Layout, compressed: Compressed) -> Array:
    """All the rows, as stored."""
    if not layout.interlaced:
        return Rows(layout, Stream(layout, compressed)).read(layout.height)
    rest = inflate_whole(layout, compressed)
    samples = np.empty((layout.height, layout.width, layout.channels), np.uint16 if layout.depth == 16 else np.uint8)
    for place, part in layout.passes():
        filtered, rest = np.split(rest, [part.filtered_bytes])
        samples[place] = Rows(part, Inflated(filtered.reshape(part.height, -1))).read(part.height)
    return samples

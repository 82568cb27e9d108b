"""Decodes two PNGs of one layout side by side, so that the rows which they have in common cost little.

Two screenshots mostly have the same filtered rows. If the rows above them agree too, such rows are sure to hold the
same pixels, and are unfiltered only once. A pass that needs only the differences does not have them unfiltered at all.
"""

from collections.abc import Iterator

import numpy as np

from imgops.core.arrays import Array
from imgops.io.formats.png.chunks import SUB, PngLayout
from imgops.io.formats.png.inflate import (
    FilteredRows,
    find_differing_rows,
    find_long_ranges,
    has_opaque_rows,
    require_known_filters,
)
from imgops.io.formats.png.rows import unfilter

_MOST_SKIPPED_BYTES = 16 << 20  # so many skipped bytes are kept, in case a later row depends on them


class PairDecoder:
    """Unfilters the rows of two non-interlaced images, top down, and returns their bytes."""

    def __init__(self, layout: PngLayout, a: FilteredRows, b: FilteredRows, skips_equal: bool) -> None:
        """With `skips_equal`, opaque rows that are equal come back white."""
        self._layout = layout
        self._filtered = a, b
        self._skips_equal = skips_equal
        self._rows_above = b"", b""  # the last row of each image that was unfiltered
        self._skipped: list[Array] = []  # the filtered rows that follow those, and are the same in both images
        self._white_row = np.full(layout.row_bytes, 255, np.uint8)
        self.position = 0  # the next row

    def read(self, count: int) -> tuple[Array, Array]:
        """Return the unfiltered bytes of the next `count` rows of both images, and advance past them."""
        a, b = (rows.read_rows(self.position, count) for rows in self._filtered)
        pieces = []
        for rows, is_equal in _split_into_runs(a, b):
            starts_equal = a[rows.start, 0] <= SUB or self._rows_above[0] == self._rows_above[1]
            if is_equal and starts_equal:
                pieces.append(self._read_equal(a[rows]))
            else:
                pieces.append(self._read_different(a[rows], b[rows]))
            self.position += rows.stop - rows.start
        if len(pieces) == 1:
            return pieces[0]
        shape = count, self._layout.row_bytes  # left to itself, numpy might put broadcast pieces in column order
        a, b = (np.concatenate(side, out=np.empty(shape, np.uint8)) for side in zip(*pieces, strict=True))
        return a, b

    def _read_different(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Unfilter some rows of each image."""
        self._catch_up()
        above_a, above_b = self._rows_above
        rows = unfilter(a, above_a, self._layout.pixel_bytes), unfilter(b, above_b, self._layout.pixel_bytes)
        self._rows_above = rows[0][-1].tobytes(), rows[1][-1].tobytes()
        return rows

    def _read_equal(self, filtered: Array) -> tuple[Array, Array]:
        """Return rows that are the same in both images: unfiltered once, or else white ones in their place."""
        if not (self._skips_equal and self._is_opaque(filtered)):
            self._catch_up()
            rows = self._unfilter_shared(filtered)
            return rows, rows

        require_known_filters(filtered)
        independent_rows = np.flatnonzero(filtered[:, 0] <= SUB)
        if independent_rows.size:  # nothing above such a row is needed again
            self._rows_above = b"", b""
            self._skipped = [filtered[independent_rows[-1] :]]
        else:
            self._skipped.append(filtered)
        if sum(piece.size for piece in self._skipped) > _MOST_SKIPPED_BYTES:
            self._catch_up()

        white = np.broadcast_to(self._white_row, (len(filtered), len(self._white_row)))
        return white, white

    def _is_opaque(self, filtered: Array) -> bool:
        """Return whether the next rows, which are the same in both images, are known to be opaque."""
        layout = self._layout
        if not layout.has_alpha:
            return True
        is_top = self.position == 0
        if not is_top and not self._skipped and filtered[0, 0] > SUB:  # skipped rows were opaque
            pixels_above = np.frombuffer(self._rows_above[0], np.uint8).reshape(-1, layout.pixel_bytes)
            if pixels_above[:, -layout.depth // 8 :].min() < 255:
                return False
        return has_opaque_rows(filtered, layout, is_top)

    def _catch_up(self) -> None:
        """Unfilter the skipped rows, because the next row may depend on the last of them."""
        for filtered in self._skipped:
            self._unfilter_shared(filtered)
        self._skipped = []

    def _unfilter_shared(self, filtered: Array) -> Array:
        """Unfilter rows that are the same in both images, and make the last the row above in both."""
        rows = unfilter(filtered, self._rows_above[0], self._layout.pixel_bytes)
        last_row = rows[-1].tobytes()
        self._rows_above = last_row, last_row
        return rows


def _split_into_runs(a: Array, b: Array) -> Iterator[tuple[slice, bool]]:
    """Cut the filtered rows of two images into runs. Yield each, and whether its bytes are the same in both."""
    differs = find_differing_rows(a, b)
    position = 0
    for top, bottom in [] if differs is None else find_long_ranges(differs, a.shape[1]):
        if position < top:
            yield slice(position, top), False
        yield slice(top, bottom), True
        position = bottom
    if position < len(a):
        yield slice(position, len(a)), False

"""Finds the separate changes on a canvas."""

from collections.abc import Iterator
from itertools import islice
from math import ceil, sqrt

import numpy as np

from imgops.core.arrays import Array
from imgops.report.images.canvas import ELSEWHERE, Canvas, RowReader, has_changed
from imgops.report.preview_data import Box

MOST_CHANGES = 100
_GAP = 40  # changes that are closer, such as the words of a line, are one
_MOST_CELLS = 1 << 24
_KEPT_PIXELS = 1 << 26  # up to here the states are kept, and not worked out again


def pooled(x: Array, factor: int) -> Array:
    """The largest of each square of pixels, so that no change is averaged away."""
    for axis in (0, 1) if factor > 1 else ():
        lines = x.swapaxes(0, axis)
        largest = lines[::factor].copy(order="K")
        for start in range(1, min(factor, len(lines))):
            others = lines[start::factor]
            np.maximum(largest[: len(others)], others, out=largest[: len(others)])
        x = largest.swapaxes(0, axis)
    return x


def _spans(occupied: Array, gap: int) -> list[tuple[int, int]]:
    """The start and stop of each stretch that has no gap this wide."""
    at = np.flatnonzero(occupied)
    breaks = np.flatnonzero(np.diff(at) > gap)
    firsts, lasts = np.append(at[:1], at[breaks + 1]), np.append(at[breaks], at[-1:])
    return list(zip(firsts.tolist(), (lasts + 1).tolist(), strict=True))


def _groups(cells: Array, gap: int, x: int = 0, y: int = 0) -> Iterator[Box]:
    """Cuts along empty rows, then along empty columns, and again within each piece."""
    for top, bottom in _spans(cells.max(axis=1), gap):
        across = _spans(cells[top:bottom].max(axis=0), gap)
        for left, right in across:
            if len(across) == 1:
                yield Box(x + left, y + top, right - left, bottom - top)
            else:
                yield from _groups(cells[top:bottom, left:right], gap, x + left, y + top)


class Changes:
    """One pass over a canvas."""

    def __init__(self, canvas: Canvas) -> None:
        self._canvas = canvas
        self.by_channel: dict[int, int] = {}  # differing samples, if one channel is shown
        pixels = canvas.rows * canvas.columns
        self._cell = cell = ceil(sqrt(pixels / _MOST_CELLS))
        self._cells = np.empty((ceil(canvas.rows / cell), ceil(canvas.columns / cell)), bool)
        self._states = np.empty((canvas.rows, canvas.columns), np.uint8) if pixels <= _KEPT_PIXELS else None
        read = canvas.state_reader(self.by_channel)
        for top, bottom in canvas.bands(cell):
            states = read(top, bottom)
            in_sight = has_changed(states) & (states != ELSEWHERE)
            self._cells[top // cell : ceil(bottom / cell)] = pooled(in_sight, cell)
            if self._states is not None:
                self._states[top:bottom] = states
        self.boxes = self._boxes()

    def _boxes(self) -> list[Box]:
        """From top to bottom. If there are too many, neighbours are joined."""
        cell, gap = self._cell, ceil(_GAP / self._cell)
        while len(groups := list(islice(_groups(self._cells, gap), MOST_CHANGES + 1))) > MOST_CHANGES:
            gap *= 2
        rows, columns = self._canvas.rows, self._canvas.columns
        return [
            Box(x * cell, y * cell, min(width * cell, columns - x * cell), min(height * cell, rows - y * cell))
            for x, y, width, height in groups
        ]

    def point_in(self, box: Box) -> tuple[int, int]:
        """The x and y of a changed pixel, in the row where most has changed."""
        cell = self._cell
        left, top = box.x // cell, box.y // cell
        cells = self._cells[top : top + ceil(box.height / cell), left : left + ceil(box.width / cell)]
        busy = np.count_nonzero(cells, axis=1)
        rows = np.flatnonzero(busy == busy.max())
        row = int(rows[len(rows) // 2])
        columns = np.flatnonzero(cells[row])
        return (left + int(columns[len(columns) // 2])) * cell, (top + row) * cell

    def state_reader(self) -> RowReader:
        if (states := self._states) is None:
            return self._canvas.state_reader({})
        return lambda top, bottom: states[top:bottom]

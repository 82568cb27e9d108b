"""One page of both sides on one canvas, with a state for each pixel. It is read in bands of rows."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from imgops.comparison.pair import DIFFERENT, SAME, Pair, Plane
from imgops.comparison.rows import Run, band_rows, can_line_up, line_up
from imgops.core.arrays import Array, Reader
from imgops.core.channels import fold
from imgops.core.source import Source, SourceWrapper
from imgops.report.preview_data import Box

# The states besides the verdict's: a pixel differs only in a channel that is not shown, or a side does not have it.
ELSEWHERE, ONLY_A, ONLY_B, NEITHER = range(DIFFERENT + 1, DIFFERENT + 5)

Pieces = Sequence[tuple[int | None, int]]  # rows in their new order: the first of so many, or None for blank ones
RowReader = Callable[[int, int], Array]  # from the first row and the one past the last


def _rearranged(read: Reader, pieces: Pieces, columns: int, blank: Array) -> RowReader:
    """Reads so many columns of the pieces, and fills what is left with `blank`, which is one row."""

    def read_rows(top: int, bottom: int) -> Array:
        band, start = np.zeros((bottom - top, *blank.shape), blank.dtype), 0
        for first, rows in pieces:
            low, high = max(top, start), min(bottom, start + rows)
            if first is not None and low < high and columns:
                piece = read((slice(0, 1), slice(first + low - start, first + high - start), slice(0, columns)))[0]
                if piece.shape == band.shape:
                    return piece
                band[low - top : high - top, :columns] = piece
            start += rows
        return band

    return read_rows


def _blank_row(source: Source, columns: int) -> Array:
    spec = source.header.spec
    return np.zeros((columns, spec.shape[-1]), spec.dtype)


class _OnRowsOfA(SourceWrapper):
    """B with each row where its partner is in A, since what is ignored lies as it does on A."""

    def __init__(self, source: Source, runs: Sequence[Run]) -> None:
        self._runs = runs
        self._pieces = [(run.b, run.rows) for run in runs if run.a is not None]
        spec = source.header.spec
        shape = 1, sum(rows for _, rows in self._pieces), *spec.shape[2:]
        super().__init__(source, source.header._replace(spec=spec._replace(shape=shape)))

    def wrap(self, view: Source) -> Source:
        return _OnRowsOfA(view, self._runs)

    def reader(self, threads: int = 1) -> Reader:
        columns = self.header.spec.shape[2]
        read = _rearranged(self.inner.reader(threads), self._pieces, columns, _blank_row(self.inner, columns))
        return lambda region: read(region[1].start, region[1].stop)[None, :, region[2]]


def _from_the_top(rows_a: int, rows_b: int) -> list[Run]:
    both = min(rows_a, rows_b)
    runs = Run(0, 0, both), Run(both, None, rows_a - both), Run(None, both, rows_b - both)
    return [run for run in runs if run.rows] or [Run(None, None, 1)]


class Canvas:
    def __init__(self, pair: Pair, page: int, channel: int | None, comparable: bool, lone: bool = False) -> None:
        """`channel` is the one that is shown, if not all are. What is not `comparable` differs, unless it is `lone`."""
        self.pair, self.page, self.channel, self._comparable = pair, page, channel, comparable
        self._unjudged = SAME if lone else DIFFERENT
        planes = {side: pair.plane(side, page) for side in range(pair.sides)}
        self.planes: dict[int, Plane] = {side: plane for side, plane in planes.items() if plane}
        a, b = planes[0], planes[pair.sides - 1]
        if a and b and can_line_up(a, b):
            self.lined_up, self.runs = True, line_up(a, b)
        else:
            self.lined_up, self.runs = False, _from_the_top(a.rows if a else 0, b.rows if b else 0)
        self._widths = a.columns if a else 0, b.columns if b else 0
        self.rows, self.columns = sum(run.rows for run in self.runs), max(1, *self._widths)
        self.box = Box(0, 0, self.columns, self.rows)

    def bands(self, multiple: int = 1) -> Iterator[tuple[int, int]]:
        """Each band's first row and the one past its last. All but the last have a multiple of so many rows."""
        channels = max(plane.header.spec.shape[-1] for plane in self.planes.values())
        step = max(1, band_rows(self.columns, channels) // multiple) * multiple
        return ((top, min(top + step, self.rows)) for top in range(0, self.rows, step))

    def sample_reader(self, side: int, source: Source) -> RowReader:
        """Lays out a picture of that side's size: rows × columns × channels, with zeros where it has no pixel."""
        pieces = [(run.b if side else run.a, run.rows) for run in self.runs]
        return _rearranged(source.reader(), pieces, self._widths[side], _blank_row(source, self.columns))

    def _verdict_reader(self) -> Reader | None:
        """What the verdict makes of each sample that both sides have, on A's rows."""
        planes = list(self.planes.values())
        size = min(plane.rows for plane in planes), min(self._widths)
        if not self._comparable or not all(size):
            return None
        if self.lined_up:
            return self.pair.changes([planes[0], _OnRowsOfA(planes[1], self.runs)], self.page)
        return self.pair.changes([plane.cropped(size) for plane in planes], self.page)

    def _pixel_states(self, samples: Array, counts: dict[int, int]) -> Array:
        """One state for each pixel, from those of its samples."""
        states = fold(np.maximum, samples)[..., 0]
        if self.channel is None:
            return states
        differs = samples == DIFFERENT
        for channel, count in enumerate(np.count_nonzero(differs, axis=(0, 1)).tolist()):
            counts[channel] = counts.get(channel, 0) + count
        shown = differs[..., min(self.channel, differs.shape[-1] - 1)]
        return np.where((states == DIFFERENT) & ~shown, np.uint8(ELSEWHERE), states)

    def state_reader(self, counts: dict[int, int]) -> RowReader:
        """Gives rows × columns. If one channel is shown, each channel's differing samples are added to `counts`."""
        read, (width_a, width_b) = self._verdict_reader(), self._widths
        shared = min(width_a, width_b)

        def read_rows(top: int, bottom: int) -> Array:
            band, start = np.full((bottom - top, self.columns), NEITHER, np.uint8), 0
            for in_a, in_b, rows in self.runs:
                low, high = max(top, start), min(bottom, start + rows)
                piece = band[low - top : max(low, high) - top]
                if in_a is not None:
                    piece[:, :width_a] = ONLY_A
                if in_b is not None:
                    piece[:, :width_b] = ONLY_B
                if in_a is not None and in_b is not None and low < high:
                    region = slice(0, 1), slice(in_a + low - start, in_a + high - start), slice(0, shared)
                    piece[:, :shared] = self._pixel_states(read(region)[0], counts) if read else self._unjudged
                start += rows
            return band

        return read_rows


def has_changed(states: Array) -> Array:
    return (states >= DIFFERENT) & (states != NEITHER)

"""Lays out one page of A and of B on a common canvas, and gives each pixel of it a state.

The operands may differ in size. If only their heights differ, their rows are aligned as in a diff, and the canvas has
the rows of both. Otherwise they share their top left corner. The canvas is read in bands of rows. A pixel's *state*,
such as SAME, DIFFERENT or ONLY_A, decides its colour in the highlight.

An operand that is one very long row, such as a raw dump without a shape, is first folded into rows that can be shown.
"""

from collections.abc import Callable, Iterator, Sequence
from math import ceil

import numpy as np

from imgops.comparison.planes import DIFFERENT, SAME, PagePlane, PlanePair
from imgops.comparison.row_alignment import RowRun, align_rows, can_align, rows_per_band
from imgops.core.arrays import Array, Reader, Region
from imgops.core.channels import reduce_channels
from imgops.core.source import Source, SourceWrapper
from imgops.report.preview_data import Box

# The states of a pixel, in addition to those in `comparison/planes.py`. IN_OTHER_CHANNEL means that it differs, but
# not in the channel that is shown. The others mean that only A, only B or neither operand has a pixel there.
IN_OTHER_CHANNEL, ONLY_A, ONLY_B, NEITHER = range(DIFFERENT + 1, DIFFERENT + 5)

_LONGEST_UNFOLDED_ROW = 16000

RowReader = Callable[[int, int], Array]  # returns the rows from `top` up to but not including `bottom`
_RowRanges = Sequence[tuple[int | None, int]]  # each range's first row in the source (None for blank rows), and length


class Canvas:
    """One page of each operand, in common coordinates. An operand is known by its index: 0 for A and 1 for B.

    `channel` is the one channel to show, or None for all. If the operands are not comparable, every pixel that both
    have is DIFFERENT, except that those of a file without a partner (`is_unpaired`) are SAME.
    """

    def __init__(
        self, pair: PlanePair, page: int, channel: int | None, is_comparable: bool, is_unpaired: bool = False
    ) -> None:
        self._pair = pair
        self.page = page
        self.channel = channel
        self._is_comparable = is_comparable
        self._state_if_not_compared = SAME if is_unpaired else DIFFERENT

        planes = [pair.plane(index, page) for index in range(pair.operand_count)]
        self.planes = {index: plane for index, plane in enumerate(planes) if plane}  # an operand may lack this page
        a, b = planes[0], planes[-1]  # both are A's if there is only one operand
        self.rows_are_aligned = False  # whether rows are paired by their content, and not by their y
        if a and b and can_align(a, b):
            self.rows_are_aligned = True
            self.row_runs = align_rows(a, b)
        else:
            self.row_runs = _pair_rows_from_top(a.rows if a else 0, b.rows if b else 0)

        self._widths = a.columns if a else 0, b.columns if b else 0
        self.rows = sum(run.rows for run in self.row_runs)  # the runs lie one below the other
        self.columns = max(1, *self._widths)
        self.box = Box(0, 0, self.columns, self.rows)

    def bands(self, multiple: int = 1) -> Iterator[tuple[int, int]]:
        """Yield the top and bottom of each band. All but the last have a multiple of `multiple` rows."""
        channels = max(plane.header.spec.shape[-1] for plane in self.planes.values())
        step = max(1, rows_per_band(self.columns, channels) // multiple) * multiple
        return ((top, min(top + step, self.rows)) for top in range(0, self.rows, step))

    def sample_reader(self, index: int, source: Source) -> RowReader:
        """Return a reader of `source` as it lies on the canvas. The source has the size of the operand at `index`.

        The reader returns rows × columns × channels, with zeros where that operand has no pixel.
        """
        ranges = [(run.a if index == 0 else run.b, run.rows) for run in self.row_runs]
        return _rearranging_reader(source, ranges, self._widths[index], self.columns)

    def state_reader(self, differing_by_channel: dict[int, int]) -> RowReader:
        """Return a reader of the pixels' states, as rows × columns.

        If one channel is shown, reading also adds each channel's differing samples to `differing_by_channel`.
        """
        read_sample_states = self._sample_state_reader()
        width_a, width_b = self._widths
        shared_width = min(width_a, width_b)

        def read_rows(top: int, bottom: int) -> Array:
            band = np.full((bottom - top, self.columns), NEITHER, np.uint8)
            for index, skipped, rows in _overlaps([run.rows for run in self.row_runs], top, bottom):
                run, states = self.row_runs[index], band[rows]
                if run.a is not None:
                    states[:, :width_a] = ONLY_A
                if run.b is not None:
                    states[:, :width_b] = ONLY_B
                if run.a is None or run.b is None:
                    continue
                if read_sample_states:
                    sample_states = read_sample_states(_row_region(run.a + skipped, len(states), shared_width))[0]
                    states[:, :shared_width] = self._pixel_states(sample_states, differing_by_channel)
                else:
                    states[:, :shared_width] = self._state_if_not_compared
            return band

        return read_rows

    def _sample_state_reader(self) -> Reader | None:
        """Return a reader of the state of each sample that both operands have, in A's coordinates.

        Return None if they are not comparable, or have no pixel in common.
        """
        planes = list(self.planes.values())
        shared_size = min(plane.rows for plane in planes), min(self._widths)
        if not self._is_comparable or not all(shared_size):
            return None
        if self.rows_are_aligned:
            a, b = planes
            return self._pair.state_reader([a, _AlignedToA(b, self.row_runs)], self.page)
        return self._pair.state_reader([plane.crop_to(shared_size) for plane in planes], self.page)

    def _pixel_states(self, sample_states: Array, differing_by_channel: dict[int, int]) -> Array:
        """Return each pixel's state, given those of its samples. If one channel is shown, also update the counts."""
        states = reduce_channels(np.maximum, sample_states)[..., 0]
        if self.channel is None:
            return states
        differs = sample_states == DIFFERENT
        for channel, count in enumerate(np.count_nonzero(differs, axis=(0, 1)).tolist()):
            differing_by_channel[channel] = differing_by_channel.get(channel, 0) + count
        differs_in_shown = differs[..., min(self.channel, differs.shape[-1] - 1)]
        return np.where((states == DIFFERENT) & ~differs_in_shown, np.uint8(IN_OTHER_CHANNEL), states)


class _AlignedToA(SourceWrapper):
    """B with each row moved to where its partner is in A, because --ignore applies in A's coordinates.

    Rows that only B has are dropped, and rows that only A has are blank.
    """

    def __init__(self, source: Source, runs: Sequence[RowRun]) -> None:
        self._runs = runs
        self._ranges = [(run.b, run.rows) for run in runs if run.a is not None]
        spec = source.header.spec
        shape = 1, sum(rows for _, rows in self._ranges), *spec.shape[2:]
        super().__init__(source, source.header._replace(spec=spec._replace(shape=shape)))

    def wrap(self, related: Source) -> Source:
        """Return B's validity mask, or another view of B, with its rows moved in the same way."""
        return _AlignedToA(related, self._runs)

    def reader(self, threads: int = 1) -> Reader:
        """Return a reader of the moved rows. Like a `PagePlane`'s, it always returns all the channels."""
        _, _, columns, _ = self.header.spec.shape
        read_rows = _rearranging_reader(self.inner, self._ranges, columns, columns, threads)
        return lambda region: read_rows(region[1].start, region[1].stop)[None, :, region[2]]


def _pair_rows_from_top(rows_a: int, rows_b: int) -> list[RowRun]:
    """Return a run that pairs the rows with the same y, and then a run for the rest of the taller operand.

    If neither has any rows, there is one row that belongs to neither, so that the canvas is not empty.
    """
    shared = min(rows_a, rows_b)
    runs = RowRun(0, 0, shared), RowRun(shared, None, rows_a - shared), RowRun(None, shared, rows_b - shared)
    return [run for run in runs if run.rows] or [RowRun(None, None, 1)]


def _rearranging_reader(source: Source, ranges: _RowRanges, columns: int, width: int, threads: int = 1) -> RowReader:
    """Return a reader of these ranges of the source's rows, placed one below the other.

    It reads the first `columns` columns, and pads the rows with zeros to `width`.
    """
    read = source.reader(threads)
    spec = source.header.spec
    lengths = [length for _, length in ranges]

    def read_rows(top: int, bottom: int) -> Array:
        band = np.zeros((bottom - top, width, spec.shape[-1]), spec.dtype)
        for index, skipped, rows in _overlaps(lengths, top, bottom):
            first_row, _ = ranges[index]
            if first_row is not None and columns:
                samples = read(_row_region(first_row + skipped, rows.stop - rows.start, columns))[0]
                if samples.shape == band.shape:
                    return samples
                band[rows, :columns] = samples
        return band

    return read_rows


def _overlaps(lengths: Sequence[int], top: int, bottom: int) -> Iterator[tuple[int, int, slice]]:
    """Find which of some consecutive runs of rows, with these lengths, overlap the band from `top` to `bottom`.

    For each, yield its index, how many of its rows lie above the band, and the rows of the band that it covers.
    """
    start = 0
    for index, length in enumerate(lengths):
        first, stop = max(top, start), min(bottom, start + length)
        if first < stop:
            yield index, first - start, slice(first - top, stop - top)
        start += length


def _row_region(top: int, rows: int, columns: int) -> Region:
    """Return the region of an image of one page that has these rows, and the first `columns` columns."""
    return slice(0, 1), slice(top, top + rows), slice(0, columns)


# Folding one long row.


def should_fold(planes: Sequence[PagePlane]) -> bool:
    """Return whether each plane is a single row of one channel, and the longest is too long to show.

    A plane is not folded if the meaning of its samples depends on their position, as it does with a validity mask.
    """
    for plane in planes:
        is_single_row = plane.rows == 1 and plane.header.spec.shape[-1] == 1 and plane.columns > 0
        if not is_single_row or plane.mask or plane.values_depend_on_position:
            return False
    return max(plane.columns for plane in planes) > _LONGEST_UNFOLDED_ROW


class FoldedPlane(PagePlane):
    """A plane of one long row, cut into rows of `columns` samples. The last row is padded with the last sample."""

    def __init__(self, plane: PagePlane, columns: int) -> None:
        # The base class is not initialized, because every method that needs its fields is overridden.
        self._plane = plane
        self.length = plane.columns  # of the long row
        self.rows, self.columns = ceil(self.length / columns), columns
        self.header = plane.header._replace(spec=plane.header.spec._replace(shape=(1, self.rows, columns, 1)))

    @property
    def values_depend_on_position(self) -> bool:
        """False, because `should_fold` refuses a plane for which this is true."""
        return False

    def crop_to(self, size: Sequence[int]) -> PagePlane:
        """Return the plane itself. Folded planes all have one width, so a canvas aligns them instead of cropping."""
        assert tuple(size) == (self.rows, self.columns), "images of one width are lined up, not cropped"
        return self

    def compared_values(self, samples: Array, region: Region | None = None) -> Array:
        """Convert the samples as the unfolded plane does. The region does not matter."""
        return self._plane.compared_values(samples)

    def reader(self, threads: int = 1) -> Reader:
        """Return a reader that reads a region's rows as one slice of the long row."""
        read_long_row = self._plane.reader(threads)

        def read(region: Region) -> Array:
            rows, columns = region[1:3]
            start, stop = rows.start * self.columns, rows.stop * self.columns
            samples = read_long_row((slice(0, 1), slice(0, 1), slice(start, min(stop, self.length)))).ravel()
            padded = np.pad(samples, (0, stop - start - len(samples)), mode="edge")
            return padded.reshape(1, -1, self.columns, 1)[:, :, columns]

        return read


class FoldedPair(PlanePair):
    """A `PlanePair` that hands out each plane as a `FoldedPlane`."""

    columns = 1000  # so that a sample's index can be read off its y and x

    def plane(self, index: int, page: int) -> FoldedPlane | None:
        """Return one page of the operand with this index, folded, or None if it has no such page."""
        plane = super().plane(index, page)
        return FoldedPlane(plane, self.columns) if plane else None

    def state_reader(self, planes: Sequence[Source], page: int) -> Reader | None:
        """Return the base class's reader, except that the padding at the end of A has the state NEITHER."""
        a = planes[0]
        assert isinstance(a, FoldedPlane)
        read_states = super().state_reader(planes, page)
        if not read_states:
            return None
        samples_in_last_row = a.length - (a.rows - 1) * a.columns

        def read(region: Region) -> Array:
            states = read_states(region).copy()
            if region[1].stop == a.rows:
                states[0, -1, samples_in_last_row:] = NEITHER
            return states

        return read

"""Aligns the rows of two images of the same width but different heights, as a diff aligns the lines of two texts.

The method is that of patience diff. Rows whose checksum occurs once in each image are matched, and become anchors.
Where one image has more rows than the other between two anchors, the extra rows are taken as one inserted or removed
run, which is put where the remaining rows pair up best.

The verdict's message says which rows were inserted or removed, and the highlight draws A and B with their rows aligned.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby, pairwise
from math import ceil
from typing import NamedTuple
from zlib import crc32

import numpy as np

from imgops.comparison.planes import PagePlane, PlanePair
from imgops.core.arrays import Array
from imgops.core.source import Source

_BAND_SAMPLES = 1 << 19  # in one strip of rows that is read at once
_MOST_SKETCH_COLUMNS = 128  # a row's sketch is its grey value in a few evenly spaced columns
_MOST_SKETCH_SAMPLES = 1 << 22  # for all the rows of an image
_FEWEST_ANCHOR_ROWS = 3  # fewer rows may match by chance
_CLEARLY_BETTER = 0.8  # rows are paired from the bottom only at less than this fraction of the cost from the top
_CHECKSUM_COST = 2.0**-10  # a sketch can miss a difference, so rows with different checksums cost at least this
_MOST_LISTED_CHANGES = 4

_Match = tuple[int, int]  # a row's y in A, and its y in B


class RowRun(NamedTuple):
    """Consecutive rows that are paired between A and B, or that only one of them has."""

    a: int | None  # the y of the first row in A, or None if only B has the rows
    b: int | None  # the y of the first row in B, or None if only A has the rows
    rows: int  # how many


class _RowSummaries(NamedTuple):
    """What the alignment knows of each row of one image."""

    checksums: Array  # to find identical rows
    sketches: Array  # a few grey values of each row, to measure how similar two rows are


def can_align(a: PagePlane, b: PagePlane) -> bool:
    """Return whether the planes have the same width but different heights, and neither is empty."""
    return a.columns == b.columns > 0 and a.rows != b.rows and min(a.rows, b.rows) > 0


def align_rows(plane_a: PagePlane, plane_b: PagePlane) -> list[RowRun]:
    """Return runs that cover all the rows of both planes, from top to bottom. Paired rows may still differ."""
    runs = []
    next_a = next_b = 0  # the first rows that are in no run yet
    with np.errstate(all="ignore"):
        a, b = _summarize_rows(plane_a, plane_b), _summarize_rows(plane_b, plane_a)
        anchors = [(0, 0), *_find_anchors(a, b), (plane_a.rows, plane_b.rows)]
        for start, stop in pairwise(anchors):
            (start_a, start_b), (stop_a, stop_b) = start, stop
            rows_a, rows_b = stop_a - start_a, stop_b - start_b
            if rows_a == rows_b:
                continue

            paired = min(rows_a, rows_b)
            cut = _find_best_cut(a, b, start, stop, paired) if paired else 0
            cut_a, cut_b = start_a + cut, start_b + cut
            removed, inserted = rows_a - paired, rows_b - paired
            runs.append(RowRun(next_a, next_b, cut_a - next_a))
            runs.append(RowRun(cut_a, None, removed))
            runs.append(RowRun(None, cut_b, inserted))
            next_a, next_b = cut_a + removed, cut_b + inserted
    runs.append(RowRun(next_a, next_b, plane_a.rows - next_a))
    return [run for run in runs if run.rows]


def describe_row_changes(pair: PlanePair) -> str | None:
    """Return, in words, where B inserted or removed rows. Return None unless both are single pages that can align."""
    if pair.operand_count < 2 or pair.page_count(0) != 1 or pair.page_count(1) != 1:
        return None
    a, b = pair.plane(0, 0), pair.plane(1, 0)
    if not (a and b and can_align(a, b)):
        return None

    changes = [_describe_run(run) for run in align_rows(a, b) if run.a is None or run.b is None]
    unlisted = len(changes) - _MOST_LISTED_CHANGES
    if unlisted > 1:
        changes[_MOST_LISTED_CHANGES:] = [f"and rows inserted or removed in {unlisted} more places"]
    return ", ".join(changes)


def _describe_run(run: RowRun) -> str:
    """Return a run that only one image has in words, such as "3 rows inserted at y=40"."""
    rows = "1 row" if run.rows == 1 else f"{run.rows} rows"
    return f"{rows} inserted at y={run.b}" if run.a is None else f"{rows} removed at y={run.a}"


def rows_per_band(columns: int, channels: int) -> int:
    """Return how many rows of a plane to read at a time."""
    return max(1, _BAND_SAMPLES // max(1, columns * channels))


def read_bands(image: Source) -> Iterator[Array]:
    """Yield an image of one page from top to bottom, in bands of rows × columns × channels."""
    _, rows, columns, channels = image.header.spec.shape
    read = image.reader()
    step = rows_per_band(columns, channels)
    for top in range(0, rows, step):
        yield read((slice(0, 1), slice(top, min(top + step, rows)), slice(0, columns)))[0]


def _summarize_rows(plane: PagePlane, other: PagePlane) -> _RowSummaries:
    """Return a checksum and a sketch of each row of `plane`, made so that they can be compared with `other`'s."""
    spec, other_spec = plane.header.spec, other.header.spec
    sketch_columns = max(1, min(_MOST_SKETCH_COLUMNS, _MOST_SKETCH_SAMPLES // max(plane.rows, other.rows)))
    stride = ceil(plane.columns / sketch_columns)

    checksums: list[int] = []
    sketches = []
    for band in read_bands(plane):
        sketch = plane.compared_values(band[:, ::stride])[..., : spec.colour_count].mean(axis=-1)
        sketches.append(np.nan_to_num(sketch.astype(np.float32)))

        # Equal rows must have equal bytes, even if the planes have different types or channels.
        if spec.dtype != other_spec.dtype:
            band = plane.compared_values(band)
        if spec.shape[-1] != other_spec.shape[-1]:
            band = band[..., : min(spec.colour_count, other_spec.colour_count)]
        row_bytes = np.ascontiguousarray(band).reshape(len(band), -1).view(np.uint8)
        checksums.extend(crc32(row.data) for row in row_bytes)
    return _RowSummaries(np.array(checksums), np.concatenate(sketches))


def _find_anchors(a: _RowSummaries, b: _RowSummaries) -> Iterator[_Match]:
    """Yield the anchors: the first and last match of each group of unique rows that moved equally far."""
    unique_in_a, unique_in_b = _find_unique_rows(a.checksums), _find_unique_rows(b.checksums)
    matches = sorted((y, unique_in_b[checksum]) for checksum, y in unique_in_a.items() if checksum in unique_in_b)
    for _, group in groupby(_longest_increasing_chain(matches), key=lambda match: match[1] - match[0]):
        same_offset = list(group)
        if len(same_offset) >= _FEWEST_ANCHOR_ROWS:
            yield same_offset[0]
            yield same_offset[-1]


def _find_unique_rows(checksums: Array) -> dict[int, int]:
    """Return the y of each row that occurs only once, by its checksum. Identical adjacent rows count as one."""
    starts = np.flatnonzero(np.diff(checksums, prepend=-1))  # the rows that are unlike the row above
    values, first_indices, counts = np.unique(checksums[starts], return_index=True, return_counts=True)
    is_unique = counts == 1
    return dict(zip(values[is_unique].tolist(), starts[first_indices[is_unique]].tolist(), strict=True))


def _longest_increasing_chain(matches: list[_Match]) -> list[_Match]:
    """Given matches in A's order, return the longest subsequence that is in B's order too, by patience sorting."""
    chain_ends: list[int] = []  # for each length, the index of the match that ends such a chain highest up in B
    predecessors = []  # for each match, the index of the one before it in its chain, or -1
    for index, (_, y_in_b) in enumerate(matches):
        length = bisect_left(chain_ends, y_in_b, key=lambda end: matches[end][1])
        predecessors.append(chain_ends[length - 1] if length else -1)
        if length == len(chain_ends):
            chain_ends.append(index)
        else:
            chain_ends[length] = index

    chain = []
    index = chain_ends[-1] if chain_ends else -1
    while index >= 0:
        chain.append(matches[index])
        index = predecessors[index]
    return chain[::-1]


def _find_best_cut(a: _RowSummaries, b: _RowSummaries, start: _Match, stop: _Match, paired: int) -> int:
    """Return how many of the `paired` rows between two anchors belong above the inserted or removed run.

    The rows above the run are paired downwards from `start`, and the rows below it upwards from `stop`.
    """

    def pairing_costs(top_a: int, top_b: int) -> Array:
        """Return how unlike each pair of rows is, if pairing begins at these rows."""
        in_a, in_b = slice(top_a, top_a + paired), slice(top_b, top_b + paired)
        distances = np.abs(a.sketches[in_a] - b.sketches[in_b]).sum(axis=1, dtype=np.float64)
        return np.nan_to_num(distances) + (a.checksums[in_a] != b.checksums[in_b]) * _CHECKSUM_COST

    stop_a, stop_b = stop
    from_top = pairing_costs(*start)
    from_bottom = pairing_costs(stop_a - paired, stop_b - paired)
    gains = np.cumsum((from_top - from_bottom)[::-1])  # from pairing the last 1, 2, ... rows upwards instead
    below = int(gains.argmax()) + 1  # among blank rows every cut is equally good, and this takes the lowest
    is_clearly_better = from_bottom[-below:].sum() < _CLEARLY_BETTER * from_top[-below:].sum()
    return paired - below if is_clearly_better else paired

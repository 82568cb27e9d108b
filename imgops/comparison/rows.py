"""Lines up the rows of two pictures of one width, as a diff does the lines of two texts."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby, pairwise
from math import ceil
from typing import NamedTuple
from zlib import crc32

import numpy as np

from imgops.comparison.pair import Pair, Plane
from imgops.core.arrays import Array
from imgops.core.source import Source

_BAND_SAMPLES = 1 << 19
_SKETCH_COLUMNS, _SKETCH_SAMPLES = 128, 1 << 22
_LEAST_ANCHORS = 3  # fewer rows may match by chance
_CLEARLY_BETTER = 0.8
_MOST_NAMED = 4


class Run(NamedTuple):
    """Rows that follow one another in both pictures, or that only one has."""

    a: int | None  # the first one's y in A
    b: int | None
    rows: int


class _Rows(NamedTuple):
    checksums: Array
    sketches: Array  # a few samples of each row, which tell similar rows from unlike ones


def band_rows(columns: int, channels: int) -> int:
    return max(1, _BAND_SAMPLES // max(1, columns * channels))


def bands_of(picture: Source) -> Iterator[Array]:
    """All of its one page, as rows × columns × channels."""
    _, rows, columns, channels = picture.header.spec.shape
    read, step = picture.reader(), band_rows(columns, channels)
    for top in range(0, rows, step):
        yield read((slice(0, 1), slice(top, min(top + step, rows)), slice(0, columns)))[0]


def _rows_of(plane: Plane, other: Plane) -> _Rows:
    spec, other_form = plane.header.spec, other.header.spec
    colours = [each.shape[-1] - each.alpha for each in (spec, other_form)]
    sketched = max(1, min(_SKETCH_COLUMNS, _SKETCH_SAMPLES // max(plane.rows, other.rows)))
    step = ceil(plane.columns / sketched)
    checksums, sketches = list[int](), []
    for band in bands_of(plane):
        sketch = plane.as_compared(band[:, ::step])[..., : colours[0]].mean(axis=-1)
        sketches.append(np.nan_to_num(sketch.astype(np.float32)))
        if spec.dtype != other_form.dtype:
            band = plane.as_compared(band)
        if spec.shape[-1] != other_form.shape[-1]:
            band = band[..., : min(colours)]
        row_bytes = np.ascontiguousarray(band).reshape(len(band), -1).view(np.uint8)
        checksums += (crc32(row.data) for row in row_bytes)
    return _Rows(np.array(checksums), np.concatenate(sketches))


def _unique_rows(checksums: Array) -> dict[int, int]:
    """Where each row that occurs in only one place is. Identical neighbours count as one place."""
    starts = np.flatnonzero(np.diff(checksums, prepend=-1))
    values, first, counts = np.unique(checksums[starts], return_index=True, return_counts=True)
    return dict(zip(values[counts == 1].tolist(), starts[first[counts == 1]].tolist(), strict=True))


def _longest_chain(matches: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Of matches in A's order, the most that are in B's order too (patience sorting)."""
    ends: list[int] = []  # for each length, the match that ends such a chain earliest
    before = []
    for index, (_, in_b) in enumerate(matches):
        length = bisect_left(ends, in_b, key=lambda end: matches[end][1])
        before.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [index]
    chain, index = [], ends[-1] if ends else -1
    while index >= 0:
        chain.append(matches[index])
        index = before[index]
    return chain[::-1]


def _anchors(a: _Rows, b: _Rows) -> Iterator[tuple[int, int]]:
    """Places that surely match: the first and last of several unique rows that moved by the same distance."""
    in_a, in_b = _unique_rows(a.checksums), _unique_rows(b.checksums)
    matches = sorted((y, in_b[checksum]) for checksum, y in in_a.items() if checksum in in_b)
    for _, group in groupby(_longest_chain(matches), key=lambda match: match[1] - match[0]):
        if len(together := list(group)) >= _LEAST_ANCHORS:
            yield from (together[0], together[-1])


def _best_cut(a: _Rows, b: _Rows, start: tuple[int, int], stop: tuple[int, int], paired: int) -> int:
    """How many of the rows between two anchors to pair from the top. The others are paired from the bottom."""

    def costs(top_a: int, top_b: int) -> Array:
        in_a, in_b = slice(top_a, top_a + paired), slice(top_b, top_b + paired)
        distances = np.abs(a.sketches[in_a] - b.sketches[in_b]).sum(axis=1, dtype=np.float64)
        # A sketch can miss what differs, so any difference costs a little.
        return np.nan_to_num(distances) + (a.checksums[in_a] != b.checksums[in_b]) * 2.0**-10

    from_top, from_bottom = costs(*start), costs(stop[0] - paired, stop[1] - paired)
    gains = np.cumsum((from_top - from_bottom)[::-1])  # of pairing the last 1, 2 ... rows from the bottom
    moved = int(gains.argmax()) + 1  # among blank rows, any cut is as good as another: take the lowest
    clearly_better = from_bottom[-moved:].sum() < _CLEARLY_BETTER * from_top[-moved:].sum()
    return paired - moved if clearly_better else paired


def line_up(plane_a: Plane, plane_b: Plane) -> list[Run]:
    """All the rows of both, in order. Rows that are paired may still differ."""
    with np.errstate(all="ignore"):
        a, b = _rows_of(plane_a, plane_b), _rows_of(plane_b, plane_a)
        runs, done_a, done_b = [], 0, 0
        for start, stop in pairwise([(0, 0), *_anchors(a, b), (plane_a.rows, plane_b.rows)]):
            rows_a, rows_b = stop[0] - start[0], stop[1] - start[1]
            if rows_a == rows_b:
                continue
            paired = min(rows_a, rows_b)
            cut = _best_cut(a, b, start, stop, paired) if paired else 0
            cut_a, cut_b = start[0] + cut, start[1] + cut
            removed, inserted = rows_a - paired, rows_b - paired
            runs += [Run(done_a, done_b, cut_a - done_a), Run(cut_a, None, removed), Run(None, cut_b, inserted)]
            done_a, done_b = cut_a + removed, cut_b + inserted
    runs.append(Run(done_a, done_b, plane_a.rows - done_a))
    return [run for run in runs if run.rows]


def can_line_up(a: Plane, b: Plane) -> bool:
    return a.columns == b.columns > 0 and a.rows != b.rows and min(a.rows, b.rows) > 0


def _in_words(run: Run) -> str:
    rows = "1 row" if run.rows == 1 else f"{run.rows} rows"
    return f"{rows} inserted at y={run.b}" if run.a is None else f"{rows} removed at y={run.a}"


def describe_shift(pair: Pair) -> str | None:
    """How many rows B inserted or removed, and where; None unless they are single pictures that differ in height."""
    if pair.sides < 2 or pair.pages(0) != 1 or pair.pages(1) != 1:
        return None
    a, b = pair.plane(0, 0), pair.plane(1, 0)
    if not (a and b and can_line_up(a, b)):
        return None
    shifts = [_in_words(run) for run in line_up(a, b) if run.a is None or run.b is None]
    if len(shifts) > _MOST_NAMED + 1:
        shifts[_MOST_NAMED:] = [f"and rows inserted or removed in {len(shifts) - _MOST_NAMED} more places"]
    return ", ".join(shifts)

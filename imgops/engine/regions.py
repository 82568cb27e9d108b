"""Cuts a shape into regions, and finds each one in an operand. The cuts depend on shapes alone."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

from imgops.core.arrays import Region, full_region
from imgops.core.header import Shape


def _runs(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def cut(shape: Shape, samples: int, *, rows: int = 1, whole_rows: bool = False) -> Iterator[Region]:
    """Regions of about so many samples that cover the working axes in order. A pixel is never split.

    Within a page each region but the last has a multiple of `rows` rows. If that makes it too large, and
    `whole_rows` allows, it is cut into columns too.
    """
    sizes, channels = shape[:-1], shape[-1]
    if prod(shape) <= samples:
        if prod(shape):
            yield full_region(sizes)
        return
    row_axis = len(sizes) - 2
    axis = next((axis for axis in range(row_axis) if prod(shape[axis + 1 :]) <= samples), row_axis)
    fitting = samples // prod(shape[axis + 1 :])
    pieces = -(-sizes[axis] // max(fitting, 1))
    step = -(-sizes[axis] // pieces)  # even pieces, so that threads finish together
    inner = [[part] for part in full_region(sizes[axis + 1 :])]
    if axis == row_axis:
        step = -(-step // rows) * rows
        if fitting < rows and not whole_rows:
            inner = [_runs(sizes[-1], max(rows, samples // (min(rows, sizes[axis]) * channels)))]
    yield from product(*(_runs(size, 1) for size in sizes[:axis]), _runs(sizes[axis], step), *inner)


def within_rows(regions: Iterable[Region], ranges: Sequence[tuple[int, int]]) -> Iterator[Region]:
    """The parts of the regions that lie in these ranges of rows."""
    for *outer, rows, columns in regions:
        for top, bottom in ranges:
            if top < rows.stop and rows.start < bottom:
                yield (*outer, slice(max(top, rows.start), min(bottom, rows.stop)), columns)


def pad(region: Region, halo: int, shape: Shape) -> Region:
    """The region with so many more rows and columns on every side, as far as the shape reaches."""
    if not halo:
        return region
    plane = zip(region[-2:], shape[-3:-1], strict=True)
    return (*region[:-2], *(slice(max(part.start - halo, 0), min(part.stop + halo, size)) for part, size in plane))


def spread(region: Region, shape: Shape) -> Region:
    """The part of an operand of this shape that lies under a region of the result."""
    return tuple([slice(0, 1) if size == 1 else part for part, size in zip(region, shape, strict=False)])


def take(array: Any, region: Region) -> Any:
    return array[(*spread(region, array.shape), ...)]

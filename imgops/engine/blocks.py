"""Regions and blocks: the pieces in which samples are read and computed.

In the engine a region is a tuple of slices on the working axes, without the channel axis, so a pixel is never split. A
block is a region together with each input's samples in it. A halo is the margin that a window needs around a region.
How a shape is split never depends on the samples' values.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, Region, full_region, region_shape, relative_region
from imgops.core.header import Shape
from imgops.core.results import ClipCause
from imgops.devices import HOST, Device, device_of


class Scratch:
    """Reusable buffers for temporaries, for one thread at a time. Allocating would take longer than the arithmetic."""

    def __init__(self) -> None:
        self._buffers: dict[object, Array] = {}

    def array(self, name: object, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """Return an uninitialized array in the buffer of that name. It is valid until the name is asked for again."""
        size = prod(shape) * dtype.itemsize
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers[name] = np.empty(size, np.uint8)
        return np.ndarray(shape, dtype, self._buffers[name])


class Block(NamedTuple):
    """The samples of every input in one region of the result, on the working axes. An axis of length 1 is broadcast."""

    region: Region  # of the result, without the channel axis
    arrays: list[Any]  # one for each input; None for an input that the pass does not read
    # `region` grown by the halo, which the arrays then cover; None without a halo
    region_with_halo: Region | None = None
    scratch: Any = None  # a Scratch, if temporaries are to be reused

    @property
    def outer_region(self) -> Region:
        """The region that the arrays cover, which includes any halo."""
        return self.region_with_halo or self.region

    @property
    def extent(self) -> Shape:
        """The shape of `outer_region`."""
        return region_shape(self.outer_region)

    @property
    def inner(self) -> Region:
        """The slices of the arrays that lie in `region`, and so leave out the halo."""
        return relative_region(self.region, self.outer_region)

    @property
    def device(self) -> Device:
        """The device that the arrays are on."""
        for array in self.arrays:
            if array is not None:
                return HOST if type(array) is np.ndarray else device_of(array)
        return HOST

    def crop(self, array: Any) -> Any:
        """Cut the halo off an array that covers `outer_region`, and return the rest."""
        return array[(*self.inner, ...)] if self.region_with_halo else array


class ResultBand(NamedTuple):
    """A computed band of the result, on its way to an encoder or an array."""

    region: Region
    samples: Array
    clipped: int  # how many samples did not fit the output type
    clipped_by_cause: Counter[ClipCause]  # those among them that were not simply out of range
    missing: Array | None  # true for each missing pixel, if the result has a mask
    packed: Any = None  # the samples as the encoder has prepared them for writing, such as compressed rows


def ceil_divide(dividend: int, divisor: int) -> int:
    """Return the quotient of two integers, rounded up."""
    return -(-dividend // divisor)


def split_into_regions(
    shape: Shape, samples: int, *, rows: int = 1, needs_whole_rows: bool = False
) -> Iterator[Region]:
    """Yield regions of about `samples` samples each that cover a shape on the working axes, in order.

    Within a page, each region but the last has a multiple of `rows` rows. If that makes it too large, it is split into
    columns too, unless `needs_whole_rows` forbids that.
    """
    sizes, channels = shape[:-1], shape[-1]
    if prod(shape) <= samples:
        if prod(shape):
            yield full_region(sizes)
        return

    # Split the outermost axis along which a single index holds at most `samples` samples, or else split the rows. The
    # axes before that axis go one index at a time.
    row_axis = len(sizes) - 2
    axis = next((axis for axis in range(row_axis) if prod(shape[axis + 1 :]) <= samples), row_axis)
    indices_that_fit = samples // prod(shape[axis + 1 :])
    pieces = ceil_divide(sizes[axis], max(indices_that_fit, 1))
    piece_length = ceil_divide(sizes[axis], pieces)  # equal pieces, so that threads finish together
    outer_slices = [_split_axis(size, 1) for size in sizes[:axis]]
    inner_slices = [[whole_axis] for whole_axis in full_region(sizes[axis + 1 :])]

    if axis == row_axis:
        piece_length = ceil_divide(piece_length, rows) * rows
        if indices_that_fit < rows and not needs_whole_rows:
            column_samples = min(rows, sizes[axis]) * channels
            inner_slices = [_split_axis(sizes[-1], max(rows, samples // column_samples))]
    yield from product(*outer_slices, _split_axis(sizes[axis], piece_length), *inner_slices)


def _split_axis(size: int, step: int) -> list[slice]:
    """Return slices of `step` indices that cover an axis. The last may be shorter."""
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def limit_to_rows(regions: Iterable[Region], ranges: Sequence[tuple[int, int]]) -> Iterator[Region]:
    """Yield the parts of the regions that lie in these (start, stop) ranges of rows."""
    for *outer, rows, columns in regions:
        for top, bottom in ranges:
            if top < rows.stop and rows.start < bottom:
                yield (*outer, slice(max(top, rows.start), min(bottom, rows.stop)), columns)


def add_halo(region: Region, halo: int, shape: Shape) -> Region:
    """Return the region with `halo` more rows and columns on every side, as far as the shape reaches."""
    if not halo:
        return region
    rows_and_columns = zip(region[-2:], shape[-3:-1], strict=True)
    grown = (slice(max(part.start - halo, 0), min(part.stop + halo, size)) for part, size in rows_and_columns)
    return (*region[:-2], *grown)


def operand_region(region: Region, shape: Shape) -> Region:
    """Return the region of an operand that a region of the result needs: the same, but index 0 on broadcast axes."""
    return tuple([slice(0, 1) if size == 1 else part for part, size in zip(region, shape, strict=False)])


def slice_operand(array: Any, region: Region) -> Any:
    """Return the view of an operand's array that a region of the result needs. Broadcast axes keep length 1."""
    return array[(*operand_region(region, array.shape), ...)]

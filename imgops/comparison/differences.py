"""The main pass of a verdict: it counts the differing pixels, finds the worst, and sums the distances for the metrics.

A sample's *distance* is |a − b|, and the sample *differs* if that exceeds the tolerance. `DifferenceMeasurement`
returns a `Differences` for each block, and the pass merges them into one for the whole image.
"""

from collections.abc import Callable
from math import inf, prod
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.comparison.formulas import OperandFormulas
from imgops.core.arrays import Array, Region, region_shape
from imgops.core.params import VerdictParams
from imgops.core.recipe import Recipe
from imgops.devices import device_of
from imgops.engine.blocks import Block, slice_operand
from imgops.engine.measurement import Measurement
from imgops.kernels.evaluate import evaluate

BoxEdges = tuple[int, int, int, int]  # left, top, right and bottom; the last two are exclusive
# Returns a metric's accumulator for a block that has been through `OperandFormulas.append_ignored_mask`.
BlockFunction = Callable[[Block], Any]

_SMALL_INTEGER_TYPES = ("uint8", "int8", "uint16", "int16")


class WorstPixel(NamedTuple):
    """The pixel with the largest distance. One that still differs after --antialiasing outranks a forgiven one."""

    pixel: Block  # a copy of that one pixel of each input
    channel: int  # the channel that has the largest distance
    rank: tuple[bool, float]  # whether --antialiasing was given and did not forgive the pixel; and the distance


class Differences(NamedTuple):
    """The accumulator of a verdict: the counts and sums for one block, or for several that have been merged."""

    pixels: int  # how many pixels are not ignored
    # a kept alpha is less than opaque somewhere; only then does alpha count in the metrics
    is_translucent: bool = False
    missing: int = 0  # how many of those pixels' samples are missing in either operand
    differing: int = 0  # pixels, or samples if the verdict counts those
    forgiven: int = 0  # pixels that --antialiasing forgives; they are not in `differing`
    hidden: int = 0  # differing pixels that are fully transparent in both operands
    largest: float = 0  # the largest distance; infinite if NaN, infinity or nodata is compared with another value
    worst: WorstPixel | None = None
    box: BoxEdges | None = None  # the bounding box of the differing pixels
    total: float = 0  # the sum of the distances
    squares: float = 0  # the sum of their squares
    metric_accumulators: tuple[Any, ...] = ()  # one from each of `MetricCalculator.block_functions`

    def merge(self, other: Self) -> Self:
        """Return the accumulator for the blocks of both. Of two equally bad pixels, the earlier stays the worst."""
        worst = self.worst
        if other.worst and (not worst or other.worst.rank > worst.rank):
            worst = other.worst

        box = self.box or other.box
        if self.box and other.box:
            lefts, tops, rights, bottoms = zip(self.box, other.box, strict=True)
            box = min(lefts), min(tops), max(rights), max(bottoms)

        metric_pairs = zip(self.metric_accumulators, other.metric_accumulators, strict=True)
        return type(self)(
            pixels=self.pixels + other.pixels,
            is_translucent=self.is_translucent or other.is_translucent,
            missing=self.missing + other.missing,
            differing=self.differing + other.differing,
            forgiven=self.forgiven + other.forgiven,
            hidden=self.hidden + other.hidden,
            largest=max(self.largest, other.largest),
            worst=worst,
            box=box,
            total=self.total + other.total,
            squares=self.squares + other.squares,
            metric_accumulators=tuple(first.merge(second) for first, second in metric_pairs),
        )


class DifferenceMeasurement(Measurement):
    """Measures the `Differences` of each block, and runs the metrics' block functions in the same pass."""

    sample_bytes: float = 2

    def __init__(self, formulas: OperandFormulas, block_functions: tuple[BlockFunction, ...]) -> None:
        self._formulas = formulas
        self._block_functions = block_functions
        self.formula = formulas.counted_differences
        distance_step = self.formula.steps[self.formula.outputs[0]]
        self._distances_are_small_integers = distance_step.dtype in _SMALL_INTEGER_TYPES
        self.skips_equal = formulas.skips_equal and not block_functions
        if formulas.halo:
            self.halo = formulas.halo
            self.sample_bytes = 0.5  # makes the blocks large, so that few pixels are examined again in a halo
        elif block_functions or distance_step.dtype == "float64":
            self.sample_bytes = 8  # it needs more, but its many steps make smaller blocks slower

    def accumulate(self, block: Block, recipe: Recipe[VerdictParams]) -> Differences:
        """Return the counts and sums for one block."""
        formulas = self._formulas
        block = formulas.add_colour_differences(formulas.append_ignored_mask(block), for_metrics=True)
        ignored = block.arrays[-1]
        pixels = prod(region_shape(block.region))
        if ignored is not None:
            pixels -= block.device.count(block.crop(ignored))

        metric_accumulators = tuple(function(block) for function in self._block_functions)
        counts = Differences(
            pixels,
            is_translucent=formulas.is_translucent_in(block),
            missing=formulas.count_missing(block),
            metric_accumulators=metric_accumulators,
        )
        return counts if formulas.are_identical_in(block) else self._add_differences(counts, block)

    def _add_differences(self, counts: Differences, block: Block) -> Differences:
        """Return `counts` with the block's differing pixels, its worst pixel and its sums of distances filled in."""
        device, crop = block.device, block.crop
        antialiasing = self._formulas.params.antialiasing
        distances, _sample_differs, missing_in_one, pixel_differs, hidden = evaluate(self.formula, block)
        if antialiasing:
            forgiven = self._formulas.find_forgiven(block, pixel_differs)
            pixel_differs = pixel_differs & ~forgiven
            counts = counts._replace(forgiven=device.count(crop(forgiven)))
        distances, pixel_differs = crop(distances), crop(pixel_differs)

        are_small_integers = self._distances_are_small_integers
        if missing_in_one is not None and device.count(crop(missing_in_one)):
            distances = device.xp.where(crop(missing_in_one), inf, device.astype(distances, "float64"))
            are_small_integers = False

        worst_index, largest = _find_largest(distances)
        differing = device.count(pixel_differs)
        if not largest and not differing:
            return counts
        rank = False, largest  # see `WorstPixel.rank`
        if antialiasing and differing:  # reporting a forgiven pixel as the worst would point to the wrong spot
            worst_index, largest_unforgiven = _find_largest(device.xp.where(pixel_differs, distances, 0))
            rank = True, largest_unforgiven

        total, squares = _sum_distances(distances, are_small_integers)
        return counts._replace(
            differing=differing,
            hidden=0 if hidden is None else device.count(crop(hidden) & pixel_differs),
            largest=largest,
            worst=WorstPixel(_copy_pixel(block, worst_index), channel=worst_index[-1], rank=rank),
            box=_bounding_box(pixel_differs, block.region) if differing else None,
            total=total,
            squares=squares,
        )


def _sum_distances(distances: Array, are_small_integers: bool) -> tuple[float, float]:
    """Return the sum of the distances and the sum of their squares. Small integers have up to 16 bits."""
    device = device_of(distances)
    if are_small_integers:
        total, squares = device.sums(distances)
        return float(total), float(squares)
    floats = device.astype(device.ravel(distances), "float64")
    return device.number(device.xp.sum(floats)), device.number(device.dot(floats, floats))


def _bounding_box(pixel_differs: Array, region: Region) -> BoxEdges:
    """Return the box around the pixels that differ on any page of `region`, in the whole image's x and y."""
    device = device_of(pixel_differs)
    xp = device.xp
    *_, height, width, channels = pixel_differs.shape
    pages = xp.reshape(pixel_differs, (-1, height, width * channels))
    in_any_page = pages[0, ...] if pages.shape[0] == 1 else xp.any(pages, axis=0)

    rows = np.flatnonzero(device.to_host(xp.any(in_any_page, axis=1)))
    samples_in_row = np.flatnonzero(device.to_host(xp.any(in_any_page, axis=0)))
    first_column, last_column = samples_in_row[[0, -1]] // channels
    top, left = region[-2].start, region[-1].start
    return left + int(first_column), top + int(rows[0]), left + int(last_column) + 1, top + int(rows[-1]) + 1


def _find_largest(samples: Array) -> tuple[tuple[int, ...], float]:
    """Return the index and the value of the largest sample; of the first, if several are as large."""
    device = device_of(samples)
    flat_index = device.number(device.xp.argmax(samples))
    index = tuple(map(int, np.unravel_index(flat_index, samples.shape)))
    return index, device.number(samples[index])


def _copy_pixel(block: Block, index: tuple[int, ...]) -> Block:
    """Return a block on the host with a copy of the one pixel at this index within the block's region."""
    region = tuple(slice(span.start + i, span.start + i + 1) for span, i in zip(block.region, index, strict=False))
    within_arrays = Block(region, [], block.outer_region).inner
    arrays = [
        None if array is None else block.device.to_host(slice_operand(array, within_arrays)).copy()
        for array in block.arrays
    ]
    return Block(region, arrays)

"""The one pass of a verdict: which pixels differ, and the sums behind its figures."""

from math import inf, prod
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.comparison.operands import Sides
from imgops.core.arrays import Array, Region, region_shape
from imgops.core.recipe import Recipe, VerdictParams
from imgops.devices import device_of
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement
from imgops.engine.regions import take
from imgops.kernels.evaluate import evaluate

Box = tuple[int, int, int, int]  # left, top, right, bottom; the last two are outside


class Worst(NamedTuple):
    pixel: Block
    channel: int
    rank: tuple[bool, float]  # whether it still differs after --antialiasing, and its distance


class Differences(NamedTuple):
    """The tally of a verdict."""

    pixels: int  # that are not ignored
    shows_alpha: bool = False
    missing: int = 0  # of those pixels' samples, on either side
    differing: int = 0  # pixels, or samples if those are counted
    forgiven: int = 0
    hidden: int = 0  # differing pixels that are fully transparent on both sides
    largest: float = 0
    worst: Worst | None = None
    box: Box | None = None
    total: float = 0
    squares: float = 0
    metrics: tuple[Any, ...] = ()  # the tallies of those that need their own

    def merge(self, other: Self) -> Self:
        worst = self.worst
        if other.worst and (not worst or other.worst.rank > worst.rank):
            worst = other.worst
        box = self.box or other.box
        if self.box and other.box:
            (left, top, right, bottom) = zip(self.box, other.box, strict=True)
            box = min(left), min(top), max(right), max(bottom)
        return type(self)(
            pixels=self.pixels + other.pixels,
            shows_alpha=self.shows_alpha or other.shows_alpha,
            missing=self.missing + other.missing,
            differing=self.differing + other.differing,
            forgiven=self.forgiven + other.forgiven,
            hidden=self.hidden + other.hidden,
            largest=max(self.largest, other.largest),
            worst=worst,
            box=box,
            total=self.total + other.total,
            squares=self.squares + other.squares,
            metrics=tuple(mine.merge(theirs) for mine, theirs in zip(self.metrics, other.metrics, strict=True)),
        )


def _sums(gap: Array, small: bool) -> tuple[float, float]:
    """The sum of the distances, and of their squares. `small` says that they are integers of up to 16 bits."""
    device = device_of(gap)
    if small:
        total, squares = device.sums(gap)
        return float(total), float(squares)
    wide = device.astype(device.flat(gap), "float64")
    return device.number(device.xp.sum(wide)), device.number(device.dot(wide, wide))


def _box(changed: Array, region: Region) -> Box:
    device = device_of(changed)
    xp = device.xp
    *_, height, width, channels = changed.shape
    planes = xp.reshape(changed, (-1, height, width * channels))
    plane = planes[0, ...] if planes.shape[0] == 1 else xp.any(planes, axis=0)
    rows, samples = (np.flatnonzero(device.get(xp.any(plane, axis=axis))) for axis in (1, 0))
    columns = samples[[0, -1]] // channels
    top, left = region[-2].start, region[-1].start
    return left + int(columns[0]), top + int(rows[0]), left + int(columns[-1]) + 1, top + int(rows[-1]) + 1


def _largest(x: Array) -> tuple[tuple[int, ...], float]:
    """Where the first of the largest samples is, and its value."""
    device = device_of(x)
    at = tuple(map(int, np.unravel_index(device.number(device.xp.argmax(x)), x.shape)))
    return at, device.number(x[at])


def _pixel(block: Block, at: tuple[int, ...]) -> Block:
    """A copy on the host of the one pixel at these indices of the block's region."""
    region = tuple(slice(part.start + i, part.start + i + 1) for part, i in zip(block.region, at, strict=False))
    within = Block(region, [], block.frame).inner
    return Block(region, [None if x is None else block.device.get(take(x, within)).copy() for x in block.arrays])


class DifferenceProbe(Measurement):
    sample_bytes: float = 2

    def __init__(self, sides: Sides, metrics: tuple[Any, ...]) -> None:
        """Each of `metrics` gives its tally of a block that has been through `sides.with_ignored`."""
        self._sides, self._metrics, self.formula = sides, metrics, sides.counted
        self._small_gaps = self.formula.steps[self.formula.outputs[0]].dtype in ("uint8", "int8", "uint16", "int16")
        if sides.halo:
            self.halo, self.sample_bytes = sides.halo, 0.5  # few blocks, so that little is examined twice
        elif metrics or sides.differences.steps[-1].dtype == "float64":
            self.sample_bytes = 16

    def accumulate(self, block: Block, recipe: Recipe[VerdictParams]) -> Differences:
        sides, block = self._sides, self._sides.with_ignored(block)
        device, crop, ignored = block.device, block.crop, block.arrays[-1]
        pixels = prod(region_shape(block.region)) - (0 if ignored is None else device.count(crop(ignored)))
        metrics = tuple(each(block) for each in self._metrics)
        tally = Differences(pixels, sides.shows_alpha(block), sides.count_missing(block), metrics=metrics)
        if sides.are_same(block):
            return tally
        gap, _, lone, changed, hidden = evaluate(self.formula, block)
        if sides.params.antialiasing:
            forgiven = sides.forgiven(block, changed)
            changed, tally = changed & ~forgiven, tally._replace(forgiven=device.count(crop(forgiven)))
        gap, changed, small = crop(gap), crop(changed), self._small_gaps
        if lone is not None and device.count(crop(lone)):
            gap, small = device.xp.where(crop(lone), inf, device.astype(gap, "float64")), False
        at, largest = _largest(gap)
        differing = device.count(changed)
        if not largest and not differing:
            return tally
        rank = False, largest
        if sides.params.antialiasing and differing:  # a forgiven pixel would send people to the wrong place
            at, unforgiven = _largest(device.xp.where(changed, gap, 0))
            rank = True, unforgiven
        total, squares = _sums(gap, small)
        return tally._replace(
            differing=differing,
            hidden=0 if hidden is None else device.count(crop(hidden) & changed),
            largest=largest,
            worst=Worst(_pixel(block, at), at[-1], rank),
            box=_box(changed, block.region) if differing else None,
            total=total,
            squares=squares,
        )

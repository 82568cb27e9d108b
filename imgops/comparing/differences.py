"""The one pass of a verdict: which pixels differ, and the sums behind its figures."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.comparing.sides import Sides
from imgops.engine.regions import take
from imgops.model import Array, Block, Probe, Region, extent
from imgops.spec.recipe import Recipe
from imgops.steps.run import run

Box = tuple[int, int, int, int]  # left, top, right, bottom; the last two are outside


class Worst(NamedTuple):
    pixel: Block
    channel: int


class Differences(NamedTuple):
    """The tally of a verdict."""

    pixels: int  # that are not ignored
    shows_alpha: bool = False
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
        worse = other if other.largest > self.largest else self
        box = self.box or other.box
        if self.box and other.box:
            (left, top, right, bottom) = zip(self.box, other.box, strict=True)
            box = min(left), min(top), max(right), max(bottom)
        return type(self)(
            pixels=self.pixels + other.pixels,
            shows_alpha=self.shows_alpha or other.shows_alpha,
            differing=self.differing + other.differing,
            forgiven=self.forgiven + other.forgiven,
            hidden=self.hidden + other.hidden,
            largest=worse.largest,
            worst=worse.worst,
            box=box,
            total=self.total + other.total,
            squares=self.squares + other.squares,
            metrics=tuple(mine.merge(theirs) for mine, theirs in zip(self.metrics, other.metrics, strict=True)),
        )


def _sums(gap: Array) -> tuple[float, float]:
    """The sum of the distances, and of their squares."""
    flat = gap.ravel("K")
    if flat.dtype.kind == "u" and flat.itemsize <= 2:
        import numkong

        total, squares = numkong.moments(flat)
        return float(total), float(squares)
    wide = flat.astype(np.float64, copy=False)
    return float(wide.sum()), float(np.einsum("i,i->", wide, wide))


def _box(changed: Array, region: Region) -> Box:
    planes = changed.reshape(-1, *changed.shape[-3:-1]).view(np.uint8)
    plane = planes[0] if len(planes) == 1 else planes.max(axis=0)
    rows, columns = np.flatnonzero(plane.max(axis=1)), np.flatnonzero(plane.max(axis=0))
    top, left = region[-2].start, region[-1].start
    return left + int(columns[0]), top + int(rows[0]), left + int(columns[-1]) + 1, top + int(rows[-1]) + 1


def _pixel(block: Block, at: tuple[Any, ...]) -> Block:
    """A copy of the one pixel at these indices of the block's region."""
    region = tuple(
        slice(part.start + int(i), part.start + int(i) + 1) for part, i in zip(block.region, at, strict=False)
    )
    within = Block(region, [], block.frame).inner
    return Block(region, [None if array is None else take(array, within).copy() for array in block.arrays])


class DifferenceProbe(Probe):
    sample_bytes: float = 2

    def __init__(self, sides: Sides, metrics: tuple[Any, ...]) -> None:
        """Each of `metrics` gives its tally of a block that has been through `sides.with_ignored`."""
        self._sides, self._metrics = sides, metrics
        if sides.halo:
            self.halo, self.sample_bytes = sides.halo, 0.5  # few blocks, so that little is examined twice
        elif metrics or sides.differences.steps[-1].dtype == "float64":
            self.sample_bytes = 16

    def tally(self, block: Block, recipe: Recipe) -> Differences:
        sides, block = self._sides, self._sides.with_ignored(block)
        inner, ignored = block.inner, block.arrays[-1]
        pixels = prod(extent(block.region)) - (0 if ignored is None else int(np.count_nonzero(ignored[inner])))
        tally = Differences(pixels, sides.shows_alpha(block), metrics=tuple(each(block) for each in self._metrics))
        if sides.are_same(block):
            return tally
        gap, differs, lone, changed, hidden = run(sides.differences, block)
        if sides.operation.antialiasing:
            forgiven = sides.forgiven(block, changed)
            changed, tally = changed & ~forgiven, tally._replace(forgiven=int(np.count_nonzero(forgiven[inner])))
        gap, changed = gap[inner], changed[inner]
        if lone is not None and lone[inner].any():
            gap = np.where(lone[inner], inf, gap)
        at = np.unravel_index(gap.argmax(), gap.shape)
        differing = int(np.count_nonzero(differs[inner] if sides.operation.counts_samples else changed))
        if not (largest := gap[at].item()) and not differing:
            return tally
        total, squares = _sums(gap)
        return tally._replace(
            differing=differing,
            hidden=0 if hidden is None else int(np.count_nonzero(hidden[inner] & changed)),
            largest=largest,
            worst=Worst(_pixel(block, at), int(at[-1])),
            box=_box(changed, block.region) if differing else None,
            total=total,
            squares=squares,
        )


class Translucency(NamedTuple):
    found: bool

    def merge(self, other: Self) -> Self:
        return type(self)(self.found or other.found)


class TranslucencyProbe(Probe):
    """Whether A has an alpha that is less than opaque, for the rows that a verdict could pass over."""

    reads = (0,)
    sample_bytes = 1

    def __init__(self, opaque: float, rows: Sequence[tuple[int, int]]) -> None:
        self._opaque, self.rows = opaque, rows

    def tally(self, block: Block, recipe: Recipe) -> Translucency:
        return Translucency(bool(block.arrays[0][..., -1].min() != self._opaque))

    def is_settled(self, tally: Translucency) -> bool:
        return tally.found

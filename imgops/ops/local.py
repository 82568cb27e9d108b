"""Normalization by a sample's neighbours: lrn and lcn. Each treats its array as a whole picture."""

from math import exp, inf
from typing import NamedTuple, Self

import numpy as np

from imgops.model import Array, Block, Region
from imgops.ops.channels import fold, formula_input, missing_in
from imgops.ops.samples import widen
from imgops.ops.stats import Groups, Moments
from imgops.spec.recipe import Lcn, Lrn, Recipe

_ROWS, _COLUMNS, _CHANNELS = -3, -2, -1


def _window_sum(x: Array, axis: int, weights: list[float]) -> Array:
    """Sum each sample with its neighbours at distance 1, 2, ..., so weighted. Beyond an edge there is nothing.

    Every sum is taken in the same order, so it does not depend on where a block begins.
    """
    total = x.copy("K")
    source, sums = np.moveaxis(x, axis, 0), np.moveaxis(total, axis, 0)
    for distance, weight in enumerate(weights[: len(source) - 1], start=1):
        weighted = source if weight == 1 else source * weight
        sums[distance:] += weighted[:-distance]
        sums[:-distance] += weighted[distance:]
    return total


def _planar(x: Array) -> Array:
    """x with each channel contiguous, if it has too few for numpy to loop over them well."""
    if x.shape[-1] == 1 or x.shape[-1] > 16 or x.strides[-1] != x.itemsize:
        return x
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, -1, 0)), 0, -1)


def halo(operation: Lrn | Lcn) -> int:
    if isinstance(operation, Lcn):
        return operation.size - 1  # the window is applied twice
    return operation.size // 2 if operation.within else 0


def lrn(x: Array, operation: Lrn) -> Array:
    """x / (k + alpha·Σx²)^beta, in x's float type."""
    axes = (_COLUMNS, _ROWS) if operation.within else (_CHANNELS,)
    if not operation.within:
        x = _planar(x)
    base = x * x
    for axis in axes:
        base = _window_sum(base, axis, [1] * (operation.size // 2))
    base *= float(operation.alpha / (operation.size ** len(axes) if operation.average else 1))
    base += float(operation.k)
    beta, unsafe = float(operation.beta), None
    if x.dtype == np.float32:
        # Where float32 would overflow or lose digits on the way, float64 stands in.
        top = 1e25 ** (1 / max(abs(beta), 1))
        bottom = max(1, float(operation.alpha)) / top
        if not base.max() < top or (operation.k <= bottom and base.min() <= bottom) or 0 < operation.alpha < 1e-25:
            unsafe = ~((base > bottom) & (base < top)) | (0 < operation.alpha < 1e-25)
    if beta in (0.5, 0.75):
        np.sqrt(base, out=base)
        if beta == 0.75:
            base *= np.sqrt(base)
    elif beta != 1:
        np.power(base, beta, out=base)
    result = np.divide(x, base, out=base)
    if unsafe is not None:
        np.copyto(result, lrn(x.astype(np.float64), operation), casting="same_kind", where=unsafe)
    return result


def _lcn_samples(block: Block, recipe: Recipe) -> Array:
    """A in float64, with NaN for all that the windows leave out."""
    x = _planar(formula_input(block.arrays[0], recipe.operands[0], recipe))
    missing, wide = missing_in(x, recipe.operands[0], recipe.colours), widen(x, "float64")
    if x.dtype.kind == "f" and np.isinf(wide).any():
        wide = np.where(np.isinf(wide), np.nan, wide)
    return wide if missing is None else np.where(missing, np.nan, wide)


def contrast(block: Block, recipe: Recipe, operation: Lcn) -> tuple[Array, Array]:
    """The block's distance from the local mean, and the local deviation. The second operand is the floor."""
    # Without its floor, a flat picture would be rounding noise divided by rounding noise.
    x = _lcn_samples(block, recipe) - block.arrays[1]
    spread = 2 * float(operation.sigma) * float(operation.sigma)
    weights = [exp(-(i * i) / spread) if spread else 0.0 for i in range(1, operation.size // 2 + 1)]
    absent = np.isnan(x)
    complete = not absent.any()

    def smooth(z: Array) -> Array:
        summed = z if operation.per_channel else fold(np.add, z)
        return _window_sum(_window_sum(summed, _COLUMNS, weights), _ROWS, weights)

    if complete:
        # All rows far from the top and the bottom have the same weights, so one of them stands for all.
        rows, reach = x.shape[_ROWS], len(weights)
        few = min(rows, 2 * reach + 1)
        index = np.arange(rows)
        index = np.maximum(np.minimum(index, reach), index - (rows - few))
        total = smooth(np.ones((few, *x.shape[_COLUMNS:])))[index]
    else:
        total = smooth((~absent).astype(np.float64))

    def local_mean(z: Array) -> Array:
        sums = smooth(z if complete else np.where(absent, 0, z))
        sums /= total
        return sums

    x -= local_mean(x)
    inner = block.inner or (...,)
    return x[inner], np.sqrt(local_mean(x * x)[inner])


class Floors(NamedTuple):
    """The smallest finite samples of blocks, by the pages they belong to."""

    parts: tuple[tuple[Region, Array], ...]

    def merge(self, other: Self) -> Self:
        (pages, mine), (next_pages, theirs) = self.parts[-1], other.parts[0]
        if pages != next_pages:
            return type(self)(self.parts + other.parts)
        return type(self)((*self.parts[:-1], (pages, np.fmin(mine, theirs)), *other.parts[1:]))

    def as_array(self, recipe: Recipe) -> Array:
        floors = np.full((*recipe.shape[:-3], 1, 1, self.parts[0][1].shape[-1]), inf)
        for pages, lows in self.parts:
            floors[pages] = np.fmin(floors[pages], lows)
        return floors


class FloorProbe(NamedTuple):
    per_channel: bool
    halo: int = 0

    def tally(self, block: Block, recipe: Recipe) -> Floors:
        axes = (_ROWS, _COLUMNS) if self.per_channel else (_ROWS, _COLUMNS, _CHANNELS)
        x = formula_input(block.arrays[0], recipe.operands[0], recipe)
        if x.dtype.kind == "f" or self.per_channel or recipe.operands[0].nodata is not None:
            x = _lcn_samples(block, recipe)
        lows = np.fmin.reduce(x, axes, keepdims=True)
        return Floors(((block.region[:-2], lows),))


class ContrastProbe(NamedTuple):
    """The mean of the local deviation."""

    operation: Lcn

    @property
    def halo(self) -> int:
        return halo(self.operation)

    def tally(self, block: Block, recipe: Recipe) -> Groups:
        distance, deviation = contrast(block, recipe, self.operation)
        counted = ~np.isnan(distance)
        if not self.operation.per_channel:
            counted = fold(np.logical_or, counted)
        if recipe.alpha == "keep":
            counted = counted & (block.arrays[0][block.inner or (...,)][..., -1:] != 0)
        groups = [deviation[..., group][counted[..., group]] for group in range(deviation.shape[-1])]
        return Groups(tuple(Moments(each.size, float(each.mean())) if each.size else Moments() for each in groups))

"""`normalize --method lcn`: local contrast normalization (Jarrett et al., 2009)."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from math import exp, inf, nan
from operator import add
from sys import float_info
from typing import NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.channels import fold
from imgops.core.dtypes import real_type
from imgops.core.option_values import Real
from imgops.core.recipe import LcnParams, Operand, Recipe, Statistics
from imgops.devices import HOST, device_of
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement, Passes
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import either, input_value, where
from imgops.kernels.formula import Formula
from imgops.ops.base import AlignedInputs, Kernel, OperationPlan
from imgops.ops.normalize.base import NormalizeOperation, normalization_plan, normalized, require_finite
from imgops.ops.normalize.windows import CHANNELS, COLUMNS, ROWS, planar, window_sum
from imgops.ops.samples import OperandSamples
from imgops.ops.statistics import Ranges, in_groups

_WIDEST_RANGE = 2.0**300  # of samples that are squared as they are; its inverse is the narrowest


class LcnOperation(NormalizeOperation[LcnParams]):
    by_neighbours = True
    is_slow = True

    def plan(self, aligned: AlignedInputs) -> OperationPlan[LcnParams]:
        params = LcnParams(aligned.options.size or 9, aligned.options.sigma, aligned.options.per_channel)
        return normalization_plan(aligned, params, real_type(aligned.main_operands[0].dtype))

    def inspect_samples(self, recipe: Recipe[LcnParams], names: Sequence[str]) -> Passes[Recipe[LcnParams]]:
        """Find each page's smallest sample, and the unit to compute in.

        Unless that sample is subtracted, a flat picture is noise divided by noise.
        """
        parts = (yield PageRangeProbe()).parts
        shape = (*recipe.shape[:-3], 1, 1, parts[0][1].low.shape[-1])
        lows, highs = np.full(shape, inf), np.full(shape, -inf)
        for pages, ranges in parts:
            lows[pages], highs[pages] = Ranges(lows[pages], highs[pages]).merge(ranges)
        widest = np.max((highs - lows).reshape(-1, shape[-1]), axis=0, initial=0)
        params = recipe.params._replace(floors=lows.tobytes(), units=tuple(map(_unit, widest.tolist())))
        return recipe._replace(params=params)

    def measure(self, recipe: Recipe[LcnParams], names: Sequence[str]) -> Passes[Statistics]:
        counts, totals = yield ContrastProbe(_halo(recipe.params))
        means = tuple(total / max(count, 1) for count, total in zip(counts, totals, strict=True))
        require_finite(means, "mean contrast", names[0])
        return Statistics({"contrast": means})

    def build_kernel(
        self, recipe: Recipe[LcnParams], statistics: Mapping[str, tuple[Real, ...]], count: bool
    ) -> Kernel:
        pairs = zip(statistics["contrast"], recipe.params.units, strict=True)
        ratios = [Fraction(mean) / Fraction(unit) for mean, unit in pairs]
        # Under --shared the mean comes from other files too, and may overflow in this one's unit.
        least = np.array([ratio if ratio <= float_info.max else inf for ratio in ratios], np.float64)

        def window(block: Block) -> Array:
            distance, deviation = _contrast(block, recipe)
            xp = block.device.xp
            divisor = xp.maximum(deviation, block.device.put(least))
            return distance / (divisor if least.all() else xp.where(divisor == 0, inf, divisor))

        values = input_value(len(recipe.operands), "float64", recipe.channels)
        return Kernel(normalized(recipe, values, count), window, _halo(recipe.params))


def _halo(params: LcnParams) -> int:
    return params.size - 1  # the window is applied twice


def _unit(width: float) -> float:
    """Return a power of two to divide samples of so wide a range by, so that their squares fit float64.

    The formula gives the same for any multiple of the samples, and dividing by a power of two rounds nothing.
    """
    if width > _WIDEST_RANGE:
        return _WIDEST_RANGE**2
    return _WIDEST_RANGE**-2 if 0 < width < 1 / _WIDEST_RANGE else 1.0


@lru_cache(maxsize=16)
def _samples_formula(operands: tuple[Operand, ...], colours: int, with_alpha: bool, blank: float) -> Formula:
    a = OperandSamples(operands, 0, colours, with_alpha)
    x = a.stored.astype("float64")
    absent = either(a.missing, ~x.test("isfinite") if a.stored.is_float else None)
    return Formula(x if absent is None else where(absent, blank, x))


def _samples(block: Block, recipe: Recipe[LcnParams], blank: float) -> Array:
    """A in float64, with `blank` for all that the windows leave out."""
    block = block._replace(arrays=[planar(block.arrays[0]), *block.arrays[1:]], scratch=None)
    return evaluate(_samples_formula(recipe.operands, recipe.colours, recipe.alpha == "data", blank), block)[0]


def _channel_sums(x: Array) -> Array:
    device = device_of(x)
    return fold(np.add, x) if device is HOST else device.xp.sum(x, axis=-1, keepdims=True)


def _above_floors(block: Block, recipe: Recipe[LcnParams]) -> Array:
    """Return the samples less their page's smallest, in the operation's units, with NaN for those left out."""
    params = recipe.params
    x, put = _samples(block, recipe, nan), block.device.put
    floors = np.frombuffer(params.floors).reshape(*recipe.shape[:-3], 1, 1, -1)[block.region[:-2]]
    if set(params.units) == {1}:
        x -= put(floors)
        return x
    # Shrinking comes before the subtraction and enlarging after it, so that no step can overflow.
    shrink, enlarge = np.maximum(params.units, 1), np.minimum(params.units, 1)
    return (x / put(shrink) - put(floors / shrink)) / put(enlarge)


def _contrast(block: Block, recipe: Recipe[LcnParams]) -> tuple[Array, Array]:
    """Return the block's distance from the local mean, and the local deviation, both in the operation's units."""
    params = recipe.params
    x, device = _above_floors(block, recipe), block.device
    xp = device.xp
    spread = 2 * float(params.sigma) * float(params.sigma)
    weights = [exp(-(i * i) / spread) if spread else 0.0 for i in range(1, params.size // 2 + 1)]
    absent = xp.isnan(x)
    complete = not device.number(xp.any(absent))

    def smooth(z: Array) -> Array:
        summed = z if params.per_channel else _channel_sums(z)
        return window_sum(window_sum(summed, COLUMNS, weights), ROWS, weights)

    if complete:
        # All rows far from the top and the bottom have the same weights, so one of them stands for all.
        rows, reach = x.shape[ROWS], len(weights)
        few = min(rows, 2 * reach + 1)
        stand_ins = np.maximum(np.minimum(np.arange(rows), reach), np.arange(rows) - (rows - few))
        total = xp.take(smooth(device.full((few, *x.shape[COLUMNS:]), 1, "float64")), device.put(stand_ins), axis=0)
    else:
        total = smooth(device.astype(~absent, "float64"))

    def local_mean(z: Array) -> Array:
        sums = smooth(z if complete else xp.where(absent, 0, z))
        sums /= total
        return sums

    x -= local_mean(x)
    return block.crop(x), xp.sqrt(block.crop(local_mean(x * x)))


class PageRanges(NamedTuple):
    """The smallest and largest finite samples of blocks, by the pages they belong to."""

    parts: tuple[tuple[Region, Ranges], ...]

    def merge(self, other: Self) -> Self:
        (pages, mine), (next_pages, theirs) = self.parts[-1], other.parts[0]
        if pages != next_pages:
            return type(self)(self.parts + other.parts)
        return type(self)((*self.parts[:-1], (pages, mine.merge(theirs)), *other.parts[1:]))


class PageRangeProbe(Measurement):
    """Finds each page's range. For types whose squares always fit float64, it gives the low end for both."""

    def accumulate(self, block: Block, recipe: Recipe[LcnParams]) -> PageRanges:
        device, xp, x = block.device, block.device.xp, _samples(block, recipe, inf)
        axes = (ROWS, COLUMNS) if recipe.params.per_channel else (ROWS, COLUMNS, CHANNELS)
        lows = device.get(xp.min(x, axis=axes, keepdims=True))
        if recipe.operands[0].dtype == "float64":
            highs = device.get(xp.max(x, axis=axes, keepdims=True))
            if np.isinf(highs).any():  # some samples are left out
                highs = device.get(xp.max(_samples(block, recipe, -inf), axis=axes, keepdims=True))
        else:
            highs = np.where(np.isinf(lows), -inf, lows)
        return PageRanges(((block.region[:-2], Ranges(lows, highs)),))


class Deviations(NamedTuple):
    """The count and the sum of local deviations: one of each, or one for each channel.

    The sums are fractions, which neither overflow nor underflow where files of other units are merged.
    """

    counts: tuple[int, ...]
    totals: tuple[Fraction, ...]

    def merge(self, other: Self) -> Self:
        return type(self)(tuple(map(add, self.counts, other.counts)), tuple(map(add, self.totals, other.totals)))


class ContrastProbe(Measurement):
    """Adds up the local deviations."""

    sample_bytes = 16

    def __init__(self, halo: int) -> None:
        self.halo = halo

    def accumulate(self, block: Block, recipe: Recipe[LcnParams]) -> Deviations:
        distance, deviation = _contrast(block, recipe)
        device, xp = block.device, block.device.xp
        counted = ~xp.isnan(distance)
        if not recipe.params.per_channel:
            counted = fold(np.logical_or, counted) if device is HOST else xp.any(counted, axis=-1, keepdims=True)
        if recipe.alpha == "keep":
            counted = counted & (device.widened(block.crop(block.arrays[0])[..., -1:]) != 0)
        rows = in_groups(deviation, True)
        counts = [rows.shape[1]] * rows.shape[0]
        if not device.number(xp.all(counted)):
            counted = in_groups(counted, True)
            rows, counts = device.zeroed(rows, ~counted), device.get(xp.count_nonzero(counted, axis=1)).tolist()
        sums = zip(device.get(xp.sum(rows, axis=1)).tolist(), recipe.params.units, strict=True)
        return Deviations(tuple(counts), tuple(Fraction(total) * Fraction(unit) for total, unit in sums))

"""`normalize --method lcn`: local contrast normalization (Jarrett et al., 2009).

Each sample minus the Gaussian-weighted local mean is divided by the local standard deviation, or by the image's mean
of that deviation if the mean is larger. It takes three passes: one finds each page's range, one the mean deviation
(reported as "contrast"), and one computes the result. Missing and non-finite samples are left out of windows.

The work is done on samples minus their page's minimum, divided by a unit: a power of two that is 1 unless squares would
overflow or underflow float64.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from math import exp, inf, nan
from operator import add
from sys import float_info
from typing import NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array, Region
from imgops.core.channels import reduce_channels
from imgops.core.dtypes import float_result_type
from imgops.core.option_types import Real
from imgops.core.params import LcnParams
from imgops.core.recipe import Operand, Recipe, Statistics
from imgops.devices import HOST, device_of
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement, Passes
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import any_of, input_value, where
from imgops.kernels.formula import Formula
from imgops.ops.base import AlignedInputs, Kernel, OperationPlan
from imgops.ops.normalize.base import (
    CHANNELS,
    COLUMNS,
    ROWS,
    NormalizeOperation,
    build_normalized_formula,
    make_planar,
    plan_normalization,
    require_finite,
    window_sum,
)
from imgops.ops.samples import OperandSamples
from imgops.ops.statistics import Ranges, rows_by_group
from imgops.ops.windows import sum_whole_windows

_DEFAULT_SIZE = 9
_WIDEST_RANGE = 2.0**300  # samples whose range is wider than this, or narrower than 1 / this, are rescaled


class LcnOperation(NormalizeOperation[LcnParams]):
    """Subtracts the local mean from A, and divides by the local standard deviation."""

    always_needs_channel_axis = True
    is_slow = True

    def plan(self, aligned: AlignedInputs) -> OperationPlan[LcnParams]:
        """Choose the window's size, and plan a float result."""
        options = aligned.options
        params = LcnParams(options.size or _DEFAULT_SIZE, options.sigma, options.per_channel)
        return plan_normalization(aligned, params, float_result_type(aligned.main_operands[0].dtype))

    def inspect_samples(self, recipe: Recipe[LcnParams], names: Sequence[str]) -> Passes[Recipe[LcnParams]]:
        """Return the recipe with each page's smallest sample, and the unit to compute in.

        Unless that sample is subtracted, a constant image gives rounding noise divided by rounding noise.
        """
        page_ranges = yield PageRangeMeasurement()
        _, first_ranges = page_ranges.entries[0]
        groups = first_ranges.low.shape[-1]
        shape = (*recipe.shape[:ROWS], 1, 1, groups)
        lows, highs = np.full(shape, inf), np.full(shape, -inf)
        for pages, ranges in page_ranges.entries:
            lows[pages], highs[pages] = Ranges(lows[pages], highs[pages]).merge(ranges)

        widest = np.max((highs - lows).reshape(-1, groups), axis=0, initial=0)
        params = recipe.params._replace(page_minima=lows.tobytes(), units=tuple(map(_choose_unit, widest.tolist())))
        return recipe._replace(params=params)

    def measure(self, recipe: Recipe[LcnParams], names: Sequence[str]) -> Passes[Statistics]:
        """Return the mean of the local deviations."""
        counts, totals = yield DeviationMeasurement(_halo_width(recipe.params))
        means = tuple(total / max(count, 1) for count, total in zip(counts, totals, strict=True))
        require_finite(means, "mean contrast", names[0])
        return Statistics({"contrast": means})

    def build_kernel(
        self, recipe: Recipe[LcnParams], statistics: Mapping[str, tuple[Real, ...]], marks_clipped: bool
    ) -> Kernel:
        """Return a kernel that subtracts the local mean, and divides by the larger of the local and mean deviation."""
        pairs = zip(statistics["contrast"], recipe.params.units, strict=True)
        means_in_units = [Fraction(mean) / Fraction(unit) for mean, unit in pairs]
        # Under --shared the mean comes from other files too, and may overflow in this one's unit.
        min_divisors = np.array([mean if mean <= float_info.max else inf for mean in means_in_units], np.float64)

        def normalize_block(block: Block) -> Array:
            centred, deviation = _local_contrast(block, recipe)
            xp = block.device.xp
            divisor = xp.maximum(deviation, block.device.from_host(min_divisors))
            if not min_divisors.all():
                divisor = xp.where(divisor == 0, inf, divisor)  # so that the result is 0
            return centred / divisor

        window_result = input_value(len(recipe.operands), "float64", recipe.channel_count)
        formula = build_normalized_formula(recipe, window_result, marks_clipped)
        return Kernel(formula, normalize_block, _halo_width(recipe.params))


def _halo_width(params: LcnParams) -> int:
    """Return twice the window's radius, because the window is applied for the mean and again for the deviation."""
    return params.size - 1


def _choose_unit(width: float) -> float:
    """Return a power of two to divide samples of so wide a range by, so that their squares fit float64.

    The formula gives the same for any multiple of the samples, and dividing by a power of two rounds nothing.
    """
    if width > _WIDEST_RANGE:
        return _WIDEST_RANGE**2
    return _WIDEST_RANGE**-2 if 0 < width < 1 / _WIDEST_RANGE else 1.0


@lru_cache(maxsize=16)
def _samples_formula(operands: tuple[Operand, ...], colour_count: int, with_alpha: bool, fill_value: float) -> Formula:
    """Return the formula that `_read_samples` runs."""
    a = OperandSamples(operands, 0, colour_count, with_alpha)
    values = a.stored.astype("float64")
    left_out = any_of(a.missing, ~values.test("isfinite") if a.stored.is_float else None)
    return Formula(values if left_out is None else where(left_out, fill_value, values))


def _read_samples(block: Block, recipe: Recipe, fill_value: float) -> Array:
    """Return A's samples in float64, with `fill_value` where they are missing or not finite."""
    block = block._replace(arrays=[make_planar(block.arrays[0]), *block.arrays[1:]], scratch=None)
    formula = _samples_formula(recipe.operands, recipe.colour_count, recipe.alpha_mode == "data", fill_value)
    return evaluate(formula, block)[0]


def _read_samples_above_minimum(block: Block, recipe: Recipe[LcnParams]) -> Array:
    """Return A's samples minus their page's minimum and divided by `params.units`, with NaN for those left out."""
    params = recipe.params
    to_device = block.device.from_host
    samples = _read_samples(block, recipe, nan)
    pages = block.region[:-2]  # all but the rows and columns
    minima = np.frombuffer(params.page_minima).reshape(*recipe.shape[:ROWS], 1, 1, -1)[pages]
    if set(params.units) == {1}:
        samples -= to_device(minima)
        return samples
    # Shrinking comes before the subtraction and enlarging after it, so that nothing can overflow.
    large_units, small_units = np.maximum(params.units, 1), np.minimum(params.units, 1)
    return (samples / to_device(large_units) - to_device(minima / large_units)) / to_device(small_units)


def _gaussian_weights(params: LcnParams) -> list[float]:
    """Return the window's weights at the distances 1, 2 and so on, relative to 1 at its centre."""
    twice_variance = 2 * float(params.sigma) * float(params.sigma)
    distances = range(1, params.size // 2 + 1)
    return [exp(-(distance * distance) / twice_variance) if twice_variance else 0.0 for distance in distances]


def _sum_channels(samples: Array) -> Array:
    """Return the sum over the channel axis, which is kept with length 1."""
    device = device_of(samples)
    return reduce_channels(np.add, samples) if device is HOST else device.xp.sum(samples, axis=-1, keepdims=True)


def _sum_windows(values: Array, weights: list[float]) -> Array:
    """Return the weighted sum over the window around each sample. What lies outside the array counts as 0."""
    radius = len(weights)
    *outer, rows, columns, channels = values.shape
    if device_of(values) is not HOST or radius > min(rows, columns):  # padding would then outgrow the samples
        return window_sum(window_sum(values, COLUMNS, weights), ROWS, weights)
    planes = np.moveaxis(values, CHANNELS, 0).reshape(-1, rows, columns)
    padded = np.empty((len(planes), rows + 2 * radius, columns + 2 * radius), planes.dtype)  # `np.pad` is slower
    padded[:, :radius] = padded[:, rows + radius :] = padded[..., :radius] = padded[..., columns + radius :] = 0
    padded[:, radius : rows + radius, radius : columns + radius] = planes
    sums = sum_whole_windows(padded, (*weights[::-1], 1.0, *weights))
    return np.moveaxis(sums.reshape(channels, *outer, rows, columns), 0, CHANNELS)


def _local_contrast(block: Block, recipe: Recipe[LcnParams]) -> tuple[Array, Array]:
    """Return each sample minus the local mean, and the local standard deviation, both divided by `params.units`."""
    params = recipe.params
    device, xp = block.device, block.device.xp
    samples = _read_samples_above_minimum(block, recipe)
    weights = _gaussian_weights(params)
    left_out = xp.isnan(samples)
    all_samples_count = not device.number(xp.any(left_out))

    def weighted_sum(values: Array) -> Array:
        return _sum_windows(values if params.per_channel else _sum_channels(values), weights)

    if all_samples_count:
        # The total weight is the same in all rows that are far from the top and the bottom. So it is summed for a short
        # image, one window high, whose middle row is then repeated.
        height, radius = samples.shape[ROWS], len(weights)
        short_height = min(height, 2 * radius + 1)
        short_totals = weighted_sum(device.full((short_height, *samples.shape[COLUMNS:]), 1, "float64"))
        rows = np.arange(height)
        rows_in_short = np.maximum(np.minimum(rows, radius), rows - (height - short_height))
        total_weight = xp.take(short_totals, device.from_host(rows_in_short), axis=0)
    else:
        total_weight = weighted_sum(device.astype(~left_out, "float64"))

    def local_mean(values: Array) -> Array:
        sums = weighted_sum(values if all_samples_count else xp.where(left_out, 0, values))
        sums /= total_weight
        return sums

    samples -= local_mean(samples)
    return block.crop(samples), xp.sqrt(block.crop(local_mean(samples * samples)))


class PageRanges(NamedTuple):
    """The smallest and largest finite samples of each page."""

    entries: tuple[tuple[Region, Ranges], ...]  # for each run of blocks on the same pages: those pages and their ranges

    def merge(self, other: Self) -> Self:
        """Join the entries, merging the two in the middle if they are for the same pages."""
        last_pages, last_ranges = self.entries[-1]
        next_pages, next_ranges = other.entries[0]
        if last_pages != next_pages:
            return type(self)(self.entries + other.entries)
        return type(self)((*self.entries[:-1], (last_pages, last_ranges.merge(next_ranges)), *other.entries[1:]))


class PageRangeMeasurement(Measurement):
    """Measures the `PageRanges`. Only float64 can need a unit, so for other types `high` just repeats `low`."""

    def accumulate(self, block: Block, recipe: Recipe[LcnParams]) -> PageRanges:
        """Return the ranges of the pages in one block."""
        device, xp = block.device, block.device.xp
        samples = _read_samples(block, recipe, inf)
        axes = (ROWS, COLUMNS) if recipe.params.per_channel else (ROWS, COLUMNS, CHANNELS)
        lows = device.to_host(xp.min(samples, axis=axes, keepdims=True))
        if recipe.operands[0].dtype == "float64":
            highs = device.to_host(xp.max(samples, axis=axes, keepdims=True))
            if np.isinf(highs).any():  # some samples are left out
                highs = device.to_host(xp.max(_read_samples(block, recipe, -inf), axis=axes, keepdims=True))
        else:
            highs = np.where(np.isinf(lows), -inf, lows)
        pages = block.region[:-2]  # all but the rows and columns
        return PageRanges(((pages, Ranges(lows, highs)),))


class DeviationSums(NamedTuple):
    """The count and the sum of local deviations: one of each, or one for each channel.

    The sums are fractions, which neither overflow nor underflow when --shared merges files of different units.
    """

    counts: tuple[int, ...]
    totals: tuple[Fraction, ...]

    def merge(self, other: Self) -> Self:
        """Return the counts and sums of both together."""
        return type(self)(tuple(map(add, self.counts, other.counts)), tuple(map(add, self.totals, other.totals)))


class DeviationMeasurement(Measurement):
    """Measures the `DeviationSums` of the pixels that are neither left out nor fully transparent."""

    sample_bytes = 16

    def __init__(self, halo: int) -> None:
        self.halo = halo

    def accumulate(self, block: Block, recipe: Recipe[LcnParams]) -> DeviationSums:
        """Return the counts and sums of one block, converted back to A's own units."""
        device, xp = block.device, block.device.xp
        centred, deviation = _local_contrast(block, recipe)
        counted = ~xp.isnan(centred)
        if not recipe.params.per_channel:
            counted = (
                reduce_channels(np.logical_or, counted) if device is HOST else xp.any(counted, axis=-1, keepdims=True)
            )
        if recipe.alpha_mode == "keep":
            alpha = device.to_working_type(block.crop(block.arrays[0])[..., -1:])
            counted = counted & (alpha != 0)

        rows = rows_by_group(deviation, True)
        counts = [rows.shape[1]] * rows.shape[0]
        if not device.number(xp.all(counted)):
            counted = rows_by_group(counted, True)
            rows = device.zero_where(rows, ~counted)
            counts = device.to_host(xp.count_nonzero(counted, axis=1)).tolist()
        sums = zip(device.to_host(xp.sum(rows, axis=1)).tolist(), recipe.params.units, strict=True)
        return DeviationSums(tuple(counts), tuple(Fraction(total) * Fraction(unit) for total, unit in sums))

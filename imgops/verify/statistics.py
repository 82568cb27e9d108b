"""Checks the statistics that imgops measured for `normalize`, by measuring them again with OpenCV.

Each statistic has a value for each group of samples: all the samples are one group, or each channel is one. Ranges and
percentiles must match exactly. Sums may differ by the rounding errors of adding in another order.

A function that returns `Passes` is a generator. Each `yield` of a measurement has the caller run one pass over the
samples, and evaluates to that pass's result. Sums are taken in a "unit", a power of two that keeps them from overflow.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import inf, isnan, nan
from typing import NamedTuple, Self, assert_never

import numpy as np

from imgops.core.arrays import Array
from imgops.core.option_types import Real
from imgops.core.params import (
    ArithmeticParams,
    CalcParams,
    CombineParams,
    CopyParams,
    FlatfieldParams,
    LcnParams,
    LrnParams,
    MaskParams,
    MinMaxParams,
    NormParams,
    VerdictParams,
    ZScoreParams,
)
from imgops.core.recipe import Recipe, Statistics
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement, Passes
from imgops.errors import MismatchError
from imgops.verify import cv
from imgops.verify.normalize import (
    StatisticsByName,
    compute_gain,
    halo_width,
    lcn_units_and_noise,
    local_contrast,
    magnitudes_and_units,
)
from imgops.verify.samples import ReferenceSamples

_RELATIVE_SLACK = 1e-10  # the relative error that is allowed in a sum
_MAX_RANKED_SAMPLES = 4  # two percentiles, each between two samples


def confirm_statistics(statistics: Statistics, recipe: Recipe, name: str) -> Passes[Statistics]:
    """Raise a MismatchError unless the statistics are those of the samples. Return them with `verified_ranges` set."""
    params = recipe.params
    assert not isinstance(params, VerdictParams)  # `verdict.py` checks its metrics
    measured = statistics.values_by_name
    ranges: tuple[tuple[float, float], ...] = ()
    match params:
        case MinMaxParams():
            yield from _confirm_range(params, statistics, name)
        case ZScoreParams():
            yield from _confirm_mean_and_std(params, measured, name)
        case NormParams():
            yield from _confirm_norm(params, measured, name)
        case FlatfieldParams():
            yield from _confirm_mean_gain(params, measured, name)
        case LcnParams():
            ranges = yield from _confirm_contrast(params, measured, name)
        case ArithmeticParams() | CalcParams() | CombineParams() | MaskParams() | LrnParams() | CopyParams():
            pass  # they measure nothing
        case _:
            assert_never(params)
    return statistics._replace(verified_ranges=ranges)


class _GroupSums(NamedTuple):
    """The range, counts and sums of each group of samples. The sums are of y = sample / unit − centre."""

    low: Array  # above `high` for a group without samples
    high: Array
    size: Array  # the number of samples
    total: Array  # Σy
    total_magnitude: Array  # Σ|y|
    total_square: Array  # Σy²
    below: Array  # for each group and threshold, how many samples are below it
    not_above: Array  # and how many are not above it

    def merge(self, other: Self) -> Self:
        """Return the range, counts and sums of both sets of blocks together."""
        counts_and_sums = map(np.add, self[2:], other[2:])  # every field after `low` and `high`
        return type(self)(np.minimum(self.low, other.low), np.maximum(self.high, other.high), *counts_and_sums)


@dataclass
class _GroupSumsMeasurement(Measurement):
    """Measures the `_GroupSums` of A's samples, of lcn's local deviation, or of flatfield's gain."""

    per_channel: bool
    derived_by: LcnParams | FlatfieldParams | None = None  # measure that method's deviation or gain, and not A itself
    units: Sequence[float] | None = None  # for each group; without them the sums are not taken
    centres: Sequence[float] | None = None  # for each group, in its unit
    thresholds: Sequence[Sequence[float]] | None = None  # for each group, the values to count samples below
    counts_transparent: bool = False  # fully transparent pixels count too
    lcn_units: Sequence[float] = ()  # what the local deviation is divided by as it is computed

    def __post_init__(self) -> None:
        self.halo = halo_width(self.derived_by)

    def accumulate(self, block: Block, recipe: Recipe) -> _GroupSums:
        """Return the range, counts and sums of one block."""
        values, counted = self._read_values(block, recipe)
        if self.per_channel:
            groups = [values[..., channel][counted[..., channel]] for channel in range(values.shape[-1])]
        else:
            groups = [values[counted]]
        rows = [self._summarize(samples, group) for group, samples in enumerate(groups)]
        return _GroupSums(*(np.array(field, np.float64) for field in zip(*rows, strict=True)))

    def _read_values(self, block: Block, recipe: Recipe) -> tuple[Array, Array]:
        """Return the values to be measured in a block, and which of them count."""
        if isinstance(self.derived_by, FlatfieldParams):
            gain = compute_gain(block, recipe, self.derived_by)
            return gain, np.isfinite(gain)

        a = ReferenceSamples.from_block(block, recipe, 0)
        values, counted = a.stored_values, a.present_and_finite()
        if isinstance(self.derived_by, LcnParams):
            _, values = local_contrast(a, self.derived_by, np.array(self.lcn_units))
            if not self.per_channel:
                counted = np.any(counted, axis=-1, keepdims=True)
        if recipe.alpha_mode == "keep" and not self.counts_transparent:
            counted = counted & (a.alpha != 0)
        return values[block.inner], counted[block.inner]

    def _summarize(self, samples: Array, group: int) -> tuple[float | list[int], ...]:
        """Return one group's entry for each field of `_GroupSums`."""
        thresholds = self.thresholds[group] if self.thresholds else ()
        if not samples.size:
            return inf, -inf, 0, 0, 0, 0, [0] * len(thresholds), [0] * len(thresholds)
        sums = 0.0, 0.0, 0.0
        if self.units:
            y = cv.divide(samples, self.units[group])
            if self.centres:
                y = cv.subtract(y, self.centres[group])
            sums = cv.total(y), cv.total(cv.absdiff(y, 0)), cv.total(cv.multiply(y, y))
        below = [int(np.count_nonzero(cv.compare("lt", samples, threshold))) for threshold in thresholds]
        not_above = [int(np.count_nonzero(cv.compare("le", samples, threshold))) for threshold in thresholds]
        return *cv.min_max(samples), samples.size, *sums, below, not_above


def _confirm_range(params: MinMaxParams, statistics: Statistics, name: str) -> Passes[None]:
    """Check the low and high ends of minmax's range."""
    ends: Sequence[Sequence[Real]]
    if params.source:
        ends = [params.source]
    elif params.percentile:
        ends = yield from _recompute_percentiles(params, statistics, name)
    else:
        sums = yield _GroupSumsMeasurement(params.per_channel)
        groups = zip(sums.low.tolist(), sums.high.tolist(), sums.size, strict=True)
        ends = [(low, high) if size else (nan, nan) for low, high, size in groups]
    lows, highs = zip(*ends, strict=True)
    no_slack = [0] * len(ends)
    _require_agreement(name, "low", statistics.values_by_name["low"], lows, no_slack)
    _require_agreement(name, "high", statistics.values_by_name["high"], highs, no_slack)


def _recompute_percentiles(params: MinMaxParams, statistics: Statistics, name: str) -> Passes[list[list[Real]]]:
    """Return each group's percentiles, interpolated between the samples in `statistics.ranked`.

    Those samples are confirmed first. A value is at rank r of the sorted samples if at most r samples are below it, and
    more than r are not above it. So one pass of counting is enough, and nothing is sorted.
    """
    thresholds = [[*ranked.values(), *[0] * (_MAX_RANKED_SAMPLES - len(ranked))] for ranked in statistics.ranked]
    sums = yield _GroupSumsMeasurement(params.per_channel, thresholds=thresholds)

    percentiles: list[list[Real]] = []
    for ranked, size, below, not_above in zip(statistics.ranked, sums.size, sums.below, sums.not_above, strict=True):
        confirmed = {
            rank: Fraction(sample)
            for index, (rank, sample) in enumerate(ranked.items())
            if below[index] <= rank < not_above[index]
        }
        percents = params.percentile or ()
        percentiles.append([_interpolate_percentile(confirmed, percent, int(size), name) for percent in percents])
    return percentiles


def _interpolate_percentile(samples_by_rank: dict[int, Fraction], percent: Fraction, size: int, name: str) -> Real:
    """Return a percentile of `size` samples, or NaN if `size` is 0. Raise a MismatchError if a rank is missing."""
    if not size:
        return nan
    rank, share = divmod(percent * (size - 1) / 100, 1)
    next_rank = rank + 1 if share else rank
    if rank not in samples_by_rank or next_rank not in samples_by_rank:
        raise MismatchError(f"{name}: verification failed: OpenCV's count puts percentile {float(percent):g} elsewhere")
    return samples_by_rank[rank] * (1 - share) + samples_by_rank[next_rank] * share


def _measure_in_units(measurement: _GroupSumsMeasurement) -> Passes[tuple[_GroupSums, Array, Array]]:
    """Return each group's sums in a unit in which they cannot overflow, that unit, and the group's largest |sample|."""
    ranges = yield measurement
    magnitudes, units = magnitudes_and_units(ranges.low, ranges.high)
    sums = yield replace(measurement, units=units.tolist())
    return sums, units, magnitudes


def _mean_in_units(sums: _GroupSums, units: Array) -> Array:
    """Return each group's mean in its unit. The mean is exact if all the group's samples are equal."""
    return np.where(sums.low == sums.high, sums.low / units, sums.total / sums.size)


def _confirm_mean_and_std(params: ZScoreParams, measured: StatisticsByName, name: str) -> Passes[None]:
    """Check zscore's mean and standard deviation. A value that an option gave must be unchanged."""
    sums, units, magnitudes = yield from _measure_in_units(_GroupSumsMeasurement(params.per_channel))
    rough_mean = _mean_in_units(sums, units)
    centres = np.nan_to_num(rough_mean).tolist()
    centred = yield _GroupSumsMeasurement(params.per_channel, units=units.tolist(), centres=centres)

    correction = centred.total / sums.size
    mean = (rough_mean + correction) * units
    std = np.sqrt(np.maximum(centred.total_square / sums.size - correction**2, 0)) * units
    slack = np.where(std > 0, _RELATIVE_SLACK * std + 64 * cv.EPSILON * magnitudes, 0)
    for statistic, from_option, recomputed in (("mean", params.mean, mean), ("std", params.std, std)):
        if from_option:
            _require_agreement(name, f"the {statistic}", measured[statistic], from_option, [0] * len(from_option))
        else:
            _require_agreement(name, f"the {statistic}", measured[statistic], recomputed, slack)


def _confirm_norm(params: NormParams, measured: StatisticsByName, name: str) -> Passes[None]:
    """Check the L1, L2 or maximum norm."""
    sums, units, magnitudes = yield from _measure_in_units(_GroupSumsMeasurement(params.per_channel))
    norms = {"max": magnitudes, "l1": sums.total_magnitude * units, "l2": np.sqrt(sums.total_square) * units}
    norm = norms[params.kind]
    _require_agreement(name, "the norm", measured["norm"], norm, _RELATIVE_SLACK * norm)


def _confirm_mean_gain(params: FlatfieldParams, measured: StatisticsByName, name: str) -> Passes[None]:
    """Check flatfield's mean gain in each channel."""
    sums, units, magnitudes = yield from _measure_in_units(_GroupSumsMeasurement(per_channel=True, derived_by=params))
    mean = _mean_in_units(sums, units) * units
    _require_agreement(name, "the mean gain", measured["gain"], mean, _RELATIVE_SLACK * magnitudes)


def _confirm_contrast(
    params: LcnParams, measured: StatisticsByName, name: str
) -> Passes[tuple[tuple[float, float], ...]]:
    """Check lcn's mean contrast, and return the smallest and the largest sample of each group."""
    ranges = yield _GroupSumsMeasurement(params.per_channel, counts_transparent=True)
    units, noise = lcn_units_and_noise(params, ranges.low, ranges.high)
    sums = yield _GroupSumsMeasurement(params.per_channel, params, units=[1] * len(units), lcn_units=units.tolist())
    means = sums.total / np.maximum(sums.size, 1)

    def in_sample_units(values: Array) -> list[Fraction]:
        return [Fraction(value) * Fraction(unit) for value, unit in zip(values, units, strict=True)]

    slack = _RELATIVE_SLACK * means + noise
    _require_agreement(name, "the mean contrast", measured["contrast"], in_sample_units(means), in_sample_units(slack))
    return tuple(zip(ranges.low.tolist(), ranges.high.tolist(), strict=True))


def _require_agreement(
    name: str, statistic: str, actual: Sequence[Real], expected: Sequence[Real] | Array, slacks: Sequence[Real] | Array
) -> None:
    """Raise a MismatchError unless each group's `actual` value is within its slack of the `expected` one."""
    for group, (reference, slack) in enumerate(zip(expected, slacks, strict=True)):
        value = actual[group % len(actual)]  # a single value applies to all groups
        are_same = value == reference or (isnan(value) and isnan(reference))
        if not are_same and not -slack <= value - reference <= slack:
            raise MismatchError(
                f"{name}: verification failed: {statistic} is {float(value)}, but OpenCV makes it {float(reference)}"
            )

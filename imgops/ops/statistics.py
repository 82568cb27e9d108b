"""Measurements that several operations share: ranges, means, deviations and sums of squares.

Each block gives an accumulator, and accumulators merge, so no measurement needs the whole image in memory. A statistic
is taken for each group of samples: all the samples are one group, or with `per_channel` each channel is a group.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, common_type
from imgops.core.recipe import Operand, Recipe
from imgops.devices import device_of
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement, Passes
from imgops.errors import OperandError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import Value, any_of, where
from imgops.kernels.formula import Formula
from imgops.ops.samples import HALF_FLOAT_TYPES, OperandSamples

_MIN_SAMPLES_FOR_EXACT_SUMS = 4096  # exact sums take one call for each group, which fewer samples do not repay


def rows_by_group(samples: Array, per_channel: bool) -> Array:
    """Return the samples as a matrix with a row for each channel, or with a single row without `per_channel`."""
    device = device_of(samples)
    if not per_channel:
        return device.ravel(samples)[None, :]
    return device.xp.reshape(device.contiguous(device.xp.moveaxis(samples, -1, 0)), (samples.shape[-1], -1))


def excluded_samples(samples: OperandSamples, keeps_alpha: bool) -> Value | None:
    """Return which samples are missing or fully transparent, or None if none can be."""
    is_transparent = samples.alpha.compare("equal", 0) if keeps_alpha and samples.operand.has_alpha else None
    return any_of(samples.missing, is_transparent)


@lru_cache(maxsize=32)
def _counted_samples_formula(
    operands: tuple[Operand, ...], index: int, colour_count: int, alpha_mode: str | None
) -> Formula:
    """Return a formula with the outputs (samples, counted) for one input.

    `samples` is None if the input serves as it is, which saves a copy. `counted` is None if all samples count.
    """
    samples = OperandSamples(operands, index, colour_count, alpha_mode == "data")
    values = samples.stored.astype("float32") if samples.operand.dtype in HALF_FLOAT_TYPES else samples.stored
    is_not_finite = ~values.test("isfinite") if values.is_float else None
    excluded = any_of(excluded_samples(samples, alpha_mode == "keep"), is_not_finite)
    counted = None if excluded is None else (~excluded).broadcast_channels(values.channels)
    return Formula(None if values.op == "input" else values, counted)


class GroupMeasurement(Measurement):
    """Base class for a statistic of one input's groups. NaN, infinite, missing and transparent samples do not count."""

    def __init__(self, per_channel: bool, index: int = 0) -> None:
        self._per_channel = per_channel
        self._index = index

    def accumulate_rows(self, rows: Array, counted: Array | None) -> Any:
        """Return the accumulator of one block, given as a matrix with a row for each group. Subclasses override this.

        `counted` is true for the samples that count, or is None if they all do.
        """
        raise NotImplementedError

    def accumulate(self, block: Block, recipe: Recipe) -> Any:
        """Arrange one block's samples by group, and return what `accumulate_rows` makes of them."""
        device, xp = block.device, block.device.xp
        samples, counted = self._read_samples(block, recipe)
        if counted is None or device.number(xp.all(counted)):
            return self.accumulate_rows(rows_by_group(samples, self._per_channel), None)
        if not self._per_channel:  # reshaping puts both in the same order, whatever their layouts in memory
            return self.accumulate_rows(xp.reshape(samples, (1, -1)), xp.reshape(counted, (1, -1)))
        return self.accumulate_rows(rows_by_group(samples, True), rows_by_group(counted, True))

    def _read_samples(self, block: Block, recipe: Recipe) -> Sequence[Any]:
        """Return the block's samples, and which of them count or None if they all do."""
        formula = _counted_samples_formula(recipe.operands, self._index, recipe.colour_count, recipe.alpha_mode)
        samples, counted = evaluate(formula, block) if formula.steps else (None, None)
        if samples is None:
            samples = block.device.to_working_type(block.arrays[self._index])
        return samples, counted


class Ranges(NamedTuple):
    """The smallest and largest sample of each group. For a group without samples, `low` is above `high`."""

    low: Array
    high: Array

    @property
    def max_magnitude(self) -> Array:
        """Each group's largest absolute value, or 0 without samples."""
        return np.maximum(np.maximum(-self.low, self.high), 0)

    def merge(self, other: Self) -> Self:
        """Return the ranges that cover both."""
        return type(self)(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


class RangeMeasurement(GroupMeasurement):
    """Measures an input's `Ranges`."""

    sample_bytes = 1

    def accumulate_rows(self, rows: Array, counted: Array | None) -> Ranges:
        """Return the smallest and largest counted sample of each row."""
        device = device_of(rows)
        xp = device.xp
        for_minimum = for_maximum = rows
        if counted is not None:
            floats = rows if device.dtype_of(rows) in FLOAT_TYPES else device.astype(rows, "float64")
            for_minimum = xp.where(counted, floats, inf)
            for_maximum = xp.where(counted, floats, -inf)
        ends = xp.min(for_minimum, axis=1), xp.max(for_maximum, axis=1)
        return Ranges(*(device.to_host(end).astype(np.float64) for end in ends))


class Moments(NamedTuple):
    """The count, mean and scatter of each group, from which its variance and norms follow."""

    size: Array  # the number of samples
    mean: Array  # 0 without samples
    scatter: Array  # the sum of squared deviations from the mean

    @classmethod
    def from_floats(cls, rows: Array, counted: Array | None) -> Self:
        """Return the moments of float64 rows, which are overwritten."""
        device = device_of(rows)
        xp = device.xp
        if counted is None:
            size = np.full(rows.shape[0], rows.shape[1])
            first_samples = rows[:, :1]
        else:
            size = device.to_host(xp.count_nonzero(counted, axis=1))
            first_counted = xp.argmax(device.astype(counted, "uint8"), axis=1, keepdims=True)
            first_samples = xp.take_along_axis(rows, first_counted, axis=1)

        def subtract(values: Array, centres: Array) -> Array:
            values -= device.from_host(centres[:, None])
            return values if counted is None else device.zero_where(values, ~counted)

        # Measured from one of its own samples, a constant image has a scatter of exactly 0.
        pivot = np.where(size > 0, device.to_host(first_samples)[:, 0], 0)
        rows = subtract(rows, pivot)
        shift = device.to_host(xp.sum(rows, axis=1)) / np.maximum(size, 1)
        rows = subtract(rows, shift)
        return cls(size, pivot + shift, device.to_host(device.dot(rows, rows)))

    @classmethod
    def from_magnitudes(cls, rows: Array, counted: Array | None) -> Self:
        """Return the count and mean of the rows' absolute values, with a scatter of 0. The rows are overwritten."""
        device = device_of(rows)
        xp = device.xp
        size = np.full(rows.shape[0], rows.shape[1])
        if counted is not None:
            rows = device.zero_where(rows, ~counted)
            size = device.to_host(xp.count_nonzero(counted, axis=1))
        totals = device.to_host(xp.sum(xp.abs(rows), axis=1))
        return cls(size, totals / np.maximum(size, 1), np.zeros(len(size)))

    @classmethod
    def from_small_integers(cls, rows: Array) -> Self:
        """Return the moments of uint8 or uint16 rows, computed from their exact sums and sums of squares."""
        groups, size = rows.shape
        sums = [device_of(rows).sums(rows[group, :]) for group in range(groups)]
        means = [total / size for total, _ in sums]
        scatters = [(size * squares - total * total) / size for total, squares in sums]
        return cls(np.full(groups, size), np.array(means), np.array(scatters))

    def merge(self, other: Self) -> Self:
        """Return the moments of both sets of samples together, by the pairwise update of mean and variance."""
        size = self.size + other.size
        shift = other.mean - self.mean
        other_share = other.size / np.maximum(size, 1)
        scatter = self.scatter + other.scatter + shift * shift * self.size * other_share
        return type(self)(size, self.mean + shift * other_share, scatter)


class MomentsMeasurement(GroupMeasurement):
    """Measures the `Moments` of A / `units`, or of A if that is None. `measure_moments` explains the parameters."""

    def __init__(self, per_channel: bool, dtype: str, units: Array | None, uses_magnitudes: bool) -> None:
        super().__init__(per_channel)
        self._units = units
        self._uses_magnitudes = uses_magnitudes
        self._has_small_integers = dtype in ("uint8", "uint16")

    def accumulate_rows(self, rows: Array, counted: Array | None) -> Moments:
        """Return the moments of each row, from exact integer sums where that is faster, and otherwise in float64."""
        if self._has_small_integers and counted is None and rows.shape[1] >= _MIN_SAMPLES_FOR_EXACT_SUMS:
            return Moments.from_small_integers(rows)
        device = device_of(rows)
        floats = device.astype(rows, "float64", copy=self._units is None)
        if self._units is not None:
            floats = floats / device.from_host(self._units[:, None])
        if self._uses_magnitudes:
            return Moments.from_magnitudes(floats, counted)
        return Moments.from_floats(floats, counted)


def measure_moments(
    dtype: str, per_channel: bool, uses_magnitudes: bool = False
) -> Passes[tuple[Array | float, Moments]]:
    """Return each group's unit, and the moments of A's samples divided by that unit.

    The unit is 1 except for float64, whose squares could overflow or underflow. There an extra pass finds a power of
    two near the group's largest magnitude. `uses_magnitudes` asks for just the count and the mean of |A|.
    """
    units = None
    if dtype == "float64":
        ranges = yield RangeMeasurement(per_channel)
        _, exponents = np.frexp(ranges.max_magnitude)
        units = np.ldexp(0.5, exponents)
    moments = yield MomentsMeasurement(per_channel, dtype, units, uses_magnitudes)
    return 1.0 if units is None else units, moments


def measure_mean_and_std(dtype: str, per_channel: bool) -> Passes[tuple[tuple[float, ...], tuple[float, ...]]]:
    """Return the mean and the population standard deviation of each of A's groups. Both are NaN without samples."""
    units, moments = yield from measure_moments(dtype, per_channel)
    mean = np.where(moments.size > 0, units * moments.mean, np.nan)
    std = units * np.sqrt(moments.scatter / moments.size)
    return tuple(mean.tolist()), tuple(std.tolist())


class SquareSums(NamedTuple):
    """How many finite samples A has, and the sum of their squares: in all, or for each colour channel.

    They decide whether a float image has the full scale 1, which is then the peak of PSNR and SSIM and what 100% means.
    Integers have a full scale by their type or their file, but floats may as well be depths, elevations or counts.
    """

    counts: Array
    squares: Array

    def merge(self, other: Self) -> Self:
        """Return the counts and sums of both together."""
        return type(self)(self.counts + other.counts, self.squares + other.squares)

    def has_peak_of_one(self, channels: Sequence[int] = (0,)) -> bool:
        """Return whether these channels' root mean square is at most 1, which allows a few samples above 1."""
        return bool(self.squares[list(channels)].sum() <= self.counts[list(channels)].sum())


@lru_cache(maxsize=16)
def _finite_samples_formula(operands: tuple[Operand, ...]) -> Formula:
    """Return a formula with the outputs (A's colours in float64, counted). Missing and non-finite colours are 0."""
    a = OperandSamples(operands, 0, operands[0].colour_count)
    values = a.converted("float64")
    counted = values.test("isfinite")
    if a.missing is not None:
        counted = counted & ~a.missing
    return Formula(where(counted, values, 0), counted)


@lru_cache(maxsize=16)
def _all_samples_formula(operands: tuple[Operand, ...]) -> Formula | None:
    """Return a formula for A's colours as float32 or wider, or None if some of them may be missing."""
    a = OperandSamples(operands, 0, operands[0].colour_count)
    return Formula(a.converted(common_type(a.operand.converted_dtype, "float32"))) if a.missing is None else None


def sum_squares(block: Block, recipe: Recipe, per_channel: bool = False) -> SquareSums:
    """Return A's `SquareSums` in one block."""
    device = block.device
    if formula := _all_samples_formula(recipe.operands):
        values = rows_by_group(block.crop(evaluate(formula, block)[0]), per_channel)
        squares = device.to_host(device.dot(values, values)).astype(np.float64)
        if np.isfinite(squares).all():  # then so is every sample, and none needs a test of its own
            return SquareSums(np.full(squares.shape, values.shape[1]), squares)

    outputs = evaluate(_finite_samples_formula(recipe.operands), block)
    values, counted = (rows_by_group(block.crop(output), per_channel) for output in outputs)
    return SquareSums(
        device.to_host(device.xp.count_nonzero(counted, axis=1)), device.to_host(device.dot(values, values))
    )


class SquareSumMeasurement(Measurement):
    """Measures A's `SquareSums`."""

    reads = (0,)

    def __init__(self, per_channel: bool = False) -> None:
        self._per_channel = per_channel

    def accumulate(self, block: Block, recipe: Recipe) -> SquareSums:
        """Return the counts and sums of one block."""
        return sum_squares(block, recipe, self._per_channel)


def unknown_peak_message(name: str) -> str:
    """Return the start of a message about a float image whose full scale is not known."""
    return f"{name} holds floats with a root mean square above 1, so its full scale is not known"


def require_peak_of_one(name: str) -> Passes[None]:
    """Raise an OperandError if the float image A, whose white is taken to be 1, is too bright for that."""
    sums = yield SquareSumMeasurement()
    if not sums.has_peak_of_one():
        raise OperandError(
            f"{unknown_peak_message(name)}; give a number in its own units in place of the percentage, "
            "or for a colour difference, divide it so that white is 1"
        )

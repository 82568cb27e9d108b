"""Statistics as tallies that merge. Each is taken of *groups* of samples: one group, or one for each channel."""

from collections.abc import Sequence
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES
from imgops.core.recipe import Operand, Recipe
from imgops.devices import device_of
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement, Passes
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import Value, either
from imgops.kernels.formula import Formula
from imgops.ops.samples import OperandSamples

_LONG_ROW = 4096  # so many samples are worth a call of their own


def left_out(samples: OperandSamples, keeps_alpha: bool) -> Value | None:
    """The samples that are missing or fully transparent."""
    clear = samples.alpha.compare("equal", 0) if keeps_alpha and samples.operand.alpha else None
    return either(samples.missing, clear)


@lru_cache(maxsize=32)
def _counted_formula(operands: tuple[Operand, ...], index: int, colours: int, alpha: str | None) -> Formula:
    samples = OperandSamples(operands, index, colours, alpha == "data")
    x = samples.stored.astype("float32") if samples.operand.dtype in FLOAT_TYPES[:2] else samples.stored
    excluded = either(left_out(samples, alpha == "keep"), ~x.test("isfinite") if x.is_float else None)
    return Formula(x, None if excluded is None else (~excluded).spread(x.channels))


def in_groups(x: Array, per_channel: bool) -> Array:
    """A row for each group."""
    device = device_of(x)
    if not per_channel:
        return device.flat(x)[None, :]
    return device.xp.reshape(device.packed(device.xp.moveaxis(x, -1, 0)), (x.shape[-1], -1))


class SampleProbe(Measurement):
    """Takes a statistic of one input's samples, less NaN, infinity, the missing and the fully transparent."""

    def __init__(self, per_channel: bool, index: int = 0) -> None:
        self.per_channel, self._index = per_channel, index

    def measure(self, rows: Array, counted: Array | None) -> Any:
        """`counted` is None if all the samples are."""
        raise NotImplementedError

    def samples(self, block: Block, recipe: Recipe) -> Sequence[Any]:
        """The samples, and which of them count."""
        formula = _counted_formula(recipe.operands, self._index, recipe.colours, recipe.alpha)
        if len(formula.steps) == 1:
            return block.device.widened(block.arrays[self._index]), None
        return evaluate(formula, block)

    def accumulate(self, block: Block, recipe: Recipe) -> Any:
        (x, counted), device = self.samples(block, recipe), block.device
        if counted is None or device.number(device.xp.all(counted)):
            return self.measure(in_groups(x, self.per_channel), None)
        if not self.per_channel:  # both in one order, whatever their layouts
            return self.measure(device.xp.reshape(x, (1, -1)), device.xp.reshape(counted, (1, -1)))
        return self.measure(in_groups(x, True), in_groups(counted, True))


class Ranges(NamedTuple):
    """For a group without samples, low is above high."""

    low: Array
    high: Array

    @property
    def reach(self) -> Array:
        """The largest magnitudes."""
        return np.maximum(np.maximum(-self.low, self.high), 0)

    def merge(self, other: Self) -> Self:
        return type(self)(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


class RangeProbe(SampleProbe):
    sample_bytes = 1

    def measure(self, rows: Array, counted: Array | None) -> Ranges:
        device = device_of(rows)
        xp, lows, highs = device.xp, rows, rows
        if counted is not None:
            wide = rows if device.dtype_of(rows) in FLOAT_TYPES else device.astype(rows, "float64")
            lows, highs = xp.where(counted, wide, inf), xp.where(counted, wide, -inf)
        ends = xp.min(lows, axis=1), xp.max(highs, axis=1)
        return Ranges(*(device.get(end).astype(np.float64) for end in ends))


class Moments(NamedTuple):
    size: Array
    mean: Array  # 0 without samples
    scatter: Array  # the sum of squared distances from the mean

    @classmethod
    def of(cls, rows: Array, counted: Array | None) -> Self:
        """Of float64 rows, which are changed."""
        device = device_of(rows)
        xp, size, first = device.xp, np.full(rows.shape[0], rows.shape[1]), rows[:, :1]
        if counted is not None:
            size = device.get(xp.count_nonzero(counted, axis=1))
            first = xp.take_along_axis(rows, xp.argmax(device.astype(counted, "uint8"), axis=1, keepdims=True), axis=1)

        def centred(x: Array, centre: Array) -> Array:
            x -= device.put(centre[:, None])
            return x if counted is None else device.zeroed(x, ~counted)

        # Measured from one of its own samples, a constant picture has a scatter of exactly 0.
        pivot = np.where(size > 0, device.get(first)[:, 0], 0)
        rows = centred(rows, pivot)
        shift = device.get(xp.sum(rows, axis=1)) / np.maximum(size, 1)
        rows = centred(rows, shift)
        return cls(size, pivot + shift, device.get(device.dot(rows, rows)))

    @classmethod
    def of_magnitudes(cls, rows: Array, counted: Array | None) -> Self:
        """Without their scatter. The rows are changed."""
        device = device_of(rows)
        xp, size = device.xp, np.full(rows.shape[0], rows.shape[1])
        if counted is not None:
            rows, size = device.zeroed(rows, ~counted), device.get(xp.count_nonzero(counted, axis=1))
        totals = device.get(xp.sum(xp.abs(rows), axis=1))
        return cls(size, totals / np.maximum(size, 1), np.zeros(len(size)))

    @classmethod
    def of_small_integers(cls, rows: Array) -> Self:
        """From their exact sums."""
        groups, size = rows.shape
        sums = [device_of(rows).sums(rows[group, :]) for group in range(groups)]
        means = [total / size for total, _ in sums]
        scatters = [(size * squares - total * total) / size for total, squares in sums]
        return cls(np.full(groups, size), np.array(means), np.array(scatters))

    def merge(self, other: Self) -> Self:
        size, shift = self.size + other.size, other.mean - self.mean
        share = other.size / np.maximum(size, 1)
        return type(self)(
            size, self.mean + shift * share, self.scatter + other.scatter + shift * shift * self.size * share
        )


class MomentsProbe(SampleProbe):
    """Moments of the samples in each group's unit. Of their `absolute` values it takes only the mean."""

    def __init__(self, per_channel: bool, dtype: str, units: Array | None, absolute: bool) -> None:
        super().__init__(per_channel)
        self._units, self._absolute = units, absolute
        self._small = dtype in ("uint8", "uint16")

    def measure(self, rows: Array, counted: Array | None) -> Moments:
        if self._small and counted is None and rows.shape[1] >= _LONG_ROW:
            return Moments.of_small_integers(rows)
        device = device_of(rows)
        x = device.astype(rows, "float64", copy=self._units is None)
        if self._units is not None:
            x = x / device.put(self._units[:, None])
        return Moments.of_magnitudes(x, counted) if self._absolute else Moments.of(x, counted)


def moments(dtype: str, per_channel: bool, absolute: bool = False) -> Passes[tuple[Array | float, Moments]]:
    """Each group's unit, and its moments in that."""
    units = None
    if dtype == "float64":  # its squares may overflow or vanish, unless they are taken in a unit near its size
        units = np.ldexp(0.5, np.frexp((yield RangeProbe(per_channel)).reach)[1])
    return 1.0 if units is None else units, (yield MomentsProbe(per_channel, dtype, units, absolute))


def mean_and_std(dtype: str, per_channel: bool) -> Passes[tuple[tuple[float, ...], tuple[float, ...]]]:
    """The population's. Without samples they are NaN."""
    units, (size, mean, scatter) = yield from moments(dtype, per_channel)
    return tuple(np.where(size > 0, units * mean, np.nan).tolist()), tuple((units * np.sqrt(scatter / size)).tolist())

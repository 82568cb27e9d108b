"""Statistics as tallies that merge. Each is taken of *groups* of samples: one group, or one for each channel."""

from collections.abc import Sequence
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np

from imgops.model import Array, Block, Passes, Probe
from imgops.operations.samples import Samples
from imgops.spec.dtypes import FLOATS
from imgops.spec.recipe import Operand, Recipe
from imgops.steps.expression import Value, either
from imgops.steps.formula import Formula
from imgops.steps.run import run


def left_out(samples: Samples, keeps_alpha: bool) -> Value | None:
    """The samples that are missing or fully transparent."""
    clear = samples.alpha.compare("equal", 0) if keeps_alpha and samples.operand.alpha else None
    return either(samples.missing, clear)


@lru_cache(maxsize=32)
def _counted_formula(operands: tuple[Operand, ...], index: int, colours: int, alpha: str | None) -> Formula:
    samples = Samples(operands, index, colours, alpha == "data")
    x = samples.stored.astype("float32") if samples.operand.dtype in FLOATS[:2] else samples.stored
    excluded = either(left_out(samples, alpha == "keep"), ~x.test("isfinite") if x.is_float else None)
    return Formula(x, None if excluded is None else (~excluded).spread(x.channels))


def in_groups(x: Array, per_channel: bool) -> Array:
    """A row for each group."""
    if not per_channel:
        return x.reshape(1, -1) if x.flags.c_contiguous else x.ravel("K")[None]
    return np.ascontiguousarray(np.moveaxis(x, -1, 0)).reshape(x.shape[-1], -1)


class SampleProbe(Probe):
    """Takes a statistic of one input's samples, less NaN, infinity, the missing and the fully transparent."""

    def __init__(self, per_channel: bool, index: int = 0) -> None:
        self.per_channel, self._index = per_channel, index

    def measure(self, rows: Array, counted: Array | None) -> Any:
        """`counted` is None if all the samples are."""
        raise NotImplementedError

    def samples(self, block: Block, recipe: Recipe) -> Sequence[Any]:
        """The samples, and which of them count."""
        formula = _counted_formula(recipe.operands, self._index, recipe.colours, recipe.alpha)
        return [block.arrays[self._index], None] if len(formula.steps) == 1 else run(formula, block)

    def tally(self, block: Block, recipe: Recipe) -> Any:
        x, counted = self.samples(block, recipe)
        if counted is None or counted.all():
            return self.measure(in_groups(x, self.per_channel), None)
        if not self.per_channel:  # both in one order, whatever their layouts
            return self.measure(x.reshape(1, -1), counted.reshape(1, -1))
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
        if counted is None:
            return Ranges(rows.min(axis=1).astype(np.float64), rows.max(axis=1).astype(np.float64))
        wide = rows.astype(np.float64)
        return Ranges(np.where(counted, wide, inf).min(axis=1), np.where(counted, wide, -inf).max(axis=1))


class Moments(NamedTuple):
    size: Array
    mean: Array  # 0 without samples
    scatter: Array  # the sum of squared distances from the mean

    @classmethod
    def of(cls, rows: Array, counted: Array | None) -> Self:
        """Of float64 rows, which are changed."""
        size = np.full(len(rows), rows.shape[1]) if counted is None else counted.sum(axis=1)
        # Measured from one of its own samples, a constant picture has a scatter of exactly 0.
        pivot = rows[:, 0].copy() if counted is None else rows[np.arange(len(rows)), counted.argmax(axis=1)]
        pivot[size == 0] = 0
        shift = np.zeros(len(rows))
        for centre in (pivot, shift):
            if centre is shift:
                shift += rows.sum(axis=1) / np.maximum(size, 1)
            rows -= centre[:, None]
            if counted is not None:
                np.copyto(rows, 0, where=~counted)
        return cls(size, pivot + shift, np.einsum("ij,ij->i", rows, rows))

    def merge(self, other: Self) -> Self:
        size, shift = self.size + other.size, other.mean - self.mean
        share = other.size / np.maximum(size, 1)
        return type(self)(
            size, self.mean + shift * share, self.scatter + other.scatter + shift * shift * self.size * share
        )


class MomentsProbe(SampleProbe):
    """Moments of the samples, or of their magnitudes, in each group's unit."""

    def __init__(self, per_channel: bool, units: Array | None, absolute: bool) -> None:
        super().__init__(per_channel)
        self._units, self._absolute = units, absolute

    def measure(self, rows: Array, counted: Array | None) -> Moments:
        x = rows.astype(np.float64) if self._units is None else rows / self._units[:, None]
        return Moments.of(np.abs(x, out=x) if self._absolute and rows.dtype.kind != "u" else x, counted)


def moments(dtype: str, per_channel: bool, absolute: bool = False) -> Passes[tuple[Array | float, Moments]]:
    """Each group's unit, and its moments in that."""
    units = None
    if dtype == "float64":  # its squares may overflow or vanish, unless they are taken in a unit near its size
        units = np.ldexp(0.5, np.frexp((yield RangeProbe(per_channel)).reach)[1])
    return 1.0 if units is None else units, (yield MomentsProbe(per_channel, units, absolute))


def mean_and_std(dtype: str, per_channel: bool) -> Passes[tuple[tuple[float, ...], tuple[float, ...]]]:
    """The population's. Without samples they are NaN."""
    units, (size, mean, scatter) = yield from moments(dtype, per_channel)
    return tuple(np.where(size > 0, units * mean, np.nan).tolist()), tuple((units * np.sqrt(scatter / size)).tolist())

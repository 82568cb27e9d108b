"""Checks what was measured against the samples, in passes of the verifier's own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import inf, isnan, nan
from typing import Any, NamedTuple, assert_never

import numpy as np

from imgops.core.arrays import Array
from imgops.core.option_values import Real
from imgops.core.recipe import (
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
    Recipe,
    Statistics,
    VerdictParams,
    ZScoreParams,
)
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement, Passes
from imgops.errors import MismatchError
from imgops.verify import cv
from imgops.verify.normalization import Figures, contrast, gain_of, halo, lcn_units_and_noise, reach_and_units
from imgops.verify.sides import Side
from imgops.verify.storing import EPSILON

_RELATIVE = 1e-10  # sums in another order agree to this share of their size


class Table(NamedTuple):
    """A row for each group of samples. The first two columns merge by their minimum and maximum; the rest add."""

    rows: Array

    def merge(self, other: "Table") -> "Table":
        rows = self.rows + other.rows
        rows[:, 0], rows[:, 1] = (
            np.minimum(self.rows[:, 0], other.rows[:, 0]),
            np.maximum(self.rows[:, 1], other.rows[:, 1]),
        )
        return Table(rows)


@dataclass
class Sums(Measurement):
    """A probe. Its columns: least, greatest, count; the sums of y, |y| and y², where y is (x − centre) / unit;
    then, for each mark, how many samples are below it and how many are not above it."""

    per_channel: bool
    of: LcnParams | FlatfieldParams | None = None  # measure the local deviation or the gain, and not A itself
    centres: Sequence[float] | None = None
    units: Sequence[float] | None = None
    marks: Sequence[Sequence[float]] | None = None
    hidden_too: bool = False  # count fully transparent pixels
    lcn_units: Sequence[float] = ()  # what the local deviation is divided by as it is computed

    def __post_init__(self) -> None:
        self.halo = halo(self.of)

    def _samples(self, block: Block, recipe: Recipe) -> tuple[Array, Array]:
        if isinstance(self.of, FlatfieldParams):
            gain = gain_of(block, recipe)
            return gain, np.isfinite(gain)
        a = Side.of(block, recipe, 0)
        x = a.values
        counted: Any = np.isfinite(x) if a.missing is None else np.isfinite(x) & ~a.missing
        if isinstance(self.of, LcnParams):
            x = contrast(a, self.of, np.array(self.lcn_units))[1]
            counted = counted if self.per_channel else counted.any(axis=-1, keepdims=True)
        if recipe.alpha == "keep" and not self.hidden_too:
            counted = counted & (a.alpha != 0)
        return x[block.inner], counted[block.inner]

    def _row(self, x: Array, group: int) -> list[float]:
        marks = self.marks[group] if self.marks else ()
        if not x.size:
            return [inf, -inf, 0, 0, 0, 0, *[0] * 2 * len(marks)]
        sums = [0.0] * 3
        if self.units:
            y = cv.divide(x, self.units[group])
            y = cv.subtract(y, self.centres[group]) if self.centres else y
            sums = [cv.total(y), cv.total(cv.absdiff(y, 0)), cv.total(cv.multiply(y, y))]
        counts = [int(np.count_nonzero(cv.compare(op, x, mark))) for mark in marks for op in ("lt", "le")]
        return [*cv.extremes(x), x.size, *sums, *counts]

    def accumulate(self, block: Block, recipe: Recipe) -> Table:
        x, counted = self._samples(block, recipe)
        groups = [x[..., c][counted[..., c]] for c in range(x.shape[-1])] if self.per_channel else [x[counted]]
        return Table(np.array([self._row(samples, group) for group, samples in enumerate(groups)], np.float64))


def _agree(name: str, figure: str, ours: Sequence[Real], theirs: Sequence[Real], slack: Sequence[Real] | Array) -> None:
    for group, (other, room) in enumerate(zip(theirs, slack, strict=True)):
        own = ours[group % len(ours)]
        if own != other and not (isnan(own) and isnan(other)) and not -room <= own - other <= room:
            raise MismatchError(
                f"{name}: verification failed: {figure} is {float(own)}, but OpenCV makes it {float(other)}"
            )


def _percentiles(params: MinMaxParams, statistics: Statistics, name: str) -> Passes[list[list[Real]]]:
    """A sample has a rank if no more than that many are below it, and more than that many are not above it."""
    marks = [[*ranked.values(), *[0] * (4 - len(ranked))] for ranked in statistics.ranked]
    rows = (yield Sums(params.per_channel, marks=marks)).rows
    ends: list[list[Real]] = []
    for row, ranked in zip(rows, statistics.ranked, strict=True):
        true = {
            rank: Fraction(value)
            for (rank, value), below, upto in zip(ranked.items(), row[6::2], row[7::2], strict=False)
            if below <= rank < upto
        }
        ends.append([])
        for share in params.percentile or ():
            rank, part = divmod(share * (int(row[2]) - 1) / 100, 1)
            if row[2] and not (rank in true and rank + (part > 0) in true):
                raise MismatchError(
                    f"{name}: verification failed: OpenCV's count puts percentile {float(share):g} elsewhere"
                )
            ends[-1].append(true[rank] * (1 - part) + true[rank + (part > 0)] * part if row[2] else nan)
    return ends


def _confirm_range(params: MinMaxParams, statistics: Statistics, name: str) -> Passes[None]:
    if params.source:
        ends: Sequence[Sequence[Real]] = [params.source]
    elif params.percentile:
        ends = yield from _percentiles(params, statistics, name)
    else:
        ends = [row[:2] if row[2] else (nan, nan) for row in (yield Sums(params.per_channel)).rows.tolist()]
    for figure, theirs in zip(("low", "high"), zip(*ends, strict=True), strict=True):
        _agree(name, figure, statistics.values_by_name[figure], theirs, [0] * len(ends))


def _confirm_contrast(params: LcnParams, figures: Figures, name: str) -> Passes[tuple[tuple[float, float], ...]]:
    """Check lcn's mean contrast, and return the least and the greatest sample of each group."""
    ranges = (yield Sums(params.per_channel, hidden_too=True)).rows[:, :2]
    units, noise = lcn_units_and_noise(params, ranges)
    probe = Sums(params.per_channel, params, units=[1] * len(units), lcn_units=units.tolist())
    _, _, count, total, _, _ = (yield probe).rows.T
    means = total / np.maximum(count, 1)

    def in_sample_units(values: Array) -> list[Fraction]:
        return [Fraction(value) * Fraction(unit) for value, unit in zip(values, units, strict=True)]

    room = _RELATIVE * means + noise
    _agree(name, "the mean contrast", figures["contrast"], in_sample_units(means), in_sample_units(room))
    return tuple((least, greatest) for least, greatest in ranges.tolist())


def _confirm_sums(params: ZScoreParams | NormParams | FlatfieldParams, figures: Figures, name: str) -> Passes[None]:
    probe = Sums(True, params) if isinstance(params, FlatfieldParams) else Sums(params.per_channel)
    reach, units = reach_and_units((yield probe).rows[:, :2])
    probe = replace(probe, units=units.tolist())
    least, greatest, count, total, sizes, squares = (yield probe).rows.T
    mean = np.where(least == greatest, least / units, total / count)
    if isinstance(params, NormParams):
        norm = {"max": reach, "l1": sizes * units, "l2": np.sqrt(squares) * units}[params.kind]
        _agree(name, "the norm", figures["norm"], norm, _RELATIVE * norm)
    elif isinstance(params, FlatfieldParams):
        _agree(name, "the mean gain", figures["gain"], mean * units, _RELATIVE * reach)
    else:
        _, _, _, rest, _, squares = (yield replace(probe, centres=np.nan_to_num(mean).tolist())).rows.T
        std = np.sqrt(np.maximum(squares / count - (rest / count) ** 2, 0)) * units
        room = np.where(std > 0, _RELATIVE * std + 64 * EPSILON * reach, 0)
        checks = ("mean", params.mean, (mean + rest / count) * units), ("std", params.std, std)
        for figure, given, theirs in checks:
            _agree(name, f"the {figure}", figures[figure], given or theirs, [0] * len(given) if given else room)


def confirmed(statistics: Statistics, recipe: Recipe, name: str) -> Passes[Statistics]:
    """The statistics, with the ranges of lcn's samples; or an error, unless they are those of the samples."""
    params = recipe.params
    assert not isinstance(params, VerdictParams)  # `verdict.py` checks its metrics
    ranges: tuple[tuple[float, float], ...] = ()
    match params:
        case LcnParams():
            ranges = yield from _confirm_contrast(params, statistics.values_by_name, name)
        case MinMaxParams():
            yield from _confirm_range(params, statistics, name)
        case ZScoreParams() | NormParams() | FlatfieldParams():
            yield from _confirm_sums(params, statistics.values_by_name, name)
        case ArithmeticParams() | CalcParams() | CombineParams() | MaskParams() | LrnParams() | CopyParams():
            pass  # they measure nothing
        case _:
            assert_never(params)
    return statistics._replace(verified_ranges=ranges)

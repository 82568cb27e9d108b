"""The metrics. Each has one home here: what it adds to the verdict's pass, and how its value follows."""

from collections.abc import Callable
from functools import cached_property
from math import inf, isfinite, log10, nextafter, sqrt
from typing import Any, NamedTuple, Self, assert_never

import numpy as np

from imgops.comparison.differences import Differences
from imgops.comparison.operands import Sides
from imgops.core.arrays import Array
from imgops.core.results import Metric
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import either, where
from imgops.kernels.formula import Formula
from imgops.ops.distance import ulps
from imgops.ops.peak import SquareSums, square_sums


class Products(NamedTuple):
    """Σa², Σb², Σab and Σ(a − b)² of the real values: in one row for the colours, and one for alpha that is kept."""

    sums: Array

    def merge(self, other: Self) -> Self:
        return type(self)(self.sums + other.sums)


class Largest(NamedTuple):
    value: float

    @classmethod
    def of(cls, formula: Formula, block: Block) -> Self:
        device = block.device
        return cls(float(device.number(device.xp.max(block.crop(evaluate(formula, block)[0])))))

    def merge(self, other: Self) -> Self:
        return type(self)(max(self.value, other.value))


class Metrics:
    def __init__(self, sides: Sides) -> None:
        self._sides, asked = sides, sides.params.metrics
        wanted = {
            self._products: "sqnr" in asked or "cosine" in asked,
            self._ulps: "ulp" in asked,
            self._reach: sides.params.peak is None,
            self._square_sums: sides.params.assumes_peak,
        }
        self.tallies = tuple(function for function, is_wanted in wanted.items() if is_wanted)

    @cached_property
    def _finite_reals(self) -> Formula:
        """NaN or infinity is 0 here. If the other side lacks it, no metric has a value anyway."""
        a, b = self._sides.reals
        absent = either(self._sides.absent, ~(a.test("isfinite") & b.test("isfinite")))
        assert absent is not None
        return Formula(where(absent, 0, a), where(absent, 0, b))

    def _products(self, block: Block) -> Products:
        a, b = map(block.crop, evaluate(self._finite_reals, block))
        device, parts = block.device, np.s_[:-1, -1:] if self._sides.keeps_alpha else (np.s_[:],)

        def sums(x: Array, y: Array) -> list[float]:
            x, y = device.xp.reshape(x, (-1,)), device.xp.reshape(y, (-1,))
            error = x - y
            return [device.number(device.dot(*pair)) for pair in ((x, x), (y, y), (x, y), (error, error))]

        return Products(np.array([sums(a[..., part], b[..., part]) for part in parts]))

    @cached_property
    def _ulps_formula(self) -> Formula:
        apart = ulps(*self._sides.reals, [side.operand for side in self._sides.samples])
        return Formula(apart if self._sides.absent is None else where(self._sides.absent, 0, apart))

    def _ulps(self, block: Block) -> Largest:
        return Largest.of(self._ulps_formula, block)

    @cached_property
    def _magnitudes(self) -> Formula:
        a = self._sides.samples[0]
        size = abs(a.real("float64" if a.operand.working_dtype in ("float64", "int32", "uint32") else "float32"))
        absent = either(self._sides.ignored, a.missing, ~size.test("isfinite"))
        assert absent is not None
        return Formula(where(absent, 0, size))

    def _reach(self, block: Block) -> Largest:
        return Largest.of(self._magnitudes, block)

    def _square_sums(self, block: Block) -> SquareSums:
        return square_sums(block, self._sides.recipe)

    def peak(self, tally: Differences) -> float | None:
        """Return the peak of PSNR and SSIM, or None for a float image whose samples are too large to have 1."""
        params, own = self._sides.params, dict(zip(self.tallies, tally.metrics, strict=True))
        if params.assumes_peak and not own[self._square_sums].has_peak_of_one():
            return None
        return params.peak or own[self._reach].value

    def figures(self, tally: Differences, make_pass: Callable[[Measurement], Any]) -> dict[str, float | None]:
        """Return the four metrics that every verdict has, those that were asked for, and the peak.

        One that has no value is None.
        """
        peak = self.peak(tally)
        names: tuple[Any, ...] = ("mae", "rmse", "psnr", "max", *self._sides.params.metrics)
        values = {name: self._value(name, tally, make_pass, peak) for name in dict.fromkeys(names)}
        return values | {"peak": int(peak) if peak is not None and peak % 1 == 0 and peak < 2**53 else peak}

    def _value(
        self, metric: Metric, tally: Differences, make_pass: Callable[[Measurement], Any], peak: float | None
    ) -> float | None:
        sides, own = self._sides, dict(zip(self.tallies, tally.metrics, strict=True))
        channels = sides.channels - (sides.keeps_alpha and not tally.shows_alpha)
        samples = max(tally.pixels * channels - tally.missing, 1)
        rmse, undefined = sqrt(tally.squares / samples), tally.largest == inf
        match metric:
            case "max":
                return tally.largest
            case "mae":
                return tally.total / samples
            case "rmse":
                return rmse
            case "psnr":
                return _decibels(peak, rmse, 20) if peak is not None and 0 < rmse < inf else None
            case "ulp":
                return inf if undefined else int(found) if isfinite(found := own[self._ulps].value) else found
            case "ssim":
                from imgops.comparison.ssim import SsimProbe

                if undefined or not (peak or tally.largest == 0):
                    return None
                windows, total = make_pass(SsimProbe(sides, channels, peak or 1))
                highest = nextafter(1, 0) if tally.largest else 1.0  # a small difference can vanish in the rounding
                return min(total / windows, highest) if windows and isfinite(total) else None
            case "sqnr" | "cosine":
                aa, bb, ab, errors = own[self._products].sums[: 1 + tally.shows_alpha].sum(axis=0).tolist()
                if undefined or not isfinite(aa + bb + errors) or (tally.largest and not errors):
                    return None  # the last two only where squares leave float64's range
                if metric == "sqnr":
                    return _decibels(aa, errors, 10) if errors else inf
                if not (errors and aa and bb):
                    return float(not errors)
                return min(max(ab / sqrt(aa) / sqrt(bb), -1.0), 1.0)
        assert_never(metric)


def _decibels(signal: float, noise: float, factor: int) -> float:
    return factor * (log10(signal) - log10(noise)) if signal else -inf

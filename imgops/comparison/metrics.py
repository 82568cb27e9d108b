"""Computes a verdict's metrics: max, MAE, RMSE, PSNR, SSIM, SQNR, cosine similarity, ULP distance and ΔE.

To add a metric:

1. In `core/results.py`, add its name to `Metric` and `METRICS`, and a field of that name to `Verdict`. The options
   --metrics and --require then accept it.
2. Here, add a case to `MetricCalculator._compute`. If the sums in `Differences` are not enough for it, also write a
   block function that returns an accumulator, as `_largest_ulps` does, and list it in `MetricCalculator.__init__`.
   A metric over windows needs a pass of its own instead, as in `_ssim`.
3. If it depends on the peak, add it to `NEED_A_PEAK` in `core/results.py`. In `comparison/verdict.py`, also copy its
   field in `_LayerComparison._limit_peak_metrics`, and name it in the messages that say "PSNR and SSIM".
4. In `verify/verdict.py`, compute it a second time, independently, so that --verify can check it: add a case to
   `_compute_metric`, any new sums to `_sum_for_metrics`, and any allowance for rounding to `_ABSOLUTE_SLACK`.
5. Describe it in `docs/reference/compare.md`.

The reports then show it, with its name in capitals and no unit. To change that, see `metric_label`, `metric_unit` and
`format_metric` in `report/text.py`.
"""

from collections.abc import Callable
from functools import cached_property
from math import inf, isfinite, log10, nextafter, prod, sqrt
from typing import Any, NamedTuple, Self, assert_never

import numpy as np

from imgops.comparison.differences import BlockFunction, Differences
from imgops.comparison.formulas import OperandFormulas
from imgops.core.arrays import Array
from imgops.core.results import Metric
from imgops.engine.blocks import Block
from imgops.engine.measurement import Measurement
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import Value, any_of, where
from imgops.kernels.formula import Formula
from imgops.ops.compare import ulp_distance
from imgops.ops.statistics import SquareSums, sum_squares

_ALWAYS_COMPUTED: tuple[Metric, ...] = ("mae", "rmse", "psnr", "max")
_EXACT_INTEGER_LIMIT = 2**53  # below this, a float64 holds every integer

_PassRunner = Callable[[Measurement], Any]  # makes one more pass over the operands, and returns its accumulator


class ProductSums(NamedTuple):
    """The accumulator for SQNR and cosine similarity: Σa², Σb², Σab and Σ(a − b)² of the real values.

    A sum that is not needed is 0. `MetricCalculator._factors_formula` says when that is.
    """

    sums: Array  # one row of those four for the colours, and a second for alpha if that is kept

    def merge(self, other: Self) -> Self:
        return type(self)(self.sums + other.sums)


class LargestValue(NamedTuple):
    """An accumulator that keeps a maximum."""

    value: float

    def merge(self, other: Self) -> Self:
        return type(self)(max(self.value, other.value))


class CountAndSum(NamedTuple):
    """The accumulator for a mean."""

    size: int
    total: float

    def merge(self, other: Self) -> Self:
        return type(self)(self.size + other.size, self.total + other.total)


class MetricCalculator:
    """Computes the metrics of one comparison, in two stages.

    During the verdict's pass, each of `block_functions` is called with every block, and the accumulators that it
    returns are merged into `Differences`. After the pass, `compute_all` turns those into the metrics' values.
    """

    def __init__(self, formulas: OperandFormulas) -> None:
        self._formulas = formulas
        self._is_quantized = any(operand.quant for operand in formulas.operands)
        params = formulas.params

        functions: list[BlockFunction] = []
        if "sqnr" in params.metrics or "cosine" in params.metrics:
            functions.append(self._sum_products)
        if "ulp" in params.metrics:
            functions.append(self._largest_ulps)
        if "deltae" in params.metrics:
            functions.append(self._sum_colour_differences)
        if params.peak is None:  # the peak is then A's largest magnitude
            functions.append(self._largest_magnitude)
        if params.assumes_peak_of_one:
            functions.append(self._sum_squares)
        self.block_functions = tuple(functions)

    # After the pass: from the accumulators to the values.

    def compute_all(self, differences: Differences, run_pass: _PassRunner) -> dict[str, float | None]:
        """Return, by name, the four metrics that every verdict has, those that were asked for, and the "peak".

        The names are fields of `Verdict`. A metric that has no value is None. `run_pass` is for a metric that needs a
        pass of its own.
        """
        peak = self.find_peak(differences)
        metrics = dict.fromkeys((*_ALWAYS_COMPUTED, *self._formulas.params.metrics))
        values: dict[str, float | None] = {
            metric: self._compute(metric, differences, peak, run_pass) for metric in metrics
        }
        if peak is not None and peak % 1 == 0 and peak < _EXACT_INTEGER_LIMIT:
            peak = int(peak)  # so that it is printed as 255 and not 255.0
        values["peak"] = peak
        return values

    def _compute(
        self, metric: Metric, differences: Differences, peak: float | None, run_pass: _PassRunner
    ) -> float | None:
        """Return one metric's value, or None if it has none for these operands."""
        match metric:
            case "max":
                return differences.largest
            case "mae":
                return differences.total / self._count_samples(differences)
            case "rmse":
                return self._rmse(differences)
            case "psnr":
                return self._psnr(differences, peak)
            case "ssim":
                return self._ssim(differences, peak, run_pass)
            case "sqnr":
                return self._sqnr(differences)
            case "cosine":
                return self._cosine(differences)
            case "ulp":
                return self._ulp(differences)
            case "deltae":
                count, total = self._accumulator_from(self._sum_colour_differences, differences)
                return total / count if count and differences.largest != inf else None
        assert_never(metric)

    def _rmse(self, differences: Differences) -> float:
        """Return the root mean square error."""
        return sqrt(differences.squares / self._count_samples(differences))

    def _psnr(self, differences: Differences, peak: float | None) -> float | None:
        """Return the peak signal-to-noise ratio in dB, or None without a peak or if the RMSE is 0 or infinite."""
        rmse = self._rmse(differences)
        return _decibels(peak, rmse, 20) if peak is not None and 0 < rmse < inf else None

    def _ssim(self, differences: Differences, peak: float | None, run_pass: _PassRunner) -> float | None:
        """Make the SSIM pass and return the mean over its windows, or None if that is not defined."""
        from imgops.comparison.ssim import SsimMeasurement

        lacks_needed_peak = not peak and differences.largest != 0  # equal images score 1 with any peak
        if differences.largest == inf or lacks_needed_peak:
            return None
        windows, total = run_pass(SsimMeasurement(self._formulas, self._count_channels(differences), peak or 1))
        if not (windows and isfinite(total)):
            return None
        # A small difference can vanish in the rounding, but only equal images may score 1.
        highest = nextafter(1, 0) if differences.largest else 1.0
        return min(total / windows, highest)

    def _sqnr(self, differences: Differences) -> float | None:
        """Return the signal-to-quantization-noise ratio in dB, with A as the signal."""
        sums = self._total_products(differences)
        if sums is None:
            return None
        aa, _, _, squared_error = sums
        return _decibels(aa, squared_error, 10) if squared_error else inf

    def _cosine(self, differences: Differences) -> float | None:
        """Return the cosine similarity of A and B. It is 1 if they are equal, and 0 if only one is all zeros."""
        sums = self._total_products(differences)
        if sums is None:
            return None
        aa, bb, ab, squared_error = sums
        if not squared_error:
            return 1.0
        if not (aa and bb):
            return 0.0
        return min(max(ab / sqrt(aa) / sqrt(bb), -1.0), 1.0)

    def _ulp(self, differences: Differences) -> float:
        """Return the largest distance in units in the last place."""
        if differences.largest == inf:
            return inf
        largest = self._accumulator_from(self._largest_ulps, differences).value
        return int(largest) if isfinite(largest) else largest

    def find_peak(self, differences: Differences) -> float | None:
        """Return the peak for PSNR and SSIM, or None for a float image whose samples are too large to assume 1."""
        params = self._formulas.params
        if params.assumes_peak_of_one and not self._accumulator_from(self._sum_squares, differences).has_peak_of_one():
            return None
        return params.peak or self._accumulator_from(self._largest_magnitude, differences).value

    def _accumulator_from(self, function: BlockFunction, differences: Differences) -> Any:
        """Return the merged accumulator that one of `block_functions` produced during the pass."""
        return differences.metric_accumulators[self.block_functions.index(function)]

    def _count_channels(self, differences: Differences) -> int:
        """Return how many channels the metrics average over. A kept alpha counts only if it is not all opaque."""
        has_opaque_alpha = self._formulas.keeps_alpha and not differences.is_translucent
        return self._formulas.channels - 1 if has_opaque_alpha else self._formulas.channels

    def _count_samples(self, differences: Differences) -> int:
        """Return how many samples the metrics average over, or 1 if there are none."""
        return max(differences.pixels * self._count_channels(differences) - differences.missing, 1)

    def _total_products(self, differences: Differences) -> list[float] | None:
        """Return Σa², Σb², Σab and Σ(a − b)² over the channels that count, or None if they are out of range."""
        rows = 2 if differences.is_translucent else 1  # the second row is alpha's
        sums = self._accumulator_from(self._sum_products, differences).sums
        aa, bb, ab, squared_error = sums[:rows].sum(axis=0).tolist()
        if not self._is_quantized:
            squared_error = differences.squares
        overflowed = not isfinite(aa + bb + squared_error)
        underflowed = differences.largest and not squared_error
        if differences.largest == inf or overflowed or underflowed:
            return None
        return [aa, bb, ab, squared_error]

    # During the pass: the block functions, each after the formula that it evaluates.

    def _factors_formula(self, a: Value, b: Value) -> Formula:
        """Return the formula for a, b and a − b, with None for an output that is not needed.

        Only cosine similarity needs b. `Differences` has Σ(a − b)² already, unless it may be in quantization steps.
        """
        needs_b = "cosine" in self._formulas.params.metrics
        return Formula(a, b if needs_b else None, a - b if self._is_quantized else None)

    @cached_property
    def _factors(self) -> Formula:
        """The `_factors_formula` of the real values of A and B."""
        return self._factors_formula(*self._formulas.reals)

    @cached_property
    def _finite_factors(self) -> Formula:
        """The same as `_factors`, with 0 where a sample is excluded or either is not finite.

        That hides nothing: unless both operands have the same NaN or infinity, SQNR and cosine have no value anyway.
        """
        a, b = self._formulas.reals
        skipped = any_of(self._formulas.excluded, ~(a.test("isfinite") & b.test("isfinite")))
        assert skipped is not None
        return self._factors_formula(where(skipped, 0, a), where(skipped, 0, b))

    def _sum_products(self, block: Block) -> ProductSums:
        """Return the block's sums for SQNR and cosine similarity."""
        if self._formulas.excluded is None:
            products = self._sum_products_of(self._factors, block)
            if np.isfinite(products.sums).all():  # then so is every sample that was summed, and none needs a test
                return products
        return self._sum_products_of(self._finite_factors, block)

    def _sum_products_of(self, factors: Formula, block: Block) -> ProductSums:
        """Return the sums of products of the values that a `_factors_formula` gives in one block."""
        a, b, error = evaluate(factors, block)
        device = block.device

        def sum_product(x: Array | None, y: Array | None, channels: slice) -> float:
            if x is None or y is None:
                return 0.0
            flat_x = device.ravel(block.crop(x)[..., channels])
            flat_y = flat_x if y is x else device.ravel(block.crop(y)[..., channels])
            return device.number(device.dot(flat_x, flat_y))

        colours_and_alpha = [slice(None, -1), slice(-1, None)] if self._formulas.keeps_alpha else [slice(None)]
        pairs = (a, a), (b, b), (a, b), (error, error)
        return ProductSums(np.array([[sum_product(*pair, part) for pair in pairs] for part in colours_and_alpha]))

    @cached_property
    def _ulp_distances(self) -> Formula:
        """The formula for each sample's distance in units in the last place, which is 0 where it is excluded."""
        distances = ulp_distance(*self._formulas.reals, self._formulas.operands)
        excluded = self._formulas.excluded
        return Formula(distances if excluded is None else where(excluded, 0, distances))

    def _largest_ulps(self, block: Block) -> LargestValue:
        """Return the block's largest distance in units in the last place."""
        return _largest_output(self._ulp_distances, block)

    def _sum_colour_differences(self, block: Block) -> CountAndSum:
        """Return how many of the block's pixels count, and the sum of their CIEDE2000 differences."""
        device = block.device
        differences, is_excluded = evaluate(self._formulas.counted_colour_differences, block)
        differences = block.crop(differences)
        excluded = 0 if is_excluded is None else device.count(block.crop(is_excluded))
        return CountAndSum(prod(differences.shape) - excluded, float(device.to_host(differences).sum(dtype=np.float64)))

    def _magnitudes_formula(self, only_finite: bool) -> Formula:
        """Return the formula for A's absolute real values, with 0 for those that are left out."""
        a = self._formulas.operand_samples[0]
        dtype = "float64" if a.operand.converted_dtype in ("float64", "int32", "uint32") else "float32"
        magnitudes = abs(a.real(dtype))
        skipped = any_of(self._formulas.ignored, a.missing, ~magnitudes.test("isfinite") if only_finite else None)
        return Formula(magnitudes if skipped is None else where(skipped, 0, magnitudes))

    @cached_property
    def _magnitudes(self) -> tuple[Formula, Formula]:
        """The formulas for all of A's magnitudes, and for only the finite ones, which is slower."""
        return self._magnitudes_formula(only_finite=False), self._magnitudes_formula(only_finite=True)

    def _largest_magnitude(self, block: Block) -> LargestValue:
        """Return A's largest finite magnitude in the block. The largest of all is a float tensor's peak."""
        all_magnitudes, finite_magnitudes = self._magnitudes
        largest = _largest_output(all_magnitudes, block)
        return largest if isfinite(largest.value) else _largest_output(finite_magnitudes, block)

    def _sum_squares(self, block: Block) -> SquareSums:
        """Return the sum of A's squares in the block, which shows whether a peak of 1 may be assumed."""
        return sum_squares(block, self._formulas.recipe)


def _largest_output(formula: Formula, block: Block) -> LargestValue:
    """Evaluate a formula of one output, and return its largest value in the block, leaving out the halo."""
    device = block.device
    values = block.crop(evaluate(formula, block)[0])
    return LargestValue(float(device.number(device.xp.max(values))))


def _decibels(signal: float, noise: float, factor: int) -> float:
    """Return the ratio of signal to noise in dB. The factor is 20 for amplitudes, and 10 for powers."""
    return factor * (log10(signal) - log10(noise)) if signal else -inf

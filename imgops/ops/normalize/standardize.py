"""`normalize --method zscore`, `l1`, `l2` and `max`.

All four compute (x − mean) / divisor in float64, and give 0 if the divisor is 0. For zscore the divisor is the standard
deviation. For the others it is a norm of the samples, and no mean is subtracted.
"""

from collections.abc import Mapping, Sequence
from math import isnan
from sys import float_info
from typing import Literal, assert_never

import numpy as np

from imgops.core.dtypes import INTEGER_RANGES, float_result_type
from imgops.core.option_types import Real
from imgops.core.params import NormParams, ZScoreParams
from imgops.core.recipe import Recipe, Statistics
from imgops.engine.measurement import Passes
from imgops.errors import OperandError
from imgops.kernels.expression import constant, where
from imgops.kernels.float32_rewrite import as_float32
from imgops.ops.base import AlignedInputs, Kernel, OperationPlan
from imgops.ops.normalize.base import NormalizeOperation, build_normalized_formula, plan_normalization, require_finite
from imgops.ops.samples import samples_of_input
from imgops.ops.statistics import RangeMeasurement, measure_mean_and_std, measure_moments

_HUGE_MEAN = 2.0**970  # with a mean this large, x − mean can overflow, but x / 2 − mean / 2 cannot


class ZScoreOperation(NormalizeOperation[ZScoreParams]):
    """Subtracts a mean from A and divides by a standard deviation. Each is measured, unless an option gives it."""

    def plan(self, aligned: AlignedInputs) -> OperationPlan[ZScoreParams]:
        """Convert --mean and --std to A's units, or raise an OperandError if their unit is in doubt."""
        options = aligned.options
        a = aligned.main_operands[0]
        numbers = (*options.mean, *options.std)
        if a.dtype in INTEGER_RANGES and numbers and not options.mixed and all(0 <= number <= 1 for number in numbers):
            raise OperandError(
                f"{aligned.name(0)} is {a.dtype} but --mean and --std lie within 0 to 1, so their units may differ; "
                "use --mixed scale if they are fractions of full scale, or --mixed raw if they are sample values"
            )
        unit = a.full_scale if options.mixed == "scale" else 1
        mean = tuple(number * unit for number in options.mean) or None
        std = tuple(number * unit for number in options.std) or None
        return plan_normalization(aligned, ZScoreParams(mean, std, options.per_channel), float_result_type(a.dtype))

    def measure(self, recipe: Recipe[ZScoreParams], names: Sequence[str]) -> Passes[Statistics]:
        """Return the mean and the standard deviation. No pass is needed if options give both."""
        params = recipe.params
        if params.mean and params.std:
            return Statistics({"mean": params.mean, "std": params.std})
        mean, std = yield from measure_mean_and_std(recipe.operands[0].dtype, params.per_channel)
        if not params.std:
            _refuse_subnormal(std, "standard deviation", names[0])
        return Statistics({"mean": params.mean or mean, "std": params.std or std})

    def build_kernel(
        self, recipe: Recipe[ZScoreParams], statistics: Mapping[str, tuple[Real, ...]], marks_clipped: bool
    ) -> Kernel:
        """Return the kernel for (x − mean) / std."""
        return _build_standardizing_kernel(recipe, statistics["mean"], statistics["std"], marks_clipped)


class NormOperation(NormalizeOperation[NormParams]):
    """Divides A by its L1, L2 or maximum norm."""

    def __init__(self, kind: Literal["l1", "l2", "max"]) -> None:
        self._kind = kind

    def plan(self, aligned: AlignedInputs) -> OperationPlan[NormParams]:
        """Plan a float result."""
        params = NormParams(self._kind, aligned.options.per_channel)
        return plan_normalization(aligned, params, float_result_type(aligned.main_operands[0].dtype))

    def measure(self, recipe: Recipe[NormParams], names: Sequence[str]) -> Passes[Statistics]:
        """Return the norm of all the samples, or under --per-channel of each channel."""
        dtype = recipe.operands[0].dtype
        per_channel = recipe.params.per_channel
        match self._kind:
            case "max":
                ranges = yield RangeMeasurement(per_channel)
                norms = ranges.max_magnitude
            case "l1":
                units, moments = yield from measure_moments(dtype, per_channel, uses_magnitudes=True)
                norms = units * (moments.size * moments.mean)
            case "l2":
                units, moments = yield from measure_moments(dtype, per_channel)
                norms = units * np.sqrt(moments.scatter + moments.size * moments.mean**2)
                _refuse_subnormal(norms.tolist(), "norm", names[0])
            case _:
                assert_never(self._kind)
        require_finite(norms.tolist(), "norm", names[0])
        return Statistics({"norm": tuple(norms.tolist())})

    def build_kernel(
        self, recipe: Recipe[NormParams], statistics: Mapping[str, tuple[Real, ...]], marks_clipped: bool
    ) -> Kernel:
        """Return the kernel for x / norm."""
        return _build_standardizing_kernel(recipe, (0.0,), statistics["norm"], marks_clipped)


def _refuse_subnormal(divisors: Sequence[float], statistic: str, name: str) -> None:
    """Raise an OperandError if a measured divisor is subnormal, because rounding it to float64 has lost digits."""
    if any(0 < divisor < float_info.min for divisor in divisors):
        raise OperandError(
            f"{name}: the {statistic} is too small for float64; "
            "scale the samples up first, as with imgops multiply FILE 1e100"
        )


def _build_standardizing_kernel(
    recipe: Recipe, means: Sequence[Real], divisors: Sequence[Real], marks_clipped: bool
) -> Kernel:
    """Return the kernel for (x − mean) / divisor, which is 0 if the divisor is. NaN and infinity stay what they are."""
    # A statistic is NaN if no sample counted towards it.
    means = tuple(0.0 if isnan(mean) else float(mean) for mean in means)
    divisors = tuple(0.0 if isnan(divisor) else float(divisor) for divisor in divisors)
    safe_divisors = tuple(divisor or 1 for divisor in divisors)

    x = samples_of_input(recipe, 0).stored.astype("float64")
    if all(-_HUGE_MEAN < mean < _HUGE_MEAN for mean in means):
        value = (x - means if any(means) else x) / safe_divisors
    else:
        value = (x / 2 - tuple(mean / 2 for mean in means)) / safe_divisors * 2
    if not all(divisors):
        value = where(x.test("isfinite") & constant(divisors, "float64").compare("equal", 0), 0, value)
    if recipe.store.before_alpha.dtype == "float32":
        value = as_float32(value)
    return Kernel(build_normalized_formula(recipe, value, marks_clipped))

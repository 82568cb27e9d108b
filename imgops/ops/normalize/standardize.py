"""`normalize --method zscore`, `l1`, `l2` and `max`: (x − mean) / divisor, and 0 if the divisor is 0."""

from collections.abc import Mapping, Sequence
from math import isnan
from sys import float_info
from typing import Literal, assert_never

import numpy as np

from imgops.core.dtypes import INTEGER_RANGES, real_type
from imgops.core.option_values import Real
from imgops.core.recipe import NormParams, Recipe, Statistics, ZScoreParams
from imgops.engine.measurement import Passes
from imgops.errors import OperandError
from imgops.kernels.expression import constant, where
from imgops.ops.base import AlignedInputs, Kernel, OperationPlan
from imgops.ops.normalize.base import NormalizeOperation, normalization_plan, normalized, require_finite
from imgops.ops.samples import samples_of
from imgops.ops.statistics import RangeProbe, mean_and_std, moments

_HUGE_MEAN = 2.0**970  # from here on x - mean can overflow, though half of it cannot


def _require_precise(divisors: Sequence[float], statistic: str, name: str) -> None:
    """Refuse a measured divisor that is subnormal, because rounding it to float64 has lost digits."""
    if any(0 < divisor < float_info.min for divisor in divisors):
        raise OperandError(f"{name}: the {statistic} is too small for float64; scale the samples up first")


def _standardized(recipe: Recipe, means: Sequence[Real], divisors: Sequence[Real], count: bool) -> Kernel:
    """NaN and infinity stay what they are."""
    centres, spreads = (tuple(0.0 if isnan(each) else float(each) for each in given) for given in (means, divisors))
    x = samples_of(recipe, 0).stored.astype("float64")
    if max(map(abs, centres)) < _HUGE_MEAN:
        value = (x - centres if any(centres) else x) / tuple(spread or 1 for spread in spreads)
    else:
        value = (x / 2 - tuple(centre / 2 for centre in centres)) / tuple(spread or 1 for spread in spreads) * 2
    if not all(spreads):
        value = where(x.test("isfinite") & constant(spreads, "float64").compare("equal", 0), 0, value)
    return Kernel(normalized(recipe, value, count))


class ZScoreOperation(NormalizeOperation[ZScoreParams]):
    def plan(self, aligned: AlignedInputs) -> OperationPlan[ZScoreParams]:
        options, dtype = aligned.options, aligned.main_operands[0].dtype
        given = (*options.mean, *options.std)
        if dtype in INTEGER_RANGES and given and not options.mixed and all(0 <= value <= 1 for value in given):
            raise OperandError(
                f"{aligned.name(0)} is {dtype} but --mean and --std lie within 0 to 1, so their units may differ; "
                "use --mixed scale if they are shares of full scale, or --mixed raw if they are sample values"
            )
        unit = aligned.main_operands[0].full_scale if options.mixed == "scale" else 1
        mean, std = (tuple(value * unit for value in values) or None for values in (options.mean, options.std))
        return normalization_plan(aligned, ZScoreParams(mean, std, options.per_channel), real_type(dtype))

    def measure(self, recipe: Recipe[ZScoreParams], names: Sequence[str]) -> Passes[Statistics]:
        params = recipe.params
        if params.mean and params.std:
            return Statistics({"mean": params.mean, "std": params.std})
        mean, std = yield from mean_and_std(recipe.operands[0].dtype, params.per_channel)
        if not params.std:
            _require_precise(std, "standard deviation", names[0])
        return Statistics({"mean": params.mean or mean, "std": params.std or std})

    def build_kernel(
        self, recipe: Recipe[ZScoreParams], statistics: Mapping[str, tuple[Real, ...]], count: bool
    ) -> Kernel:
        return _standardized(recipe, statistics["mean"], statistics["std"], count)


class NormOperation(NormalizeOperation[NormParams]):
    def __init__(self, kind: Literal["l1", "l2", "max"]) -> None:
        self._kind = kind

    def plan(self, aligned: AlignedInputs) -> OperationPlan[NormParams]:
        return normalization_plan(
            aligned, NormParams(self._kind, aligned.options.per_channel), real_type(aligned.main_operands[0].dtype)
        )

    def measure(self, recipe: Recipe[NormParams], names: Sequence[str]) -> Passes[Statistics]:
        dtype, per_channel = recipe.operands[0].dtype, recipe.params.per_channel
        match self._kind:
            case "max":
                norms = (yield RangeProbe(per_channel)).reach
            case "l1":
                units, (size, mean, _) = yield from moments(dtype, per_channel, absolute=True)
                norms = units * (size * mean)
            case "l2":
                units, (size, mean, scatter) = yield from moments(dtype, per_channel)
                norms = units * np.sqrt(scatter + size * mean**2)
                _require_precise(norms.tolist(), "norm", names[0])
            case _:
                assert_never(self._kind)
        require_finite(norms.tolist(), "norm", names[0])
        return Statistics({"norm": tuple(norms.tolist())})

    def build_kernel(
        self, recipe: Recipe[NormParams], statistics: Mapping[str, tuple[Real, ...]], count: bool
    ) -> Kernel:
        return _standardized(recipe, (0.0,), statistics["norm"], count)

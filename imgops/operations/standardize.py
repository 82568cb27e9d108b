"""`normalize --method zscore`, `l1`, `l2` and `max`: (x − mean) / divisor, and 0 if the divisor is 0."""

from collections.abc import Sequence
from math import isnan
from sys import float_info
from typing import Literal, assert_never

import numpy as np

from imgops.errors import OperandError
from imgops.model import Passes
from imgops.operations.home import Call, Decision, Program
from imgops.operations.normalization import NormalizationHome, decision, normalized, require_finite
from imgops.operations.samples import samples_of
from imgops.operations.statistics import RangeProbe, mean_and_std, moments
from imgops.spec.dtypes import RANGES, real_type
from imgops.spec.recipe import Norm, Recipe, Statistics, ZScore
from imgops.spec.values import Real
from imgops.steps.expression import constant, where

_HUGE_MEAN = 2.0**970  # from here on x - mean can overflow, though half of it cannot


def _require_precise(divisors: Sequence[float], statistic: str, name: str) -> None:
    """Refuse a measured divisor that is subnormal, because rounding it to float64 has lost digits."""
    if any(0 < divisor < float_info.min for divisor in divisors):
        raise OperandError(f"{name}: the {statistic} is too small for float64; scale the samples up first")


def _standardized(recipe: Recipe, means: Sequence[Real], divisors: Sequence[Real], count: bool) -> Program:
    """NaN and infinity stay what they are."""
    centres, spreads = (tuple(0.0 if isnan(each) else float(each) for each in given) for given in (means, divisors))
    x = samples_of(recipe, 0).stored.astype("float64")
    if max(map(abs, centres)) < _HUGE_MEAN:
        value = (x - centres if any(centres) else x) / tuple(spread or 1 for spread in spreads)
    else:
        value = (x / 2 - tuple(centre / 2 for centre in centres)) / tuple(spread or 1 for spread in spreads) * 2
    if not all(spreads):
        value = where(x.test("isfinite") & constant(spreads, "float64").compare("equal", 0), 0, value)
    return Program(normalized(recipe, value, count))


class ZScoreHome(NormalizationHome):
    def decide(self, call: Call) -> Decision:
        options, dtype = call.options, call.sides[0].dtype
        given = (*(options["mean"] or ()), *(options["std"] or ()))
        if dtype in RANGES and given and "mixed" not in options and all(0 <= value <= 1 for value in given):
            raise OperandError(
                f"{call.name(0)} is {dtype} but --mean and --std lie within 0 to 1, so their units may differ; "
                "use --mixed scale if they are shares of full scale, or --mixed raw if they are sample values"
            )
        unit = call.sides[0].full_scale if options["mixed"] == "scale" else 1
        mean, std = (options[key] and tuple(value * unit for value in options[key]) for key in ("mean", "std"))
        return decision(call, ZScore(mean, std, "per_channel" in options), real_type(dtype))

    def measure(self, recipe: Recipe, names: Sequence[str]) -> Passes[Statistics]:
        operation: ZScore = recipe.operation
        if operation.mean and operation.std:
            return Statistics({"mean": operation.mean, "std": operation.std})
        mean, std = yield from mean_and_std(recipe.operands[0].dtype, operation.per_channel)
        if not operation.std:
            _require_precise(std, "standard deviation", names[0])
        return Statistics({"mean": operation.mean or mean, "std": operation.std or std})

    def program(self, recipe: Recipe, figures: dict[str, tuple[Real, ...]], count: bool) -> Program:
        return _standardized(recipe, figures["mean"], figures["std"], count)


class NormHome(NormalizationHome):
    def __init__(self, kind: Literal["l1", "l2", "max"]) -> None:
        self._kind = kind

    def decide(self, call: Call) -> Decision:
        return decision(call, Norm(self._kind, "per_channel" in call.options), real_type(call.sides[0].dtype))

    def measure(self, recipe: Recipe, names: Sequence[str]) -> Passes[Statistics]:
        dtype, per_channel = recipe.operands[0].dtype, recipe.operation.per_channel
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

    def program(self, recipe: Recipe, figures: dict[str, tuple[Real, ...]], count: bool) -> Program:
        return _standardized(recipe, (0.0,), figures["norm"], count)

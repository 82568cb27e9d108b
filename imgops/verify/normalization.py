"""The normalizations, recomputed from statistics that `statistics.confirmed` has confirmed."""

from fractions import Fraction
from math import isnan, lcm, ulp
from typing import Any, assert_never

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES
from imgops.core.option_values import Real
from imgops.core.recipe import (
    FlatfieldParams,
    LcnParams,
    LrnParams,
    MinMaxParams,
    NormParams,
    Recipe,
    Statistics,
    StoreParams,
    ZScoreParams,
)
from imgops.engine.blocks import Block
from imgops.verify import cv, functions
from imgops.verify.sides import Expected, Side, any_of, least_alpha
from imgops.verify.storing import EPSILON, EXACT_BELOW, Bounds, by_channel, channel, stored_near, stored_quotient

Figures = dict[str, tuple[Real, ...]]
_FLOAT64_ULPS = 8
_HUGE_MEAN = 2.0**970  # from here on x - mean can overflow
_LARGEST_LOG = 600  # of a step of lrn that is still far from overflow and underflow
_SHIFT = 550  # samples are scaled by two to this power, or its inverse, where their squares do not fit float64


def halo(params: object) -> int:
    if isinstance(params, LrnParams) and params.within:
        return (params.size - 1) // 2
    return 2 * ((params.size - 1) // 2) if isinstance(params, LcnParams) else 0


def _minmax(
    x: Array, dtype: str, low: Fraction, high: Fraction, target: tuple[Fraction, Fraction], store: StoreParams
) -> Bounds:
    source_unit, target_unit = (lcm(low.denominator, high.denominator), lcm(*(end.denominator for end in target)))
    start, width = int(low * source_unit), int((high - low) * source_unit)
    first, last = (int(end * target_unit) for end in target)
    reach = (abs(start) + width + 2 * source_unit) * (abs(first) + abs(last) + target_unit)
    if dtype in INTEGER_RANGES and store.dtype in INTEGER_RANGES and reach + 2**32 * source_unit < EXACT_BELOW:
        along = cv.subtract(cv.multiply(x, source_unit), start).clip(0, width or 1)
        return stored_quotient(
            cv.add(cv.multiply(along, last - first), first * (width or 1)), target_unit * (width or 1), store
        )
    unit = 4 if high - low > 1e308 else 1
    along, span = cv.subtract(cv.divide(x, unit), float(low / unit)), float((high - low) / unit)
    share = cv.divide(along, span).clip(0, 1) if span else np.where(np.isnan(x), x, along > 0)
    value = cv.add(cv.multiply(share, float(target[1] - target[0])), float(target[0]))
    doubt = 1 + (float(max(abs(low), abs(high)) / unit) / span if span else 0)
    return stored_near(value, _FLOAT64_ULPS * EPSILON * float(max(map(abs, target))) * doubt, store)


def _standardized(x: Array, figures: Figures, store: StoreParams) -> Bounds:
    mean, divisor = (
        np.nan_to_num(np.array(each, np.float64), posinf=np.inf)
        for each in (figures.get("mean", (0,)), figures.get("std") or figures["norm"])
    )
    if np.abs(mean).max() < _HUGE_MEAN:
        quotient = cv.divide(cv.subtract(x, mean), divisor)
    else:
        quotient = cv.multiply(cv.divide(cv.subtract(cv.divide(x, 2), mean / 2), divisor), 2)
    value = np.where(divisor == 0, np.where(np.isfinite(x), 0, x), quotient)
    return stored_near(value, 0, store)


def _sums_of_squares(x: Array, params: LrnParams) -> Array:
    """Return the sum of the squares in each sample's window."""
    return (cv.filter_planes if params.within else cv.filter_rows)(cv.multiply(x, x), np.ones(params.size))


def _log_of_any_base(x: Array, sums: Array, params: LrnParams, alpha: float) -> Array:
    """Return ln(k + alpha·Σx²), even where the sums have overflowed or underflowed."""
    log_sums, _ = functions.log(sums)
    for shift, unfit in ((-_SHIFT, log_sums > _LARGEST_LOG), (_SHIFT, log_sums < -_LARGEST_LOG)):
        shifted, _ = functions.log(_sums_of_squares(cv.multiply(x, 2.0**shift), params))
        log_sums = np.where(unfit, cv.subtract(shifted, 2 * shift * np.log(2)), log_sums)
    return np.logaddexp(np.log(float(params.k)), cv.add(log_sums, np.log(alpha)))


def _lrn(side: Side, params: LrnParams, store: StoreParams) -> Bounds:
    x = side.real if side.missing is None else np.where(side.missing, 0, side.real)
    sums, terms = _sums_of_squares(x, params), params.size * (2 if params.within else 1)
    count = params.size ** (2 if params.within else 1) if params.average else 1
    alpha, beta = float(params.alpha / count), float(params.beta)
    logarithm = cv.log(cv.add(cv.multiply(sums, alpha), float(params.k)))
    value = cv.divide(x, cv.exp(cv.multiply(logarithm, beta))) if beta else x
    extreme = np.isinf(sums) | (np.abs(logarithm) > _LARGEST_LOG / max(abs(beta), 1))
    if beta and extreme.any():
        logarithm = np.where(extreme, _log_of_any_base(x, sums, params, alpha), logarithm)
        half_power, _ = functions.exp(cv.multiply(logarithm, beta / 2))
        value = np.where(extreme, cv.divide(cv.divide(x, half_power), half_power), value)
    # Each term of the sum is rounded, and the power multiplies that and its own error. In float64 the errors of the
    # logarithm and the exponential above count too.
    log_ulps = np.nan_to_num(np.abs(logarithm), posinf=0) * (4 if params.work == "float64" else 1)
    ulps = 4 + abs(beta) * (terms + 4 + log_ulps)
    info = np.finfo(params.work)
    return stored_near(
        value, np.where(value == 0, 0, ulps * float(info.eps) * np.abs(value) + float(info.smallest_subnormal)), store
    )


def reach_and_units(ranges: Array) -> tuple[Array, Array]:
    """Return each range's largest magnitude, and a power of two near it in whose units squares fit float64.

    Each row has a least and a greatest sample. Without samples the least is above the greatest.
    """
    reach = np.maximum(np.maximum(-ranges[:, 0], ranges[:, 1]), 0)
    return reach, np.where(reach > 0, np.ldexp(0.5, np.frexp(reach)[1]), 1)


def contrast(side: Side, params: LcnParams, units: Array) -> tuple[Array, Array]:
    """Return the distance from the local mean and the local deviation, both divided by `units`.

    The distance is NaN for a sample that is left out.
    """
    present = np.isfinite(side.values) if side.missing is None else np.isfinite(side.values) & ~side.missing
    axes = (-3, -2) if params.per_channel else (-3, -2, -1)
    x = side.values / units
    x = cv.subtract(x, np.min(x, axes, keepdims=True, where=present, initial=np.inf))
    steps = (np.arange(params.size) - params.size // 2) / float(params.sigma)
    taps = cv.exp(cv.multiply(cv.multiply(steps, steps), -0.5))

    def window(z: Array) -> Array:
        z = np.where(present, z, 0.0)
        return cv.filter_planes(z if params.per_channel else z.sum(axis=-1, keepdims=True), taps)

    weight = window(np.ones(1))
    distance = np.where(present, cv.subtract(x, cv.divide(window(x), weight)), np.nan)
    return distance, cv.sqrt(cv.divide(window(cv.multiply(distance, distance)), weight))


def lcn_units_and_noise(params: LcnParams, ranges: Array) -> tuple[Array, Array]:
    """Return each range's unit, and how far rounding can move a local mean or deviation in that unit."""
    _, units = reach_and_units(ranges)
    widths = np.maximum(ranges[:, 1] / units - ranges[:, 0] / units, 0)
    return units, 16 * params.size * EPSILON * widths


def _lcn(side: Side, params: LcnParams, statistics: Statistics, store: StoreParams) -> Bounds:
    units, noise = lcn_units_and_noise(params, np.array(statistics.verified_ranges))
    distance, deviation = contrast(side, params, units)
    means = zip(statistics.values_by_name["contrast"], units.tolist(), strict=True)
    # A mean that underflows in these units must not pass for 0, which would mean that every result is 0.
    least = [max(float(Fraction(mean) / Fraction(unit)), ulp(0)) if mean else 0.0 for mean, unit in means]
    divisor = np.maximum(deviation, np.array(least))
    value = np.where(divisor == 0, distance * 0, cv.divide(distance, divisor))
    return stored_near(value, np.where(divisor == 0, 0, noise * (1 + np.abs(value)) / divisor), store)


def _field(block: Block, recipe: Recipe, role: Any) -> Any:
    """A flat or dark, with NaN where it is missing; None if there is none."""
    for side in (Side.of(block, recipe, index) for index in recipe.with_role(role)):
        values = cv.multiply(side.values, side.operand.factor)
        return values if side.missing is None else np.where(side.missing, np.nan, values)
    return None


def gain_of(block: Block, recipe: Recipe) -> Array:
    """The flat less its dark."""
    params = recipe.params
    assert isinstance(params, FlatfieldParams)
    number = params.flat_dark and np.array(params.flat_dark, np.float64)
    candidates = number, _field(block, recipe, "flat_dark"), _field(block, recipe, "dark"), 0.0
    return cv.subtract(_field(block, recipe, "flat"), next(each for each in candidates if each is not None))


def _flatfield(block: Block, recipe: Recipe, params: FlatfieldParams, a: Side, mean_gain: tuple[Real, ...]) -> Array:
    gain, dark = gain_of(block, recipe), _field(block, recipe, "dark")
    less_dark = a.values if dark is None else cv.subtract(a.values, dark)
    means, divisor = np.array(mean_gain, np.float64), gain
    if "float64" in params.depths:  # whose product with the mean may overflow or underflow
        units = np.ldexp(1.0, np.frexp(means)[1].clip(None, 1023))
        means, divisor = means / units, cv.divide(gain, units)
    where_dead = np.nan if recipe.store.dtype in FLOAT_TYPES else 0
    return np.where(gain <= 0, where_dead, cv.divide(cv.multiply(less_dark, means), divisor))


def expect(
    block: Block,
    recipe: Recipe,
    params: MinMaxParams | ZScoreParams | NormParams | LrnParams | LcnParams | FlatfieldParams,
    statistics: Statistics,
) -> Expected:
    """It includes the halo."""
    store, a = recipe.store.before_alpha, Side.of(block, recipe, 0)
    figures, missing = statistics.values_by_name, a.missing
    match params:
        case MinMaxParams():
            lows, highs = ([Fraction(0 if isnan(end) else end) for end in figures[name]] for name in ("low", "high"))
            parts = [
                _minmax(channel(a.values, i, len(lows)), a.operand.dtype, low, high, params.target, store)
                for i, (low, high) in enumerate(zip(lows, highs, strict=True))
            ]
            bounds = by_channel(parts)
        case ZScoreParams() | NormParams():
            bounds = _standardized(a.values, figures, store)
        case LrnParams():
            bounds = _lrn(a, params, store)
        case LcnParams():
            bounds = _lcn(a, params, statistics, store)
        case FlatfieldParams():
            value = _flatfield(block, recipe, params, a, figures["gain"])
            bounds = stored_near(value, 0, store)
            if recipe.store.nodata is not None or recipe.store.masked:
                missing = any_of([missing, np.isnan(value)])
        case _:
            assert_never(params)
    return Expected(bounds, missing, least_alpha([a], store.dtype))

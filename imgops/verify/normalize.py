"""The reference implementations of the methods of `normalize`.

They use the statistics that imgops itself measured, once `statistics.confirm_statistics` has checked them. Where the
order of float operations is not fixed, each gives its value with a slack that bounds the rounding errors. lrn and lcn
are local response and local contrast normalization. Every new method needs a case in `compute_reference`.
"""

from collections.abc import Mapping
from fractions import Fraction
from math import isnan, lcm, ulp
from typing import assert_never

import numpy as np

from imgops.core.arrays import Array
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES
from imgops.core.inputs import Role
from imgops.core.option_types import Real
from imgops.core.params import (
    FlatfieldParams,
    LcnParams,
    LrnParams,
    MaskParams,
    MinMaxParams,
    NormParams,
    OperationParams,
    ZScoreParams,
)
from imgops.core.recipe import Recipe, Statistics, StoreParams
from imgops.engine.blocks import Block
from imgops.verify import cv
from imgops.verify.samples import ReferenceSamples, any_of, minimum_alpha
from imgops.verify.storing import (
    EXACT_BELOW,
    Bounds,
    OperationReference,
    channel_for_constant,
    join_channels,
    store_quotient,
    store_with_slack,
)

StatisticsByName = Mapping[str, tuple[Real, ...]]  # each has one value, or one for each channel

_MINMAX_ULPS = 8  # how far off minmax may be in floats, in units in the last place
_HUGE_MEAN = 2.0**970  # from here on x - mean can overflow
_LARGEST_LOG = 600  # lrn treats a value as near overflow or underflow if its natural logarithm is beyond ± this
_SHIFT = 550  # samples are scaled by two to this power, or its inverse, where their squares do not fit float64
_MAX_FLOAT64_EXPONENT = 1023


def compute_reference(
    block: Block,
    recipe: Recipe,
    params: MinMaxParams | ZScoreParams | NormParams | LrnParams | LcnParams | FlatfieldParams,
    statistics: Statistics,
) -> OperationReference:
    """Return what the method should give for a block, including its halo."""
    store = recipe.store.before_alpha
    a = ReferenceSamples.from_block(block, recipe, 0)
    measured = statistics.values_by_name
    missing = a.missing
    match params:
        case MinMaxParams():
            colours = _compute_minmax(a, params, measured, store)
        case ZScoreParams() | NormParams():
            colours = _compute_standardized(a.stored_values, measured, store)
        case LrnParams():
            colours = _compute_lrn(a, params, store)
        case LcnParams():
            colours = _compute_lcn(a, params, statistics, store)
        case FlatfieldParams():
            values = _compute_flatfield(a, block, recipe, params, measured["gain"])
            colours = store_with_slack(values, 0, store)
            if recipe.store.nodata is not None or recipe.store.has_mask:
                missing = any_of([missing, np.isnan(values)])
        case _:
            assert_never(params)
    return OperationReference(colours, missing, minimum_alpha([a], store.dtype))


def halo_width(params: OperationParams | None) -> int:
    """Return how many extra rows and columns an operation needs on each side of a block."""
    if isinstance(params, MaskParams):
        return params.min_area - 1
    if isinstance(params, LrnParams) and params.is_within_channel:
        return (params.size - 1) // 2
    return 2 * ((params.size - 1) // 2) if isinstance(params, LcnParams) else 0


def _compute_minmax(
    a: ReferenceSamples, params: MinMaxParams, measured: StatisticsByName, store: StoreParams
) -> Bounds:
    """Return A mapped from its measured range, or from each channel's, onto the target range."""
    groups = len(measured["low"])
    parts = []
    for index, ends in enumerate(zip(measured["low"], measured["high"], strict=True)):
        low, high = (Fraction(0 if isnan(end) else end) for end in ends)
        x = channel_for_constant(a.stored_values, index, groups)
        part = None
        if a.operand.dtype in INTEGER_RANGES and store.dtype in INTEGER_RANGES:
            part = _stretch_exactly(x, low, high, params.target, store)
        parts.append(part or _stretch_in_floats(x, low, high, params.target, store))
    return join_channels(parts)


def _stretch_exactly(
    x: Array, low: Fraction, high: Fraction, target: tuple[Fraction, Fraction], store: StoreParams
) -> Bounds | None:
    """Return integers mapped from low..high onto the target without rounding, or None if float64 cannot do that."""
    source_denominator = lcm(low.denominator, high.denominator)
    start = int(low * source_denominator)
    width = int((high - low) * source_denominator)
    target_denominator = lcm(*(end.denominator for end in target))
    target_low, target_high = (int(end * target_denominator) for end in target)

    largest = (abs(start) + width + 2 * source_denominator) * (abs(target_low) + abs(target_high) + target_denominator)
    if largest + 2**32 * source_denominator >= EXACT_BELOW:
        return None
    width = width or 1  # a range of one value gives the low end, and anything above it the high end
    above_start = cv.subtract(cv.multiply(x, source_denominator), start).clip(0, width)
    numerator = cv.add(cv.multiply(above_start, target_high - target_low), target_low * width)
    return store_quotient(numerator, target_denominator * width, store)


def _stretch_in_floats(
    x: Array, low: Fraction, high: Fraction, target: tuple[Fraction, Fraction], store: StoreParams
) -> Bounds:
    """Return samples mapped from low..high onto the target in float64."""
    unit = 4 if high - low > 1e308 else 1  # so that the width cannot overflow
    above_start = cv.subtract(cv.divide(x, unit), float(low / unit))
    width = float((high - low) / unit)
    share = cv.divide(above_start, width).clip(0, 1) if width else np.where(np.isnan(x), x, above_start > 0)
    target_low, target_high = target
    value = cv.add(cv.multiply(share, float(target_high - target_low)), float(target_low))

    # A narrow range far from zero magnifies rounding errors.
    magnification = 1 + (float(max(abs(low), abs(high)) / unit) / width if width else 0)
    return store_with_slack(value, _MINMAX_ULPS * cv.EPSILON * float(max(map(abs, target))) * magnification, store)


def _compute_standardized(x: Array, measured: StatisticsByName, store: StoreParams) -> Bounds:
    """Return (x − mean) / divisor for zscore or a norm. Finite samples give 0 if the divisor is 0."""
    mean = np.nan_to_num(np.array(measured.get("mean", (0,)), np.float64), posinf=np.inf)
    divisor = np.nan_to_num(np.array(measured.get("std") or measured["norm"], np.float64), posinf=np.inf)
    if np.abs(mean).max() < _HUGE_MEAN:
        quotient = cv.divide(cv.subtract(x, mean), divisor)
    else:
        quotient = cv.multiply(cv.divide(cv.subtract(cv.divide(x, 2), mean / 2), divisor), 2)
    value = np.where(divisor == 0, np.where(np.isfinite(x), 0, x), quotient)
    return store_with_slack(value, 0, store)


def _compute_lrn(a: ReferenceSamples, params: LrnParams, store: StoreParams) -> Bounds:
    """Return x / (k + alpha·Σx²)^beta, with the power taken through a logarithm. This alpha is not transparency."""
    x = a.fill_missing(a.real_values, 0)
    window_axes = 2 if params.is_within_channel else 1
    alpha = float(params.alpha / params.size**window_axes if params.average else params.alpha)
    beta = float(params.beta)

    sums = _sums_of_squares(x, params)
    log_base = cv.log(cv.add(cv.multiply(sums, alpha), float(params.k)))
    value = cv.divide(x, cv.exp(cv.multiply(log_base, beta))) if beta else x
    is_extreme = np.isinf(sums) | (np.abs(log_base) > _LARGEST_LOG / max(abs(beta), 1))
    if beta and is_extreme.any():
        log_base = np.where(is_extreme, _log_of_extreme_base(x, sums, params, alpha), log_base)
        half_power = cv.approximate_exp(cv.multiply(log_base, beta / 2)).value
        value = np.where(is_extreme, cv.divide(cv.divide(x, half_power), half_power), value)

    # Each term of the sum is rounded, and the power multiplies that and its own error. In float64 the errors of the
    # logarithm and the exponential above count too.
    log_ulps = np.nan_to_num(np.abs(log_base), posinf=0) * (4 if params.float_dtype == "float64" else 1)
    ulps = 4 + abs(beta) * (params.size * window_axes + 4 + log_ulps)
    limits = np.finfo(params.float_dtype)
    slack = np.where(value == 0, 0, ulps * float(limits.eps) * np.abs(value) + float(limits.smallest_subnormal))
    return store_with_slack(value, slack, store)


def _sums_of_squares(x: Array, params: LrnParams) -> Array:
    """Return the sum of the squares in each sample's window."""
    window_sums = cv.filter_planes if params.is_within_channel else cv.filter_last_axis
    return window_sums(cv.multiply(x, x), np.ones(params.size))


def _log_of_extreme_base(x: Array, sums: Array, params: LrnParams, alpha: float) -> Array:
    """Return ln(k + alpha·Σx²), even where the sums have overflowed or underflowed."""
    log_sums = cv.approximate_log(sums).value
    for shift, needs_shift in ((-_SHIFT, log_sums > _LARGEST_LOG), (_SHIFT, log_sums < -_LARGEST_LOG)):
        shifted = cv.approximate_log(_sums_of_squares(cv.multiply(x, 2.0**shift), params)).value
        log_sums = np.where(needs_shift, cv.subtract(shifted, 2 * shift * np.log(2)), log_sums)
    return np.logaddexp(np.log(float(params.k)), cv.add(log_sums, np.log(alpha)))


def _compute_lcn(a: ReferenceSamples, params: LcnParams, statistics: Statistics, store: StoreParams) -> Bounds:
    """Return the distance from the local mean, divided by the local deviation or by the mean deviation if larger."""
    lows, highs = np.array(statistics.verified_ranges).T
    units, noise = lcn_units_and_noise(params, lows, highs)
    distance, deviation = local_contrast(a, params, units)

    means = zip(statistics.values_by_name["contrast"], units.tolist(), strict=True)
    # A mean that underflows in these units must not be taken for 0, which would mean that every result is 0.
    min_divisors = [max(float(Fraction(mean) / Fraction(unit)), ulp(0)) if mean else 0.0 for mean, unit in means]
    divisor = np.maximum(deviation, np.array(min_divisors))
    value = np.where(divisor == 0, distance * 0, cv.divide(distance, divisor))
    return store_with_slack(value, np.where(divisor == 0, 0, noise * (1 + np.abs(value)) / divisor), store)


def local_contrast(a: ReferenceSamples, params: LcnParams, units: Array) -> tuple[Array, Array]:
    """Return each sample's distance from the local mean, and the local deviation, both divided by `units`.

    The distance is NaN for a sample that is missing or not finite.
    """
    counted = a.present_and_finite()
    axes = (-3, -2) if params.per_channel else (-3, -2, -1)
    x = a.stored_values / units
    x = cv.subtract(x, np.min(x, axes, keepdims=True, where=counted, initial=np.inf))
    sigmas = (np.arange(params.size) - params.size // 2) / float(params.sigma)
    gaussian = cv.exp(cv.multiply(cv.multiply(sigmas, sigmas), -0.5))

    def weighted_sum(values: Array) -> Array:
        values = np.where(counted, values, 0.0)
        return cv.filter_planes(values if params.per_channel else values.sum(axis=-1, keepdims=True), gaussian)

    total_weight = weighted_sum(np.ones(1))
    distance = np.where(counted, cv.subtract(x, cv.divide(weighted_sum(x), total_weight)), np.nan)
    return distance, cv.sqrt(cv.divide(weighted_sum(cv.multiply(distance, distance)), total_weight))


def magnitudes_and_units(lows: Array, highs: Array) -> tuple[Array, Array]:
    """Return each range's largest magnitude, and its unit: a power of two to divide by, so that squares fit float64.

    A range without samples has its low end above its high end.
    """
    magnitudes = np.maximum(np.maximum(-lows, highs), 0)
    _, exponents = np.frexp(magnitudes)
    return magnitudes, np.where(magnitudes > 0, np.ldexp(0.5, exponents), 1)


def lcn_units_and_noise(params: LcnParams, lows: Array, highs: Array) -> tuple[Array, Array]:
    """Return each range's unit, and how far rounding can move a local mean or deviation in that unit."""
    _, units = magnitudes_and_units(lows, highs)
    widths = np.maximum(highs / units - lows / units, 0)
    return units, 16 * params.size * cv.EPSILON * widths


def _compute_flatfield(
    a: ReferenceSamples, block: Block, recipe: Recipe, params: FlatfieldParams, mean_gain: tuple[Real, ...]
) -> Array:
    """Return (A − dark) × mean gain / gain. Where the gain is not above 0 it is NaN, or 0 for an integer result."""
    dark = _read_dark(block, recipe, "dark", params.dark)
    signal = a.stored_values if dark is None else cv.subtract(a.stored_values, dark)
    gain = divisor = compute_gain(block, recipe, params)
    means = np.array(mean_gain, np.float64)
    if "float64" in params.input_dtypes:  # signal × mean could overflow or underflow, so scale the mean and the gain
        _, exponents = np.frexp(means)
        units = np.ldexp(1.0, exponents.clip(None, _MAX_FLOAT64_EXPONENT))
        means = means / units
        divisor = cv.divide(gain, units)
    dead_value = np.nan if recipe.store.dtype in FLOAT_TYPES else 0
    return np.where(gain <= 0, dead_value, cv.divide(cv.multiply(signal, means), divisor))


def compute_gain(block: Block, recipe: Recipe, params: FlatfieldParams) -> Array:
    """Return flatfield's gain: the flat frame minus --flat-dark, or else minus --dark, or else the flat itself."""
    dark = _read_dark(block, recipe, "flat_dark", params.flat_dark)
    if dark is None:
        dark = _read_dark(block, recipe, "dark", params.dark)
    return cv.subtract(_read_calibration_frame(block, recipe, "flat"), 0.0 if dark is None else dark)


def _read_dark(block: Block, recipe: Recipe, role: Role, numbers: tuple[Real, ...] | None) -> Array | None:
    """Return the dark with this role: its numbers if it is a constant, else its frame, or None if it was not given."""
    return np.array(numbers, np.float64) if numbers else _read_calibration_frame(block, recipe, role)


def _read_calibration_frame(block: Block, recipe: Recipe, role: Role) -> Array | None:
    """Return the frame with this role, with NaN where it is missing, or None if there is no such frame."""
    indices = recipe.indices_with_role(role)
    if not indices:
        return None
    samples = ReferenceSamples.from_block(block, recipe, indices[0])
    return samples.fill_missing(cv.multiply(samples.stored_values, samples.operand.full_scale_factor), np.nan)

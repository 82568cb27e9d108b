"""The normalizations, recomputed from statistics that `statistics.audit` has confirmed."""

from fractions import Fraction
from math import isnan, lcm

import numpy as np

from imgops.model import Array, Block
from imgops.spec.dtypes import RANGES
from imgops.spec.recipe import Flatfield, Lcn, Lrn, MinMax, Recipe, Store
from imgops.spec.values import Real
from imgops.verify import cv
from imgops.verify.arithmetic import by_channel, channel
from imgops.verify.operands import Side, any_missing, sides_of
from imgops.verify.storing import EPSILON, EXACT_BELOW, Bounds, stored_near, stored_quotient

Figures = dict[str, tuple[Real, ...]]
_FLOAT64_ULPS = 8


def halo(operation: object) -> int:
    if isinstance(operation, Lrn) and operation.within:
        return (operation.size - 1) // 2
    return 2 * ((operation.size - 1) // 2) if isinstance(operation, Lcn) else 0


def _minmax(
    x: Array, dtype: str, low: Fraction, high: Fraction, target: tuple[Fraction, Fraction], store: Store
) -> Bounds:
    source_unit, target_unit = (lcm(low.denominator, high.denominator), lcm(*(end.denominator for end in target)))
    start, width = int(low * source_unit), int((high - low) * source_unit)
    first, last = (int(end * target_unit) for end in target)
    reach = (abs(start) + width + 2 * source_unit) * (abs(first) + abs(last) + target_unit)
    if dtype in RANGES and store.dtype in RANGES and reach + 2**32 * source_unit < EXACT_BELOW:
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


def _standardized(x: Array, figures: Figures, store: Store) -> Bounds:
    mean, divisor = (
        np.nan_to_num(np.array(each, np.float64), posinf=np.inf)
        for each in (figures.get("mean", (0,)), figures.get("std") or figures["norm"])
    )
    value = np.where(divisor == 0, np.where(np.isfinite(x), 0, x), cv.divide(cv.subtract(x, mean), divisor))
    return stored_near(value, 0, store)


def _lrn(side: Side, operation: Lrn, store: Store) -> Bounds:
    x = side.real if side.missing is None else np.where(side.missing, 0, side.real)
    window, terms = np.ones(operation.size), operation.size * (2 if operation.within else 1)
    sums = (cv.filter_planes if operation.within else cv.filter_rows)(cv.multiply(x, x), window)
    count = operation.size ** (2 if operation.within else 1) if operation.average else 1
    logarithm = cv.log(cv.add(cv.multiply(sums, float(operation.alpha / count)), float(operation.k)))
    beta = float(operation.beta)
    value = cv.divide(x, cv.exp(cv.multiply(logarithm, beta))) if beta else x
    # Each term of the sum is rounded, and the power multiplies that and its own error.
    ulps = 4 + abs(beta) * (terms + 4 + np.nan_to_num(np.abs(logarithm), posinf=0))
    info = np.finfo(operation.work)
    return stored_near(
        value, np.where(value == 0, 0, ulps * float(info.eps) * np.abs(value) + float(info.smallest_subnormal)), store
    )


def contrast(side: Side, operation: Lcn) -> tuple[Array, Array]:
    """The distance from the local mean, which is NaN for a sample that is left out, and the local deviation."""
    present = np.isfinite(side.values) if side.missing is None else np.isfinite(side.values) & ~side.missing
    axes = (-3, -2) if operation.per_channel else (-3, -2, -1)
    x = cv.subtract(side.values, np.min(side.values, axes, keepdims=True, where=present, initial=np.inf))
    steps = (np.arange(operation.size) - operation.size // 2) / float(operation.sigma)
    taps = cv.exp(cv.multiply(cv.multiply(steps, steps), -0.5))

    def window(z: Array) -> Array:
        z = np.where(present, z, 0.0)
        return cv.filter_planes(z if operation.per_channel else z.sum(axis=-1, keepdims=True), taps)

    weight = window(np.ones(1))
    distance = np.where(present, cv.subtract(x, cv.divide(window(x), weight)), np.nan)
    return distance, cv.sqrt(cv.divide(window(cv.multiply(distance, distance)), weight))


def lcn_noise(operation: Lcn, span: float) -> float:
    """How far rounding can move a local mean or deviation, among samples that span so much."""
    return 16 * operation.size * EPSILON * span


def _lcn(side: Side, operation: Lcn, least: tuple[Real, ...], span: float, store: Store) -> Bounds:
    distance, deviation = contrast(side, operation)
    divisor = np.maximum(deviation, np.array(least, np.float64))
    value = np.where(divisor == 0, distance * 0, cv.divide(distance, divisor))
    return stored_near(
        value, np.where(divisor == 0, 0, lcn_noise(operation, span) * (1 + np.abs(value)) / divisor), store
    )


def gain_of(sides: list[Side]) -> tuple[Array, Array | float]:
    """The flat less the dark, and the dark."""
    flat, *dark = (
        side.values if side.missing is None else np.where(side.missing, np.nan, side.values) for side in sides[1:]
    )
    return (cv.subtract(flat, dark[0]), dark[0]) if dark else (flat, 0.0)


def expect(block: Block, recipe: Recipe, figures: Figures, span: float) -> tuple[Bounds, Array | None, list[Side]]:
    """The bounds, where the result is nodata, and the sides whose alpha counts. All include the halo."""
    operation, store, sides = recipe.operation, recipe.store, sides_of(block, recipe)
    a, missing = sides[0], any_missing(sides)
    if isinstance(operation, MinMax):
        ends = [
            [Fraction(0 if isnan(end) else end) for end in pair]
            for pair in zip(figures["low"], figures["high"], strict=True)
        ]
        parts = [
            _minmax(channel(a.values, i, len(ends)), a.operand.dtype, low, high, operation.target, store)
            for i, (low, high) in enumerate(ends)
        ]
        bounds = by_channel(parts)
    elif isinstance(operation, Lrn):
        bounds = _lrn(a, operation, store)
    elif isinstance(operation, Lcn):
        bounds = _lcn(a, operation, figures["contrast"], span, store)
    elif isinstance(operation, Flatfield):
        gain, dark = gain_of(sides)
        value = cv.divide(cv.multiply(cv.subtract(a.values, dark), np.array(figures["gain"], np.float64)), gain)
        value[gain <= 0] = 0
        bounds = stored_near(value, 0, store)
        if store.nodata:
            missing = np.isnan(value) | (False if a.missing is None else a.missing)
    else:
        bounds = _standardized(a.values, figures, store)
    return bounds, missing, [a]

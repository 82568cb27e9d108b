"""The verifier's own rounding and fitting of values to the result's type, and its exact arithmetic on integers.

The verifier holds values of every type in float64 arrays. What it expects of a sample is a `Bounds`: an interval that
is a single value wherever the result is fully determined. To "store" a value is to turn it into a sample of the
result's type, and "slack" is how far from the verifier's value a correct one may lie because of rounding.
"""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import Array, numpy_type
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES
from imgops.core.recipe import StoreParams
from imgops.verify import cv

EXACT_BELOW = 2**52  # the float64 quotient of smaller integers rounds to the same integer as their exact quotient

# Stands in for the module `cv` on arrays of Python's unbounded integers.
_PYTHON_ARITHMETIC = SimpleNamespace(
    add=operator.add, subtract=operator.sub, multiply=operator.mul, absdiff=lambda a, b: abs(a - b)
)
_ROUND_FRACTION: dict[str, Callable[[Fraction], int]] = {
    "even": round,
    "up": lambda x: math.floor(x + Fraction(1, 2)),
    "away": lambda x: int(x + Fraction(1 if x > 0 else -1, 2)),
    "zero": int,
    "floor": math.floor,
}


class Bounds(NamedTuple):
    """The lowest and highest stored values that are accepted as correct, in float64."""

    low: Array
    high: Array  # the same object as `low` if only one value is accepted
    surely_clipped: Any = False  # where the value did not fit the type: a boolean array, or False for nowhere
    maybe_clipped: Any = False  # likewise, where the value may or may not have fitted; includes `surely_clipped`

    def map_ends(self, function: Callable[[Array], Array]) -> "Bounds":
        """Return the bounds with the function applied to both ends."""
        low = function(self.low)
        return self._replace(low=low, high=low if self.high is self.low else function(self.high))

    def add_clipped(self, surely: Any, maybe: Any) -> "Bounds":
        """Return the bounds with more samples marked as clipped."""
        return self._replace(surely_clipped=self.surely_clipped | surely, maybe_clipped=self.maybe_clipped | maybe)


class OperationReference(NamedTuple):
    """What each `compute_reference` returns for a block, in the type of `recipe.store.before_alpha`."""

    colours: Bounds
    missing: Array | None = None  # where the result is missing; None for nowhere
    alpha: Array | None = None  # used only if the result has a separate alpha, or its colours are converted by it
    undetermined: Any = False  # where any value is accepted, because the effect of rounding errors has no bound


def exact_bounds(values: Array) -> Bounds:
    """Return bounds that accept only these values."""
    return Bounds(values, values)


def bounds_between(first: Bounds, second: Bounds) -> Bounds:
    """Return bounds that reach from the low end of the first to the high end of the second."""
    both_beyond_one_end = first.surely_clipped & second.surely_clipped & (first.low == second.low)
    return Bounds(first.low, second.high, both_beyond_one_end, first.maybe_clipped | second.maybe_clipped)


def round_to_float(values: Any, dtype: str) -> Any:
    """Return values rounded to a float type, but still as float64.

    One float64 operation that is rounded like this gives the same as that operation in the narrower type.
    """
    if dtype == "float64":
        return values
    return np.asarray(values, np.float64).astype(numpy_type(dtype)).astype(np.float64)


def round_to_integer(values: Array, rounding: str) -> Array:
    """Return values rounded to integers in one of the modes of --rounding, but still as float64."""
    toward_zero = np.trunc(values)
    if rounding == "zero":
        return toward_zero
    fraction = np.abs(values - toward_zero)
    if rounding == "floor":
        goes_outward = (fraction > 0) & (values < 0)
    else:
        goes_outward = fraction > 0.5
        is_tie = fraction == 0.5
        if is_tie.any():
            ties = values[is_tie]
            goes_outward[is_tie] = {"even": np.trunc(ties) % 2 != 0, "up": ties > 0, "away": True}[rounding]
    return toward_zero + np.copysign(goes_outward, values)


def _fit_to_type(integers: Array, store: StoreParams) -> Bounds:
    """Return integers, as float64 or as Python's, saturated or wrapped to the type's range. NaN becomes 0."""
    low, high = INTEGER_RANGES[store.dtype]
    is_outside = ~((low <= integers) & (integers <= high))
    if store.wraps:
        modulus = high - low + 1
        integers = (integers % modulus - low) % modulus + low
    fitted = integers.clip(low, high).astype(np.float64, copy=False)
    if np.isnan(fitted.max()):
        fitted[np.isnan(fitted)] = 0
    return Bounds(fitted, fitted, is_outside, is_outside)


def store_values(values: Array, store: StoreParams) -> Bounds:
    """Return what real values are stored as. A quantization must have been through `align_quantization`."""
    if store.dtype in FLOAT_TYPES:
        return exact_bounds(round_to_float(values, store.dtype))
    if not store.quant:
        return _fit_to_type(round_to_integer(values, store.rounding), store)
    scales = round_to_float(store.quant.scales, "float32")
    steps = round_to_float(cv.divide(round_to_float(values, "float32"), scales), "float32")
    return _fit_to_type(cv.add(round_to_integer(steps, store.rounding), store.quant.zero_points), store)


def store_with_slack(values: Array, slack: Any, store: StoreParams) -> Bounds:
    """Return what anything within `slack` of these values is stored as."""
    slack = np.where(np.isfinite(values), np.nan_to_num(slack, nan=np.inf, posinf=np.inf), 0)
    bounds = bounds_between(store_values(values - slack, store), store_values(values + slack, store))
    if not store.wraps:
        return bounds
    # A slack that covers several integers may wrap to anything.
    type_min, type_max = INTEGER_RANGES[store.dtype]
    is_narrow = slack < 0.5
    return bounds._replace(
        low=np.where(is_narrow, bounds.low, type_min), high=np.where(is_narrow, bounds.high, type_max)
    )


def store_quotient(numerator: Array, denominator: Any, store: StoreParams) -> Bounds:
    """Return what an exact fraction is stored as. Dividing by 0 gives 0 in an integer type, and else follows IEEE."""
    has_python_integers = numerator.dtype == object
    if store.dtype in FLOAT_TYPES:
        if not has_python_integers:
            return store_values(cv.divide(numerator, denominator), store)
        quotient = cv.divide(numerator.astype(np.float64), np.asarray(denominator).astype(np.float64))
        return store_with_slack(quotient, 4 * cv.EPSILON * np.abs(quotient), store)

    by_zero = np.broadcast_to(denominator == 0, numerator.shape)
    if has_python_integers:
        round_fraction = _ROUND_FRACTION[store.rounding]
        divide_and_round = np.frompyfunc(lambda n, d: round_fraction(Fraction(n, d)) if d else 0, 2, 1)
        integers = divide_and_round(numerator, denominator)
    elif isinstance(denominator, int) and denominator == 1:
        integers = numerator
    else:
        integers = round_to_integer(cv.divide(numerator, denominator), store.rounding)
        integers[by_zero] = 0
    return _fit_to_type(integers, store).add_clipped(by_zero, by_zero)


def choose_exact_arithmetic(largest: int, *arrays: Any) -> tuple[Any, list[Any]]:
    """Return an arithmetic that is exact for integers up to `largest`, and the arrays in the form that it takes.

    That is the module `cv` while float64 is enough, and otherwise the same functions on Python's integers. Arguments
    that are not arrays are returned as they are.
    """
    if largest < EXACT_BELOW:
        return cv, list(arrays)
    return _PYTHON_ARITHMETIC, [x.astype(np.int64).astype(object) if isinstance(x, np.ndarray) else x for x in arrays]


def multiply_by(arithmetic: Any, integers: Array, factor: int) -> Array:
    """Return integers × factor in that arithmetic, without any work if the factor is 1."""
    return integers if factor == 1 else arithmetic.multiply(integers, factor)


def max_magnitude(integers: Array | int) -> int:
    """Return the largest absolute value in an array of integers, or that of a single one."""
    return int(max(-integers.min(), integers.max())) if isinstance(integers, np.ndarray) else abs(integers)


def channel_for_constant(samples: Array, index: int, count: int) -> Array:
    """Return the channel that the `index`th of `count` per-channel constants applies to. A single one takes all."""
    return samples if count == 1 or samples.shape[-1] == 1 else samples[..., index : index + 1]


def store_for_constant(store: StoreParams, index: int, count: int) -> StoreParams:
    """Return `store` with its quantization narrowed to the channel that `channel_for_constant` picks."""
    if not store.quant:
        return store
    scales = channel_for_constant(np.atleast_1d(store.quant.scales), index, count)
    zero_points = channel_for_constant(np.atleast_1d(store.quant.zero_points), index, count)
    return store._replace(quant=store.quant._replace(scales=scales, zero_points=zero_points))  # type: ignore[arg-type]


def join_channels(parts: list[Bounds]) -> Bounds:
    """Return bounds that were computed channel by channel, concatenated along the channel axis."""
    if len(parts) == 1:
        return parts[0]
    full_parts = [[np.broadcast_to(field, part.low.shape) for field in part] for part in parts]
    return Bounds(*(np.concatenate(fields, axis=-1) for fields in zip(*full_parts, strict=True)))

"""The verifier's own rounding and fitting, and exact fractions of whole numbers."""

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

EXACT_BELOW = 2**52  # a float64 quotient of smaller whole numbers is on the right side of every rounding boundary
EPSILON = 2.0**-52
_PYTHON = SimpleNamespace(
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
    """The stored values that pass, in float64. Both ends are one array where only one value does."""

    low: Array
    high: Array
    clipped: Any = False  # where the value surely did not fit
    may_be_clipped: Any = False

    def each(self, function: Callable[[Array], Array]) -> "Bounds":
        low = function(self.low)
        return self._replace(low=low, high=low if self.high is self.low else function(self.high))

    def also_clipped(self, surely: Any, perhaps: Any) -> "Bounds":
        return self._replace(clipped=self.clipped | surely, may_be_clipped=self.may_be_clipped | perhaps)


def narrow(x: Any, dtype: str) -> Any:
    """Rounded to a float type, and still float64. One operation narrowed like this is that type's own."""
    return x if dtype == "float64" else np.asarray(x, np.float64).astype(numpy_type(dtype)).astype(np.float64)


def whole_numbers(largest: int, *arrays: Array) -> tuple[Any, list[Array]]:
    """Exact arithmetic for values up to `largest`: OpenCV's while float64 holds them, else Python's."""
    if largest < EXACT_BELOW:
        return cv, list(arrays)
    return _PYTHON, [x.astype(np.int64).astype(object) for x in arrays]


def times(exact: Any, x: Array, factor: int) -> Array:
    return x if factor == 1 else exact.multiply(x, factor)


def size(x: Array) -> int:
    return int(max(-x.min(), x.max()))


def rounded(x: Array, rounding: str) -> Array:
    toward_zero = np.trunc(x)
    if rounding == "zero":
        return toward_zero
    part = np.abs(x - toward_zero)
    if rounding == "floor":
        outward = (part > 0) & (x < 0)
    else:
        outward, ties = part > 0.5, part == 0.5
        if ties.any():
            at = x[ties]
            outward[ties] = {"even": np.trunc(at) % 2 != 0, "up": at > 0, "away": True}[rounding]
    return toward_zero + np.copysign(outward, x)


def exactly(x: Array) -> Bounds:
    return Bounds(x, x)


def _fitted(x: Array, store: StoreParams) -> Bounds:
    """Whole numbers, as float64 or as Python's, in the type's range."""
    low, high = INTEGER_RANGES[store.dtype]
    outside = ~((low <= x) & (x <= high))
    if store.wrap:
        x = (x % (high - low + 1) - low) % (high - low + 1) + low
    x = x.clip(low, high).astype(np.float64, copy=False)
    if np.isnan(x.max()):
        x[np.isnan(x)] = 0
    return Bounds(x, x, outside, outside)


def stored(x: Array, store: StoreParams) -> Bounds:
    """What a real value is stored as. A quantization's scales and zero points are arrays that lie as x does."""
    if store.dtype in FLOAT_TYPES:
        return exactly(narrow(x, store.dtype))
    if not store.quant:
        return _fitted(rounded(x, store.rounding), store)
    steps = narrow(cv.divide(narrow(x, "float32"), narrow(store.quant.scales, "float32")), "float32")
    return _fitted(cv.add(rounded(steps, store.rounding), store.quant.zero_points), store)


def between(first: Bounds, second: Bounds) -> Bounds:
    """What lies from one stored value to another."""
    both_beyond_one_end = first.clipped & second.clipped & (first.low == second.low)
    return Bounds(first.low, second.high, both_beyond_one_end, first.may_be_clipped | second.may_be_clipped)


def stored_near(x: Array, slack: Any, store: StoreParams) -> Bounds:
    """What the values within `slack` of x are stored as."""
    slack = np.where(np.isfinite(x), np.nan_to_num(slack, nan=np.inf, posinf=np.inf), 0)
    bounds = between(stored(x - slack, store), stored(x + slack, store))
    if not store.wrap:
        return bounds
    # Several steps of doubt may wrap to anything.
    low, high = (
        np.where(slack < 0.5, end, limit) for end, limit in zip(bounds[:2], INTEGER_RANGES[store.dtype], strict=True)
    )
    return bounds._replace(low=low, high=high)


def stored_quotient(numerator: Array, denominator: Any, store: StoreParams) -> Bounds:
    """What an exact fraction is stored as. Over zero it is 0 as an integer, and follows IEEE as a float."""
    by_zero = np.broadcast_to(denominator == 0, numerator.shape)
    if store.dtype in FLOAT_TYPES:
        if numerator.dtype != object:
            return stored(cv.divide(numerator, denominator), store)
        quotient = cv.divide(numerator.astype(np.float64), np.asarray(denominator).astype(np.float64))
        return stored_near(quotient, 4 * EPSILON * np.abs(quotient), store)
    if numerator.dtype == object:
        finish = _ROUND_FRACTION[store.rounding]
        whole = np.frompyfunc(lambda n, d: finish(Fraction(n, d)) if d else 0, 2, 1)(numerator, denominator)
    elif isinstance(denominator, int) and denominator == 1:
        whole = numerator
    else:
        whole = rounded(cv.divide(numerator, denominator), store.rounding)
        whole[by_zero] = 0
    return _fitted(whole, store).also_clipped(by_zero, by_zero)


def by_channel(parts: list[Bounds]) -> Bounds:
    if len(parts) == 1:
        return parts[0]
    fields = zip(*([np.broadcast_to(field, part.low.shape) for field in part] for part in parts), strict=True)
    return Bounds(*(np.concatenate(field, axis=-1) for field in fields))


def channel(x: Array, index: int, count: int) -> Array:
    """All of x if there is only one constant, else the channel that this one is for."""
    return x if count == 1 or x.shape[-1] == 1 else x[..., index : index + 1]


def channel_store(store: StoreParams, index: int, count: int) -> StoreParams:
    """The store of the channel that one of several constants is for."""
    if not store.quant:
        return store
    scales, zero_points = (channel(np.atleast_1d(values), index, count) for values in store.quant[:2])
    return store._replace(quant=store.quant._replace(scales=scales, zero_points=zero_points))  # type: ignore[arg-type]

"""Reduces a pile on a device, to the same values as `piles` does on the host. Nothing is read from the device.

`piles` goes by running totals and by what it sees in the samples, neither of which suits a device.
"""

from functools import reduce
from math import inf, nan
from operator import add
from typing import Any, assert_never

from imgops.devices import device_of
from imgops.spec.dtypes import FLOATS, itemsize
from imgops.spec.options import Reducing


def _is_float(pile: Any) -> bool:
    return device_of(pile).dtype_of(pile) in FLOATS


def _counts(pile: Any) -> Any:
    """How many values of each sample are no NaN."""
    xp = device_of(pile).xp
    return xp.count_nonzero(~xp.isnan(pile), axis=0)


def _without_nan(pile: Any, value: float) -> Any:
    xp = device_of(pile).xp
    return xp.where(xp.isnan(pile), value, pile) if _is_float(pile) else pile


def _total(pile: Any) -> Any:
    """In float64. Floats are added frame after frame."""
    device = device_of(pile)
    if not _is_float(pile):
        return device.astype(device.xp.sum(device.astype(pile, "int64"), axis=0), "float64")
    return reduce(add, device.xp.unstack(device.astype(pile, "float64")), 0.0)


def _median(pile: Any) -> Any:
    device = device_of(pile)
    xp, frames = device.xp, pile.shape[0]
    ranked = xp.sort(_without_nan(pile, inf), axis=0, stable=False)
    if not _is_float(pile) and frames % 2:
        return ranked[frames // 2, ...]
    counts = _counts(pile)
    ranks = xp.stack([xp.maximum(counts - 1, 0) // 2, counts // 2])
    low, high = xp.unstack(device.astype(xp.take_along_axis(ranked, ranks, axis=0), "float64"))
    return xp.where(counts > 0, xp.where(low == high, low, low * 0.5 + high * 0.5), nan)


def _deviation(pile: Any) -> Any:
    """From the distances to the first value, which keep their digits on a high level."""
    device = device_of(pile)
    xp, values = device.xp, device.astype(pile, "float64")
    absent, counts = xp.isnan(values), device.astype(_counts(pile), "float64")
    first = xp.take_along_axis(values, xp.argmin(device.astype(absent, "uint8"), axis=0, keepdims=True), axis=0)
    distances = xp.where(absent, 0.0, values - first)
    total, squares = _total(distances), _total(distances * distances) / counts
    variance = xp.maximum(squares - xp.square(total / counts), 0.0)
    return xp.sqrt(xp.where(xp.isinf(squares) & xp.isfinite(total), inf, variance))


def clipped(pile: Any, dtype: str, deviations: float, whole: bool) -> Any:
    """The pile, with NaN for each value that lies too many median absolute deviations from the median."""
    device, work = device_of(pile), "float32" if itemsize(dtype) <= 2 else "float64"
    xp, values, centre = device.xp, device.astype(pile, work), device.astype(_median(pile), work)
    distances = xp.where(values == centre, 0.0, xp.abs(values - centre))
    typical = _median(distances)
    limit = (xp.maximum(typical, 1.0) if whole else typical) * deviations
    return xp.where(device.astype(distances, "float64") > limit, nan, values)


def reduced(pile: Any, method: Reducing) -> Any:
    """One frame: in the pile's type if it is one of the values, and otherwise in float64."""
    device = device_of(pile)
    xp = device.xp
    match method:
        case "median":
            return _median(pile)
        case "std":
            return _deviation(pile)
        case "mean":
            return _total(_without_nan(pile, 0.0)) / device.astype(_counts(pile), "float64")
        case "sum":
            result = _total(_without_nan(pile, 0.0))
        case "min":
            result = xp.min(_without_nan(pile, inf), axis=0)
        case "max":
            result = xp.max(_without_nan(pile, -inf), axis=0)
        case _:
            assert_never(method)
    return xp.where(_counts(pile) > 0, result, nan) if _is_float(pile) else result

"""The two ends of every formula: widen or dequantize; then round and fit, or requantize."""

from collections.abc import Callable
from typing import Any

import numpy as np

from imgops.model import Array
from imgops.ops.half import narrow_half, widen_half
from imgops.spec.dtypes import RANGES, full_scale, nodata_value
from imgops.spec.exact import Interval
from imgops.spec.recipe import Store
from imgops.spec.values import Quant

Unfit = Array | None  # where samples did not fit; None for nowhere, or if nobody counts
Formula = Callable[..., Unfit]  # formula(*operands, out); the operands broadcast to out


def widen(x: Array, work: str, quant: Quant | None = None) -> Array:
    """The samples' real values in a float type. May be x itself."""
    if quant:
        # float32 holds the difference exactly while both sides are small.
        small = x.itemsize <= 2 and abs(quant.zero_point) < 2**23
        steps: Array = x.astype(np.float32 if small else np.int64)
        steps -= quant.zero_point
        x = steps.astype(np.float32, copy=False)
        x *= np.float32(quant.scale)
    elif x.dtype == np.float16:
        x = widen_half(x)
    return x.astype(work, copy=False)


def to_full_scale(x: Array, dtype: str) -> Array:
    """The samples in another type, full scale becoming full scale."""
    if x.dtype == dtype:
        return x
    old, new = full_scale(x.dtype.name), full_scale(dtype)
    if dtype not in RANGES:
        return (x / np.result_type(x.dtype, dtype, np.float32).type(old)).astype(dtype, copy=False)
    if x.dtype.kind == "u" and new % old == 0:
        return np.multiply(x, new // old, dtype=dtype, casting="unsafe")
    out = np.empty_like(x, dtype)
    store_reals(widen(x, "float64") * new / old, out, Store(dtype), count=False)
    return out


def divide_rounding(numerator: Array, denominator: Any, rounding: str) -> Array:
    """The exact quotient by a positive integer or array of them, rounded once. Changes the numerator."""
    if rounding == "floor":
        return np.floor_divide(numerator, denominator, out=numerator)
    quotient = numerator // denominator
    remainder = numerator - quotient * denominator
    if rounding == "zero":
        quotient += (remainder > 0) & (numerator < 0)
        return quotient
    rest = denominator - remainder  # compared with this, as twice the remainder might overflow
    if rounding == "even":
        remainder += quotient & 1
    else:
        remainder += 1 if rounding == "up" else numerator >= 0
    quotient += remainder > rest
    return quotient


def round_reals(x: Array, rounding: str) -> Array:
    """A new array of whole numbers."""
    if rounding == "away":
        # Adding exactly a half would carry the largest value below a half up to 1.
        nudged = np.copysign(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)), x)
        nudged += x
        return np.trunc(nudged, out=nudged)
    if rounding == "up":
        below = np.floor(x)
        below += x - below >= 0.5
        return below
    return {"even": np.rint, "zero": np.trunc, "floor": np.floor}[rounding](x)


def _limits(store: Store) -> Interval:
    """The values that a valid result may take."""
    low, high = RANGES[store.dtype]
    if not store.nodata:
        return low, high
    return (low + 1, high) if low else (low, high - 1)


def store_integers(values: Array, out: Array, store: Store, count: bool, bounds: Interval | None = None) -> Unfit:
    """Saturate or wrap whole numbers, which lie within `bounds` if those are known. Changes `values`."""
    low, high = _limits(store)
    least, most = bounds or (int(values.min()), int(values.max()))
    unfit = None
    if least < low or most > high:
        if count:
            unfit = values > high if least >= low else values < low
            if least < low and most > high:
                unfit |= values > high
        if most < low or least > high:  # the limit may lie outside the working type
            values = values if store.wrap else np.array(low if most < low else high)
        elif not store.wrap:
            # numpy vectorizes clip only for bounds of the array's own type.
            values.clip(values.dtype.type(max(low, least)), values.dtype.type(min(high, most)), out=values)
    np.copyto(out, values, casting="unsafe")
    if store.wrap and store.nodata:
        reserved = nodata_value(store.dtype)
        out[out == reserved] = low if reserved < 0 else high
    return unfit


def store_reals(values: Array, out: Array, store: Store, count: bool) -> Unfit:
    """Narrow floats; or quantize, round and fit them, with NaN as 0."""
    if out.dtype.kind == "f":
        if out.dtype == np.float16 and values.dtype == np.float32:
            narrow_half(values, out)
        elif values is not out:
            np.copyto(out, values, casting="same_kind")
        return None
    if store.quant:
        values = values.astype(np.float32, copy=False) / np.float32(store.quant.scale)
    values = round_reals(values, store.rounding)
    zero_point = store.quant.zero_point if store.quant else 0
    if out.itemsize == 4 or abs(zero_point) >= 2**23:  # float32 cannot hold 2³¹ − 1
        values = values.astype(np.float64, copy=False)
    if zero_point:
        values += zero_point
    low, high = _limits(store)
    least, most = values.min(), values.max()
    if low <= least and most <= high:
        np.copyto(out, values, casting="unsafe")
        return None
    unfit = ~((values >= low) & (values <= high)) if count else None
    if store.wrap:
        values = np.nan_to_num(np.fmod(values, 2.0 ** (8 * out.itemsize)), copy=False)
        store_integers(values.astype(np.int64), out, store, count=False)
        return unfit
    values.clip(low, high, out=values)
    np.copyto(out, np.nan_to_num(values, copy=False) if np.isnan(least) else values, casting="unsafe")
    return unfit


def either(first: Unfit, second: Unfit) -> Unfit:
    if first is None or second is None:
        return second if first is None else first
    return first | second

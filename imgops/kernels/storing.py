"""The last steps of every formula: round and fit, quantize, or narrow."""

from collections.abc import Callable
from typing import NamedTuple, assert_never

from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, SIGNIFICAND_BITS, common_type, full_scale, itemsize
from imgops.core.option_values import Quantization
from imgops.core.recipe import Rounding, StoreParams
from imgops.kernels.exact import Exact
from imgops.kernels.expression import Value, constant, either, step, where


class Stored(NamedTuple):
    samples: Value
    clipped: Value | None = None  # where the value did not fit; None if that cannot happen


def stored(x: Exact | Value, store: StoreParams) -> Stored:
    """A value as a sample of the result, rounded once."""
    if isinstance(x, Exact):
        return _stored_fraction(x, store)
    if store.dtype in FLOAT_TYPES:
        return Stored(x.astype(store.dtype))
    return _stored_float(x, store) if x.is_float else _fitted(x, store)


def dequantized(x: Value, quant: Quantization) -> Value:
    """The real value, by Arm NN's float32 steps."""
    zero_points = constant(quant.zero_points, axis=quant.axis)
    float32_is_exact = itemsize(x.dtype) <= 2 and max(map(abs, quant.zero_points)) < 2**23
    steps = (x.astype("float32") if float32_is_exact else x) - zero_points
    return steps.astype("float32") * constant(quant.scales, "float32", quant.axis)


def to_full_scale(x: Value, old: str, new: str, maximum: int | None = None) -> Value:
    """Convert samples to another type, so that white stays white. `maximum` is a white below their type's."""
    if old == new and maximum is None:
        return x
    white = maximum or full_scale(old)
    if new in FLOAT_TYPES:
        return (x.astype(common_type(old, new, "float32")) / white).astype(new)
    if old.startswith("uint") and maximum is None and full_scale(new) % white == 0:
        return (x * (full_scale(new) // white)).astype(new)
    return stored(x.astype("float64") * full_scale(new) / white, StoreParams(new)).samples


def _stored_fraction(x: Exact, store: StoreParams) -> Stored:
    numerator, denominator = x.numerator(x.denominator), constant(x.denominator)
    if x.divisor is not None:
        denominator = x.divisor * denominator
    if store.dtype in FLOAT_TYPES:
        # While float32 holds both sides, its one rounding is the right one.
        small = max(-numerator.low, numerator.high, -denominator.low, denominator.high) <= 2**24
        quotient = numerator.astype("float32" if small and store.dtype == "float32" else "float64")
        return stored(quotient if denominator.equals_always(1) else quotient / denominator, store)
    if x.divisor is None:
        return _fitted(_rounded_quotient(numerator, denominator, store.rounding), store)
    by_zero, sign = x.divisor.compare("equal", 0), x.divisor.clip(-1, 1)
    samples, clipped = _fitted(_rounded_quotient(numerator * sign, abs(denominator).maximum(1), store.rounding), store)
    return Stored(samples, either(clipped, by_zero))


def _rounded_quotient(n: Value, d: Value, rounding: Rounding) -> Value:
    """n / d for a positive d. Each way of rounding adds something, and then floors."""
    fixed = d.detail.values if d.op == "constant" else None
    if fixed == (1,):
        return n
    half = constant(tuple(each // 2 for each in fixed)) if fixed else d // 2
    has_no_ties = bool(fixed) and all(each % 2 for each in fixed or ())
    match rounding:
        case "floor":
            return n // d
        case "zero":
            return (n + (n < 0) * (d - 1) if n.low < 0 else n) // d
        case "up":
            return (n + half) // d
        case "away":
            return (n + (half if has_no_ties or n.low >= 0 else (d - (n < 0)) // 2)) // d
        case "even":
            if has_no_ties:
                return (n + half) // d
            odd = step("bitwise_and", n // d, 1, bounds=(0, 1))
            if fixed and len(fixed) == 1:
                return (n + (fixed[0] // 2 - 1) + odd) // d
            return (n + (odd + d - 1) // 2) // d
    assert_never(rounding)


def _saturating_subtract(a: Value, b: Value) -> Stored:
    return Stored(step("subtract", a.maximum(b), b, bounds=(0, a.high)), a < b)


def _saturating_add(a: Value, b: Value) -> Stored:
    bounds = INTEGER_RANGES[a.dtype]
    room = step("bitwise_xor", b, bounds[1], bounds=bounds)
    return Stored(step("add", a.minimum(room), b, bounds=bounds), a > room)


# Ways to saturate two unsigned samples in their own type, in place of widening, clipping and narrowing.
SHORTCUTS: dict[str, Callable[[Value, Value], Stored]] = {"subtract": _saturating_subtract, "add": _saturating_add}


def _fitted(x: Value, store: StoreParams) -> Stored:
    """A whole value, saturated or wrapped."""
    low, high = INTEGER_RANGES[store.dtype]
    if low <= x.low and x.high <= high:
        return Stored(x.astype(store.dtype))
    if store.wrap:
        fitted = _wrapped(x, store.dtype)
        return Stored(fitted.astype(store.dtype), (x < low) | (x > high))
    sides = [arg.uncast for arg in x.args]
    if x.op in SHORTCUTS and not low and all(side.dtype == store.dtype and side.op != "constant" for side in sides):
        return SHORTCUTS[x.op](*sides)
    # Bounds beyond the value's own would only widen the type. If it lies wholly outside, they meet at a limit.
    fitted = x.clip(min(max(low, x.low), high), max(min(high, x.high), low))
    return Stored(fitted.astype(store.dtype), fitted.compare("not_equal", x))


def _wrapped(x: Value, dtype: str) -> Value:
    low, high = INTEGER_RANGES[dtype]
    bits = step("bitwise_and", x, high - low, bounds=(0, high - low))
    return step("bitwise_xor", bits, -low, bounds=(0, high - low)) + low if low else bits


def _rounded(x: Value, rounding: Rounding) -> Value:
    match rounding:
        case "even":
            return x.apply("round")
        case "zero":
            return x.apply("trunc")
        case "floor":
            return x.apply("floor")
        case "up":
            below = x.apply("floor")
            return below + (x - below >= 0.5)
        case "away":
            # Adding exactly a half would carry the largest value below a half up to 1.
            nearly_half = 0.5 - 2.0 ** -(SIGNIFICAND_BITS[x.dtype] + 1)
            return (x + step("copysign", nearly_half, x)).apply("trunc")
    assert_never(rounding)


def _stored_float(x: Value, store: StoreParams) -> Stored:
    """NaN becomes 0. It is replaced, and the rest fitted, before the cast: processors differ in how they cast those."""
    low, high = INTEGER_RANGES[store.dtype]
    if quant := store.quant:
        x = x.astype("float32") / constant(quant.scales, "float32", quant.axis)
    x = _rounded(x, store.rounding)
    if high > 2**24 or store.wrap or (quant and max(map(abs, quant.zero_points)) >= 2**23):
        x = x.astype("float64")  # float32 cannot hold such whole numbers
    if quant and any(quant.zero_points):
        x = x + constant(quant.zero_points, axis=quant.axis)
    if store.wrap:
        size = high - low + 1
        rest = (where(x.test("isfinite"), x, 0) % size).astype("int64", (0, size - 1))
        return Stored(_wrapped(rest, store.dtype).astype(store.dtype), ~((x >= low) & (x <= high)))
    clamped = x.clip(low, high)
    return Stored(where(x.test("isnan"), 0, clamped).astype(store.dtype), clamped.compare("not_equal", x))

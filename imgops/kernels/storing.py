"""Converts between stored samples and the values that a formula computes with.

`to_output_type` turns an operation's value into samples. For an integer output it quantizes if asked, rounds once, and
then saturates or wraps. For a float output it only casts. `dequantize` and `to_full_scale` convert an input's samples.
"""

from collections.abc import Callable
from typing import NamedTuple, assert_never

from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, SIGNIFICAND_BITS, common_type, full_scale, itemsize
from imgops.core.option_types import Quantization
from imgops.core.recipe import Rounding, StoreParams
from imgops.kernels.exact import Exact
from imgops.kernels.expression import Value, any_of, constant, record_step, where

_FLOAT32_INTEGER_LIMIT = 2**24  # float32 holds every integer up to this magnitude


class OutputValue(NamedTuple):
    """A value in the output's sample type, and where it did not fit that type."""

    samples: Value
    clipped: Value | None = None  # true where the value did not fit; None if that cannot happen
    undefined: Value | None = None  # true where that is because it was NaN or a division by zero, and is stored as 0

    def after(self, earlier: "OutputValue") -> "OutputValue":
        """Return these samples, also marked wherever the `earlier` ones that they were computed from are."""
        clipped, undefined = any_of(earlier.clipped, self.clipped), any_of(earlier.undefined, self.undefined)
        return OutputValue(self.samples, clipped, undefined)


def to_output_type(value: Exact | Value, store: StoreParams) -> OutputValue:
    """Return the value as samples of the output's type, rounded once."""
    if isinstance(value, Exact):
        return _fraction_to_output_type(value, store)
    if store.dtype in FLOAT_TYPES:
        return OutputValue(value.astype(store.dtype))
    return _float_to_integer_type(value, store) if value.is_float else _fit_integer(value, store)


def dequantize(samples: Value, quant: Quantization) -> Value:
    """Return the real values of quantized samples, `(sample − zero point) × scale`, in float32 as Arm NN does."""
    zero_points = constant(quant.zero_points, axis=quant.axis)
    float32_is_exact = itemsize(samples.dtype) <= 2 and _has_small_zero_points(quant)
    centred = (samples.astype("float32") if float32_is_exact else samples) - zero_points
    return centred.astype("float32") * constant(quant.scales, "float32", quant.axis)


def to_full_scale(samples: Value, old: str, new: str, maximum: int | None = None) -> Value:
    """Convert samples from the type `old` to the type `new`, scaling them so that white stays white.

    `maximum` is the sample value that means white, such as 4095 in a 12-bit file; None for the full scale of `old`.
    """
    if old == new and maximum is None:
        return samples
    white = maximum or full_scale(old)
    if new in FLOAT_TYPES:
        return (samples.astype(common_type(old, new, "float32")) / white).astype(new)
    if old.startswith("uint") and maximum is None and full_scale(new) % white == 0:
        return (samples * (full_scale(new) // white)).astype(new)
    return to_output_type(samples.astype("float64") * full_scale(new) / white, StoreParams(new)).samples


def _has_small_zero_points(quant: Quantization) -> bool:
    """Return whether the zero points are small enough to be added to 16-bit samples exactly in float32."""
    return max(map(abs, quant.zero_points)) < _FLOAT32_INTEGER_LIMIT // 2


def _fraction_to_output_type(fraction: Exact, store: StoreParams) -> OutputValue:
    """Divide an exact fraction's numerator by its denominator, and return the quotient in the output's type.

    In an integer output, a sample whose divisor is 0 becomes 0 and counts as clipped.
    """
    numerator = fraction.numerator(fraction.denominator)
    denominator = constant(fraction.denominator)
    if fraction.divisor is not None:
        denominator = fraction.divisor * denominator

    if store.dtype in FLOAT_TYPES:
        # If float32 holds both operands exactly, its division is correctly rounded, and float64 is not needed.
        largest = max(-numerator.low, numerator.high, -denominator.low, denominator.high)
        float32_suffices = store.dtype == "float32" and largest <= _FLOAT32_INTEGER_LIMIT
        dividend = numerator.astype("float32" if float32_suffices else "float64")
        return to_output_type(dividend if denominator.always_equals(1) else dividend / denominator, store)

    if fraction.divisor is None:
        return _fit_integer(_divide_and_round(numerator, denominator, store.rounding), store)

    # Move the divisor's sign to the numerator. Where the divisor is 0, that gives 0 / 1.
    divides_by_zero = fraction.divisor.compare("equal", 0)
    sign = fraction.divisor.clip(-1, 1)
    quotient = _divide_and_round(numerator * sign, abs(denominator).maximum(1), store.rounding)
    samples, clipped, _ = _fit_integer(quotient, store)
    return OutputValue(samples, any_of(clipped, divides_by_zero), undefined=divides_by_zero)


def _divide_and_round(dividend: Value, divisor: Value, rounding: Rounding) -> Value:
    """Return the rounded quotient of two integers. The divisor must be positive.

    Each way of rounding adds something to the dividend, and then takes the floor of the quotient.
    """
    constants: tuple[int, ...] = divisor.detail.values if divisor.op == "constant" else ()  # empty if it varies
    if constants == (1,):
        return dividend
    half = constant(tuple(number // 2 for number in constants)) if constants else divisor // 2
    has_no_ties = bool(constants) and all(number % 2 == 1 for number in constants)

    match rounding:
        case "floor":
            return dividend // divisor
        case "zero":
            if dividend.low >= 0:
                return dividend // divisor
            return (dividend + (dividend < 0) * (divisor - 1)) // divisor
        case "up":
            return (dividend + half) // divisor
        case "away":
            if has_no_ties or dividend.low >= 0:
                return (dividend + half) // divisor
            return (dividend + (divisor - (dividend < 0)) // 2) // divisor
        case "even":
            if has_no_ties:
                return (dividend + half) // divisor
            # Add just under a half, and 1 more if the floor is odd. A tie then rounds up only from an odd floor.
            floor_is_odd = record_step("bitwise_and", dividend // divisor, 1, bounds=(0, 1))
            if len(constants) == 1:
                return (dividend + (constants[0] // 2 - 1) + floor_is_odd) // divisor
            return (dividend + (floor_is_odd + divisor - 1) // 2) // divisor
    assert_never(rounding)


def _saturating_subtract(a: Value, b: Value) -> OutputValue:
    """Return `a − b` for unsigned samples, limited to 0."""
    return OutputValue(record_step("subtract", a.maximum(b), b, bounds=(0, a.high)), clipped=a < b)


def _saturating_add(a: Value, b: Value) -> OutputValue:
    """Return `a + b` for unsigned samples, limited to their type's maximum."""
    low, high = INTEGER_RANGES[a.dtype]
    headroom = record_step("bitwise_xor", b, high, bounds=(low, high))  # the same as high − b
    return OutputValue(record_step("add", a.minimum(headroom), b, bounds=(low, high)), clipped=a > headroom)


# By op: a way to add or subtract unsigned samples with saturation in their own type, without widening and clipping.
SHORTCUTS: dict[str, Callable[[Value, Value], OutputValue]] = {"subtract": _saturating_subtract, "add": _saturating_add}


def _fit_integer(value: Value, store: StoreParams) -> OutputValue:
    """Return an integer value in the output's integer type, saturated or wrapped where it does not fit."""
    low, high = INTEGER_RANGES[store.dtype]
    if low <= value.low and value.high <= high:
        return OutputValue(value.astype(store.dtype))
    if store.wraps:
        return OutputValue(_wrap(value, store.dtype).astype(store.dtype), clipped=(value < low) | (value > high))

    operands = [arg.before_cast for arg in value.args]
    have_output_type = all(operand.dtype == store.dtype and operand.op != "constant" for operand in operands)
    if value.op in SHORTCUTS and low == 0 and have_output_type:
        return SHORTCUTS[value.op](*operands)

    # Clip to where the value's range and the output's overlap, because wider limits would need a wider type. If they do
    # not overlap, both limits are the nearer end of the output's range.
    lower = min(max(low, value.low), high)
    upper = max(min(high, value.high), low)
    saturated = value.clip(lower, upper)
    return OutputValue(saturated.astype(store.dtype), clipped=saturated.compare("not_equal", value))


def _wrap(value: Value, dtype: str) -> Value:
    """Return an integer value wrapped into the range of an integer type, as in two's complement."""
    low, high = INTEGER_RANGES[dtype]
    bit_mask = high - low
    low_bits = record_step("bitwise_and", value, bit_mask, bounds=(0, bit_mask))
    if low == 0:
        return low_bits
    sign_bit = -low
    return record_step("bitwise_xor", low_bits, sign_bit, bounds=(0, bit_mask)) + low


def _round_float(value: Value, rounding: Rounding) -> Value:
    """Return a float value rounded to an integer, still in its float type."""
    match rounding:
        case "even":
            return value.apply("round")
        case "zero":
            return value.apply("trunc")
        case "floor":
            return value.apply("floor")
        case "up":
            floor = value.apply("floor")
            return floor + (value - floor >= 0.5)
        case "away":
            # Adding exactly a half would round the largest value below a half up to 1.
            nearly_half = 0.5 - 2.0 ** -(SIGNIFICAND_BITS[value.dtype] + 1)
            return (value + record_step("copysign", nearly_half, value)).apply("trunc")
    assert_never(rounding)


def _float_to_integer_type(value: Value, store: StoreParams) -> OutputValue:
    """Return a float value in the output's integer type: quantized if asked, rounded, and saturated or wrapped.

    NaN becomes 0. It is replaced, and other values are brought into range, before the cast, because processors differ
    in how they cast what does not fit.
    """
    low, high = INTEGER_RANGES[store.dtype]
    quant = store.quant
    if quant:
        value = value.astype("float32") / constant(quant.scales, "float32", quant.axis)
    value = _round_float(value, store.rounding)
    if high > _FLOAT32_INTEGER_LIMIT or store.wraps or (quant and not _has_small_zero_points(quant)):
        value = value.astype("float64")  # float32 cannot hold such large integers
    if quant and any(quant.zero_points):
        value = value + constant(quant.zero_points, axis=quant.axis)

    if store.wraps:
        modulus = high - low + 1
        remainder = (where(value.test("isfinite"), value, 0) % modulus).astype("int64", bounds=(0, modulus - 1))
        fits = (value >= low) & (value <= high)
        return OutputValue(_wrap(remainder, store.dtype).astype(store.dtype), clipped=~fits)
    saturated = value.clip(low, high)
    is_nan = value.test("isnan")
    samples = where(is_nan, 0, saturated).astype(store.dtype)
    return OutputValue(samples, clipped=saturated.compare("not_equal", value), undefined=is_nan)

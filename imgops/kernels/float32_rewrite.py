"""Rewrites float64 steps as faster float32 ones, where the result has the same bits once it is rounded to float32.

Two facts allow it. One IEEE operation on float32 operands rounds the same whether or not it goes through float64, which
has more than twice the digits. And it makes no difference whether a value is rounded before or after it is selected, as
by `where` or `maximum`.
"""

import struct
from collections.abc import Sequence

from imgops.kernels.expression import Value

_MAX_DEPTH = 8  # how many steps back a rewrite looks, which bounds the recursion
_OPS_THAT_ROUND_ONCE = ("add", "subtract", "multiply", "divide", "sqrt")
_OPS_THAT_SELECT = ("where", "maximum", "minimum", "clip", "abs", "negative", "broadcast")


def as_float32(value: Value, depth: int = _MAX_DEPTH) -> Value:
    """Return the same samples as `value.astype("float32")`, with as many of the last steps in float32 as possible."""
    if lossless := _lossless_float32(value, depth):
        return lossless
    if value.is_float and value.op in _OPS_THAT_SELECT and depth:
        args = [arg if arg.dtype == "bool" else as_float32(arg, depth - 1) for arg in value.args]
        return _same_step_in_float32(value, args)
    if value.is_float and value.op in _OPS_THAT_ROUND_ONCE and (operands := _all_lossless(value.args, depth)):
        return _same_step_in_float32(value, operands)
    return value.astype("float32")


def narrow_if_lossless(values: list[Value]) -> list[Value]:
    """Return the values in float32, which compares faster, if that changes none of them, and else as they are."""
    return _all_lossless(values, _MAX_DEPTH) or values


def _all_lossless(values: Sequence[Value], depth: int) -> list[Value] | None:
    """Return the values in float32, or None if that could change any of them."""
    narrowed = [lossless for value in values if (lossless := _lossless_float32(value, depth))]
    return narrowed if len(narrowed) == len(values) else None


def _lossless_float32(value: Value, depth: int) -> Value | None:
    """Return the value in float32, or None if float32 might not hold all its samples exactly."""
    if value.op == "constant":
        return value.astype("float32") if all(map(_fits_float32, value.detail.values)) else None
    if not value.is_float and max(-value.low, value.high) > 2**24:
        return None

    if value.op == "astype":
        is_between_integers = not (value.is_float or value.args[0].is_float)
        if value.dtype == "float64" or is_between_integers:  # such a cast changes no sample
            return _lossless_float32(value.args[0], depth)

    # Integers that are added in float32 need not be cast to a wider integer type first.
    is_integer_sum = value.op in ("add", "subtract") and not value.is_float
    if depth and (value.op == "broadcast" or is_integer_sum) and (args := _all_lossless(value.args, depth - 1)):
        return _same_step_in_float32(value, args)
    return None if value.dtype == "float64" else value.astype("float32")


def _same_step_in_float32(value: Value, args: list[Value]) -> Value:
    """Return the value's step, done in float32 on these operands."""
    return Value(value.op, args, "float32", channels=value.channels, detail=value.detail)


def _fits_float32(number: float) -> bool:
    """Return whether the number is below 1e38 in magnitude and float32 holds it exactly."""
    return abs(number) < 1e38 and struct.unpack("f", struct.pack("f", number))[0] == number

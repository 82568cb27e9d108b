"""Rounds a float64 value to float32 by steps in float32, where that gives the same bits.

One IEEE operation on float32 operands rounds alike whether or not it goes through float64, which has more than twice
the digits. And it makes no difference whether a value is rounded before or after it is chosen.
"""

import struct

from imgops.kernels.expression import Value

_DEPTH = 8  # how far back it looks, which bounds the recursion
_ONE_ROUNDING = ("add", "subtract", "multiply", "divide", "sqrt")
_CHOOSING = ("where", "maximum", "minimum", "clip", "abs", "negative", "spread")


def _redone(x: Value, args: list[Value]) -> Value:
    return Value(x.op, args, "float32", None, x.channels, x.detail)


def _is_float32(number: float) -> bool:
    return abs(number) < 1e38 and struct.unpack("f", struct.pack("f", number))[0] == number


def _unchanged(x: Value, depth: int) -> Value | None:
    """x in float32, if that holds each of its values."""
    if x.op == "constant":
        return x.astype("float32") if all(map(_is_float32, x.detail.values)) else None
    if not x.is_float and max(-x.low, x.high) > 2**24:
        return None
    if x.op == "astype" and (x.dtype == "float64" or not (x.is_float or x.args[0].is_float)):  # which only widens
        return _unchanged(x.args[0], depth)
    # Integers that are added in float32 need not be widened first.
    if depth and (x.op == "spread" or (x.op in ("add", "subtract") and not x.is_float)):
        args = [_unchanged(arg, depth - 1) for arg in x.args]
        if all(args):
            return _redone(x, list(filter(None, args)))
    return None if x.dtype == "float64" else x.astype("float32")


def narrowed_alike(values: list[Value]) -> list[Value]:
    """All in float32 if that changes none of them, so that they compare as before."""
    singles = list(filter(None, (_unchanged(x, _DEPTH) for x in values)))
    return singles if len(singles) == len(values) else values


def as_float32(x: Value, depth: int = _DEPTH) -> Value:
    """The same values as `x.astype("float32")`."""
    if unchanged := _unchanged(x, depth):
        return unchanged
    if x.is_float and x.op in _CHOOSING and depth:
        return _redone(x, [arg if arg.dtype == "bool" else as_float32(arg, depth - 1) for arg in x.args])
    if x.is_float and x.op in _ONE_ROUNDING and all(args := [_unchanged(arg, depth) for arg in x.args]):
        return _redone(x, list(filter(None, args)))
    return x.astype("float32")

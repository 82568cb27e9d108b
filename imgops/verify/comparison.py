"""Distances and masks, recomputed."""

from collections.abc import Sequence
from fractions import Fraction
from math import inf
from typing import Any

import numpy as np

from imgops.core.arrays import Array, numpy_type
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, SIGNIFICAND_BITS, common_type
from imgops.core.option_values import Real, Tolerance
from imgops.core.recipe import MaskParams, Recipe, counts_steps
from imgops.engine.blocks import Block
from imgops.verify import cv
from imgops.verify.sides import Expected, Side, any_of
from imgops.verify.storing import channel, exactly, narrow, size, times, whole_numbers

_SMALLEST_EXPONENT = {"float16": -14, "bfloat16": -126, "float32": -126, "float64": -1022}


def number_for(side: Side, number: Real) -> float:
    dtype = "float32" if side.operand.quant else side.operand.working_dtype
    rounded = float(narrow(float(number), dtype if dtype in FLOAT_TYPES else "float64"))
    return float(number) if abs(rounded) == inf else rounded


def _rank(x: Array, dtype: str) -> Array:
    """How many values of the type lie above 0 and up to x, with x's sign. As Python's integers."""
    bits, least = SIGNIFICAND_BITS[dtype], _SMALLEST_EXPONENT[dtype]
    exponent = np.where(x == 0, least, np.maximum(np.frexp(x)[1] - 1, least)).astype(np.int64)
    steps = np.ldexp(np.abs(x), bits - 1 - exponent).astype(np.int64)
    return ((exponent - least) * 2 ** (bits - 1) + steps).astype(object) * np.where(x < 0, -1, 1)


def ulps_apart(a: Array, b: Any, sides: Sequence[Side]) -> Array:
    a, b = np.broadcast_arrays(a, b)
    floats = [side.operand.working_dtype for side in sides if side.operand.working_dtype in FLOAT_TYPES]
    if not floats:
        return np.where(cv.compare("eq", a, b), 0, inf)
    dtype = min(floats, key=SIGNIFICAND_BITS.__getitem__)
    x, y = (each.astype(numpy_type(dtype)).astype(np.float64) for each in (a, b))
    finite = np.isfinite(x) & np.isfinite(y)
    apart = abs(_rank(np.where(finite, x, 0), dtype) - _rank(np.where(finite, y, 0), dtype)).astype(np.float64)
    return np.where(finite | cv.compare("eq", a, b) | (np.isnan(a) & np.isnan(b)), apart, inf)


def _integers_apart(a: Array, b: Array | Fraction, tolerance: Fraction, rtol: Fraction) -> tuple[Array, Array]:
    over, under = b.as_integer_ratio() if isinstance(b, Fraction) else (size(b), 1)
    unit = tolerance.denominator * rtol.denominator
    largest = int((size(a) + abs(over) + 1 + tolerance) * (1 + rtol) * under * unit)
    exact, arrays = whole_numbers(largest, a, *([] if isinstance(b, Fraction) else [b]))
    scaled = times(exact, arrays[0], under)
    gap = exact.absdiff(scaled, over if isinstance(b, Fraction) else arrays[1])
    limit: Any = int(tolerance * unit) * under
    if rtol:
        limit = exact.add(exact.multiply(exact.absdiff(scaled, 0), int(rtol * unit)), limit)
    return (gap / under).astype(np.float64, copy=False), times(exact, gap, unit) > limit


def apart(
    a: Array, b: Array | Real, sides: Sequence[Side], steps: bool, tolerance: Tolerance, rtol: Fraction
) -> tuple[Array, Array]:
    """The distance, and whether it is beyond the tolerance. Two NaNs are no distance apart."""
    operands = [side.operand for side in sides]
    integers = common_type(*(each.working_dtype for each in operands)) in INTEGER_RANGES and tolerance.unit != "ulp"
    if integers and not isinstance(b, float) and (steps or not any(each.quant for each in operands)):
        return _integers_apart(a, b, tolerance.amount, rtol)
    other = b if isinstance(b, np.ndarray) else number_for(sides[0], b)
    gap = cv.absdiff(a, other)
    gap[np.isnan(gap)] = inf
    gap[cv.compare("eq", a, other) | (np.isnan(a) & np.isnan(other))] = 0
    if tolerance.unit == "ulp":
        return gap, ulps_apart(a, other, sides) > float(tolerance.amount)
    limit: Any = float(tolerance.amount)
    if tolerance.unit == "step" and limit:
        scales = narrow([each.quant for each in operands if each.quant][-1].scales, "float32")
        limit = cv.add(cv.multiply(np.maximum(np.abs(a), np.abs(other)), 2.0**-23), cv.multiply(scales, limit))
    if rtol:
        limit = cv.add(cv.multiply(cv.absdiff(a, 0), float(rtol)), limit)
    return gap, (gap == inf) | cv.compare("gt", gap, np.where(np.isfinite(a), limit, 0))


def in_steps(recipe: Recipe) -> bool:
    return counts_steps([recipe.operands[index] for index in recipe.with_role("operand")])


def compared(sides: Sequence[Side], steps: bool) -> list[Array]:
    """Steps from the zero point under one quantization, and otherwise real values."""
    if steps and (quant := sides[0].operand.quant):
        return [cv.subtract(side.values, quant.zero_points) for side in sides]
    return [side.real for side in sides]


def _ordered(op: str, a: Array, b: Array | Real, side: Side) -> Array:
    if isinstance(b, Fraction) and side.operand.working_dtype in INTEGER_RANGES and not side.operand.quant:
        exact, [whole] = whole_numbers(size(a) * b.denominator + abs(b.numerator) + b.denominator, a)
        excess = exact.subtract(times(exact, whole, b.denominator), b.numerator)
        return cv.compare(op, excess.clip(-1, 1).astype(np.float64), 0)
    return cv.compare(op, a, b if isinstance(b, np.ndarray) else number_for(side, b))


def expect(block: Block, recipe: Recipe, params: MaskParams) -> Expected:
    sides = [Side.of(block, recipe, index) for index in recipe.with_role("operand")]
    is_near = bool(params.tolerance.amount) or params.tolerance.unit == "ulp"
    steps = is_near and in_steps(recipe)
    a, *b = compared(sides, steps)

    def holds(x: Array, y: Array | Real) -> Array:
        if not is_near:
            return _ordered(params.op, x, y, sides[0])
        differs = apart(x, y, sides, steps, params.tolerance, Fraction(0))[1] | np.isnan(x)
        return differs if params.op == "ne" else ~differs

    seconds: Sequence[Any] = params.number or b
    truth = np.concatenate([holds(channel(a, i, len(seconds)), each) for i, each in enumerate(seconds)], axis=-1)
    if (missing := any_of(side.missing for side in sides)) is not None:
        truth &= ~missing
    if params.reduce:
        truth = getattr(truth, params.reduce)(axis=-1, keepdims=True)
        missing = None if missing is None else missing.any(axis=-1, keepdims=True) & ~truth
    return Expected(exactly(cv.multiply(truth, params.true_value)), missing)

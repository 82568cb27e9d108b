"""The reference implementation of `compare --op`, and of the distances between samples that verdicts use too.

The verdict itself and its metrics are checked in `verdict.py`.

Throughout, `operands` is A and B, or A alone if B is a number, and `b` is an array or that number. A step is the
distance between two neighbouring values of a quantized operand, and an ulp that between two neighbouring floats.
"""

from collections.abc import Sequence
from fractions import Fraction
from math import inf
from typing import Any

import numpy as np

from imgops.core.arrays import Array, numpy_type
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, SIGNIFICAND_BITS, common_type
from imgops.core.option_types import Real, Tolerance
from imgops.core.params import MaskParams
from imgops.core.recipe import Operand, Recipe, have_same_quantization
from imgops.engine.blocks import Block
from imgops.verify import cv
from imgops.verify.colour_difference import SLACK, colour_differences
from imgops.verify.regions import without_small_regions
from imgops.verify.samples import ReferenceSamples, any_of
from imgops.verify.storing import (
    OperationReference,
    channel_for_constant,
    choose_exact_arithmetic,
    exact_bounds,
    max_magnitude,
    multiply_by,
    round_to_float,
)

_SMALLEST_NORMAL_EXPONENT = {"float16": -14, "bfloat16": -126, "float32": -126, "float64": -1022}
_FLOAT32_EPSILON = 2.0**-23


def compute_reference(block: Block, recipe: Recipe, params: MaskParams) -> OperationReference:
    """Return what the result should be for a block: `params.true_value` where A op B holds, and 0 elsewhere."""
    operands = [ReferenceSamples.from_block(block, recipe, index) for index in recipe.indices_with_role("operand")]
    if params.tolerance.unit == "de":  # a difference that is very near the tolerance may fall on either side
        candidates = [_compare_colours(operands, recipe, params, slack) for slack in (-SLACK, SLACK)]
    else:
        candidates = [_compare_samples(operands, recipe, params)]

    missing = any_of(samples.missing for samples in operands)
    masks = [_finish_mask(holds, missing, operands, params) for holds in candidates]
    if missing is not None and params.reduce:
        missing = missing.any(axis=-1, keepdims=True) & ~masks[0]
    expected = exact_bounds(cv.multiply(masks[0], params.true_value))
    return OperationReference(expected, missing, undetermined=masks[0] != masks[-1])


def _finish_mask(
    holds: Array, missing: Array | None, operands: Sequence[ReferenceSamples], params: MaskParams
) -> Array:
    """Return the mask without missing samples, with its channels merged if asked, and without its small regions."""
    if missing is not None:
        holds = holds & ~missing
    if params.reduce:
        any_or_all = np.any if params.reduce == "any" else np.all
        holds = any_or_all(holds, axis=-1, keepdims=True)
    if params.min_area == 1:
        return holds
    has_nan = np.any([np.isnan(samples.real_values).any(-1) for samples in operands], axis=0)
    return without_small_regions(holds, params.min_area, protected=has_nan)


def _compare_samples(operands: Sequence[ReferenceSamples], recipe: Recipe, params: MaskParams) -> Array:
    """Return where A op B holds, sample by sample."""
    has_tolerance = bool(params.tolerance.amount) or params.tolerance.unit == "ulp"
    in_steps = has_tolerance and compares_steps(recipe)
    a, *b_arrays = values_to_compare(operands, in_steps)

    def compare_part(a: Array, b: Array | Real) -> Array:
        if not has_tolerance:
            return _compare_exactly(params.op, a, b, operands[0].operand)
        _, differs = compute_distance(a, b, operands, in_steps, params.tolerance, Fraction(0))
        differs = differs | np.isnan(a)  # unlike in a verdict, NaN does not equal NaN
        return differs if params.op == "ne" else ~differs

    b_values: Sequence[Any] = params.number or b_arrays  # one number for all channels, one for each, or a single array
    parts = [compare_part(channel_for_constant(a, index, len(b_values)), b) for index, b in enumerate(b_values)]
    return np.concatenate(parts, axis=-1)


def _compare_colours(operands: Sequence[ReferenceSamples], recipe: Recipe, params: MaskParams, slack: float) -> Array:
    """Return where pixels are within a tolerance in de, plus `slack`, and have equal alphas; or for "ne" where not."""
    differs = colour_differences(operands, params.number, recipe.colour_count) > float(params.tolerance.amount) + slack
    if len(operands) == 2 and recipe.alpha_mode:
        common = common_type(*(samples.operand.converted_dtype for samples in operands))
        differs |= operands[0].alpha_as(common) != operands[1].alpha_as(common)
    return differs if params.op == "ne" else ~differs


def compares_steps(recipe: Recipe) -> bool:
    """Return whether A and B have the same quantization, so that their distance is measured in its steps."""
    return have_same_quantization([recipe.operands[index] for index in recipe.indices_with_role("operand")])


def values_to_compare(operands: Sequence[ReferenceSamples], in_steps: bool) -> list[Array]:
    """Return each operand's steps from the zero point if `in_steps`, and otherwise its real values."""
    quant = operands[0].operand.quant
    if in_steps and quant:
        return [cv.subtract(samples.stored_values, quant.zero_points) for samples in operands]
    return [samples.real_values for samples in operands]


def round_like(number: Real, a: Operand) -> float:
    """Return the number as it is compared with A: rounded to a float A's type, unless that overflows."""
    dtype = "float32" if a.quant else a.converted_dtype
    rounded = float(round_to_float(float(number), dtype if dtype in FLOAT_TYPES else "float64"))
    return float(number) if abs(rounded) == inf else rounded


def _compare_exactly(op: str, a: Array, b: Array | Real, a_operand: Operand) -> Array:
    """Return where a op b holds. Integers are compared with a number as exact fractions."""
    if isinstance(b, Fraction) and a_operand.converted_dtype in INTEGER_RANGES and not a_operand.quant:
        exact, [a] = choose_exact_arithmetic(max_magnitude(a) * b.denominator + abs(b.numerator) + b.denominator, a)
        difference = exact.subtract(multiply_by(exact, a, b.denominator), b.numerator)
        return cv.compare(op, difference.clip(-1, 1).astype(np.float64), 0)
    return cv.compare(op, a, b if isinstance(b, np.ndarray) else round_like(b, a_operand))


def compute_distance(
    a: Array,
    b: Array | Real,
    operands: Sequence[ReferenceSamples],
    in_steps: bool,
    tolerance: Tolerance,
    rtol: Fraction,
) -> tuple[Array, Array]:
    """Return |a − b|, and where it exceeds tolerance + rtol × |a|.

    Two NaNs are 0 apart, and a NaN is infinitely far from anything else.
    """
    quantizations = [samples.operand.quant for samples in operands if samples.operand.quant]
    common = common_type(*(samples.operand.converted_dtype for samples in operands))
    are_integers = common in INTEGER_RANGES and (in_steps or not quantizations)
    if are_integers and tolerance.unit != "ulp" and not isinstance(b, float):
        return _integer_distance(a, b, tolerance.amount, rtol)

    if not isinstance(b, np.ndarray):
        b = round_like(b, operands[0].operand)
    distance = cv.absdiff(a, b)
    distance[np.isnan(distance)] = inf
    distance[cv.compare("eq", a, b) | (np.isnan(a) & np.isnan(b))] = 0
    if tolerance.unit == "ulp":
        return distance, count_ulps(a, b, operands) > float(tolerance.amount)

    limit: Any = float(tolerance.amount)
    if tolerance.unit == "step" and limit:
        step_sizes = round_to_float(quantizations[-1].scales, "float32")  # B's, or else A's
        rounding_error = cv.multiply(np.maximum(np.abs(a), np.abs(b)), _FLOAT32_EPSILON)
        limit = cv.add(rounding_error, cv.multiply(step_sizes, limit))
    if rtol:
        limit = cv.add(cv.multiply(cv.absdiff(a, 0), float(rtol)), limit)
    return distance, (distance == inf) | cv.compare("gt", distance, np.where(np.isfinite(a), limit, 0))


def _integer_distance(a: Array, b: Array | Fraction, tolerance: Fraction, rtol: Fraction) -> tuple[Array, Array]:
    """Return |a − b| for integers, and where it exceeds the tolerances, which is decided without any rounding."""
    b_numerator: Any
    b_numerator, b_denominator = b.as_integer_ratio() if isinstance(b, Fraction) else (b, 1)
    factor = tolerance.denominator * rtol.denominator  # which makes both tolerances integers
    largest = (max_magnitude(a) + max_magnitude(b_numerator) + 1 + tolerance) * (1 + rtol) * b_denominator * factor
    exact, (a, b_numerator) = choose_exact_arithmetic(int(largest), a, b_numerator)

    a_numerator = multiply_by(exact, a, b_denominator)
    distance_numerator = exact.absdiff(a_numerator, b_numerator)
    limit: Any = int(tolerance * factor) * b_denominator
    if rtol:
        limit = exact.add(exact.multiply(exact.absdiff(a_numerator, 0), int(rtol * factor)), limit)
    distance = (distance_numerator / b_denominator).astype(np.float64, copy=False)
    return distance, multiply_by(exact, distance_numerator, factor) > limit


def count_ulps(a: Array, b: Any, operands: Sequence[ReferenceSamples]) -> Array:
    """Return the distance from a to b in ulps of the operands' narrower float type.

    Two integers, or two values of which one is not finite, are 0 apart if they are the same, and else infinitely far.
    """
    a, b = np.broadcast_arrays(a, b)
    working_types = [samples.operand.converted_dtype for samples in operands]
    float_types = [dtype for dtype in working_types if dtype in FLOAT_TYPES]
    if not float_types:
        return np.where(cv.compare("eq", a, b), 0, inf)

    dtype = min(float_types, key=SIGNIFICAND_BITS.__getitem__)
    a_rounded, b_rounded = (values.astype(numpy_type(dtype)).astype(np.float64) for values in (a, b))
    both_finite = np.isfinite(a_rounded) & np.isfinite(b_rounded)
    a_rank, b_rank = (_float_rank(np.where(both_finite, values, 0), dtype) for values in (a_rounded, b_rounded))
    are_same = cv.compare("eq", a, b) | (np.isnan(a) & np.isnan(b))
    return np.where(both_finite | are_same, abs(a_rank - b_rank).astype(np.float64), inf)


def _float_rank(values: Array, dtype: str) -> Array:
    """Return each value's signed distance from 0 in ulps of a float type, as Python's integers."""
    fraction_bits = SIGNIFICAND_BITS[dtype] - 1
    min_exponent = _SMALLEST_NORMAL_EXPONENT[dtype]
    exponent = np.where(values == 0, min_exponent, np.maximum(np.frexp(values)[1] - 1, min_exponent)).astype(np.int64)
    significand = np.ldexp(np.abs(values), fraction_bits - exponent).astype(np.int64)
    rank = (exponent - min_exponent) * 2**fraction_bits + significand
    return rank.astype(object) * np.where(values < 0, -1, 1)

"""How far apart two samples are, and whether that is more than the tolerance. Shared by masks and verdicts."""

from collections.abc import Sequence
from fractions import Fraction
from math import floor, inf, lcm
from typing import NamedTuple

import numpy as np

from imgops.core.arrays import numpy_type
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, SIGNIFICAND_BITS, common_type, itemsize
from imgops.core.option_values import Real, Tolerance, is_finite
from imgops.core.recipe import Operand, counts_steps
from imgops.errors import OperandError
from imgops.kernels.expression import Value, constant, step, where
from imgops.ops.base import AlignedInputs
from imgops.ops.samples import OperandSamples

Number = tuple[Real, ...] | None


class Distance(NamedTuple):
    gap: Value  # |a − b|: exact for integers, else float64. It is infinite from NaN or infinity to anything else.
    differs: Value


def number_like(number: Real, a: Operand) -> float:
    """The number as it is compared with A: rounded to a float A's type, unless that overflows."""
    value, dtype = float(number), "float32" if a.quant else a.working_dtype
    with np.errstate(over="ignore"):
        rounded = float(numpy_type(dtype if dtype in FLOAT_TYPES else "float64").type(value))
    return value if abs(rounded) == inf else rounded


def _require_clear_unit(aligned: AlignedInputs) -> None:
    """Refuse a tolerance that would be read otherwise than it is likely meant."""
    (amount, unit), sides, a = aligned.options.tolerance, aligned.main_operands, aligned.spec(0)
    if unit == "real" and a.has_scale and not sides[0].scaling and not sides[0].quant:
        raise OperandError(
            f"{aligned.name(0)} is compared as stored, so --tolerance in real values needs --mixed scale"
        )
    if unit or not amount:
        return
    typed = f"{float(amount):g}"
    if len(sides) == 2 and all(side.quant for side in sides) and not counts_steps(sides):
        raise OperandError(
            f"{aligned.name(0)} and {aligned.name(1)} are quantized differently, so --tolerance {typed} needs "
            f"its unit: {typed}step for steps of B, or {typed}real for real values"
        )
    stored_integers = all(side.working_dtype in INTEGER_RANGES and not side.quant for side in sides)
    whole_numbers = stored_integers and all(number % 1 == 0 for number in aligned.number or ())
    # A file of several parts has its integers among floats, which the tolerance is for.
    is_plain_image = a.is_image and not (a.parts and aligned.options.is_one_of_several_parts)
    if amount < 1 and whole_numbers and is_plain_image and not aligned.options.is_given("rtol"):
        raise OperandError(
            f"{aligned.name(0)} is {sides[0].dtype}, so no samples differ by as little as --tolerance {typed}; "
            f"give --tolerance {float(100 * amount):g}% for a share of full scale, or 0 for an exact comparison"
        )


def check_tolerance(aligned: AlignedInputs) -> None:
    """Refuse a tolerance in a unit that the operands do not have, or whose unit is in doubt."""
    _require_clear_unit(aligned)
    unit, asks_ulp = aligned.options.tolerance.unit, "ulp" in aligned.options.all_metrics
    if unit == "step" and not any(side.quant for side in aligned.main_operands):
        raise OperandError(
            f"--tolerance counts steps, but {aligned.name(0)} is not quantized; "
            "give --quant-a or --quant-b, or a number"
        )
    # Dumps and files of several parts have integers among their floats. Those must be equal.
    among_floats = (not aligned.spec(0).is_image or aligned.spec(0).parts) and not any(
        side.quant for side in aligned.main_operands
    )
    if (
        (unit == "ulp" or asks_ulp)
        and all(side.working_dtype in INTEGER_RANGES for side in aligned.main_operands)
        and not among_floats
    ):
        raise OperandError(
            f"ulp counts floats, but {aligned.name(0)} is {aligned.main_operands[0].dtype}; use a plain --tolerance"
        )


def real_values(sides: Sequence[OperandSamples], number: Number, alpha_type: str | None = None) -> tuple[Value, Value]:
    """Both sides in float64. Alpha is at the full scale of `alpha_type`, if that is given."""
    a, *b = (
        side.converted(alpha_type, alpha_type).astype("float64") if not side.operand.quant else side.real("float64")
        for side in sides
    )
    return a, b[0] if b else constant(tuple(number_like(each, sides[0].operand) for each in number or ()), "float64")


def _alike(a: Value, b: Value) -> Value:
    return a.compare("equal", b) | (a.test("isnan") & b.test("isnan"))


def ulps(a: Value, b: Value, operands: Sequence[Operand]) -> Value:
    """How many values of the narrower float type lie from a to b, as float64. Integers are equal, or infinitely far."""
    floats = [each.working_dtype for each in operands if each.working_dtype in FLOAT_TYPES]
    if not floats:
        return where(_alike(a, b), constant(0, "float64"), inf)
    dtype = min(floats, key=SIGNIFICAND_BITS.__getitem__)
    rounded = [x.astype(dtype) for x in (a, b.spread(max(a.channels, b.channels)))]
    bits = [Value("bits", [x], f"int{8 * itemsize(dtype)}") for x in rounded]
    # Floats of one sign are in the order of their other bits.
    largest = bits[0].high
    x, y = (step("bitwise_and", each, largest, bounds=(0, largest)) for each in bits)
    across_zero = x.astype("float64") + y.astype("float64")  # as integers, it could pass 63 bits
    apart = where((bits[0] < 0) ^ (bits[1] < 0), across_zero, abs(x - y).astype("float64"))
    finite = rounded[0].astype("float64").test("isfinite") & rounded[1].astype("float64").test("isfinite")
    return where(finite, apart, where(_alike(a, b), constant(0, "float64"), inf))


def _between_floats(a: Value, b: Value, operands: Sequence[Operand], tolerance: Tolerance, rtol: Fraction) -> Distance:
    gap = abs(a - b)
    # It is NaN between two NaNs, between two infinities of one sign, and where only one side is NaN.
    gap = where(a.test("isnan") ^ b.test("isnan"), inf, where(gap.test("isnan"), 0, gap))
    if tolerance.unit == "ulp":
        return Distance(gap, ulps(a, b, operands) > tolerance.amount)
    limit = constant(tolerance.amount, "float64")
    if tolerance.unit == "step" and tolerance.amount:
        quant = [each.quant for each in operands if each.quant][-1]
        # Real values are rounded to float32, which can put two neighbours a little more than a step apart.
        rounding = abs(a).maximum(abs(b)) * 2.0**-23
        limit = rounding + constant(quant.scales, "float32", quant.axis).astype("float64") * tolerance.amount
    if rtol:
        limit = abs(a) * rtol + limit
    return Distance(gap, gap > limit if limit.op == "constant" else (gap > limit) | gap.compare("equal", inf))


def _between_integers(a: Value, b: Value, origin: Value, unit: int, tolerance: Fraction, rtol: Fraction) -> Distance:
    """Both are in 1/`unit`s, and |a| is counted from `origin`."""
    gap, tolerance = abs(a - b), tolerance * unit
    if rtol:
        common = lcm(tolerance.denominator, rtol.denominator)
        differs = gap * common > abs(a - origin) * int(rtol * common) + int(tolerance * common)
    else:
        differs = gap > min(floor(tolerance), gap.high)
    return Distance(gap if unit == 1 and not gap.too_wide else gap.astype("float64") / unit, differs)


def distance(
    sides: Sequence[OperandSamples], number: Number, tolerance: Tolerance, rtol: Fraction, keeps_alpha: bool = False
) -> Distance:
    """With `keeps_alpha`, the sides' last channel is an alpha, and opaque meets opaque whatever their types."""
    operands = [side.operand for side in sides]
    common, quantized = common_type(*(each.working_dtype for each in operands)), any(each.quant for each in operands)
    alpha_type = common if keeps_alpha and not quantized else None
    finite = all(is_finite(each) and each.denominator < 2**1000 for each in number or ())  # type: ignore[union-attr]
    in_integers = common in INTEGER_RANGES and (not quantized or counts_steps(operands)) and tolerance.unit != "ulp"
    if not (in_integers and finite):
        return _between_floats(*real_values(sides, number, alpha_type), operands, tolerance, rtol)
    a, *b = (side.converted(alpha_type, alpha_type) for side in sides)
    quant = operands[0].quant
    origin = constant(quant.zero_points, axis=quant.axis) if quant else constant(0)
    if b:
        return _between_integers(a, b[0], origin, 1, tolerance.amount, rtol)
    unit = lcm(*(Fraction(each).denominator for each in number or ()))
    wholes = constant(tuple(int(each * unit) for each in number or ()))
    return _between_integers(a * unit, wholes, origin, unit, tolerance.amount, rtol)

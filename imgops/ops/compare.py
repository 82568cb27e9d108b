"""Compares A with B sample by sample.

`MaskOperation` is `compare --op`, whose result is a mask of where a relation holds. The rest of the file gives the
*distance* |a − b| of two samples, which *differ* if it exceeds the tolerance. Masks use that, and so do the verdicts of
`imgops.comparison`. Throughout, `operands` is A and B, or A alone if B is a `number`.
"""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from math import ceil, floor, inf, lcm
from typing import Any, NamedTuple

import numpy as np

from imgops.core.arrays import numpy_type
from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, SIGNIFICAND_BITS, common_type, itemsize
from imgops.core.header import Header, ImageSpec
from imgops.core.option_types import Real, Tolerance, is_finite
from imgops.core.options import Options
from imgops.core.params import MaskParams
from imgops.core.recipe import Operand, Recipe, are_stored_alike, have_same_quantization
from imgops.engine.blocks import Block
from imgops.errors import OperandError
from imgops.kernels.evaluate import evaluate
from imgops.kernels.expression import ComparisonOp, Value, any_of, constant, input_value, record_step, where
from imgops.kernels.float32_rewrite import narrow_if_lossless
from imgops.kernels.formula import Formula
from imgops.kernels.storing import OutputValue
from imgops.ops.base import AlignedInputs, InputRequirements, Kernel, Operation, OperationPlan
from imgops.ops.output import build_output_formula, store_for_mask
from imgops.ops.samples import OperandSamples, samples_of_input

_RELATIONS: dict[str, ComparisonOp] = {
    "eq": "equal",
    "ne": "not_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
}
_LARGEST_FLOAT32 = 3.4e38
_FLOAT32_EPSILON = 2.0**-23
_DENOMINATOR_LIMIT = 2**1000  # float64 must hold a number's denominator, or the number is compared as a float


class MaskOperation(Operation[MaskParams]):
    """Makes a uint8 mask that is `true_value` where A op B holds, and 0 elsewhere and where a sample is missing."""

    keeps_colour_space = False

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        """Ask for --mixed if a scaled raster is compared with a number, which may be a real or a stored value.

        Between two files, a shared scale cancels.
        """
        b_is_file = len(specs) > 1
        return InputRequirements(
            needs_channel_axis=bool(options.reduce or options.min_area or options.needs_colour_differences),
            refuses_scaled_files=not b_is_file,
            keeps_values_distinct=True,
            needs_same_unit_names=True,
        )

    def plan(self, aligned: AlignedInputs) -> OperationPlan[MaskParams]:
        """Refuse comparisons whose meaning is in doubt, and plan a mask, which has one channel under --reduce."""
        options = aligned.options
        headers = [info.header for info in aligned.inputs[: len(aligned.main_operands)]]
        advice = palette_advice(headers, aligned.number)
        if advice and options.mixed != "raw":
            raise OperandError(advice)
        if aligned.number and options.mixed == "scale" and not _has_gdal_scaling(aligned.spec(0)):
            raise OperandError(
                f"--mixed scale does not apply when B is a number and {aligned.name(0)} states no scale; "
                "leave it out, and give a percentage such as 50% for a fraction of full scale"
            )
        check_tolerance(aligned)

        assert options.op
        reduce = options.reduce
        if options.needs_colour_differences:  # which a whole pixel has, so the mask has one channel
            reduce = "any" if options.op == "ne" else "all"
        params = MaskParams(
            options.op, aligned.number, options.tolerance, options.true_value, reduce, options.min_area or 1
        )
        store = store_for_mask(aligned.main_operands, aligned.output_format)
        if params.reduce:
            return OperationPlan(params, store, has_alpha=False, colour_count=1)
        return OperationPlan(params, store, has_alpha=aligned.alpha_mode == "data")

    def build_kernel(
        self, recipe: Recipe[MaskParams], statistics: Mapping[str, tuple[Real, ...]], marks_clipped: bool
    ) -> Kernel:
        """Return a kernel that tests each sample, and under --reduce combines the answers for a pixel's channels."""
        params = recipe.params
        operands = [samples_of_input(recipe, index) for index in recipe.indices_with_role("operand")]
        if params.tolerance.unit == "de":
            holds = _compare_colours(recipe)
        elif params.tolerance.amount or params.tolerance.unit == "ulp":
            holds = _compare_with_tolerance(operands, params)
        else:
            holds = _compare_exactly(operands, params)

        missing = any_of(*(samples.missing for samples in operands))
        if missing is not None:
            holds = holds & ~missing
        if params.reduce:
            holds = holds.reduce_channels(params.reduce)
            if missing is not None:
                missing_pixels = missing.reduce_channels("any")
                missing = missing_pixels & ~holds

        window_function = None
        if params.tolerance.unit == "de" or params.min_area > 1:
            window_function = _build_mask_function(recipe, holds)
            holds = input_value(len(recipe.operands), "bool", holds.channels)  # which stands for that function's result
            if missing is not None and params.reduce:
                missing = missing_pixels & ~holds

        mask = OutputValue((holds * params.true_value).astype("uint8"))
        formula = build_output_formula(recipe, mask, None, missing if recipe.store.has_mask else None, marks_clipped)
        if window_function:
            return Kernel(formula, window_function, halo=params.min_area - 1, window_sample_bytes=2)
        return Kernel(formula, skips_equal=are_stored_alike(recipe.operands) and missing is None)


def _build_mask_function(recipe: Recipe[MaskParams], holds: Value) -> Callable[[Block], Any]:
    """Return a function that evaluates `holds` on a block, after any colour differences and before --min-area."""
    from imgops.ops.colour_difference import ColourDifference
    from imgops.ops.regions import find_small_regions

    params = recipe.params
    colour_difference = ColourDifference(recipe, params.number) if params.tolerance.unit == "de" else None
    operands = [samples_of_input(recipe, index) for index in recipe.indices_with_role("operand")]
    floats = [samples.real("float64") for samples in operands if samples.operand.converted_dtype in FLOAT_TYPES]
    has_nan = any_of(*(values.test("isnan").reduce_channels("any") for values in floats))
    formula = Formula(holds, holds.reduce_channels("any"), has_nan)

    def compute_mask(block: Block) -> Any:
        device = block.device
        if colour_difference:
            block = block._replace(arrays=[*block.arrays, colour_difference(block)])
        mask, is_true, is_nan = evaluate(formula, block._replace(scratch=None))
        if params.min_area > 1:
            protected = None if is_nan is None else device.to_host(is_nan)
            mask = mask & ~device.from_host(find_small_regions(device.to_host(is_true), params.min_area, protected))
        return block.crop(mask)

    return compute_mask


def _compare_colours(recipe: Recipe[MaskParams]) -> Value:
    """Return where the pixels differ by more than a tolerance in de for "ne", and where they do not for "eq".

    The pixels' colour differences are read as one more input. Any difference in alpha counts.
    """
    params = recipe.params
    differs = input_value(len(recipe.operands), "float32", 1) > params.tolerance.amount
    operands = [samples_of_input(recipe, index) for index in recipe.indices_with_role("operand")]
    if len(operands) == 2 and recipe.alpha_mode:
        common = common_type(*(samples.operand.converted_dtype for samples in operands))
        differs = differs | operands[0].alpha_as(common).compare("not_equal", operands[1].alpha_as(common))
    return differs if params.op == "ne" else ~differs


def _compare_with_tolerance(operands: Sequence[OperandSamples], params: MaskParams) -> Value:
    """Return where A and B are farther apart than the tolerance for "ne", and where they are not for "eq"."""
    differs = sample_distance(operands, params.number, params.tolerance, Fraction(0)).differs
    if operands[0].operand.converted_dtype in FLOAT_TYPES:
        a, _ = real_value_pair(operands, params.number)
        differs = differs | a.test("isnan")  # in a mask, not even NaN equals NaN
    return differs if params.op == "ne" else ~differs


def _compare_exactly(operands: Sequence[OperandSamples], params: MaskParams) -> Value:
    """Return where A op B holds. Integers are compared as integers, unless B is an infinite number or NaN."""
    relation = _RELATIONS[params.op]
    a = operands[0]
    numbers = params.number or ()
    dtypes = [_comparison_type(samples.operand) for samples in operands]

    if all(dtype in INTEGER_RANGES for dtype in dtypes) and all(map(is_finite, numbers)):
        thresholds = tuple(_integer_threshold(params.op, number, dtypes[0]) for number in numbers)
        return a.converted().compare(relation, thresholds or operands[1].converted())

    a_is_float = dtypes[0] in FLOAT_TYPES
    values = tuple(_round_like(number, a.operand) if is_finite(number) or a_is_float else number for number in numbers)
    float_type = common_type(*dtypes, "float32")
    if values and (not a_is_float or any(abs(float(value)) > _LARGEST_FLOAT32 for value in values)):
        float_type = "float64"
    b = constant(values, float_type) if values else operands[1].real(float_type)
    return a.real(float_type).compare(relation, b)


def _integer_threshold(op: str, number: Real, dtype: str) -> int:
    """Return an integer t for which `sample op t` is the same as `sample op number`, for any sample of this type.

    It lies at most 1 outside the type's range.
    """
    low, high = INTEGER_RANGES[dtype]
    if op in ("eq", "ne"):
        return int(number) if number % 1 == 0 and low <= number <= high else high + 1
    threshold = floor(number) if op in ("gt", "le") else ceil(number)
    return min(max(threshold, low - 1), high + 1)


def _comparison_type(operand: Operand) -> str:
    """Return the type in which an operand's values are compared. Dequantized values are float32."""
    return "float32" if operand.quant else operand.converted_dtype


def _round_like(number: Real, a: Operand) -> float:
    """Return the number as it is compared with A: rounded to a float A's type, unless that overflows."""
    value = float(number)
    dtype = _comparison_type(a)
    with np.errstate(over="ignore"):
        rounded = float(numpy_type(dtype if dtype in FLOAT_TYPES else "float64").type(value))
    return value if abs(rounded) == inf else rounded


class Distance(NamedTuple):
    """How far apart the samples of A and B are."""

    amount: Value  # |a − b|: exact for integers, else float64. It is infinite from NaN or infinity to anything else.
    differs: Value  # where the distance exceeds the tolerance


def sample_distance(
    operands: Sequence[OperandSamples],
    number: tuple[Real, ...] | None,
    tolerance: Tolerance,
    rtol: Fraction,
    keeps_alpha: bool = False,
) -> Distance:
    """Return |a − b|, and where it exceeds tolerance + rtol × |a|.

    With `keeps_alpha` the last channel is alpha, and opaque equals opaque whatever the operands' types.
    """
    descriptions = [samples.operand for samples in operands]
    common = common_type(*(operand.converted_dtype for operand in descriptions))
    is_quantized = any(operand.quant for operand in descriptions)
    alpha_type = common if keeps_alpha and not is_quantized else None
    numbers = number or ()

    numbers_are_exact = all(is_finite(value) and Fraction(value).denominator < _DENOMINATOR_LIMIT for value in numbers)
    are_integers = common in INTEGER_RANGES and (not is_quantized or have_same_quantization(descriptions))
    if not (are_integers and numbers_are_exact) or tolerance.unit == "ulp":
        a, b = real_value_pair(operands, number, alpha_type)
        return _float_distance(a, b, descriptions, tolerance, rtol)

    a = operands[0].converted(alpha_type, alpha_type)
    quant = descriptions[0].quant
    zero_point = constant(quant.zero_points, axis=quant.axis) if quant else constant(0)
    if len(operands) > 1:  # B is not a number
        b = operands[1].converted(alpha_type, alpha_type)
        return _integer_distance(a, b, zero_point, 1, tolerance.amount, rtol)
    denominator = lcm(*(Fraction(value).denominator for value in numbers))
    numerators = constant(tuple(int(value * denominator) for value in numbers))
    return _integer_distance(a * denominator, numerators, zero_point, denominator, tolerance.amount, rtol)


def real_value_pair(
    operands: Sequence[OperandSamples], number: tuple[Real, ...] | None, alpha_type: str | None = None
) -> tuple[Value, Value]:
    """Return the real values of A and B in float64. Alpha is at the full scale of `alpha_type`, if that is given."""

    def as_float64(samples: OperandSamples) -> Value:
        if samples.operand.quant:
            return samples.real("float64")
        return samples.converted(alpha_type, alpha_type).astype("float64")

    a = operands[0]
    if len(operands) > 1:  # B is not a number
        return as_float64(a), as_float64(operands[1])
    return as_float64(a), constant(tuple(_round_like(value, a.operand) for value in number or ()), "float64")


def ulp_distance(a: Value, b: Value, operands: Sequence[Operand]) -> Value:
    """Return the distance in units in the last place of the operands' narrower float type, as float64.

    If both operands are integers, or a or b is not finite, the distance is 0 for equal values and otherwise infinite.
    """
    a, b = narrow_if_lossless([a, b])
    are_both_nan = a.test("isnan") & b.test("isnan")
    are_same = a.compare("equal", b) | are_both_nan
    float_types = [operand.converted_dtype for operand in operands if operand.converted_dtype in FLOAT_TYPES]
    if not float_types:
        return where(are_same, constant(0, "float64"), inf)

    dtype = min(float_types, key=SIGNIFICAND_BITS.__getitem__)
    a = a.astype(dtype)
    b = b.broadcast_channels(max(a.channels, b.channels)).astype(dtype)
    a_bits, b_bits = (Value("bits", [value], f"int{8 * itemsize(dtype)}") for value in (a, b))

    # Without the sign bit, a float's bits count how many values lie between it and zero.
    all_but_sign = a_bits.high
    a_rank, b_rank = (
        record_step("bitwise_and", bits, all_but_sign, bounds=(0, all_but_sign)) for bits in (a_bits, b_bits)
    )
    sum_fits_63_bits = dtype != "float64"
    across_zero = a_rank + b_rank if sum_fits_63_bits else a_rank.astype("float64") + b_rank.astype("float64")
    signs_differ = record_step("bitwise_xor", a_bits, b_bits, bounds=(a_bits.low, a_bits.high)) < 0
    ulps = where(signs_differ, across_zero, abs(a_rank - b_rank)).astype("float64")

    # Equal infinities are 0 apart already, but two NaNs may have different bits.
    wide_enough = common_type(dtype, "float32")
    both_finite = a.astype(wide_enough).test("isfinite") & b.astype(wide_enough).test("isfinite")
    return where(~(both_finite | are_same), inf, where(are_both_nan, 0, ulps))


def _float_distance(a: Value, b: Value, operands: Sequence[Operand], tolerance: Tolerance, rtol: Fraction) -> Distance:
    """Return the distance between float64 values. Two NaNs, or two infinities of one sign, are 0 apart."""
    distance = abs(a - b)
    # The subtraction gives NaN between two NaNs, between two infinities of one sign, and where only one operand is NaN.
    distance = where(a.test("isnan") ^ b.test("isnan"), inf, where(distance.test("isnan"), 0, distance))
    if tolerance.unit == "ulp":
        return Distance(distance, ulp_distance(a, b, operands) > tolerance.amount)

    limit = constant(tolerance.amount, "float64")
    if tolerance.unit == "step" and tolerance.amount:  # in quantization steps
        quant = [operand.quant for operand in operands if operand.quant][-1]  # B's, or else A's
        # Real values are rounded to float32, which can put adjacent ones a little over a quantization step apart.
        rounding_error = abs(a).maximum(abs(b)) * _FLOAT32_EPSILON
        limit = rounding_error + constant(quant.scales, "float32", quant.axis).astype("float64") * tolerance.amount
    if rtol:
        limit = abs(a) * rtol + limit
    if limit.op == "constant":
        return Distance(distance, distance > limit)
    # An infinite distance needs its own test, because this limit may be infinite or NaN.
    return Distance(distance, (distance > limit) | distance.compare("equal", inf))


def _integer_distance(
    a: Value, b: Value, zero_point: Value, denominator: int, tolerance: Fraction, rtol: Fraction
) -> Distance:
    """Return the distance between a / denominator and b / denominator. `rtol` is a share of |a − zero_point|."""
    distance = abs(a - b)
    tolerance *= denominator
    if rtol:
        factor = lcm(tolerance.denominator, rtol.denominator)  # which makes both tolerances integers
        differs = distance * factor > abs(a - zero_point) * int(rtol * factor) + int(tolerance * factor)
    else:
        differs = distance > min(floor(tolerance), distance.high)
    if denominator != 1 or distance.exceeds_64_bits:
        distance = distance.astype("float64") / denominator
    return Distance(distance, differs)


def check_tolerance(aligned: AlignedInputs) -> None:
    """Raise an OperandError if the tolerance is in a unit that the operands do not have, or its unit is in doubt."""
    _require_unambiguous_tolerance(aligned)
    if aligned.options.needs_colour_differences:
        from imgops.ops.colour_difference import require_grey_or_rgb

        require_grey_or_rgb(aligned)
    unit = aligned.options.tolerance.unit
    operands = aligned.main_operands
    is_quantized = any(operand.quant for operand in operands)
    if unit == "step" and not is_quantized:
        with_integers = [
            f"{option} SCALE,ZERO_POINT"
            for option, operand in zip(("--quant-a", "--quant-b"), operands, strict=False)
            if operand.dtype in INTEGER_RANGES
        ]
        advice = f"give {' '.join(with_integers)}, or " if with_integers else ""
        raise OperandError(
            f"--tolerance counts quantization steps, but {aligned.name(0)} is not quantized; "
            f"{advice}give --tolerance {float(aligned.options.tolerance.amount):g} without a unit"
        )

    uses_ulp = unit == "ulp" or "ulp" in aligned.options.all_metrics
    are_integers = all(operand.converted_dtype in INTEGER_RANGES for operand in operands)
    # Tensor dumps and files of several parts have integers among their floats. Those must simply be equal.
    may_be_among_floats = (not aligned.spec(0).is_image or aligned.spec(0).parts) and not is_quantized
    if uses_ulp and are_integers and not may_be_among_floats:
        advice = "give --tolerance without a unit" if unit == "ulp" else "leave ulp out of --metrics and --require"
        raise OperandError(f"ulp counts floats, but {aligned.name(0)} is {operands[0].dtype}; {advice}")


def _require_unambiguous_tolerance(aligned: AlignedInputs) -> None:
    """Raise an OperandError if the tolerance would be read in another unit than was probably meant."""
    options = aligned.options
    amount, unit = options.tolerance
    operands = aligned.main_operands
    a_spec = aligned.spec(0)
    if unit == "real" and a_spec.has_scale and not operands[0].scaling and not operands[0].quant:
        raise OperandError(
            f"{aligned.name(0)} is compared as stored, so --tolerance in real values needs --mixed scale"
        )
    if unit or not amount:
        return

    typed = f"{float(amount):g}"
    if len(operands) == 2 and all(operand.quant for operand in operands) and not have_same_quantization(operands):
        raise OperandError(
            f"{aligned.name(0)} and {aligned.name(1)} are quantized differently, so --tolerance {typed} needs "
            f"its unit: --tolerance {typed}step for steps of B, or "
            f"--tolerance {typed}real for real values"
        )

    samples_are_integers = all(operand.converted_dtype in INTEGER_RANGES and not operand.quant for operand in operands)
    distances_are_integers = samples_are_integers and all(number % 1 == 0 for number in aligned.number or ())
    # A file of several parts has its integers among floats, which the tolerance is for.
    is_among_other_parts = a_spec.parts and options.is_one_of_several_parts
    is_plain_image = a_spec.is_image and not is_among_other_parts and not options.is_plane_of_operand
    if amount < 1 and distances_are_integers and is_plain_image and not options.is_given("rtol"):
        raise OperandError(
            f"{aligned.name(0)} is {operands[0].dtype}, so no samples differ by as little as --tolerance {typed}; "
            f"give --tolerance {float(100 * amount):g}% for a fraction of full scale, or 0 for an exact comparison"
        )


def palette_advice(headers: Sequence[Header], number: Sequence[Real] | None) -> str | None:
    """Return advice if a palette's colours are compared with grey or one number: its indices were likely meant."""
    has_one_value_per_pixel = len(number) == 1 if number else any(_is_grey(header.spec) for header in headers)
    for header in headers:
        if header.spec.has_coloured_palette and has_one_value_per_pixel:
            return (
                f"{header.name} has a palette with colours, but is compared with one value per pixel; "
                "use --palette-index for its indices, or --mixed raw for its colours"
            )
    return None


def _is_grey(spec: ImageSpec) -> bool:
    """Return whether an input has one colour channel, or is a two-dimensional tensor."""
    return spec.shape[-1:] == (1 + spec.has_alpha,) or len(spec.shape) == 2


def _has_gdal_scaling(spec: ImageSpec) -> bool:
    """Return whether an input has a GDAL scale and offset, even if those are 1 and 0."""
    return spec.scaling is not None and spec.scaling.kind == "gdal"

"""The operation behind absdiff, subtract, add, multiply and divide.

Each sample is activation(fit(round((A op B) × scale + offset))), where fitting saturates or wraps to the result's type.
Integers are computed as exact fractions wherever 64 bits are enough, and everything else in floats. An `ArithmeticRule`
supplies the op, and all else that differs from verb to verb.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import nan
from typing import Any, Literal

from imgops.core.dtypes import FLOAT_TYPES, INTEGER_RANGES, common_type, full_scale
from imgops.core.header import ImageSpec, Scaling
from imgops.core.option_types import Real, is_finite
from imgops.core.options import Options
from imgops.core.params import ArithmeticParams
from imgops.core.recipe import Operand, Recipe, StoreParams, are_stored_alike, common_full_scale
from imgops.engine.measurement import Passes
from imgops.errors import OperandError
from imgops.kernels.exact import Exact, as_exact
from imgops.kernels.expression import Value, any_of, constant, where
from imgops.kernels.storing import OutputValue, to_output_type
from imgops.ops import weights
from imgops.ops.arithmetic import mistakes
from imgops.ops.arithmetic.activation import apply_activation, choose_activation_type, is_rational
from imgops.ops.arithmetic.rule import ArithmeticRule
from imgops.ops.base import AlignedInputs, InputRequirements, Kernel, Operation, OperationPlan
from imgops.ops.output import build_output_formula, minimum_alpha
from imgops.ops.samples import OperandSamples


class ArithmeticOperation(Operation[ArithmeticParams]):
    """Computes A op B for one verb. B is an image, a number, a weight or a mask."""

    def __init__(self, rule: ArithmeticRule) -> None:
        self._rule = rule

    def requirements(self, options: Options, specs: Sequence[ImageSpec]) -> InputRequirements:
        """Ask for operands in the same units, unless B is a factor, a weight or a mask."""
        rule = self._rule
        b_is_one_channel = options.mask or options.to_alpha
        return InputRequirements(
            needs_channel_axis=b_is_one_channel,
            free_channel_operands=(1,) if b_is_one_channel else (),
            needs_same_depth=not rule.b_is_factor,
            needs_same_unit_names=not rule.b_is_factor,
            offsets_cancel=rule.is_difference,
            keeps_values_distinct=True,
            number_is_factor=rule.b_is_factor and not (rule.divides and options.number_is_a),
            unitless_operands=(1,) if b_is_one_channel or _b_is_weight(rule, options, specs) else (),
            subtracts_b=rule.sign_of_b == -1,
            makes_alpha=options.to_alpha,
        )

    def plan(self, aligned: AlignedInputs) -> OperationPlan[ArithmeticParams]:
        """Refuse likely mistakes, and choose the result's type, the working types and what becomes of alpha."""
        rule, options, operands = self._rule, aligned.options, aligned.main_operands
        b_is_weight = _b_is_weight(rule, options, [aligned.spec(index) for index in range(len(operands))])
        mistakes.refuse_likely_mistakes(rule, aligned, b_is_weight)
        params = _build_params(rule, aligned, b_is_weight)

        keeps_alpha = aligned.alpha_mode == "keep" and rule.alpha != "difference"
        has_alpha = keeps_alpha or aligned.alpha_mode == "data" or options.to_alpha
        type_follows_a = aligned.number is not None or b_is_weight or options.mask or options.to_alpha
        passes_through = _leaves_samples_unchanged(rule, params) and not operands[0].quant
        divides_by_image = rule.divides and (aligned.number is None or options.number_is_a)
        dtype = options.dtype or _result_type(rule, operands, type_follows_a, divides_by_image)
        store = aligned.choose_store(dtype, has_alpha, passes_through)

        params = _add_working_types(rule, params, aligned, store.before_alpha)
        mistakes.refuse_number_without_effect(rule, params, aligned, store.before_alpha)
        return OperationPlan(
            params,
            store,
            has_alpha,
            keeps_scaling=passes_through,
            unit=_effect_on_unit(rule, params, aligned),
            scaling=_scaling_of_difference(rule, aligned),
            computes_in_floats=bool(params.float_dtype or params.activation_float_dtype),
        )

    def inspect_samples(
        self, recipe: Recipe[ArithmeticParams], names: Sequence[str]
    ) -> Passes[Recipe[ArithmeticParams]]:
        """Refuse a B that is a dim mask or weight, or a transparent overlay. Record in the recipe how B is applied."""
        recipe = yield from super().inspect_samples(recipe, names)
        params = recipe.params
        if params.needs_opaque_b:
            yield from mistakes.require_opaque_b(recipe, names)
        if params.b_is_mask:
            return (yield from weights.inspect_mask(recipe, 1, names[1]))
        if params.number is not None:
            return recipe

        b = recipe.operands[1]
        must_be_bright = params.b_is_weight and b.from_file
        scales_alpha_if_grey = params.may_scale_alpha and recipe.alpha_mode == "keep"
        checks_grey = (params.alpha_rule == "scaled" or scales_alpha_if_grey) and b.colour_count > 1
        is_coloured = False
        if must_be_bright or checks_grey:
            summary = yield from weights.inspect_weight(params, 1, names[1], must_be_bright, checks_grey)
            is_coloured = summary.is_coloured

        if is_coloured and params.alpha_rule == "scaled":
            raise OperandError(f"{names[1]} has colours, but alpha is one channel; use --mask, or give a grey weight")
        if scales_alpha_if_grey and not is_coloured:  # a coloured weight is a tint, which leaves alpha alone
            return recipe._replace(params=params._replace(alpha_rule="scaled"))
        return recipe

    def build_kernel(
        self, recipe: Recipe[ArithmeticParams], statistics: Mapping[str, tuple[Real, ...]], marks_clipped: bool
    ) -> Kernel:
        """Return a kernel made of the result's colours, its alpha and where it is missing."""
        params = recipe.params
        operands = _operand_samples(params, recipe.operands, recipe.colour_count, recipe.alpha_mode)
        colours = _result_colours(self._rule, params, operands, recipe.store.before_alpha)
        alpha = _result_alpha(recipe, operands)
        missing = _result_missing(params, operands)
        formula = build_output_formula(recipe, colours, alpha, missing, marks_clipped)
        subtracts_like_from_like = self._rule.is_difference and are_stored_alike(recipe.operands)
        return Kernel(formula, skips_equal=subtracts_like_from_like and missing is None and not recipe.store.quant)

    def advice_for_type(self, recipe: Recipe[ArithmeticParams], options: Options, dtype: str) -> str | None:
        """Advise the --scale that makes a ratio visible, or that keeps a 16-bit image's brightness in 8 bits."""
        params, a = recipe.params, recipe.operands[0]
        has_own_units = params.offset or params.activation or options.is_quantized or a.scaling
        if has_own_units or params.changes_only_alpha:
            return None
        if self._rule.divides and params.number is None and dtype == "uint8":
            if options.is_given("scale"):  # which has brought the ratio to the range that the user wants
                return "give --dtype uint8 to round it and clip it to 0 to 255"
            return "give --dtype uint8 --scale 128 for an image in which a ratio of 1 is mid-grey"
        white = common_full_scale(recipe.operands[:1] if params.b_is_weight else recipe.operands)
        if recipe.store.dtype in ("uint8", "uint16") and white and not options.dtype:
            return f"give --dtype {dtype} --scale {params.scale * full_scale(dtype) / white} to keep its brightness"
        return None


# Planning


def _b_is_weight(rule: ArithmeticRule, options: Options, specs: Sequence[ImageSpec]) -> bool:
    """Return whether B is a weight: a uint8 or uint16 factor that is not a mask, quantized or in real values."""
    if not rule.b_may_be_weight or len(specs) != 2 or options.quant_b or options.mask:
        return False
    uses_real_values = options.mixed == "scale" and specs[1].has_scale
    return specs[1].dtype in ("uint8", "uint16") and not uses_real_values


def _build_params(rule: ArithmeticRule, aligned: AlignedInputs, b_is_weight: bool) -> ArithmeticParams:
    """Return the operation's parameters, still without their working types."""
    options = aligned.options
    assert isinstance(options.offset, Fraction)  # a percentage has been converted by now
    divides_by_full_scale = b_is_weight and not options.is_given("scale")
    can_mark_missing = aligned.main_operands[0].has_missing and aligned.output_format == "tif"
    return ArithmeticParams(
        rule.verb,
        aligned.number,
        scale=Fraction(1, aligned.spec(1).full_scale) if divides_by_full_scale else options.scale,
        offset=options.offset,
        float_dtype=None,
        activation=options.activation,
        b_is_weight=divides_by_full_scale,
        b_is_mask=options.mask,
        off_is_missing=options.mask and can_mark_missing and not options.to_alpha,
        may_scale_alpha=b_is_weight and _a_is_premultiplied(aligned) and not options.to_alpha,
        changes_only_alpha=options.to_alpha and not _a_is_premultiplied(aligned),
        alpha_rule=_choose_alpha_rule(rule, aligned),
        needs_opaque_b=mistakes.may_be_an_overlay(rule, aligned),
        number_is_a=options.number_is_a,
    )


def _a_is_premultiplied(aligned: AlignedInputs) -> bool:
    """Return whether A's colours are premultiplied. An EXR without alpha is opaque, and follows the same rules."""
    return aligned.spec(0).premultiplied or aligned.inputs[0].header.format == "exr"


def _choose_alpha_rule(rule: ArithmeticRule, aligned: AlignedInputs) -> Literal["least", "sum", "scaled", "difference"]:
    """Return what is done with the alphas: as in `ArithmeticRule.alpha`, or "scaled", which multiplies alpha by B."""
    if aligned.options.to_alpha:
        return "scaled"
    if aligned.alpha_mode != "keep" or aligned.number is not None:
        return "least"
    if rule.alpha == "difference":
        return "difference"
    if _a_is_premultiplied(aligned) and rule.alpha == "sum":
        return "sum"
    return "scaled" if _a_is_premultiplied(aligned) and aligned.options.mask else "least"


def _leaves_samples_unchanged(rule: ArithmeticRule, params: ArithmeticParams) -> bool:
    """Return whether valid samples come out as they went in, as under a mask or when 0 is added."""
    negates_image = params.number_is_a and rule.sign_of_b == -1
    adds_zero = rule.sign_of_b != 0 and params.number is not None and not any(params.number) and not negates_image
    has_no_adjustments = params.scale == 1 and not params.offset and not params.activation
    return params.changes_only_alpha or (has_no_adjustments and (params.b_is_mask or adds_zero))


def _result_type(
    rule: ArithmeticRule, operands: Sequence[Operand], type_follows_a: bool, divides_by_image: bool
) -> str:
    """Return the result's default type, from the types of both operands or of A alone."""
    a = operands[0]
    if a.quant:
        return a.dtype
    dtypes = [_value_type(operand) for operand in ([a] if type_follows_a else operands)]
    if divides_by_image and a.dtype in INTEGER_RANGES:
        return common_type(*(common_type(dtype, "float32") for dtype in dtypes))
    return rule.result_type(common_type(*dtypes))


def _value_type(operand: Operand) -> str:
    """Return an operand's stored type, or a float type if it is dequantized, scaled or premultiplied before use."""
    if operand.quant or operand.scaling or operand.premultiply:
        return "float64" if operand.dtype == "float64" else "float32"
    return operand.dtype


def _add_working_types(
    rule: ArithmeticRule, params: ArithmeticParams, aligned: AlignedInputs, store: StoreParams
) -> ArithmeticParams:
    """Return the parameters with the types in which the formula and the activation are computed.

    Raise an OperandError for a quantized absdiff with alpha, and for --overflow wrap if integers would need floats.
    """
    operands, activation = aligned.main_operands, params.activation
    if activation:
        params = params._replace(activation_float_dtype=choose_activation_type(activation, store))
    if store.quant or any(operand.quant for operand in operands):
        if params.alpha_rule == "difference":
            raise OperandError("a quantized absdiff has no unit for alpha; use --alpha-channel data or drop")
        return params._replace(float_dtype="float32")

    params = params._replace(float_dtype=_choose_working_type(rule, params, aligned, store))
    if store.wraps:
        are_integers = all(operand.converted_dtype in INTEGER_RANGES for operand in operands)
        formula_is_too_wide = params.float_dtype and are_integers
        activation_is_too_wide = activation and params.activation_float_dtype and is_rational(activation)
        if formula_is_too_wide or activation_is_too_wide:
            raise OperandError(
                f"--overflow wrap needs exact integers, but with {aligned.name(0)}'s {operands[0].dtype} "
                "these constants could pass 64 bits; use simpler constants, or --overflow saturate"
            )
    return params


def _choose_working_type(
    rule: ArithmeticRule, params: ArithmeticParams, aligned: AlignedInputs, store: StoreParams
) -> str | None:
    """Return the float type to compute in, or None for exact fractions if 64-bit integers are enough for them."""
    constants = (*(params.number or ()), params.scale, params.offset)
    counted_operands = aligned.main_operands[:1] if params.b_is_mask else aligned.main_operands
    dtypes = [operand.converted_dtype for operand in counted_operands]
    if params.alpha_rule == "difference":  # the alphas are subtracted in one type
        dtypes = [common_type(*dtypes)]

    if any(dtype in FLOAT_TYPES for dtype in dtypes):
        if store.dtype in FLOAT_TYPES and all(map(_fits_float32, constants)):
            return common_type(*dtypes, store.dtype, "float32")
        return "float64"
    if not all(map(is_finite, constants)):
        return "float64"

    # Building the exact formula shows how wide its integers can get.
    operands = _operand_samples(params, aligned.operands, aligned.colour_count, aligned.alpha_mode)
    exact_result = _result_colours(rule, params._replace(activation=None), operands, store)
    return "float64" if exact_result.samples.exceeds_64_bits else None


def _fits_float32(number: Real) -> bool:
    """Return whether float32 holds a number without overflow or underflow."""
    return number == 0 or not is_finite(number) or 1e-37 < abs(float(number)) < 1e38


def _effect_on_unit(
    rule: ArithmeticRule, params: ArithmeticParams, aligned: AlignedInputs
) -> Literal["kept", "scaled", "lost"]:
    """Return what becomes of A's physical unit, for `OperationPlan.unit`."""
    if params.changes_only_alpha:
        return "kept"
    if params.activation and params.activation.name not in ("relu", "bounded-relu", "abs"):
        return "lost"
    if rule.divides and params.number_is_a:
        return "lost"
    if rule.b_is_factor and not params.b_is_mask:
        if params.number is not None:
            return "kept" if set(params.number) == {1} and params.scale == 1 else "scaled"
        multiplies_by_unitless_b = not rule.divides and not aligned.spec(1).unit_names
        return "scaled" if multiplies_by_unitless_b else "lost"
    return "kept" if params.scale == 1 else "scaled"


def _scaling_of_difference(rule: ArithmeticRule, aligned: AlignedInputs) -> Scaling | None:
    """Return the result's GDAL scale if A and B share one and are only subtracted, or None. The offsets cancel."""
    options = aligned.options
    if not rule.is_difference or aligned.number is not None or options.mixed == "scale":
        return None
    if options.is_given("scale") or options.is_given("offset") or options.activation or options.is_quantized:
        return None
    a, b = aligned.spec(0).scaling, aligned.spec(1).scaling
    if not (a and b and a.kind == b.kind == "gdal" and a.agrees_with(b)):
        return None
    scales = tuple(rule.formula(scale, 0) for scale in a.scales)  # an absolute difference has no negative scale
    return Scaling("gdal", scales, (0.0,) * len(scales))


# Building the formula


def _b_is_one_channel(params: ArithmeticParams) -> bool:
    """Return whether B has one value for a whole pixel, because it is a mask or it scales alpha."""
    return params.b_is_mask or params.alpha_rule == "scaled"


def _operand_samples(
    params: ArithmeticParams, operands: Sequence[Operand], colour_count: int, alpha_mode: str | None
) -> list[OperandSamples]:
    """Return the samples of A, and of B unless that is a number."""
    a = OperandSamples(operands, 0, colour_count, alpha_mode == "data")
    if params.number is not None:
        return [a]
    if _b_is_one_channel(params):
        return [a, weights.unbroadcast_samples(operands, 1)]
    return [a, OperandSamples(operands, 1, colour_count, alpha_mode == "data")]


def _result_colours(
    rule: ArithmeticRule, params: ArithmeticParams, operands: Sequence[OperandSamples], store: StoreParams
) -> OutputValue:
    """Return the result's colour channels: (A op B) × scale + offset, stored and then activated."""
    float_type = params.float_dtype

    def values_of(samples: OperandSamples) -> Value:
        return samples.real(float_type) if float_type else samples.converted()

    def float_or_exact(value: Value) -> Any:
        return value.astype(float_type) if float_type else Exact(value)

    a = values_of(operands[0])
    if params.changes_only_alpha:
        return to_output_type(float_or_exact(a), store)

    b: Any
    if params.number is not None:
        b = params.number
    elif params.b_is_mask:
        is_on = weights.mask_is_on(operands[1])
        b = float_or_exact(is_on)
        if float_type:
            a = where(is_on, a, 0)  # off means 0, even for a NaN
    else:
        b = values_of(operands[1])
        b = float_or_exact(b.slice_channels(0, 1) if _b_is_one_channel(params) else b)
    if params.b_is_weight:
        b = b / params.scale.denominator  # before the op, so that a weight of full scale leaves A as it is

    left, right = float_or_exact(a), b
    if params.number_is_a:
        left, right = constant(b, float_type) if float_type else as_exact(b), left
    value = rule.formula(left, right)
    if params.alpha_rule == "difference":
        common = common_type(*(samples.operand.converted_dtype for samples in operands))
        a_alpha, b_alpha = (float_or_exact(samples.alpha_as(common)) for samples in operands)
        value = value.maximum(abs(a_alpha - b_alpha))
    if params.scale != 1 and not params.b_is_weight:
        value = value * params.scale
    if params.offset:
        value = value + params.offset

    is_quantized = store.quant or any(samples.operand.quant for samples in operands)
    if rule.divides and float_type and store.dtype in INTEGER_RANGES and not is_quantized:
        divisor = right if isinstance(right, Value) else constant(right, float_type)
        value = where(divisor.compare("equal", 0), nan, value)  # which is stored as 0, and counted as clipped

    result = to_output_type(value, store)
    if params.activation:
        return apply_activation(result, params.activation, params.activation_float_dtype, store)
    return result


def _result_alpha(recipe: Recipe[ArithmeticParams], operands: Sequence[OperandSamples]) -> Value | None:
    """Return the result's alpha by the rule in `params.alpha_rule`, or None if it has none or treats it as data."""
    params = recipe.params
    dtype = recipe.store.before_alpha.dtype
    # The alpha of a mask or of a premultiplied weight is part of its value already.
    b_includes_its_alpha = params.b_is_mask or (params.alpha_rule == "scaled" and operands[-1].operand.premultiply)
    smallest = minimum_alpha(operands[:1] if b_includes_its_alpha else operands, recipe)
    if smallest is None or params.alpha_rule == "least":
        return smallest

    if params.alpha_rule == "sum":
        alpha = (operands[0].alpha_as("float64") + operands[1].alpha_as("float64")) * full_scale(dtype)
    elif params.b_is_mask:
        return where(weights.mask_is_on(operands[1]).reduce_channels("any"), smallest, 0)
    else:
        factor = params.number or operands[1].converted().slice_channels(0, 1).astype("float64")
        alpha = smallest.astype("float64") * factor
        alpha = alpha / params.scale.denominator if params.b_is_weight else alpha * params.scale
    return to_output_type(alpha.clip(0, full_scale(dtype)), StoreParams(dtype)).samples


def _result_missing(params: ArithmeticParams, operands: Sequence[OperandSamples]) -> Value | None:
    """Return where the result is missing: where A or B is, and under `off_is_missing` where the mask is off."""
    a_missing = operands[0].missing
    if len(operands) == 1:  # B is a number
        return a_missing
    b = operands[1]
    b_missing = b.missing
    if b_missing is not None and _b_is_one_channel(params) and not b.operand.channels_are_pages:
        b_missing = b_missing.reduce_channels("any")
    return any_of(a_missing, b_missing, ~weights.mask_is_on(b) if params.off_is_missing else None)
